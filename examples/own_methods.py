"""A debiaser, an attacker and a measure of your own, in one file. own_methods.yaml compares them with ours."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.neighbors import KNeighborsClassifier

from recbole_fairness import (
    Audience,
    Debiaser,
    Settings,
    Sight,
    Task,
    register_attacker,
    register_debiaser,
    register_measure,
)


class ProjectSettings(Settings):
    project_share: float = 1.0  # how much of the direction is taken out


@dataclass(frozen=True)
class Project(Debiaser):
    """Takes out of every vector the direction between the first two groups' means."""

    direction: torch.Tensor
    centre: torch.Tensor

    @classmethod
    def fit(cls, task: Task, settings: ProjectSettings) -> "Project":
        vectors, groups = task.vectors[task.users], task.segments.members[task.users]
        gap = vectors[groups == 0].mean(dim=0) - vectors[groups == 1].mean(dim=0)
        return cls(gap / gap.norm() * settings.project_share**0.5, vectors.mean(dim=0))

    def __call__(self, values: torch.Tensor, audience: Audience) -> torch.Tensor:
        return values - torch.outer((values - self.centre) @ self.direction, self.direction)


def neighbours(known: np.ndarray, groups: np.ndarray, unknown: np.ndarray, seed: int) -> np.ndarray:
    """The groups of a user's nearest neighbours, with small groups counting as much as large ones."""
    votes = KNeighborsClassifier(min(40, len(known))).fit(known, groups).predict_proba(unknown) / np.bincount(groups)
    return votes / votes.sum(axis=1, keepdims=True)


def coverage(sight: Sight) -> float:
    """The share of the items that are in anyone's list."""
    return len(np.unique(sight.lists[sight.lists >= 0])) / sight.seen.shape[1]


register_debiaser("project", Project, ProjectSettings)
register_attacker("neighbours", neighbours)
register_measure("coverage", coverage)
