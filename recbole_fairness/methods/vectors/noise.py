"""Noise on the vectors: the control that any real method must beat."""

from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.data.linear_algebra import covariance, matrix_power
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.settings import Settings


class NoiseSettings(Settings):
    noise_spread: float = Field(ge=0)
    """The noise's standard deviation in each direction, as a multiple of the vectors' own."""


@dataclass(frozen=True)
class Noise(Debiaser):
    per_user: ClassVar[bool] = True
    label_use: ClassVar[LabelUse] = LabelUse.NONE

    noise: Tensor

    @classmethod
    def fit(cls, task: Task, settings: NoiseSettings) -> Self:
        root = matrix_power(covariance(task.vectors.double()), 0.5).to(task.vectors.dtype)
        return cls(settings.noise_spread * torch.randn_like(task.vectors) @ root)

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        assert audience.users is not None
        return values + self.noise[audience.users]
