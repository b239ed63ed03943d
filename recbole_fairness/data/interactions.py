"""A sparse set of (user, item) pairs that lives on any device, and its split into training, validation and test."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np
import scipy
import torch
from torch import Tensor


@dataclass(frozen=True)
class Interactions:
    """Distinct pairs, sorted by user and then item. Indices start at 0; there is no padding row."""

    starts: Tensor
    users: Tensor
    items: Tensor
    n_items: int

    @classmethod
    def of(cls, users: Tensor, items: Tensor, n_users: int, n_items: int) -> Self:
        keys = (users.long() * n_items + items.long()).unique()
        users = keys // n_items
        starts = torch.searchsorted(users, torch.arange(n_users + 1, device=users.device))
        return cls(starts, users, keys % n_items, n_items)

    @classmethod
    def none(cls, n_users: int, n_items: int) -> Self:
        nothing = torch.zeros(0, dtype=torch.long)
        return cls(torch.zeros(n_users + 1, dtype=torch.long), nothing, nothing, n_items)

    def __len__(self) -> int:
        return len(self.items)

    def __or__(self, other: Self) -> Self:
        users, items = torch.cat([self.users, other.users]), torch.cat([self.items, other.items])
        return self.of(users, items, self.n_users, self.n_items)

    @property
    def n_users(self) -> int:
        return len(self.starts) - 1

    @property
    def counts(self) -> Tensor:
        return self.starts.diff()

    @property
    def popularity(self) -> Tensor:
        return self.items.bincount(minlength=self.n_items)

    def to(self, device: torch.device) -> Self:
        return type(self)(self.starts.to(device), self.users.to(device), self.items.to(device), self.n_items)

    def pairs(self, users: Tensor) -> tuple[Tensor, Tensor]:
        """The pairs of `users`, as (position in `users`, item)."""
        starts = self.starts[users]
        counts = self.starts[users + 1] - starts
        rows = torch.repeat_interleave(counts)
        shift = starts - (counts.cumsum(0) - counts)
        return rows, self.items[torch.arange(len(rows), device=rows.device) + shift[rows]]

    def of_users(self, users: Tensor) -> Self:
        """The pairs of `users`, who are numbered by their positions in it."""
        return self.of(*self.pairs(users), len(users), self.n_items)

    def contains(self, users: Tensor, items: Tensor) -> Tensor:
        """For each row of `items`, which of them that row's user has. Negative items are padding."""
        rows, own = self.pairs(users)
        keys = torch.cat([rows * self.n_items + own, rows.new_tensor([len(users) * self.n_items])])
        asked = torch.arange(len(users), device=users.device)[:, None] * self.n_items + items
        return (keys[torch.searchsorted(keys, asked)] == asked) & (items >= 0)

    def matrix(self) -> "scipy.sparse.csr_matrix":
        parts = torch.ones(len(self)).numpy(), self.items.cpu().numpy(), self.starts.cpu().numpy()
        return scipy.sparse.csr_matrix(parts, shape=(self.n_users, self.n_items))


CEILING_SPLIT = "CS"


def ceiling_split(users: np.ndarray, ratios: list[float]) -> np.ndarray:
    """0, 1 or 2 (train, valid, test) for each row of sorted `users`. Every user keeps a training row."""
    # Exact fractions, since 30 * 0.1 is above 3 in floating point.
    _, valid_share, test_share = shares = [Fraction(ratio).limit_denominator(10**6) for ratio in ratios]
    counts = np.bincount(users)

    def rounded_up(share: Fraction) -> np.ndarray:
        share /= sum(shares)
        return -(-counts * share.numerator // share.denominator)

    test = np.minimum(rounded_up(test_share), counts - 1)
    valid = np.minimum(rounded_up(valid_share), counts - 1 - test)
    from_end = counts.cumsum()[users] - np.arange(len(users))
    return (from_end <= (test + valid)[users]).astype(int) + (from_end <= test[users])
