"""From another system's `Source` to a fix, or to an audit. The fit and the evaluation are those of a run."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.audit.auditor import Auditor
from recbole_fairness.audit.results import Results
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.source import Source, sample_rows
from recbole_fairness.errors import UserError, caution
from recbole_fairness.fix.assembling import fix_of, with_audit
from recbole_fairness.fix.findings import audited_part, findings_on
from recbole_fairness.fix.fitted import Findings, FittedFix
from recbole_fairness.fix.fitting import Fitter
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.other_files import OtherFiles
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.variants import fit_variant
from recbole_fairness.methods.base import Target
from recbole_fairness.methods.decoy_key import new_key
from recbole_fairness.progress import Progress
from recbole_fairness.report.cautions import (
    about_fits,
)
from recbole_fairness.tensors import digest


def check_inputs(options: Options, *, has_vectors: bool, has_item_vectors: bool) -> None:
    options.check_needs_no_model()
    if not options.chain:
        raise UserError("A fix needs a debiaser, such as blind for vectors or blind_lists for candidates.")
    on_vectors, on_scores = options.acting_on(Target.VECTORS), options.acting_on(Target.SCORES)
    if on_vectors and not has_vectors:
        raise UserError(f"{on_vectors[0]} changes user vectors, and there are none. For candidates, use blind_lists.")
    if on_scores and has_vectors and not has_item_vectors:
        raise UserError(
            f"{on_scores[0]} changes lists, so it needs candidates, or item vectors beside the user vectors."
        )


def fit_source(
    options: Options, source: Source, progress: Progress, *, audit: bool, earlier_key: str | None = None
) -> FittedFix:
    """`earlier_key` is the secret of the fix that this one replaces."""
    hidden = Hidden.of(source.attributes)
    if options.has_budget:
        source = _with_validation(source)
    options.check_labels_left(source.given_attributes.values())
    fitter = Fitter(options=options, key=_key(options, source, earlier_key), progress=progress)
    variant = fit_variant(fitter, source, hidden, audited_part(options, source)) if audit else None
    chain, fits = (variant.served.chain, variant.fits) if variant else fitter.fit_chain(source, hidden)
    fix = replace(fix_of(options, Recommender(source, chain)), key=fitter.key)
    if variant is None:
        for warning in about_fits(hidden, fits):
            caution(warning)
        return fix
    about_scores = _about_scores(options, variant.served)
    findings = findings_on(
        options, source, variant.served.source, {hidden: variant}, progress, more_warnings=lambda _: about_scores
    )
    fix = replace(with_audit(fix, findings.results), findings=findings)
    fix.facts.leaks_found["lists"] += about_scores
    return fix


def _with_validation(source: Source) -> Source:
    """Files have no validation items. So some users' test items become those, and no longer count as test items."""
    test = source.test
    if test is None:
        raise UserError("max_loss is a budget of NDCG@10, so it needs test items and item vectors.")
    with_items = test.counts.nonzero()[:, 0]
    if len(with_items) < 2:
        raise UserError("max_loss needs the test items of at least two users.")
    chosen = torch.isin(test.users, with_items[sample_rows(len(with_items), len(with_items) // 2)])
    valid, rest = (
        Interactions.of(test.users[pairs], test.items[pairs], test.n_users, test.n_items) for pairs in (chosen, ~chosen)
    )
    source.notes.append(
        "max_loss was kept to on the test items of half of the users. The cost is that of the other half."
    )
    return replace(source, valid=valid, test=rest, seen_at_validation=source.seen)


def audit_source(
    options: Options, source: Source, others: OtherFiles, progress: Progress, alone: Sequence[Results] = ()
) -> Findings:
    """`alone` holds the audits of vectors or lists by themselves, where they cover more users than both do."""
    audited = audited_part(options, source)
    context = others.context(pd.Index(audited.user_ids), source.sizes.name, options.list_length, source.notes)
    return findings_on(options, source, audited, {}, progress, context=context, alone=alone)


def _key(options: Options, source: Source, earlier_key: str | None) -> str | None:
    if not options.needs_key:
        return None
    if given := options.named_key() or earlier_key:
        return given
    return digest("decoy key", options.seed, numbers_in_input(source).float()) if options.names_seed else new_key()


def numbers_in_input(source: Source) -> Tensor:
    """Its vectors, or else its candidates' scores."""
    backbone = source.backbone
    if backbone.vectors is not None:
        return backbone.vectors
    assert backbone.candidates is not None
    return backbone.candidates[1]


def _about_scores(options: Options, served: Recommender) -> list[str]:
    """The audit of lists sees their ranks. `apply` writes the scores beside those, so they are attacked too."""
    if not (served.chain.acting_on(Target.SCORES) and served.chain.hides):
        return []
    _, scores = served.lists(served.source.users, options.list_length)
    scores = scores.nan_to_num(neginf=0)
    if (scores == scores[0]).all():
        return []
    auditor = Auditor.of(served.source.attributes, options.attacks_in_use(), options.seed)
    leaks = {name: auditor.attack(name, "vectors", scores)() for name in served.source.attributes}
    return [
        f"The scores beside the lists give {name} away: an attacker reads {leak.bacc:.3f} from them. Drop the column "
        "score before others see the lists, or use blind_lists."
        for name, leak in leaks.items()
        if not leak.at_chance
    ]
