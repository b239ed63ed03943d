"""What the attribute-unlearning methods share: they optimise the matrix of user vectors itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor

from recbole_fairness.errors import UserError
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.methods.training import Descent, learn
from recbole_fairness.settings import Settings

Loss = Callable[[Tensor], Tensor]
"""Of the moved vectors."""

KEPT_IN_ORDER, MARGIN = 20, 0.05
_PUBLISHED_EPSILON = 1e-8


class UnlearningSettings(Settings):
    unlearning_objective: Literal["scaled", "published"]
    """`published` is the authors' code: raw vectors, and a summed hinge that keeps each user's top 20 in order.

    `scaled` takes means over standardised vectors, so that one weight and one rate suit every model.
    """

    @property
    def is_published(self) -> bool:
        return self.unlearning_objective == "published"


def standardised(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Centred and scaled as a whole, so that one set of settings suits every model; and that scale."""
    scale = vectors.var(dim=0).mean().sqrt().clamp(min=1e-12).float()
    return ((vectors - vectors.mean(dim=0)) / scale).float(), scale


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The units in which the vectors are moved."""

    start: Tensor
    scale: Tensor
    """The length of one unit, in the model's own."""
    epsilon: float
    """Adam's."""

    @classmethod
    def of(cls, task: Task, settings: UnlearningSettings) -> Self:
        if settings.is_published:
            start = task.vectors.float()
            return cls(start=start, scale=start.new_ones(()), epsilon=_PUBLISHED_EPSILON)
        start, scale = standardised(task.vectors)
        return cls(start=start, scale=scale, epsilon=1e-6 / len(start))


def best_scores(task: Task, frame: Frame, count: int) -> tuple[Loss, Tensor]:
    """From the moved vectors to the scores of the base's `count` best items; and a mask of the places with an item."""
    head = task.backbone.head
    if head is None:
        raise UserError("To keep each user's best items in order, d2d and u2u need the item vectors.")
    items, _ = task.best(torch.arange(len(frame.start), device=frame.start.device), count)
    scorer = head.of_pairs(items.clamp(min=0))
    return lambda moved: scorer(task.vectors.float() + (moved - frame.start) * frame.scale), items >= 0


def published_hinge(task: Task, frame: Frame) -> Loss:
    """How far each of a user's best items falls short of leading the next by the margin, summed over all users."""
    scores_of, filled = best_scores(task, frame, KEPT_IN_ORDER)
    return lambda moved: ((scores_of(moved).diff(dim=1) + MARGIN).relu() * filled[:, 1:]).sum()


@dataclass(frozen=True)
class Moves(Debiaser):
    per_user: ClassVar[bool] = True
    label_use: ClassVar[LabelUse] = LabelUse.NEEDED

    moves: Tensor

    def was_fitted_on(self, users: Tensor) -> Tensor:
        """Whoever had no label in the fit was given no move."""
        return self.moves[users].any(dim=1)

    @classmethod
    def descending(cls, task: Task, frame: Frame, loss: Loss, steps: int, rate: float) -> Self:
        """Full-batch Adam."""
        moves = torch.zeros_like(frame.start, requires_grad=True)
        optimizer = torch.optim.Adam([moves], rate, eps=frame.epsilon, fused=True)
        learn(Descent(loss, lambda: frame.start + moves, [optimizer], steps, decays=False), task.supervision)
        return cls(moves.detach() * frame.scale * (task.segments.members >= 0)[:, None])

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        assert audience.users is not None
        return values + self.moves[audience.users]
