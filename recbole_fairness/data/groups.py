"""Which group each user is in, for one attribute or for several at once."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

UNKNOWN = -1
MANY_UNLABELLED = 0.05
"""From this share of the users on, the audit estimates what those without a label leak."""
ENOUGH_TO_JUDGE = 50
_FEWEST_OF_A_COMBINATION = 10
SMALLEST_GROUP = 4
"""Below this a group cannot be in both halves of the users and in a training fold of each."""


@dataclass(frozen=True)
class Attribute:
    """One protected attribute: its groups' names, and each user's index among them or UNKNOWN."""

    name: str
    groups: tuple[str, ...]
    codes: Tensor
    values: Tensor | None = None
    """For a continuous attribute, whose groups are quantiles: each user's number, or NaN."""

    @property
    def sizes(self) -> dict[str, int]:
        counts = self.codes[self.codes != UNKNOWN].bincount(minlength=len(self.groups))
        return dict(zip(self.groups, counts.tolist(), strict=True))

    @property
    def unknown(self) -> int:
        return int((self.codes == UNKNOWN).sum())

    def known_for(self, users: Tensor) -> Self:
        """With the labels of only those whom the mask `users` marks."""
        values = None if self.values is None else self.values.masked_fill(~users, torch.nan)
        return replace(self, codes=self.codes.masked_fill(~users, UNKNOWN), values=values)

    def of(self, rows: Any) -> Self:
        return replace(self, codes=self.codes[rows], values=None if self.values is None else self.values[rows])


@dataclass(frozen=True)
class Segments:
    """Users grouped by all hidden attributes together; with one attribute, a segment is a group.

    A user who is unknown in some attributes is in a segment with those who share the known ones.
    A user who is unknown in all is in none.
    """

    members: Tensor
    """Each user's segment, or UNKNOWN."""
    table: Tensor
    """Segments x attributes: the group that each segment has in each attribute."""
    values: tuple[Tensor | None, ...] = ()
    """For each attribute that is continuous, every user's number."""

    @classmethod
    def of_attributes(cls, attributes: Collection[Attribute]) -> Self:
        return replace(cls.of([own.codes for own in attributes]), values=tuple(own.values for own in attributes))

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

    def whole(self) -> Tensor:
        """Each user's segment if all their attributes are known, and else UNKNOWN."""
        is_whole = (self.table != UNKNOWN).all(dim=1)[self.members] & (self.members != UNKNOWN)
        return self.members.masked_fill(~is_whole, UNKNOWN)

    def of_users(self, users: Tensor) -> Self:
        values = tuple(None if numbers is None else numbers[users] for numbers in self.values)
        return replace(self, members=self.members[users], values=values)

    def to(self, device: torch.device) -> Self:
        return replace(self, members=self.members.to(device), table=self.table.to(device))

    def shrink(self, estimates: Tensor, sizes: Tensor, prior_users: float) -> Tensor:
        """Pull per-segment estimates toward zero, the more the fewer users they rest on.

        With one attribute the factor is n / (n + prior_users). With several, segments that share a
        group lend each other strength, so that a small segment still gets its groups' main effects.
        """
        seen = sizes > 0
        shared = (self.table[:, None] == self.table[None]) & (self.table != UNKNOWN)
        kernel = shared.sum(dim=2) + torch.eye(self.count, device=sizes.device, dtype=torch.float64)
        kernel /= self.table.shape[1] + 1
        noise = torch.diag(prior_users / sizes[seen].double())
        blend = torch.linalg.solve(kernel[seen][:, seen] + noise, kernel[seen]).T
        return (blend @ estimates[seen].double()).to(estimates.dtype)


def conjunction_of(attributes: Sequence[Attribute]) -> Attribute | None:
    """Their combinations as one attribute, since hiding each does not hide the pair. Rare ones count as unknown."""
    codes = torch.stack([attribute.codes for attribute in attributes], dim=1)
    table, members, sizes = codes.unique(dim=0, return_inverse=True, return_counts=True)
    is_kept = (table != UNKNOWN).all(dim=1) & (sizes >= _FEWEST_OF_A_COMBINATION)
    if len(attributes) < 2 or is_kept.sum() < 2:
        return None
    names = [
        " and ".join(own.groups[code] for own, code in zip(attributes, row, strict=True))
        for row in table[is_kept].tolist()
    ]
    numbers = (is_kept.cumsum(0) - 1).masked_fill(~is_kept, UNKNOWN)
    return Attribute("+".join(attribute.name for attribute in attributes), tuple(names), numbers[members])


def enough_labels(attribute: Attribute) -> bool:
    """Whether two groups are large enough to compare."""
    return sorted(attribute.sizes.values())[-2] >= SMALLEST_GROUP


def segments_in(table: Tensor, codes: Tensor) -> Tensor:
    """For each row of `codes` (users x attributes), the row of `table` that equals it, or UNKNOWN.

    A row is read as the digits of one number. `Segments` keeps its table in the order of those numbers.
    """
    bases = (table.amax(dim=0) + 2).flip(0)
    digit_values = (bases.cumprod(0) // bases).flip(0)
    known = ((table + 1) * digit_values).sum(dim=1)
    asked = ((codes + 1) * digit_values).sum(dim=1)
    nearest = torch.searchsorted(known, asked).clamp(max=len(table) - 1)
    return nearest.where((table[nearest] == codes).all(dim=1), UNKNOWN)


def stratified_folds(codes: Tensor, count: int, shuffled: Tensor) -> Tensor:
    """Deal the users, in `shuffled` order, to `count` folds. Unlike scikit-learn's, it takes groups of any size."""
    order = shuffled[codes[shuffled].argsort(stable=True)]
    return order.argsort() % count


def judged(codes: Tensor) -> Tensor:
    """The codes, with groups that are too small to attack turned into UNKNOWN."""
    _, group, sizes = codes.unique(return_inverse=True, return_counts=True)
    return codes.masked_fill(sizes[group] < SMALLEST_GROUP, UNKNOWN)


def halves_of(attributes: Mapping[str, Attribute], seed: int, only_audited: Collection[str] = ()) -> Tensor:
    """0 or 1 for each user, so that every combination of the hidden groups is split evenly. Half fits rest on this."""
    hidden = [name for name in sorted(attributes) if "+" not in name and name not in only_audited]
    together = torch.stack([judged(attributes[name].codes.cpu()) for name in hidden or sorted(attributes)], dim=1)
    shuffled = torch.randperm(len(together), generator=torch.Generator().manual_seed(seed))
    return stratified_folds(together.unique(dim=0, return_inverse=True)[1], 2, shuffled)


def users_of(halves: Tensor) -> list[Tensor]:
    return [(halves == half).nonzero()[:, 0] for half in (0, 1)]
