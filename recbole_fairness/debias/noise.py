"""Noise on the vectors: the control that any real method must beat."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.core.settings import Settings
from recbole_fairness.debias.base import Audience, Debiaser
from recbole_fairness.debias.linear_algebra import covariance, matrix_power


class NoiseSettings(Settings):
    noise_scale: float = Field(ge=0)
    """The noise's standard deviation in each direction, as a multiple of the vectors' own."""


@dataclass(frozen=True)
class Noise(Debiaser):
    per_user: ClassVar[bool] = True

    noise: Tensor

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        assert audience.users is not None
        return values + self.noise[audience.users]


def fit_noise(vectors: Tensor, settings: NoiseSettings) -> Noise:
    root = matrix_power(covariance(vectors.double()), 0.5).to(vectors.dtype)
    return Noise(settings.noise_scale * torch.randn_like(vectors) @ root)
