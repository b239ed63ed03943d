"""A frozen recommender, whatever its source: scores and, where it has them, user vectors and their head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.scoring import Scorer, spread_out
from recbole_fairness.errors import own_filters
from recbole_fairness.tensors import prefixed


class Head:
    """The frozen, differentiable part of a model that turns user vectors into scores."""

    candidates = 256
    """Items on which a debiaser measures how moves change the scores. Lower for heads that are dear per pair."""

    def scores(self, vectors: Tensor, items: Tensor | None = None) -> Tensor:
        """Users x items, for `items` or for all."""
        raise NotImplementedError

    def paired(self, vectors: Tensor, items: Tensor) -> Tensor:
        """Scores of each user for that user's own row of `items`."""
        distinct, position = items.unique(return_inverse=True)
        return self.scores(vectors, distinct).gather(1, position)

    def of_pairs(self, items: Tensor) -> Callable[[Tensor], Tensor]:
        """`paired`, for items that are scored again and again."""
        return lambda vectors: self.paired(vectors, items)

    def all_items(self) -> Tensor | None:
        """Their vectors, if the score is a plain dot product."""
        return None


class DotHead(Head):
    def __init__(self, item_vectors: Tensor) -> None:
        self.item_vectors = item_vectors

    def scores(self, vectors: Tensor, items: Tensor | None = None) -> Tensor:
        return vectors @ (self.item_vectors if items is None else self.item_vectors.index_select(0, items)).T

    def paired(self, vectors: Tensor, items: Tensor) -> Tensor:
        return torch.einsum("ud,ukd->uk", vectors, self.item_vectors[items])

    def of_pairs(self, items: Tensor) -> Callable[[Tensor], Tensor]:
        of_items = self.item_vectors[items]
        return lambda vectors: (vectors[:, None] @ of_items.mT)[:, 0]

    def all_items(self) -> Tensor:
        return self.item_vectors


class SigmoidHead(Head):
    def __init__(self, item_vectors: Tensor) -> None:
        self.dot = DotHead(item_vectors)

    def scores(self, vectors: Tensor, items: Tensor | None = None) -> Tensor:
        return self.dot.scores(vectors, items).sigmoid()


class CosineHead(Head):
    """The item vectors must be of length 1."""

    def __init__(self, item_vectors: Tensor) -> None:
        self.dot = DotHead(item_vectors)

    def scores(self, vectors: Tensor, items: Tensor | None = None) -> Tensor:
        return self.dot.scores(functional.normalize(vectors), items)


DOT_HEADS: dict[str, Callable[[Tensor], Head]] = {head.__name__: head for head in (DotHead, SigmoidHead, CosineHead)}
"""Those that their item vectors make, and that keep the order of a dot product."""


def item_vectors_of(head: Head | None) -> Tensor | None:
    dot = getattr(head, "dot", head)
    return dot.item_vectors if isinstance(dot, DotHead) else None


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """For a model that reads users' features: what it would give with other values of them."""

    masked: Callable[[frozenset[str]], "Backbone"]
    """With one neutral value of these features for everyone."""
    borrowed: Callable[[str, Tensor], "Backbone"]
    """With each user's value of this feature taken from the user that the tensor names."""


@dataclass(frozen=True)
class Backbone:
    """Indices count from 0: there is no padding user and no padding item."""

    scores: Scorer
    vectors: Tensor | None = None
    """Everything about each user that enters the score."""
    head: Head | None = None
    encode: Callable[[Tensor], Tensor] | None = None
    """The model's own way from a history, oldest item first, to one row: a vector if it has vectors, else scores."""
    prototypes: int = 0
    """How many leading dimensions are similarities to user prototypes."""
    parts: tuple[str, ...] = ()
    """The dimensions' names, where each adds a term with a meaning to the score."""
    logits: bool = False
    """Whether it was trained as a softmax of the scores as they are."""
    candidates: tuple[Tensor, Tensor] | None = None
    """Where only each user's best items are known: those, best first, and their scores."""
    earlier: "Backbone | None" = None
    """For a model that reads a history in its order: the same users, before their validation items."""
    inputs: Inputs | None = None
    columns: Sequence[str] = ()
    """The names of the vectors' dimensions, if they came as a table."""

    @classmethod
    def of_vectors(cls, vectors: Tensor, head: Head, **extras: Any) -> Self:
        return cls(head.scores, head=head, **extras).with_vectors(vectors)

    @classmethod
    def of_candidates(cls, items: Tensor, scores: Tensor, n_items: int) -> Self:
        return cls(lambda users: spread_out(items[users], scores[users], n_items), candidates=(items, scores))

    def of_users(self, chosen: Tensor) -> Self:
        """Only these users, who are numbered by their positions in `chosen`."""
        scores, candidates = self.scores, self.candidates
        return replace(
            self,
            scores=lambda users: scores(chosen[users]),
            vectors=None if self.vectors is None else self.vectors[chosen],
            candidates=None if candidates is None else (candidates[0][chosen], candidates[1][chosen]),
            earlier=self.earlier.of_users(chosen) if self.earlier else None,
        )

    def with_vectors(self, vectors: Tensor) -> Self:
        head, vectors = self.head, vectors.detach().float().contiguous()
        assert head is not None
        return replace(self, scores=lambda users: head.scores(vectors[users]), vectors=vectors)

    @property
    def at_validation(self) -> "Backbone":
        return self.earlier or self

    @property
    def width(self) -> int:
        return 0 if self.vectors is None else self.vectors.shape[1]

    @property
    def paper_width(self) -> int:
        """The leading dimensions that the published weights scale and the published probe sees."""
        return self.prototypes or self.width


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
