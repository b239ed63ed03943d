"""Which group each user is in, for one attribute or for several at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

UNKNOWN = -1


@dataclass(frozen=True)
class Attribute:
    """One protected attribute: its groups' names, and each user's index among them or UNKNOWN."""

    name: str
    groups: tuple[str, ...]
    codes: Tensor

    @property
    def sizes(self) -> dict[str, int]:
        counts = self.codes[self.codes != UNKNOWN].bincount(minlength=len(self.groups))
        return dict(zip(self.groups, counts.tolist(), strict=True))


@dataclass(frozen=True)
class Cells:
    """Users grouped by all hidden attributes together; with one attribute, a cell is a group.

    A user who is unknown in some attributes is in a cell with those who share the known ones.
    A user who is unknown in all is in none.
    """

    members: Tensor
    """Each user's cell, or UNKNOWN."""
    table: Tensor
    """Cells x attributes: the group that each cell has in each attribute."""

    @classmethod
    def of(cls, codes: Sequence[Tensor]) -> Self:
        rows = torch.stack(list(codes), dim=1)
        known = (rows != UNKNOWN).any(dim=1)
        table, index = rows[known].unique(dim=0, return_inverse=True)
        members = torch.full_like(known, UNKNOWN, dtype=torch.long)
        members[known] = index
        return cls(members, table)

    @property
    def count(self) -> int:
        return len(self.table)

    def sizes(self, users: Tensor) -> Tensor:
        members = self.members[users]
        return members[members != UNKNOWN].bincount(minlength=self.count)

    def labelled(self, users: Tensor) -> Tensor:
        return users[self.members[users] != UNKNOWN]

    def codes(self) -> list[Tensor]:
        """Each user's group in each attribute."""
        return [column[self.members].masked_fill(self.members == UNKNOWN, UNKNOWN) for column in self.table.T]

    def find(self, codes: Sequence[int]) -> int:
        matches = (self.table == self.table.new_tensor(codes)).all(dim=1).nonzero()
        return int(matches[0]) if len(matches) else UNKNOWN

    def to(self, device: torch.device) -> Self:
        return replace(self, members=self.members.to(device), table=self.table.to(device))

    def shrink(self, estimates: Tensor, sizes: Tensor, prior_users: float) -> Tensor:
        """Pull per-cell estimates toward zero, the more the fewer users they rest on.

        With one attribute the factor is n / (n + prior_users). With several, cells that share a
        group lend each other strength, so that a small cell still gets its groups' main effects.
        """
        seen = sizes > 0
        shared = (self.table[:, None] == self.table[None]) & (self.table != UNKNOWN)
        kernel = shared.sum(dim=2) + torch.eye(self.count, device=sizes.device, dtype=torch.float64)
        kernel /= self.table.shape[1] + 1
        noise = torch.diag(prior_users / sizes[seen].double())
        blend = torch.linalg.solve(kernel[seen][:, seen] + noise, kernel[seen]).T
        return (blend @ estimates[seen].double()).to(estimates.dtype)


def stratified_halves(codes: Tensor, seed: int) -> Tensor:
    """0 or 1 for each user, so that every group, and the unknown, are split evenly."""
    shuffled = torch.randperm(len(codes), generator=torch.Generator().manual_seed(seed))
    order = shuffled[codes.cpu()[shuffled].argsort(stable=True)]
    halves = torch.empty_like(order)
    halves[order] = torch.arange(len(order)) % 2
    return halves.to(codes.device)
