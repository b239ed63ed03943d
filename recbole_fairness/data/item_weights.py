"""Models that score an item by the sum of its weights from the user's own items, as EASE and ItemKNN do."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.errors import own_filters
from recbole_fairness.tensors import prefixed


def _parts(matrix: Any) -> dict[str, Tensor]:
    own = scipy.sparse.csr_matrix(matrix, dtype=np.float32)
    return {name: torch.from_numpy(getattr(own, name)) for name in ("data", "indices", "indptr")}


@dataclass(frozen=True)
class ItemWeights:
    tensors: dict[str, Tensor]
    """The users' histories as a sparse matrix, and the weights as a dense or a sparse one."""

    @classmethod
    def of(cls, histories: Any, weights: Any, device: torch.device) -> Self:
        own = (
            _parts(weights)
            if scipy.sparse.issparse(weights)
            else {"dense": torch.tensor(np.asarray(weights, np.float32))}
        )
        tensors = prefixed("histories", _parts(histories)) | prefixed("weights", own)
        return cls({name: part.contiguous().to(device) for name, part in tensors.items()})

    def _matrix(self, name: str) -> "scipy.sparse.csr_matrix":
        parts = tuple(self.tensors[f"{name}/{part}"].cpu().numpy() for part in ("data", "indices", "indptr"))
        dense = self.tensors.get("weights/dense")
        width = len(self.tensors["weights/indptr"]) - 1 if dense is None else len(dense)
        with own_filters():  # in serving, this is what loads scipy.sparse, which adds a filter
            return scipy.sparse.csr_matrix(parts, shape=(len(parts[2]) - 1, width))

    @cached_property
    def _histories(self) -> "scipy.sparse.csr_matrix":
        return self._matrix("histories")

    @cached_property
    def _sparse_weights(self) -> "scipy.sparse.csr_matrix":
        return self._matrix("weights")

    def _sums(self, rows: "scipy.sparse.csr_matrix", device: torch.device) -> Tensor:
        if (dense := self.tensors.get("weights/dense")) is None:
            return torch.from_numpy((rows @ self._sparse_weights).toarray()).to(device)
        values, items, starts = (part.to(device) for part in _parts(rows).values())
        return functional.embedding_bag(items, dense, starts[:-1], mode="sum", per_sample_weights=values)

    def __call__(self, users: Tensor) -> Tensor:
        return self._sums(self._histories[users.cpu().numpy()], users.device)

    def encode(self, items: Tensor) -> Tensor:
        row = np.zeros((1, self._histories.shape[1]), np.float32)
        row[0, items.cpu().numpy()] = 1
        return self._sums(scipy.sparse.csr_matrix(row), items.device)
