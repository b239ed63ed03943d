"""Whether today's labels go with the input as those of the fit did. This holds the groups' averages, and no label.

A method that moves users by their label doubles the leak if the labels are exchanged or shuffled.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.by_id import Ranked, Vectors
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.resemblance import Expectation, split_for_checking

_TOP = 10


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """A row's mark is how far it lies toward its own group. It is 0 on average under labels that are unrelated."""

    leanings: Tensor
    """Segments x features: each one's mean, less that of all. Features are a vector's dimensions, or the items."""
    offsets: Tensor
    expected: Tensor
    spread: Tensor

    @classmethod
    def of(cls, rows: Tensor, segments: Tensor, *, n_segments: int, n_items: int) -> Self:
        """`rows` are vectors or, as whole numbers, candidates in the fit's numbering."""
        shaping, checking = split_for_checking((segments != UNKNOWN).nonzero()[:, 0])
        sums = _sums_by_segment(rows[shaping], segments[shaping], n_segments, n_items)
        sizes = segments[shaping].bincount(minlength=n_segments)[:, None]
        centre = sums.sum(dim=0) / max(len(shaping), 1)
        leanings = (sums - sizes * centre) / sizes.clamp(min=1)
        unchecked = cls(leanings=leanings, offsets=leanings @ centre, expected=centre[:0], spread=centre[:0])
        return replace(unchecked, **vars(Expectation.of(unchecked.marks(rows[checking], segments[checking]))))

    def marks(self, rows: Tensor, segments: Tensor) -> Tensor:
        """Rows with a label x 1."""
        rows, segments = rows[segments != UNKNOWN], segments[segments != UNKNOWN]
        if rows.is_floating_point():
            toward = (functional.normalize(rows.float()) * self.leanings[segments]).sum(dim=1)
        else:
            top = rows[:, :_TOP]
            toward = (self.leanings[segments[:, None], top.clamp(min=0)] * (top >= 0)).sum(dim=1)
        return (toward - self.offsets[segments])[:, None]

    @property
    def expectation(self) -> Expectation:
        return Expectation(expected=self.expected, spread=self.spread)


def agreement_in(fitted_on: Vectors | Ranked, served: Recommender) -> Agreement | None:
    """Of the input that the chain of `served` was fitted on. None, if labels do not matter to that chain."""
    if not served.chain.may_follow_label:
        return None
    rows = fitted_on.values if isinstance(fitted_on, Vectors) else fitted_on.items
    segments = served.rows(served.source.users).segments.cpu()
    return Agreement.of(rows, segments, n_segments=len(served.chain.table), n_items=len(served.source.item_ids))


def _sums_by_segment(rows: Tensor, segments: Tensor, n_segments: int, n_items: int) -> Tensor:
    if rows.is_floating_point():
        return torch.zeros(n_segments, rows.shape[1]).index_add_(0, segments, functional.normalize(rows.float()))
    top = rows[:, :_TOP]
    places = segments[:, None].expand_as(top), top.clamp(min=0)
    return torch.zeros(n_segments, n_items).index_put_(places, (top >= 0).float(), accumulate=True)
