"""How a fix knows the users of its fit, and notices that their input has changed. It holds no list of ids."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.data.by_id import Ranked, Vectors
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.data.sharing import are_shared, hashes_of_candidates, hashes_of_vectors
from recbole_fairness.fix.chain import NEW_USER
from recbole_fairness.tensors import keyed_places

_ROUNDING = 1e-3
"""Of a vector's length: what half precision, or a few decimals in a file, may change."""
_ROWS_AT_ONCE = 100_000


@dataclass(frozen=True, kw_only=True)
class KnownUsers:
    hashes: Tensor
    """53 bits of each user's id, in the order of the fit."""
    signatures: Tensor
    """Users x up to 3: the length of their input, and its sum under two fixed sets of weights."""
    depth: int = 0
    """For candidates: how many of each user's best the signature covers, or 0 for all."""
    shared: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    """The hashes of the inputs that several of them had. Tomorrow one such user may come alone."""

    @classmethod
    def of(cls, fitted_on: Vectors | Ranked, depth: int = 0) -> Self:
        if isinstance(fitted_on, Vectors):
            row_hashes = hashes_of_vectors(fitted_on.values)
        else:
            row_hashes = hashes_of_candidates(fitted_on.items, fitted_on.scores)
        return cls(
            hashes=_id_hashes(fitted_on.ids),
            signatures=_signatures(fitted_on, depth),
            depth=depth,
            shared=row_hashes[are_shared(row_hashes)].unique(),
        )

    @classmethod
    def nobody(cls) -> Self:
        return cls(hashes=torch.zeros(0, dtype=torch.float64), signatures=torch.zeros(0, 3))

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.hashes.numpy())

    def numbers(self, ids: pd.Index) -> Tensor:
        """Each user's number in the fit, or NEW_USER."""
        if not len(self.hashes):
            return torch.full((len(ids),), NEW_USER)
        return torch.from_numpy(self._index.get_indexer(_id_hashes(ids).numpy()))

    def sharing(self, row_hashes: Tensor, ids: pd.Index) -> Tensor:
        """A mask of the rows whose input another user has, here or in the fit. A repeated id is no other user."""
        is_first = torch.from_numpy(~ids.duplicated())
        shared_here = row_hashes[is_first][are_shared(row_hashes[is_first])]
        return torch.isin(row_hashes, torch.cat([self.shared, shared_here]))

    def have_changed(self, today: Vectors | Ranked, users: Tensor) -> Tensor:
        """A mask of the rows whose user was in the fit with other input."""
        if not len(self.hashes):
            return torch.zeros_like(users, dtype=torch.bool)
        before = self.signatures[users]
        now = _signatures(today, self.depth)[:, : before.shape[1]]
        largest_change = (now - before).abs().amax(dim=1)
        return (users != NEW_USER) & (largest_change > _ROUNDING * before[:, 0] + 1e-8)


def _id_hashes(ids: pd.Index) -> Tensor:
    return keyed_places("users of a fix", ids)


def _weights(names: pd.Index) -> Tensor:
    """Names x 2, from -1 to 1."""
    return torch.stack([2 * keyed_places(key, names) - 1 for key in ("first", "second")], dim=1).float()


def _signatures(rows: Vectors | Ranked, depth: int) -> Tensor:
    if isinstance(rows, Vectors):
        weights = _weights(pd.RangeIndex(rows.values.shape[1]).astype(str))
        return torch.cat([_of_vectors(part.float(), weights) for part in rows.values.split(_ROWS_AT_ONCE)])
    weights = _weights(rows.item_ids)
    items, scores = rows.items[:, : depth or None], rows.scores[:, : depth or None]
    parts = zip(items.split(_ROWS_AT_ONCE), scores.split(_ROWS_AT_ONCE), strict=True)
    return torch.cat([_of_candidates(*part, weights) for part in parts])


def _of_vectors(vectors: Tensor, weights: Tensor) -> Tensor:
    return torch.cat([vectors.norm(dim=1, keepdim=True), vectors @ weights], dim=1)


def _of_candidates(items: Tensor, scores: Tensor, weights: Tensor) -> Tensor:
    """An item weighs by its lead over the last one, so a near tie at the end of the list changes next to nothing."""
    is_empty = items == NO_ITEM
    last = scores.masked_fill(is_empty, torch.inf).amin(dim=1, keepdim=True)
    leads = (scores - last).masked_fill(is_empty, 0)
    length = scores.masked_fill(is_empty, 0).norm(dim=1, keepdim=True)
    return torch.cat([length, torch.einsum("uc,ucw->uw", leads, weights[items])], dim=1)
