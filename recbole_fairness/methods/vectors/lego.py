"""LEGO (arXiv 2510.20327): lower a bound on each attribute's mutual information, then mix the results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from recbole_fairness.methods.base import Task
from recbole_fairness.methods.supervision import Supervision
from recbole_fairness.methods.training import Descent, descend, learn
from recbole_fairness.methods.vectors.unlearning import Moves, standardised
from recbole_fairness.settings import Settings

_HIDDEN, _CLASSIFIER_RATE, _MIXING_RATE = 128, 0.01, 0.02


class LegoSettings(Settings):
    lego_radius: float = Field(ge=0)
    """How far the vectors may move: the root mean square, in their standard deviations."""
    lego_steps: int = Field(ge=1)
    """Steps over all users at once, for each attribute and then for the mixture."""
    lego_learning_rate: float = Field(gt=0)
    """Adam's learning rate for the vectors, in their standard deviations."""


def club(log_chances: Tensor, codes: Tensor) -> Tensor:
    """The vCLUB bound: the mean log-likelihood of each user's own label, less that of everyone's labels."""
    shares = codes.bincount(minlength=log_chances.shape[1]) / len(codes)
    return log_chances.gather(1, codes[:, None]).mean() - log_chances.mean(dim=0) @ shares


class _Information:
    """Each call first takes a step of the classifier that the bound rests on."""

    def __init__(self, width: int, codes: Tensor) -> None:
        self.known, self.codes = codes >= 0, codes[codes >= 0]
        layers = nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, int(codes.max()) + 1)
        self.classifier = nn.Sequential(*layers).to(codes.device)
        self.optimizer = torch.optim.Adam(self.classifier.parameters(), _CLASSIFIER_RATE)

    def __call__(self, vectors: Tensor) -> Tensor:
        rows = vectors[self.known]
        descend(
            [rows.detach()], lambda own: functional.cross_entropy(self.classifier(own), self.codes), [self.optimizer]
        )
        return club(self.classifier(rows).log_softmax(dim=1), self.codes)


@dataclass(frozen=True)
class Lego(Moves):
    @classmethod
    def fit(cls, task: Task, settings: LegoSettings) -> Self:
        start, scale = standardised(task.vectors)
        bounds = [_Information(start.shape[1], codes) for codes in task.segments.codes()]
        moves = torch.stack([_calibrate(start, bound, settings, task) for bound in bounds])
        mixed = moves[0] if len(moves) == 1 else _mix(start, moves, bounds, settings.lego_steps, task.supervision)
        return cls(mixed * scale)


def _calibrate(start: Tensor, bound: Callable[[Tensor], Tensor], settings: LegoSettings, task: Task) -> Tensor:
    moves = torch.zeros_like(start, requires_grad=True)
    optimizer = torch.optim.Adam([moves], settings.lego_learning_rate, fused=True)

    @torch.no_grad()
    def keep_within_radius(*_: object) -> None:
        moves.mul_((settings.lego_radius / moves.square().mean().sqrt().clamp(min=1e-30)).clamp(max=1))

    optimizer.register_step_post_hook(keep_within_radius)
    learn(Descent(bound, lambda: start + moves, [optimizer], settings.lego_steps, decays=False), task.supervision)
    return moves.detach()


def _mix(
    start: Tensor, moves: Tensor, bounds: Sequence[Callable[[Tensor], Tensor]], steps: int, supervision: Supervision
) -> Tensor:
    logits = start.new_zeros(len(moves), 1, 1).requires_grad_()

    def mixture() -> Tensor:
        return (logits.softmax(dim=0) * moves).sum(dim=0)

    def loss(moved: Tensor) -> Tensor:
        return torch.stack([bound(moved) for bound in bounds]).sum()

    optimizer = torch.optim.Adam([logits], _MIXING_RATE)
    learn(Descent(loss, lambda: start + mixture(), [optimizer], steps, decays=False), supervision)
    return mixture().detach()
