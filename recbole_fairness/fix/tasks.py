"""What a stage is given to fit on: the recommender, as the chain's earlier stages have left it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from recbole_fairness.audit.ranking import CUTOFF, per_user_quality
from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.groups import Segments
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.population import sample_rows
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.methods.base import Debiaser, Target, Task
from recbole_fairness.methods.supervision import Supervision

MOST_USERS_RANKED = 50_000
"""Stages on candidates are fitted on a sample of this many users, since each takes a pass over all items."""
_MOST_USERS_VALIDATED = 10_000


def task_for(
    options: Options, name: str, so_far: Recommender, segments: Segments, users: Tensor | None, supervision: Supervision
) -> Task:
    """For the stage `name`. `users` are those that shared parameters may be fitted on; None is everyone."""
    target, loss = options.debiasers[name].acts_on, _validation_loss(so_far, name)
    allowed = so_far.users if users is None else users
    on_candidates = target == Target.SCORES and not so_far.ranks_all_items
    if on_candidates:
        rows = sample_rows(so_far.population.n_users, MOST_USERS_RANKED)
        so_far, segments = so_far.sample(rows), segments.of_users(torch.from_numpy(rows))
        allowed = torch.isin(torch.from_numpy(rows), allowed).nonzero()[:, 0]
    population = so_far.population
    item_groups = population.item_groups if options.needing_item_groups else None
    task = Task(
        backbone=so_far.model,
        users=allowed,
        segments=segments,
        train=population.train,
        seen=population.seen,
        temperature=so_far.temperature,
        chunk_size=so_far.chunk_cells,
        supervision=supervision,
        list_length=options.list_length,
        item_groups=item_groups.to(population.device) if item_groups else None,
        validation_loss=loss,
    )
    if on_candidates:
        return _with_candidates(task, so_far)
    return replace(
        task, backbone=_as_backbone(so_far), history=population.history if target == Target.VECTORS else None
    )


def _validation_loss(so_far: Recommender, name: str) -> Callable[[Debiaser], float] | None:
    valid, earlier = so_far.population.valid, so_far.at_validation()
    if not len(valid):
        return None
    with_items = valid.counts.nonzero()[:, 0]
    users = with_items[sample_rows(len(with_items), _MOST_USERS_VALIDATED)]

    def ndcg(recommender: Recommender) -> float:
        lists, _ = recommender.lists(users, CUTOFF)
        return float(np.mean(per_user_quality(lists, valid.of_users(users))["ndcg@10"]))

    of_base = cache(lambda: ndcg(earlier.base))

    def loss(stage: Debiaser) -> float:
        return 1 - ndcg(earlier.behind(so_far.chain.followed_by(name, stage))) / of_base() if of_base() else 0.0

    return loss


def _as_backbone(so_far: Recommender) -> Backbone:
    backbone = so_far.model
    vectors = so_far.all_vectors
    if vectors is not None and backbone.head is not None:
        vectors = vectors.float()  # as the items' are
    return replace(backbone, scores=so_far.scores, vectors=vectors)


def _with_candidates(task: Task, so_far: Recommender) -> Task:
    population = so_far.population
    items, scores = so_far.candidates(population.users)
    n_items = so_far.n_scored_items
    has_candidates = items[task.users, 0] != NO_ITEM
    return replace(
        task,
        backbone=Backbone.of_candidates(items, scores, n_items),
        users=task.users[has_candidates],
        train=replace(population.train, n_items=n_items),
        history=replace(population.seen, n_items=n_items),
        seen=Interactions.none(population.n_users, n_items),  # candidates hold no seen items
        item_groups=replace(task.item_groups, n_items=n_items) if task.item_groups else None,
    )
