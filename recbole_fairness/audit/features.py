"""What an attacker is shown, in the forms that the kinds of attacker learn best from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse

from recbole_fairness.data.linear_algebra import kernel_features, main_factors

TREE_BASICS = {"feature_pre_filter": False, "force_col_wise": True, "num_threads": 1, "verbosity": -1}
_COMMON_ITEMS = 48
_ITEM_FACTORS = 32
_BINS = 32
_NOISE_FLOOR = 1e-5
_SHORTEST = 0.01
_LANDMARKS = 512


def _standardised(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float64)
    mean, spread = values.mean(axis=0), values.std(axis=0)
    return ((values - mean) / np.where(spread > 1e-12 * np.abs(mean), spread, np.inf)).astype(np.float32)


@dataclass(frozen=True)
class Features:
    """One row a user. No transformation here reads a label."""

    dense: np.ndarray
    vectors: np.ndarray
    """The part of it that no indicator stands for. It may have no columns."""
    items: sparse.csr_matrix | None = None
    """For lists and histories: the full user x item indicators that `dense` summarises."""

    @classmethod
    def of_vectors(cls, vectors: np.ndarray) -> Self:
        return cls(dense := _standardised(vectors), dense)

    @classmethod
    def of_lists(cls, lists: np.ndarray) -> Self:
        """`lists` is users x k item indices, best first; negative entries are empty places."""
        rows, ranks = np.nonzero(lists >= 0)
        _, columns = np.unique(lists[rows, ranks], return_inverse=True)
        weights = 1 - 0.5 * ranks / lists.shape[1]
        shape = len(lists), columns.max(initial=0) + 1
        return cls._of_items(sparse.csr_matrix((weights, (rows, columns)), shape=shape))

    @classmethod
    def of_both(cls, vectors: np.ndarray, lists: np.ndarray) -> Self:
        first, second = cls.of_vectors(vectors), cls.of_lists(lists)
        # The regression takes a lighter penalty on indicators, so the vectors beside them are made shorter.
        return cls(np.hstack([first.dense, second.dense]), first.dense * 0.3, second.items)

    @classmethod
    def of_histories(cls, histories: sparse.csr_matrix) -> Self:
        # Rows get the length of a top-10 list, for which the attackers' penalties are set.
        lengths = np.sqrt(histories.getnnz(axis=1).clip(min=1))
        return cls._of_items(sparse.diags(2.5 / lengths).tocsr() @ histories)

    @classmethod
    def _of_items(cls, items: sparse.csr_matrix) -> Self:
        common = np.argsort(-items.getnnz(axis=0), kind="stable")[:_COMMON_ITEMS]
        factors, strengths, _ = main_factors(items, _ITEM_FACTORS)
        factors = _standardised(factors * (strengths > 1e-6 * strengths[0]))
        dense = np.hstack([factors, items[:, common].toarray()]).astype(np.float32)
        return cls(dense, dense[:, :0], items)

    def of_users(self, rows: np.ndarray) -> Self:
        return (
            self
            if rows.all()
            else type(self)(self.dense[rows], self.vectors[rows], None if self.items is None else self.items[rows])
        )

    @cached_property
    def whitened(self) -> np.ndarray:
        """Every direction at unit variance: a debiaser's traces often lie where the variance is least."""
        centred = self.dense - self.dense.mean(axis=0, dtype=np.float64)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        return (centred @ axes / np.sqrt(variances.clip(min=0) + _NOISE_FLOOR)).astype(np.float32)

    @cached_property
    def kernel_terms(self) -> torch.Tensor:
        points = torch.from_numpy(self._polar())
        landmarks = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:_LANDMARKS]
        return kernel_features(points, points[landmarks])

    def _polar(self) -> np.ndarray:
        """Whitened vectors, as their direction from the middle and their distance from it.

        Users with few items crowd around one point. Only their direction tells them apart, and so can give them away.
        Rare items would be blown up by whitening, so lists and histories stay as they are.
        """
        if self.items is not None:
            return self.dense
        offsets = self.whitened - np.median(self.whitened, axis=0)
        lengths = np.linalg.norm(offsets, axis=1, keepdims=True) + _SHORTEST
        usual_length = np.sqrt(self.whitened.var(axis=0).sum())
        return np.hstack([usual_length * offsets / lengths, _standardised(np.log(lengths))])

    @cached_property
    def binned(self) -> np.ndarray:
        """Quantile bins, made once for all folds."""
        columns = torch.from_numpy(self.dense.T.copy())
        edges = torch.from_numpy(np.sort(columns.numpy()))[:, torch.arange(1, _BINS) * len(self.dense) // _BINS]
        return np.ascontiguousarray(torch.searchsorted(edges, columns).T, np.float32)

    @cached_property
    def for_trees(self) -> Any:
        """LightGBM's own form of the bins. Making it takes as long as a fit, and a fold's part of it no time."""
        import lightgbm  # slow to import

        return lightgbm.Dataset(self.binned, np.zeros(len(self.binned)), params=TREE_BASICS).construct()
