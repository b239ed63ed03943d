"""From a fitted chain and what it was fitted on to a fix, for files and for a RecBole model alike."""

import pandas as pd

from recbole_fairness.data.by_id import Ranked, Vectors
from recbole_fairness.data.heads import item_vectors_of
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.data.source import Origin, Source, sample_rows
from recbole_fairness.errors import UserError
from recbole_fairness.fix.alignment import Anchors
from recbole_fairness.fix.concerns import about_labels_in_use, concerns_about
from recbole_fairness.fix.fingerprint import Fingerprint
from recbole_fairness.fix.fitted import FittedFix, FixFacts
from recbole_fairness.fix.known_users import KnownUsers
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.resemblance import Resemblance
from recbole_fairness.methods.base import Target
from recbole_fairness.methods.mask import MASK_NEEDS_THE_MODEL

_SIGNED_ITEMS = 10
"""Whoever applies a run's fix chooses how many candidates to fetch, so only the best few show a change of the model."""
_USERS_FOR_CANDIDATE_COUNT = 1000


def fix_of(options: Options, served: Recommender) -> FittedFix:
    source, chain = served.source, served.chain
    if chain.acting_on(Target.FEATURES):
        raise UserError(MASK_NEEDS_THE_MODEL)
    if source.origin is Origin.RUN:
        named = {name: spec for name, spec in options.attributes.items() if name in chain.hidden.attributes}
        own = {"attributes": named, "debias_strength": chain.strength, "temperature": source.temperature}
        options = options.model_copy(update=own)
    fitted_on, on_scores = input_of(served), chain.acting_on(Target.SCORES)
    facts = FixFacts(
        origin=source.origin,
        labellings={name: source.labellings[name] for name in chain.hidden.attributes},
        width=source.backbone.width if isinstance(fitted_on, Vectors) else 0,
        columns=source.columns,
        item_ids=list(source.item_ids) if on_scores else [],
        candidates=_usual_candidate_count(source, options) if on_scores else 0,
        used_seen=bool(len(source.seen)),
        history_ids=list(source.history_ids) if chain.tower else [],
        fingerprint=fingerprint_of(source),
        concerns=[*concerns_about(chain, None), *about_labels_in_use(chain)],
    )
    anchors, items = None, items_of(source)
    if items is not None and chain.serves_anyone and chain.acting_on(Target.VECTORS) and not chain.tower:
        anchors = Anchors.of(items, source.train.popularity.cpu())
    signed_depth = _SIGNED_ITEMS if source.origin is Origin.RUN and isinstance(fitted_on, Ranked) else 0
    return FittedFix(
        options=options,
        chain=chain.on_cpu(),
        facts=facts,
        known_users=KnownUsers.nobody() if chain.is_blind else KnownUsers.of(fitted_on, signed_depth),
        resemblance=Resemblance.of(fitted_on, pd.Index(source.item_ids)),
        anchors=anchors,
        item_groups=source.item_groups if options.needing_item_groups else None,
    )


def input_of(served: Recommender) -> Vectors | Ranked:
    """What a fix will be given. For a run's debiasers of lists, the top of the base's lists stands for that."""
    source, vectors = served.source, served.source.backbone.vectors
    ids = pd.Index(source.user_ids)
    if vectors is not None and (source.origin is Origin.FILES or served.chain.acting_on(Target.VECTORS)):
        return Vectors(ids, vectors.cpu())
    items, scores = source.backbone.candidates or Recommender(source).lists(source.users, _SIGNED_ITEMS)
    return Ranked(ids, pd.Index(source.item_ids), items.cpu(), scores.cpu())


def items_of(source: Source) -> Vectors | None:
    vectors = item_vectors_of(source.backbone.head)
    return None if vectors is None else Vectors(pd.Index(source.item_ids), vectors.cpu())


def fingerprint_of(source: Source) -> Fingerprint | None:
    items = items_of(source)
    return Fingerprint.of(items, source.train.popularity.cpu()) if items else None


def _usual_candidate_count(source: Source, options: Options) -> int:
    if source.origin is Origin.RUN:
        return min(options.candidate_count, len(source.item_ids) // 2)
    few = source.sample(sample_rows(source.n_users, _USERS_FOR_CANDIDATE_COUNT))
    items, _ = Recommender(few).candidates(few.users)
    return min(int((items != NO_ITEM).sum(dim=1).median()), options.candidate_count)
