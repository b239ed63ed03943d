"""What the blind methods of vectors and of lists share."""

from statistics import NormalDist

import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.methods.base import Task
from recbole_fairness.settings import Settings


class BlindMethodSettings(Settings):
    max_above_chance: float = Field(ge=0, lt=0.5)
    """The target: how far above chance an attacker may still get. For lists, a linear one."""
    blind_fit_users: int = Field(ge=100)
    """With more users than this, a sample of this many is fitted, labelled ones first. All are served alike."""

    @property
    def tolerated_separation(self) -> float:
        """The distance of two groups' means, in standard deviations, at which the best guess scores that much."""
        return 2 * NormalDist().inv_cdf(0.5 + self.max_above_chance)

    def fit_users(self, task: Task) -> Tensor:
        if len(task.users) <= self.blind_fit_users:
            return task.users
        shuffled = task.users[torch.randperm(len(task.users)).to(task.users.device)]
        is_unlabelled = task.segments.members[shuffled] == UNKNOWN
        return shuffled[is_unlabelled.byte().argsort(stable=True)][: self.blind_fit_users]
