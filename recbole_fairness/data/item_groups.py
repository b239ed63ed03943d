"""Groups of items, and the exposure that lists give them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from recbole_fairness.errors import UserError

NEAR_ENOUGH = 0.01
"""A share that falls no further below its target counts as met."""


def rank_weights(k: int, device: torch.device) -> Tensor:
    return 1 / torch.arange(2, k + 2, device=device, dtype=torch.float64).log2()


def item_exposure(lists: Tensor, n_items: int) -> Tensor:
    """Each item's share of all rank-weighted exposure. Negative entries are empty places."""
    weights = rank_weights(lists.shape[1], lists.device) * (lists >= 0)
    totals = weights.new_zeros(n_items).index_add_(0, lists.clamp(min=0).flatten(), weights.flatten())
    return totals / totals.sum().clamp(min=1e-300)


@dataclass(frozen=True)
class ItemGroups:
    """An item of several groups divides its exposure evenly among them, so the groups' shares sum to 1."""

    name: str
    groups: tuple[str, ...]
    items: Tensor
    members: Tensor
    """With `items`: a pair for each group of each item."""
    n_items: int
    targets: Tensor

    def to(self, device: torch.device) -> Self:
        return replace(
            self, items=self.items.to(device), members=self.members.to(device), targets=self.targets.to(device)
        )

    @cached_property
    def _parts(self) -> Tensor:
        return 1 / self.items.bincount()[self.items].double()

    def by_group(self, of_items: Tensor) -> Tensor:
        return self.targets.new_zeros(len(self.groups)).index_add_(0, self.members, of_items[self.items] * self._parts)

    def by_item(self, of_groups: Tensor) -> Tensor:
        return self.targets.new_zeros(self.n_items).index_add_(0, self.items, of_groups[self.members] * self._parts)

    def check_reachable(self, k: int) -> None:
        """A group of few items cannot fill its share, even if they head every list."""
        weights = rank_weights(k, self.targets.device)
        for group in (self.targets > 0).nonzero()[:, 0].tolist():
            parts = self._parts[self.members == group].sort(descending=True).values[:k]
            if (most := float(parts @ weights[: len(parts)] / weights.sum())) < self.targets[group] - NEAR_ENOUGH:
                raise UserError(
                    f"The target {self.targets[group]:.3f} of {self.name} '{self.groups[group]}' cannot be met: "
                    f"its items can take at most {most:.3f} of the exposure in lists of {k}. See --item_target."
                )

    def shares(self, lists: Tensor) -> Tensor:
        return self.by_group(item_exposure(lists, self.n_items))
