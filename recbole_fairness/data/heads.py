"""From user vectors to scores."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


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
