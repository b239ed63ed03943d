"""D2D (Li et al., 2023; Chen et al., 2024): move the vectors until the groups' kernel means agree."""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.errors import UserError
from recbole_fairness.methods.base import Task
from recbole_fairness.methods.vectors.unlearning import (
    KEPT_IN_ORDER,
    MARGIN,
    Frame,
    Loss,
    Moves,
    UnlearningSettings,
    best_scores,
    published_hinge,
)
from recbole_fairness.methods.written_out import kernel_distances

_WIDTHS = (0.25, 0.5, 1, 2, 4)
_MOST_USERS = 50_000


class D2dSettings(UnlearningSettings):
    d2d_regulariser: Literal["distance", "ranking"]
    """What holds a `scaled` vector: its distance from the base (D2D-R), or the order of its top 20 items (D2D-FR)."""
    d2d_weight: float = Field(ge=0)
    """The regulariser's weight."""
    d2d_steps: int = Field(ge=1)
    """Steps over all users at once."""
    d2d_learning_rate: float = Field(gt=0)
    """Adam's learning rate. Under `scaled`, it is in standard deviations of the vectors."""


@dataclass(frozen=True)
class D2d(Moves):
    @classmethod
    def check(cls, settings: D2dSettings, n_users: int, n_items: int) -> None:
        if n_users > _MOST_USERS:
            raise UserError(f"d2d compares all pairs of users, so it takes at most {_MOST_USERS:,}. Use blind.")

    @classmethod
    def fit(cls, task: Task, settings: D2dSettings) -> Self:
        frame = Frame.of(task, settings)
        alike = torch.ones_like(frame.start[:, 0])
        shares = [group_shares(codes, int(codes.max()) + 1, alike) for codes in task.segments.codes()]
        present = [of_groups[:, of_groups.any(dim=0)] for of_groups in shares]
        contrasts = torch.cat([of_groups[:, 1:] - of_groups[:, :1] for of_groups in present], dim=1)
        regulariser = _regulariser(task, frame, settings)

        def loss(moved: Tensor) -> Tensor:
            mean_distance = 2 * float(moved.detach().var(dim=0).sum())
            discrepancy = kernel_distances(moved, contrasts, [mean_distance * width for width in _WIDTHS])
            return discrepancy + settings.d2d_weight * regulariser(moved)

        return cls.descending(task, frame, loss, settings.d2d_steps, settings.d2d_learning_rate)


def _regulariser(task: Task, frame: Frame, settings: D2dSettings) -> Loss:
    if settings.is_published:
        return published_hinge(task, frame)
    if settings.d2d_regulariser == "ranking":
        return _order_keeper(task, frame)
    return lambda moved: (moved - frame.start).square().mean()


def _order_keeper(task: Task, frame: Frame) -> Loss:
    """A hinge on each of a user's best items against the next, and against one as far down the list again."""
    scores_of, filled = best_scores(task, frame, 2 * KEPT_IN_ORDER)
    count = filled.shape[1] // 2
    rivals = slice(1, count + 1), slice(count, 2 * count)

    def hinge(moved: Tensor) -> Tensor:
        logits = scores_of(moved) / task.temperature
        shortfalls = [(logits[:, later] - logits[:, :count] + MARGIN).relu() * filled[:, later] for later in rivals]
        return torch.stack([shortfall.mean() for shortfall in shortfalls]).sum()

    return hinge


def group_shares(labels: Tensor, classes: int, weights: Tensor) -> Tensor:
    """Rows x classes: each row's share of its group's weight."""
    shares = (labels[:, None] == torch.arange(classes, device=labels.device)) * weights[:, None]
    return shares / shares.sum(dim=0).clamp(min=1e-12)
