"""Why a user gets their list, and what the debiaser changed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recbole_fairness.data.backbone import DotHead
from recbole_fairness.data.hidden import BASE
from recbole_fairness.data.kept_scores import KeptScores
from recbole_fairness.data.preferences import Choices
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.errors import UserError
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.methods.base import Target
from recbole_fairness.report.explanation import Entry, Explanation, OwnPrototype, Part, SplitScore
from recbole_fairness.report.prototypes import describe_prototypes

if TYPE_CHECKING:
    from recbole_fairness.api.run import Run


@torch.no_grad()
def explain(run: Run, user_id: object, item_id: object, choices: Choices, k: int) -> Explanation:
    population, user, strengths = run.population, run.indices("user", [user_id]), choices.strengths
    name = choices.variants[int(user)]
    base, debiased = run.variants[BASE], run.variants[name]

    def list_from(recommender: Recommender) -> list[int]:
        items, _ = recommender.lists(user, k, strengths)
        return items[items != NO_ITEM].tolist()

    before, after = list_from(base), list_from(debiased)

    def entry(item: int) -> Entry:
        rank, base_rank = (items.index(item) + 1 if item in items else None for items in (after, before))
        return Entry(**dict(run.population.item(item)), rank=rank, base_rank=base_rank)

    # It shows the base's list too, and is for the run's owner.
    outcomes = run.let_out(name, debiased.rows(user, strengths), "lists", k=k, strict=False)
    prototypes = []
    if described := describe_prototypes(population, base.model):
        old, new = base.vectors(user)[0].tolist(), debiased.vectors(user, strengths)[0].tolist()
        prototypes = [
            OwnPrototype(**dict(own), similarity=was, debiased_similarity=now, weight=now / was if was else 1.0)
            for own, was, now in zip(described, old, new, strict=False)
        ]
    return Explanation(
        user_id=population.user_ids[int(user)],
        protection=outcomes[0].sentence,
        entries=[entry(item) for item in after],
        entered=[entry(item) for item in after if item not in before],
        left=[entry(item) for item in before if item not in after],
        prototypes=sorted(prototypes, key=lambda prototype: -prototype.similarity),
        item=None if item_id is None else _split_score(run, debiased, user, item_id, strengths),
    )


def _split_score(run: Run, debiased: Recommender, user: Tensor, item_id: object, strengths: Tensor) -> SplitScore:
    """ProtoMF's score is a sum with one term for each prototype; other models have no such parts."""
    item = int(run.indices("item", [item_id]))
    base, backbone = run.variants[BASE], run.variants[BASE].model
    for model in filter(None, (backbone, debiased.masked)):
        if isinstance(model.scores, KeptScores) and not model.scores.pairs.contains(user, torch.tensor([[item]])):
            raise UserError(
                f"The run has kept no score of the item {item_id}: it is not among this user's best unseen."
            )
    score = float(debiased.scores(user, strengths)[0, item])
    parts = []
    if backbone.parts and isinstance(backbone.head, DotHead):
        item_vector = backbone.head.item_vectors[item]
        old = base.vectors(user)[0] * item_vector
        new = debiased.vectors(user, strengths)[0] * item_vector
        terms = zip(backbone.parts, old.tolist(), new.tolist(), strict=True)
        parts = [Part(part=name, base=was, debiased=now) for name, was, now in terms]
        if debiased.chain.acting_on(Target.SCORES):
            parts.append(Part(part="exposure correction", base=0.0, debiased=score - float(new.sum())))
    return SplitScore(
        **dict(run.population.item(item)),
        score=score,
        base_score=float(base.scores(user)[0, item]),
        already_seen=bool(run.population.seen.contains(user, torch.tensor([[item]]))),
        parts=sorted(parts, key=lambda part: -abs(part.debiased)),
    )
