"""LEACE (Belrose et al., 2023): the least change after which no linear classifier beats a constant."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.linear_algebra import RELATIVE_FLOOR, covariance, matrix_power
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.methods.proxy import learn_proxy
from recbole_fairness.settings import Settings


@dataclass(frozen=True)
class LinearEraser(Debiaser):
    """x - (x - mean) @ reader @ writer. Curved boundaries can still tell the groups apart."""

    label_use: ClassVar[LabelUse] = LabelUse.NONE

    mean: Tensor
    reader: Tensor
    writer: Tensor

    @classmethod
    def fit(cls, task: Task, settings: Settings) -> Self:
        vectors = task.vectors[task.users].double()
        return cls(*(part.to(task.vectors.dtype) for part in _eraser(vectors, cls.differences(vectors, task))))

    @staticmethod
    def differences(vectors: Tensor, task: Task) -> Tensor:
        """A row for each direction to erase: here, the vectors' covariance with each proxy score of a proxy."""
        centred = vectors - vectors.mean(dim=0)
        standardised = centred / centred.std(dim=0).clamp(min=1e-300)
        variances, axes = (part.flip(-1) for part in torch.linalg.eigh(covariance(standardised)))
        varying = variances > RELATIVE_FLOOR * variances[0]
        features = standardised @ axes[:, varying] / variances[varying].sqrt()
        _, proxy_scores = learn_proxy(features, task.segments, task.users, tolerated=0)
        task.facts.update(leans=proxy_scores.shape[1])
        return proxy_scores.T @ centred / len(centred)

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        return values - (values - self.mean) @ self.reader @ self.writer


@dataclass(frozen=True)
class ExactEraser(LinearEraser):
    """As published, it makes the groups' means exactly equal. Among the fit's users, that is itself a sign."""

    @staticmethod
    def differences(vectors: Tensor, task: Task) -> Tensor:
        """Unknown users count only toward the whitening."""
        both = itertools.zip_longest(task.segments.codes(), task.segments.values)
        codes = [(own if values is None else values.to(own.device))[task.users] for own, values in both]
        return _differences(vectors, codes)


def _differences(vectors: Tensor, labellings: Sequence[Tensor]) -> Tensor:
    """Of the groups' means. Labels that are floats are continuous, and give their covariance."""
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
    return torch.cat(differences)


def _eraser(vectors: Tensor, differences: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    spread = covariance(vectors)
    whiten = matrix_power(spread, -0.5)
    _, strengths, directions = torch.linalg.svd(differences @ whiten, full_matrices=False)
    directions = directions[strengths > 1e-6]
    return vectors.mean(dim=0), whiten @ directions.T, directions @ matrix_power(spread, 0.5)
