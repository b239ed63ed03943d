"""LEACE (Belrose et al., 2023): the least change after which no linear classifier beats a constant."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.core.groups import UNKNOWN
from recbole_fairness.core.linear_algebra import covariance, matrix_power
from recbole_fairness.debias.base import Audience, Debiaser, Task
from recbole_fairness.support.settings import Settings


@dataclass(frozen=True)
class LinearEraser(Debiaser):
    """x - (x - mean) @ reader @ writer. Curved boundaries can still tell the groups apart."""

    may_follow_label: ClassVar[bool] = False

    mean: Tensor
    reader: Tensor
    writer: Tensor

    @property
    def is_label_free(self) -> bool:
        return True

    @classmethod
    def fit(cls, task: Task, settings: Settings) -> Self:
        """Make the means of each attribute's groups equal. Unknown users count only toward the whitening."""
        both = itertools.zip_longest(task.segments.codes(), task.segments.values)
        codes = [(own if values is None else values.to(own.device))[task.users] for own, values in both]
        return cls(*(part.to(task.vectors.dtype) for part in fit_eraser(task.vectors[task.users].double(), codes)))

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        return values - (values - self.mean) @ self.reader @ self.writer


def fit_eraser(vectors: Tensor, labellings: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The fields of a `LinearEraser`. Labels that are floats are continuous, and lose their covariance."""
    differences = []
    for codes in labellings:
        if codes.is_floating_point():
            numbers = (codes - codes.nanmean()).nan_to_num().double()
            differences.append((numbers / numbers.norm() @ vectors / len(vectors) ** 0.5)[None])
            continue
        known = codes != UNKNOWN
        members = functional.one_hot(codes[known].unique(return_inverse=True)[1]).double()
        means = members.T @ vectors[known] / members.sum(dim=0)[:, None]
        differences.append(means[1:] - means[0])
    spread = covariance(vectors)
    whiten = matrix_power(spread, -0.5)
    _, strengths, directions = torch.linalg.svd(torch.cat(differences) @ whiten, full_matrices=False)
    directions = directions[strengths > 1e-6]
    return vectors.mean(dim=0), whiten @ directions.T, directions @ matrix_power(spread, 0.5)
