"""Each user's best items, on a scale that is the same for all users."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Candidates:
    """Users x candidates, best first."""

    items: Tensor
    merit: Tensor
    """Each user's scores, standardised. Minus infinity marks an empty place."""

    @classmethod
    def of(cls, items: Tensor, scores: Tensor) -> Self:
        filled = items >= 0
        scores, count = scores.double().where(filled, 0), filled.sum(dim=1, keepdim=True).clamp(min=1)
        centred = (scores - scores.sum(dim=1, keepdim=True) / count) * filled
        spread = (centred.square().sum(dim=1, keepdim=True) / count).sqrt().clamp(min=1e-30)
        return cls(items.clamp(min=0), (centred / spread).float().masked_fill(~filled, -torch.inf))

    def of_users(self, rows: slice) -> Self:
        return type(self)(self.items[rows], self.merit[rows])

    def lists(self, k: int) -> "Lists":
        return Lists(self.items[:, :k], self.merit[:, :k].isfinite().float())


@dataclass(frozen=True)
class Lists:
    items: Tensor
    filled: Tensor
