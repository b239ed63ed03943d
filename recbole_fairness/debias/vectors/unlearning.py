"""What the attribute-unlearning methods share: they optimise the matrix of user vectors itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from recbole_fairness.debias.base import Audience, Debiaser, Task
from recbole_fairness.debias.training import Learner, descend, learn


def standardised(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Centred and scaled as a whole, so that one set of settings suits every model; and that scale."""
    scale = vectors.var(dim=0).mean().sqrt().clamp(min=1e-12).float()
    return ((vectors - vectors.mean(dim=0)) / scale).float(), scale


@dataclass(frozen=True)
class Moves(Debiaser):
    per_user: ClassVar[bool] = True

    moves: Tensor

    @property
    def needs_label(self) -> bool:
        return True

    def was_fitted_on(self, users: Tensor) -> Tensor:
        """Whoever had no label in the fit was given no move."""
        return self.moves[users].any(dim=1)

    @classmethod
    def descending(cls, task: Task, loss: Callable[[Tensor], Tensor], steps: int, rate: float) -> Self:
        """Full-batch Adam. `loss` takes the standardised vectors after their moves."""
        start, scale = standardised(task.vectors)
        descent = _Descent(start, loss, steps, rate)
        learn(descent, task.supervision)
        return cls(descent.moves.detach() * scale * (task.segments.members >= 0)[:, None])

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        assert audience.users is not None
        return values + self.moves[audience.users]


class _Descent(Learner):
    def __init__(self, start: Tensor, loss: Callable[[Tensor], Tensor], steps: int, rate: float) -> None:
        super().__init__()
        self.start, self.loss, self.epochs, self.rate = start, loss, steps, rate
        self.moves = nn.Parameter(torch.zeros_like(start))

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam([self.moves], self.rate, eps=1e-6 / len(self.start), fused=True)]

    def run_epoch(self, epoch: int, optimizers: list[torch.optim.Optimizer]) -> float:
        return descend([self.start + self.moves], self.loss, optimizers)
