"""From a fitted chain and what it was fitted on to a fix, for files and for a RecBole model alike."""

import pandas as pd

from recbole_fairness.audit.results import Results
from recbole_fairness.data.by_id import Ranked, Vectors
from recbole_fairness.data.heads import item_vectors_of
from recbole_fairness.data.source import Origin
from recbole_fairness.data.user_labels import Labelling
from recbole_fairness.errors import UserError
from recbole_fairness.fix.agreement import agreement_in
from recbole_fairness.fix.alignment import Anchors
from recbole_fairness.fix.fitted import FittedFix, FixFacts
from recbole_fairness.fix.known_users import KnownUsers
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.resemblance import Resemblance
from recbole_fairness.methods.base import Target
from recbole_fairness.methods.mask import MASK_NEEDS_THE_MODEL
from recbole_fairness.report.cautions import clear_leaks, leaks_in, repeated_warnings, was_tried_with_known_items

_SIGNED_ITEMS = 10
"""Whoever applies a run's fix chooses how many candidates to fetch, so only the best few show a change of the model."""


def assemble(options: Options, served: Recommender, fitted_on: Vectors | Ranked, facts: FixFacts) -> FittedFix:
    source, chain = served.source, served.chain
    item_ids, items = pd.Index(source.item_ids), item_vectors_of(source.backbone.head)
    anchors = None
    if items is not None and chain.serves_anyone and chain.acting_on(Target.VECTORS):
        anchors = Anchors.of(Vectors(item_ids, items.cpu()), source.train.popularity.cpu())
    signed_depth = _SIGNED_ITEMS if source.origin is Origin.RUN and isinstance(fitted_on, Ranked) else 0
    return FittedFix(
        options=options,
        chain=chain.on_cpu(),
        facts=facts,
        known_users=KnownUsers.nobody() if chain.is_blind else KnownUsers.of(fitted_on, signed_depth),
        resemblance=Resemblance.of(fitted_on, item_ids),
        anchors=anchors,
        agreement=agreement_in(fitted_on, served),
        item_groups=source.item_groups if options.needing_item_groups else None,
    )


def with_audit(fix: FittedFix, results: Results) -> FittedFix:
    """With what the audit found that must be said, or compared with, when the fix is used."""
    hidden = fix.chain.hidden
    return fix.with_facts(
        rises=repeated_warnings(results, hidden),
        leaks_found=clear_leaks(results, hidden),
        first_leaks=leaks_in(results, hidden),
        tried_with_known_items=was_tried_with_known_items(results, hidden),
    )


def fix_of_model(options: Options, served: Recommender, *, used_seen: bool) -> FittedFix:
    """What stands for its input is the base's vectors, or the top of its lists."""
    source, chain = served.source, served.chain
    if chain.acting_on(Target.FEATURES):
        raise UserError(MASK_NEEDS_THE_MODEL)
    on_vectors, on_scores = chain.acting_on(Target.VECTORS), chain.acting_on(Target.SCORES)
    specs = options.specs(chain.hidden.attributes)
    facts = FixFacts(
        origin=Origin.RUN,
        labellings={name: Labelling.of_run(source.attributes[name], spec) for name, spec in specs.items()},
        width=source.backbone.width if on_vectors else 0,
        item_ids=list(source.item_ids) if on_scores else [],
        candidates=min(options.candidate_count, len(source.item_ids) // 2) if on_scores else 0,
        used_seen=used_seen,
    )
    ids = pd.Index(source.user_ids)
    fitted_on: Vectors | Ranked
    if on_vectors:
        assert source.backbone.vectors is not None
        fitted_on = Vectors(ids, source.backbone.vectors.cpu())
    else:
        items, scores = Recommender(source).lists(source.users, _SIGNED_ITEMS)
        fitted_on = Ranked(ids, pd.Index(source.item_ids), items.cpu(), scores.cpu())
    named = {name: spec for name, spec in options.attributes.items() if name in specs}
    own = {"attributes": named, "debias_strength": chain.strength, "temperature": source.temperature}
    return assemble(options.model_copy(update=own), served, fitted_on, facts)
