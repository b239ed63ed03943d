"""From a fitted chain and what it was fitted on to a fix, for files and for a RecBole model alike."""

from collections.abc import Sequence

import pandas as pd
import torch

from recbole_fairness.audit.results import Concern
from recbole_fairness.data.backbone import item_vectors_of
from recbole_fairness.data.by_id import Ranked, Vectors
from recbole_fairness.data.population import sample_rows
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.errors import UserError
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.decision import as_a_fix
from recbole_fairness.fix.drift import DriftDetector, Fingerprint
from recbole_fairness.fix.fitted import FittedFix, FixFacts
from recbole_fairness.fix.known_users import KnownUsers
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.methods.base import Target
from recbole_fairness.methods.mask import MASK_NEEDS_THE_MODEL
from recbole_fairness.tensors import on_device

_SIGNED_ITEMS = 10
"""Whoever applies such a fix chooses how many candidates to fetch, so only the best few show a change of the model."""
_USERS_FOR_CANDIDATE_COUNT = 1000


def fix_of(options: Options, served: Recommender, concerns: Sequence[Concern] | None = None) -> FittedFix:
    """`concerns` are those of the chain's decision, if one was made."""
    population, chain = served.population, served.chain
    if chain.acting_on(Target.FEATURES):
        raise UserError(MASK_NEEDS_THE_MODEL)
    named = {name: spec for name, spec in options.attributes.items() if name in chain.hidden.attributes}
    options = options.model_copy(update={"attributes": named, "debias_strength": chain.strength})
    fitted_on, on_scores = input_of(served), chain.acting_on(Target.SCORES)
    signed_depth = _SIGNED_ITEMS if isinstance(fitted_on, Ranked) and served.model.candidates is None else 0
    facts = FixFacts(
        labellings={name: population.labellings[name] for name in chain.hidden.attributes},
        width=served.model.width if isinstance(fitted_on, Vectors) else 0,
        columns=list(served.model.columns),
        item_ids=list(population.item_ids) if on_scores else [],
        has_spare_item=not served.ranks_all_items,
        candidates=usual_candidate_count(served.base, options) if on_scores else 0,
        used_seen=bool(len(population.seen)),
        history_ids=list(population.history_ids) if chain.tower else [],
        fingerprint=fingerprint_of(served),
        concerns=as_a_fix(chain, concerns),
        must_know_model=chain.is_blind and not chain.tower,
        known_users=KnownUsers.nobody() if chain.is_blind else KnownUsers.of(fitted_on, signed_depth),
        drift=DriftDetector.of(fitted_on, pd.Index(population.item_ids)),
        item_groups=population.item_groups if options.needing_item_groups else None,
    )
    tensors, about_chain = chain.stored()
    on_cpu = Chain.restored(on_device(tensors, torch.device("cpu")), about_chain, chain.hidden, options)
    return FittedFix(options, on_cpu, facts)


def input_of(served: Recommender) -> Vectors | Ranked:
    """What a fix will be given. The top of the base's lists stands for candidates yet to be fetched."""
    population, vectors = served.population, served.model.vectors
    ids = pd.Index(population.user_ids)
    if vectors is not None and served.chain.acting_on(Target.VECTORS):
        return Vectors(ids, vectors.cpu())
    items, scores = served.model.candidates or served.base.lists(served.users, _SIGNED_ITEMS)
    return Ranked(ids, pd.Index(population.item_ids), items.cpu(), scores.cpu())


def items_of(base: Recommender) -> Vectors | None:
    vectors = item_vectors_of(base.model.head)
    return None if vectors is None else Vectors(pd.Index(base.population.item_ids), vectors.cpu())


def fingerprint_of(base: Recommender) -> Fingerprint | None:
    items = items_of(base)
    return Fingerprint.of(items, base.population.train.popularity.cpu()) if items else None


def usual_candidate_count(base: Recommender, options: Options) -> int:
    if base.ranks_all_items:
        return min(options.candidate_count, len(base.population.item_ids) // 2)
    few = base.sample(sample_rows(base.population.n_users, _USERS_FOR_CANDIDATE_COUNT))
    items, _ = few.candidates(few.users)
    return min(int((items != NO_ITEM).sum(dim=1).median()), options.candidate_count)
