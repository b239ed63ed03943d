"""The scores of each user's best items, for a model that is too slow to score all pairs more than once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.scoring import NO_ITEM, ScoreStream, top_k

KEPT = 300
"""So many of each user's best unseen items are kept at least, and no list can be longer."""
_BELOW = 4


@dataclass(frozen=True, kw_only=True)
class KeptScores:
    """A `Scorer`. All items that are not kept share one score, far below the others."""

    pairs: Interactions
    values: Tensor
    """One for each of `pairs`."""
    rest: Tensor
    """For each user, the score of the other items."""

    @classmethod
    def of(cls, stream: ScoreStream, held_out: Interactions, users: Tensor) -> Self:
        """For these users, who are numbered by their positions.

        Lists leave out some `held_out` items at one time, and not at another. So those do not count toward `KEPT`.
        """
        parts, first_row = [], 0
        for chunk, scores in stream.chunks(users):
            rows, items = _best(scores, held_out.pairs(chunk))
            values = scores[rows, items]
            parts.append((rows + first_row, items, values, _scores_of_rest(rows, values, len(chunk))))
            first_row += len(chunk)
        rows, items, values, rest = map(torch.cat, zip(*parts, strict=True))
        return cls(pairs=Interactions.of(rows, items, len(users), held_out.n_items), values=values, rest=rest)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], n_items: int) -> Self:
        users = torch.repeat_interleave(tensors["starts"].diff())
        pairs = Interactions(tensors["starts"], users, tensors["items"].long(), n_items)
        return cls(pairs=pairs, values=tensors["values"], rest=tensors["rest"])

    def tensors(self) -> dict[str, Tensor]:
        pairs = self.pairs
        return {"starts": pairs.starts, "items": pairs.items.int(), "values": self.values, "rest": self.rest}

    def __call__(self, users: Tensor) -> Tensor:
        rows, items = self.pairs.pairs(users)
        _, values = replace(self.pairs, items=self.values).pairs(users)
        scores = self.rest[users, None].repeat(1, self.pairs.n_items)
        return scores.index_put_((rows, items), values)


def _best(scores: Tensor, held_out: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """The (row, item) pairs to keep, in rising order."""
    items, values = top_k(scores.index_put(held_out, scores.new_tensor(-torch.inf)), KEPT)
    is_kept = torch.zeros_like(scores, dtype=torch.bool)
    rows, ranks = (items != NO_ITEM).nonzero().T
    is_kept[rows, items[rows, ranks]] = True
    is_kept[held_out] = scores[held_out] >= values[held_out[0], -1]
    rows, items = (is_kept & scores.isfinite()).nonzero().T
    return rows, items


def _scores_of_rest(rows: Tensor, values: Tensor, n_rows: int) -> Tensor:
    lowest, highest = (
        values.new_zeros(n_rows).scatter_reduce(0, rows, values, end, include_self=False) for end in ("amin", "amax")
    )
    return lowest - _BELOW * (highest - lowest).clamp(min=1e-3)
