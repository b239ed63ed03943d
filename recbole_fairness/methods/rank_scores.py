"""Scores that depend on the rank alone. A user's own would tell their group, even where the list does not."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recbole_fairness.data.scoring import NO_ITEM, top_k
from recbole_fairness.methods.base import Audience


@dataclass(frozen=True)
class RankScores:
    scores: Tensor
    """One for each of the first ranks, and at least two."""

    @classmethod
    def of(cls, best_scores: Tensor) -> Self:
        """The means of users x ranks, made to fall at every rank even in single precision."""
        filled = best_scores.double().masked_fill(~best_scores.isfinite(), torch.nan)
        steps = (filled[:, :-1] - filled[:, 1:]).nanmean(dim=0).nan_to_num()
        top = filled[:, 0].nanmean()
        least_step = 1e-5 * (top.abs() + steps.sum()).clamp(min=1e-3)
        return cls(torch.cat([top[None], top - steps.clamp(min=least_step).cumsum(dim=0)]))

    def first(self, count: int) -> Tensor:
        """Past the ranks of the fit, they go on falling in the last step."""
        ranks = torch.arange(count, device=self.scores.device)
        within = ranks.clamp(max=len(self.scores) - 1)
        return self.scores[within] - (ranks - within) * (self.scores[-2] - self.scores[-1])

    def of_candidates(self, items: Tensor, scores: Tensor, order: Tensor | None = None) -> Tensor:
        """In place of `scores`. `order` has the places of the first candidates, where those are reordered."""
        by_rank = self.first(items.shape[1]).to(scores.dtype).expand_as(scores)
        if order is not None:
            by_rank = by_rank.scatter(1, order, by_rank[:, : order.shape[1]])
        return by_rank.masked_fill(items == NO_ITEM, -torch.inf)

    def of_all_items(self, values: Tensor, audience: Audience, rescore: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """`rescore` gets the best unseen items and their scores. Those below keep their distances to the last."""
        items, scores = best_unseen(values, audience, len(self.scores))
        last = scores.masked_fill(items == NO_ITEM, torch.inf).amin(dim=1, keepdim=True).nan_to_num(posinf=0)
        lowered = values - last + self.first(len(self.scores) + 1)[-1].to(values.dtype)
        rows, places = (items != NO_ITEM).nonzero().T
        return lowered.index_put_((rows, items[rows, places]), rescore(items, scores)[rows, places])


def best_unseen(values: Tensor, audience: Audience, k: int) -> tuple[Tensor, Tensor]:
    unseen = values if audience.seen is None else values.index_put(audience.seen, values.new_tensor(-torch.inf))
    return top_k(unseen, k)
