"""Gaussian optimal transport of every group to the groups' common barycentre."""

from dataclasses import dataclass

import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.data.groups import UNKNOWN, Segments
from recbole_fairness.data.linear_algebra import covariance, main_coordinates
from recbole_fairness.methods.base import Audience, Debiaser, Task
from recbole_fairness.methods.vectors.gaussian_maps import maps_to_barycentre
from recbole_fairness.methods.vectors.score_metric import metric_for
from recbole_fairness.settings import Settings


class TransportSettings(Settings):
    transport_keep: float = Field(gt=0, le=1)
    """The share of the scores' variance whose directions are kept. The faint rest is set to its mean."""
    transport_mean_shrinkage: float = Field(ge=0)
    """A group of n users is moved n / (n + this) of the way to the common mean."""
    transport_shrinkage: float = Field(ge=0)
    """A group's own covariance counts n / (n + this), and the pooled one the rest."""


@dataclass(frozen=True)
class Transport(Debiaser):
    """One affine map for each segment. It matches two moments; higher ones can still differ."""

    mean: Tensor
    encoder: Tensor
    decoder: Tensor
    shifts: Tensor
    maps: Tensor

    @property
    def needs_label(self) -> bool:
        return True

    @classmethod
    def fit(cls, task: Task, settings: TransportSettings) -> "Transport":
        transport = fit_transport(task.vectors, task.users, task.segments, metric_for(task), settings)
        task.facts["dimensions"] = transport.encoder.shape[1]
        return transport

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        result = values.clone()
        for segment in audience.segments[audience.segments != UNKNOWN].unique().tolist():
            rows = audience.segments == segment
            coordinates = (values[rows] - self.mean) @ self.encoder - self.shifts[segment]
            result[rows] = self.mean + coordinates @ self.maps[segment] @ self.decoder
        return result


def fit_transport(
    vectors: Tensor, users: Tensor, segments: Segments, metric: Tensor, settings: TransportSettings
) -> Transport:
    """Fit on `users`. `metric` says how much a move in each direction changes the recommendations."""
    users = segments.labelled(users)
    exact, members, sizes = vectors[users].double(), segments.members[users], segments.sizes(users)
    mean = exact.mean(dim=0)
    encoder, decoder = main_coordinates(exact, metric.double(), settings.transport_keep)
    coordinates = (exact - mean) @ encoder
    groups = [coordinates[members == segment] for segment in range(segments.count)]
    means = torch.stack([group.mean(dim=0) for group in groups]).nan_to_num()
    pooled = covariance(coordinates - means[members])

    own = torch.stack([covariance(group) for group in groups]).nan_to_num()
    # A group with fewer users than dimensions has no invertible covariance of its own.
    prior = (len(pooled) + 1 - sizes).clamp(min=0).double().clamp(min=settings.transport_shrinkage)
    covariances = torch.lerp(pooled, own, (sizes / (sizes + prior))[:, None, None])
    maps = maps_to_barycentre(covariances, sizes.double() / len(users), pooled) if len(pooled) else covariances
    parts = mean, encoder, decoder, segments.shrink(means, sizes, settings.transport_mean_shrinkage), maps
    return Transport(*(part.to(vectors.dtype) for part in parts))
