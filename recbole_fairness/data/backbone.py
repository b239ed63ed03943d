"""A frozen recommender, whatever its source: scores and, where it has them, user vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from torch import Tensor

from recbole_fairness.data.heads import Head
from recbole_fairness.data.scoring import Scorer, spread_out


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
