"""U2U (Li et al., 2023): draw every user toward all users of the other groups."""

from dataclasses import dataclass
from typing import Self

from pydantic import Field
from torch import Tensor

from recbole_fairness.methods.base import Task
from recbole_fairness.methods.vectors.unlearning import Frame, Moves, UnlearningSettings, published_hinge


class U2uSettings(UnlearningSettings):
    u2u_weight: float = Field(ge=0)
    """The regulariser's weight. Under `scaled`, that is the mean squared distance from the base vectors."""
    u2u_steps: int = Field(ge=1)
    """Steps over all users at once."""
    u2u_learning_rate: float = Field(gt=0)
    """Adam's learning rate. Under `scaled`, it is in standard deviations of the vectors."""


def summed_distance(vectors: Tensor, codes: Tensor) -> Tensor:
    """The squared distances of all pairs of users from different groups: all pairs, less those within a group."""

    def of_all_pairs(rows: Tensor) -> Tensor:
        return len(rows) * (rows - rows.mean(dim=0)).square().sum()

    within = sum(of_all_pairs(vectors[codes == code]) for code in codes[codes >= 0].unique())
    return of_all_pairs(vectors[codes >= 0]) - within


def distance_between_groups(vectors: Tensor, codes: Tensor) -> Tensor:
    """The same, as a mean over those pairs and over the dimensions."""
    sizes = codes[codes >= 0].bincount()
    pairs = (sizes.sum().square() - sizes.square().sum()) / 2
    return summed_distance(vectors, codes) / pairs / vectors.shape[1]


@dataclass(frozen=True)
class U2u(Moves):
    @classmethod
    def fit(cls, task: Task, settings: U2uSettings) -> Self:
        frame = Frame.of(task, settings)
        labellings = task.segments.codes()
        hinge = published_hinge(task, frame) if settings.is_published else None
        distance = summed_distance if settings.is_published else distance_between_groups

        def loss(moved: Tensor) -> Tensor:
            held = hinge(moved) if hinge else (moved - frame.start).square().mean()
            return sum((distance(moved, codes) for codes in labellings), settings.u2u_weight * held)

        return cls.descending(task, frame, loss, settings.u2u_steps, settings.u2u_learning_rate)
