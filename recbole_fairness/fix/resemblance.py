"""Whether today's input still resembles what a fix was fitted on. This holds averages only, and nothing of any user.

Each row gets a few marks. A mark is high on average for rows like the fit's, and near zero once the model's space is
turned or its catalogue is another. Marks add up, so the parts of a large input can be marked apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.by_id import Ranked, Vectors
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.settings import Record

_MOST_USERS = 20_000
_LEAST_SHARE = 0.5
"""Of the fit's mean mark. Tomorrow's users of the same model stay well above it."""
_ERRORS = 4
_TOP = 10


class Marks(Record):
    """Those of some rows, summed."""

    sums: list[float] = Field(default_factory=list)
    count: int = 0

    @classmethod
    def of(cls, marks: Tensor) -> Self:
        return cls(sums=marks.sum(dim=0).tolist(), count=len(marks))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(part.sums for part in parts if part.count), strict=True)
        return cls(sums=[sum(column) for column in columns], count=sum(part.count for part in parts))


@dataclass(frozen=True, kw_only=True)
class Expectation:
    """The mean and the spread of each mark, among users of the fit who did not shape how rows are marked."""

    expected: Tensor
    spread: Tensor

    @classmethod
    def of(cls, marks: Tensor) -> Self:
        """A mark that the fit's own users do not clearly reach can show nothing, and gets an endless spread."""
        expected, spread = marks.mean(dim=0), marks.std(dim=0, correction=0)
        is_clear = _LEAST_SHARE * expected > _ERRORS * spread / max(len(marks), 1) ** 0.5
        return cls(expected=expected, spread=spread.where(is_clear, torch.inf))

    def is_missed_by(self, marks: Marks) -> bool:
        """Whether the rows fall clearly short. A few rows never do."""
        if not marks.count:
            return False
        means = torch.tensor(marks.sums) / marks.count
        return bool((means < _LEAST_SHARE * self.expected - _ERRORS * self.spread / marks.count**0.5).any())


@dataclass(frozen=True, kw_only=True)
class Resemblance:
    centre: Tensor
    scale: Tensor
    """Of the vectors' directions. Lengths are left out, since new users' vectors are often shorter."""
    of_mean: Tensor
    of_pairs: Tensor
    of_skew: Tensor
    """What the fit's directions had on average: in each dimension, in each pair of them, and as a third power."""
    of_items: Tensor
    """For a fix on candidates: how much more often than the average each item stood at the top."""
    expected: Tensor
    spread: Tensor
    """These two are the `Expectation`."""

    @classmethod
    def of(cls, rows: Vectors | Ranked, item_ids: pd.Index) -> Self:
        """With candidates numbered as in `item_ids`."""
        if isinstance(rows, Vectors):
            return cls._of_vectors(rows.values)
        numbers = torch.from_numpy(np.append(item_ids.get_indexer(rows.item_ids), NO_ITEM))
        return cls._of_candidates(numbers[rows.items], len(item_ids))

    @classmethod
    def _of_vectors(cls, vectors: Tensor) -> Self:
        shaping, checking = split_for_checking(vectors)
        directions = functional.normalize(shaping.float())
        centre, scale = directions.mean(dim=0), directions.std(dim=0).clamp(min=1e-6)
        pairs = (directions - centre).T @ (directions - centre) / len(directions)
        nothing = centre[:0]
        unchecked = cls(
            centre=centre,
            scale=scale,
            of_mean=centre,
            of_pairs=pairs - pairs.diagonal().mean() * torch.eye(len(pairs)),
            of_skew=_cubed(directions, centre, scale).mean(dim=0),
            of_items=nothing,
            expected=nothing,
            spread=nothing,
        )
        return unchecked._checked_on(unchecked.marks_of_vectors(checking))

    @classmethod
    def _of_candidates(cls, items: Tensor, n_items: int) -> Self:
        shaping, checking = split_for_checking(items[:, :_TOP])
        counts = shaping[shaping >= 0].bincount(minlength=n_items).float().log1p()
        nothing = counts[:0]
        blank = dict.fromkeys(("centre", "scale", "of_mean", "of_pairs", "of_skew", "expected", "spread"), nothing)
        unchecked = cls(of_items=counts - counts.mean(), **blank)
        return unchecked._checked_on(unchecked.marks_of_candidates(checking))

    def _checked_on(self, marks: Tensor) -> Self:
        return replace(self, **vars(Expectation.of(marks)))

    def marks_of_vectors(self, vectors: Tensor) -> Tensor:
        """Rows x 3."""
        directions = functional.normalize(vectors.float())
        centred = directions - self.centre
        by_pairs = ((centred @ self.of_pairs) * centred).sum(dim=1)
        by_skew = _cubed(directions, self.centre, self.scale) @ self.of_skew
        return torch.stack([directions @ self.of_mean, by_pairs, by_skew], dim=1)

    def marks_of_candidates(self, items: Tensor) -> Tensor:
        """Rows x 1, from candidates in the fit's numbering. Negative ones count as average."""
        top = items[:, :_TOP]
        return (self.of_items[top.clamp(min=0)] * (top >= 0)).mean(dim=1, keepdim=True)

    @property
    def expectation(self) -> Expectation:
        return Expectation(expected=self.expected, spread=self.spread)


def split_for_checking(rows: Tensor) -> tuple[Tensor, Tensor]:
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_MOST_USERS]
    return rows[order[::2]], rows[order[1::2]]


def _cubed(directions: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    """Unlike the pairs, this shows a dimension whose sign has flipped."""
    standardised = ((directions - centre) / scale).clamp(-3, 3)
    return standardised**3 - 3 * standardised
