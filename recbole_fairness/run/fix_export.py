"""A run's variant as a fix, which `apply` and `Fix.load` take."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from recbole_fairness.data.by_id import Ranked, Vectors
from recbole_fairness.data.heads import item_vectors_of
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.source import Origin
from recbole_fairness.data.user_labels import Labelling
from recbole_fairness.errors import UserError
from recbole_fairness.fix.agreement import agreement_in
from recbole_fairness.fix.alignment import Anchors
from recbole_fairness.fix.fitted import Findings, FittedFix, FixFacts
from recbole_fairness.fix.known_users import KnownUsers
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.resemblance import Resemblance
from recbole_fairness.fix.storing import write_fix
from recbole_fairness.methods.base import Target
from recbole_fairness.methods.decoy_key import key_in
from recbole_fairness.methods.mask import MASK_NEEDS_THE_MODEL
from recbole_fairness.report.cautions import clear_leaks, leaks_in, repeated_warnings, was_tried_with_known_items
from recbole_fairness.run.manifest import REPORT
from recbole_fairness.run.query import Query
from recbole_fairness.run.served import Served

_SIGNED_ITEMS = 10
"""Whoever applies the fix chooses how many candidates to fetch, so only the best few show a change of the model."""


def export_fix(served: Served, run: Path, folder: Path, query: Query, overwrite: bool) -> list[str]:
    """Write the fix, and return what a reader should know about it."""
    hidden = served.hidden(query.hide)
    if hidden == BASE:
        raise UserError("The base model has no debiaser, so there is no fix to export. Make a run with --debias.")
    chain = served.recommenders[hidden].chain
    if chain.acting_on(Target.FEATURES):
        raise UserError(MASK_NEEDS_THE_MODEL)
    chain = replace(chain, strength=chain.strength * query.strength)
    on_vectors, on_scores = chain.acting_on(Target.VECTORS), chain.acting_on(Target.SCORES)
    options = _options(served, hidden, chain.strength)
    specs = served.options.specs(hidden.attributes)
    facts = FixFacts(
        origin=Origin.RUN,
        labellings={name: Labelling.of_run(served.corpus.attributes[name], spec) for name, spec in specs.items()},
        width=served.source.backbone.width if on_vectors else 0,
        item_ids=served.corpus.item_ids if on_scores else [],
        candidates=min(options.candidate_count, len(served.corpus.item_ids) // 2) if on_scores else 0,
        used_seen=not served.corpus.repeatable,
        rises=repeated_warnings(served.results, hidden),
        leaks_found=clear_leaks(served.results, hidden),
        first_leaks=leaks_in(served.results, hidden),
        tried_with_known_items=was_tried_with_known_items(served.results, hidden),
    )
    fitted_on = _base_output(served, by_vectors=bool(on_vectors))
    signed_depth = 0 if on_vectors else _SIGNED_ITEMS
    fix = FittedFix(
        options=options,
        chain=chain,
        facts=facts,
        known_users=KnownUsers.nobody() if chain.is_blind else KnownUsers.of(fitted_on, signed_depth),
        resemblance=_resemblance(fitted_on),
        anchors=_anchors(served) if on_vectors and chain.serves_anyone else None,
        agreement=agreement_in(fitted_on, served.recommenders[hidden]),
        item_groups=served.source.item_groups if options.needing_item_groups else None,
        key=key_in(run),
        findings=_findings(served, run, hidden) if query.strength == 1 else None,
    )
    write_fix(folder, fix, overwrite)

    takes = " and then to ".join(
        kind for kind, stages in (("vectors", on_vectors), ("candidates", on_scores)) if stages
    )
    notes = [f"Wrote the fix {folder}: {served.protection(hidden, query.strength)}. Apply it to {takes}."]
    if on_scores:
        notes.append(
            "The run ranked all items. The more candidates each user has, the nearer their list is to the run's."
        )
    if not fix.findings:
        notes.append("The run's audit was at another strength, so the fix comes without one.")
    return notes + [f"Warning: {text}" for texts in facts.rises.values() for text in texts]


def _options(served: Served, hidden: Hidden, strength: float) -> Options:
    specs = {name: spec for name, spec in served.options.attributes.items() if name in hidden.attributes}
    own = {"attributes": specs, "debias_strength": strength, "temperature": served.source.temperature}
    return served.options.model_copy(update=own)


def _base_output(served: Served, by_vectors: bool) -> Vectors | Ranked:
    """What stands for the fix's input: the base's vectors, or the top of its lists."""
    source, ids = served.source, served.ids["user"]
    if by_vectors:
        assert source.backbone.vectors is not None
        return Vectors(ids, source.backbone.vectors)
    items, scores = served.recommenders[BASE].lists(source.users, _SIGNED_ITEMS)
    return Ranked(ids, pd.Index(source.item_ids), items, scores)


def _resemblance(fitted_on: Vectors | Ranked) -> Resemblance:
    if isinstance(fitted_on, Vectors):
        return Resemblance.of_vectors(fitted_on.values)
    return Resemblance.of_candidates(fitted_on.items, len(fitted_on.item_ids))


def _anchors(served: Served) -> Anchors | None:
    items = item_vectors_of(served.source.backbone.head)
    return None if items is None else Anchors.of(Vectors(served.ids["item"], items), served.corpus.train.popularity)


def _findings(served: Served, run: Path, hidden: Hidden) -> Findings:
    variants = {name: served.results.variants[name] for name in (BASE, hidden)}
    page = (run / REPORT).read_text("utf-8") if (run / REPORT).is_file() else None
    return Findings(results=served.results.model_copy(update={"variants": variants}), page=page)
