"""What a stage is given to fit on: the source, as the chain's earlier stages have left it."""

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
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.data.source import Origin, sample_rows
from recbole_fairness.fix.recommender import Recommender, item_columns
from recbole_fairness.methods.base import Debiaser, Target, Task
from recbole_fairness.methods.supervision import Supervision

MOST_USERS_RANKED = 50_000
"""On files, stages on scores are fitted on a sample of this many users, since each takes a pass over all items."""
_MOST_USERS_VALIDATED = 10_000


def task_for(
    target: Target,
    so_far: Recommender,
    *,
    segments: Segments,
    users: Tensor | None,
    supervision: Supervision,
) -> Task:
    """`users` are those that shared parameters may be fitted on; None is everyone."""
    source = so_far.source
    allowed = source.users if users is None else users
    on_candidates = target is Target.SCORES and source.origin is Origin.FILES
    if on_candidates:
        rows = sample_rows(source.n_users, MOST_USERS_RANKED)
        source = source.sample(rows)
        segments = segments.of_users(torch.from_numpy(rows))
        allowed = torch.isin(torch.from_numpy(rows), allowed).nonzero()[:, 0]
    task = Task(
        backbone=source.backbone,
        users=allowed,
        segments=segments,
        train=source.train,
        seen=source.seen,
        temperature=source.temperature,
        chunk_size=source.chunk_cells,
        supervision=supervision,
        item_groups=source.item_groups.to(source.device) if source.item_groups else None,
    )
    if on_candidates:
        return _with_candidates(task, so_far.on(source))
    return replace(task, backbone=_as_backbone(so_far), history=source.history if target is Target.VECTORS else None)


def validation_loss(so_far: Recommender, name: str) -> Callable[[Debiaser], float] | None:
    """For `Task.validation_loss`, where the next stage has this name."""
    valid = so_far.source.valid
    if valid is None or not len(valid):
        return None
    source = so_far.source.at_validation()
    with_items = valid.counts.nonzero()[:, 0]
    users = with_items[sample_rows(len(with_items), _MOST_USERS_VALIDATED)]

    def ndcg(recommender: Recommender) -> float:
        lists, _ = recommender.lists(users, CUTOFF)
        return float(np.mean(per_user_quality(lists, valid.of_users(users))["ndcg@10"]))

    of_base = cache(lambda: ndcg(Recommender(source)))

    def loss(stage: Debiaser) -> float:
        with_stage = Recommender(source, so_far.chain.followed_by(name, stage))
        return 1 - ndcg(with_stage) / of_base() if of_base() else 0.0

    return loss


def _as_backbone(so_far: Recommender) -> Backbone:
    backbone = so_far.source.backbone
    vectors = so_far.all_vectors
    if vectors is not None and backbone.head is not None:
        vectors = vectors.float()  # as the items' are
    return replace(backbone, scores=so_far.scores, vectors=vectors)


def _with_candidates(task: Task, so_far: Recommender) -> Task:
    source = so_far.source
    items, scores = so_far.candidates(source.users)
    n_items = item_columns(source.origin, len(source.item_ids))
    has_candidates = items[task.users, 0] != NO_ITEM
    return replace(
        task,
        backbone=Backbone.of_candidates(items, scores, n_items),
        users=task.users[has_candidates],
        train=replace(source.train, n_items=n_items),
        history=replace(source.seen, n_items=n_items),
        seen=Interactions.none(source.n_users, n_items),  # candidates hold no seen items
        item_groups=replace(task.item_groups, n_items=n_items) if task.item_groups else None,
    )
