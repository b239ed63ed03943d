"""Noise on the vectors: the control that any real method must beat, and what a series adds to each user's code."""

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


_SHARE_OF_SPREAD = 0.2
_TURNS_A_DEVIATION = 1000


@dataclass(frozen=True, kw_only=True)
class CodeNoise:
    """The difference of two nights' codes points at the items in between. This noise covers a small one.

    It is worked out from the stages' output, so it is the same for the same input, and can tell nothing that
    this output does not.
    """

    turn: Tensor
    """The identity, but for a fix that an earlier release rotated into a retrained model."""
    scrambler: Tensor
    """To phases that any small change of a vector makes unrecognisable."""
    to_noise: Tensor
    """From their sines to the noise of a vector of length 1."""

    @classmethod
    def of(cls, served: Tensor) -> Self:
        """`served` has some of the stages' outputs."""
        width = served.shape[1]
        generator = torch.Generator().manual_seed(0)
        directions, mixing = torch.randn(2, width, width, generator=generator, dtype=torch.float64).to(served.device)
        variances, axes = torch.linalg.eigh(covariance(served))
        root = (axes * variances.clamp(min=0).sqrt()).T
        usual_length = served.square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
        sines_to_unit_spread = 2**0.5 * torch.linalg.qr(mixing).Q
        return cls(
            turn=torch.eye(width).to(served),
            scrambler=_TURNS_A_DEVIATION * directions / variances.sum().sqrt().clamp(min=1e-12),
            to_noise=_SHARE_OF_SPREAD * sines_to_unit_spread @ root / usual_length,
        )

    def __call__(self, served: Tensor) -> Tensor:
        lengths = served.square().sum(dim=1, keepdim=True).sqrt()
        noise = lengths * ((served @ self.scrambler).sin() @ self.to_noise)
        return (served + noise) @ self.turn.T
