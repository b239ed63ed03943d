"""From another system's recommender to a fix, or to an audit. The fit and the evaluation are those of a run."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.audit.cautions import about_fits
from recbole_fairness.audit.observations import ServedOutputs
from recbole_fairness.audit.opt_in import audit_choices
from recbole_fairness.audit.results import OptIn, Results
from recbole_fairness.data.groups import halves_of
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.population import sample_rows
from recbole_fairness.data.preferences import Preferences
from recbole_fairness.errors import UserError, caution
from recbole_fairness.fix.assembling import fix_of
from recbole_fairness.fix.findings import OtherFiles, audit_variants, audited_part
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.fitting import Fitter, fit_variant
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.methods.base import Target
from recbole_fairness.progress import Progress


def check_inputs(options: Options, *, has_vectors: bool, has_item_vectors: bool, has_seen: bool) -> None:
    options.check_needs_no_model()
    if not options.chain:
        raise UserError("A fix needs a debiaser, such as blind for vectors or blind_lists for candidates.")
    on_vectors, on_scores = options.acting_on(Target.VECTORS), options.acting_on(Target.SCORES)
    if on_vectors and not has_vectors:
        raise UserError(f"{on_vectors[0]} changes user vectors, and there are none. For candidates, use blind_lists.")
    if options.has_tower and not has_seen:
        raise UserError("tower makes each vector from the user's history, so it needs their seen items (--seen).")
    if options.has_tower and options.debias_strength != 1:
        raise UserError("tower keeps the model's own vectors out of what is served, so debias_strength must be 1.")
    if on_scores and has_vectors and not has_item_vectors:
        raise UserError(
            f"{on_scores[0]} changes lists, so it needs candidates, or item vectors beside the user vectors."
        )


def fit_recommender(options: Options, base: Recommender, progress: Progress, *, audit: bool) -> FittedFix:
    hidden = Hidden.of(base.population.attributes)
    if options.has_budget:
        base = with_validation(base)
    options.check_labels_left(base.population.given_attributes.values())
    fitter = Fitter(options=options, progress=progress)
    if not audit:
        chain, fits = fitter.fit_chain(base, hidden)
        for warning in about_fits(hidden, fits):
            caution(warning)
        return fix_of(options, base.behind(chain))
    audited = audited_part(options, base)
    variant = fit_variant(fitter, base, hidden, audited)
    fix = fix_of(options, base.behind(variant.served.chain))
    return fix.with_results(audit_variants(fix.options, base.population, audited, {hidden: variant}, progress))


def with_validation(base: Recommender) -> Recommender:
    """Files have no validation items. So some users' test items become those, and no longer count as test items."""
    test = base.population.test
    if not len(test):
        raise UserError("max_loss is a budget of NDCG@10, so it needs test items and item vectors.")
    with_items = test.counts.nonzero()[:, 0]
    if len(with_items) < 2:
        raise UserError("max_loss needs the test items of at least two users.")
    chosen = torch.isin(test.users, with_items[sample_rows(len(with_items), len(with_items) // 2)])
    valid, rest = (
        Interactions.of(test.users[pairs], test.items[pairs], test.n_users, test.n_items) for pairs in (chosen, ~chosen)
    )
    base.population.warnings.append(
        "max_loss was kept to on the test items of half of the users. The cost is that of the other half."
    )
    return base.with_population(valid=valid, test=rest)


def audit_recommender(
    options: Options,
    base: Recommender,
    others: OtherFiles,
    progress: Progress,
    *,
    alone: Sequence[Results] = (),
) -> Results:
    """`alone` holds the audits of vectors or lists by themselves, where they cover more users than both do."""
    audited = audited_part(options, base)
    context = others.context(
        pd.Index(audited.population.user_ids), base.population.sizes.name, options.list_length, base.population.warnings
    )
    return audit_variants(options, base.population, audited, {}, progress, context=context, alone=alone)


def audit_preferences(options: Options, base: Recommender, preferences: Preferences) -> OptIn:
    """How well an attacker can tell who hides something. What those users leak is the rest of the audit."""
    audited = audited_part(options, base)
    choices = preferences.of(pd.Index(audited.population.user_ids), Hidden.of(base.population.attributes))
    candidates = audited.model.candidates
    shown = ServedOutputs(
        audited.model.vectors, None if candidates is None else candidates[0][:, : options.list_length]
    )
    return audit_choices(
        choices, shown, {}, halves_of(audited.population.attributes, options.seed), options, options.seed
    )


def numbers_in_input(base: Recommender) -> Tensor:
    """Its vectors, or else its candidates' scores."""
    backbone = base.model
    if backbone.vectors is not None:
        return backbone.vectors
    assert backbone.candidates is not None
    return backbone.candidates[1]
