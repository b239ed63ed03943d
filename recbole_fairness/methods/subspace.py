"""The coordinates in which vectors are protected, and the choice of those that are removed."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recbole_fairness.data.linear_algebra import kernel_features, main_coordinates
from recbole_fairness.errors import UserError

_COORDINATES_IN_PRODUCTS = 16
_LANDMARKS, _KERNEL_TERMS = 320, 160
_TILTS = (0.0, *torch.logspace(-2, 2, 81).tolist())
_LEAST_SHARE = 0.5
"""How much of a proxy score a direction must hold to be removed. What is spread over many is left to the network."""


@dataclass(frozen=True, kw_only=True)
class Space:
    """The main coordinates of some users' vectors, uncorrelated and each of unit variance."""

    centre: Tensor
    encoder: Tensor
    decoder: Tensor
    points: Tensor
    importances: Tensor
    """A move costs its square times the coordinate's importance, as a share of the scores' variance."""

    @classmethod
    def of(cls, vectors: Tensor, metric: Tensor, keep: float) -> Self:
        encoder, decoder = main_coordinates(vectors, metric, keep)
        if not len(decoder):
            raise UserError("All users have the same vector, as far as the scores go, so there is nothing to hide.")
        centre = vectors.mean(dim=0)
        points = (vectors - centre) @ encoder
        spreads = points.std(dim=0)
        return cls(
            centre=centre,
            encoder=encoder / spreads,
            decoder=decoder * spreads[:, None],
            points=points / spreads,
            importances=spreads.square() / spreads.square().sum(),
        )

    def curved_terms(self) -> list[Tensor]:
        """Blocks of columns from which a proxy can learn what the points tell in no straight line."""
        polar = _length_and_direction(self.points + self.centre @ self.encoder)
        landmarks = polar[:: 1 + len(polar) // _LANDMARKS]
        kernel = kernel_features(polar, landmarks)[:, :_KERNEL_TERMS]
        return [polar, kernel / kernel.std(dim=0).clamp(min=1e-9), _products(self.points)]

    def split(self, proxy_scores: Tensor, tolerated: float) -> tuple[Tensor, Tensor]:
        """Orthonormal axes to remove, at most one for each proxy score, and the others, whose importances add up."""
        directions = proxy_scores.T @ self.points / len(proxy_scores)
        is_straight = directions.norm(dim=1) >= _LEAST_SHARE * proxy_scores.square().mean(dim=0).sqrt()
        to_remove = [self._tilted_toward_cheap(direction, tolerated) for direction in directions[is_straight]]
        for proxy_score in proxy_scores.T[~is_straight]:
            to_remove += self._of_unequal_spread(proxy_score, self._axes_after(to_remove)[:, len(to_remove) :])
        removed, others = self._axes_after(to_remove).tensor_split([len(to_remove)], dim=1)
        _, turn = torch.linalg.eigh(others.T @ (others * self.importances[:, None]))
        return removed, others @ turn

    def _axes_after(self, directions: list[Tensor]) -> Tensor:
        """Orthonormal axes, the first of which span the directions."""
        if not directions:
            return torch.eye(len(self.importances)).to(self.importances)
        return torch.linalg.svd(torch.stack(directions, dim=1)).U

    def _of_unequal_spread(self, proxy_score: Tensor, axes: Tensor) -> list[Tensor]:
        """The direction among the axes whose spread goes most with the proxy score, unless even that hardly does."""
        points = self.points @ axes
        differences, turn = torch.linalg.eigh(points.T @ (points * proxy_score[:, None]) / len(proxy_score))
        if not (differences.abs() >= _LEAST_SHARE * proxy_score.std()).any():
            return []
        return [axes @ turn[:, differences.abs().argmax()]]

    def _tilted_toward_cheap(self, direction: Tensor, tolerated: float) -> Tensor:
        """Turn it toward the cheap coordinates, until removing it leaves the tolerated separation."""
        own_importance = self.importances @ direction.square() / direction.square().sum()
        trials = direction / (1 + direction.new_tensor(_TILTS)[:, None] * self.importances / own_importance)
        trials = trials / trials.norm(dim=1, keepdim=True)
        left = (direction.square().sum() - (trials @ direction).square()).clamp(min=0).sqrt()
        return trials[max(int((left <= tolerated).sum()) - 1, 0)]


def _length_and_direction(uncentred: Tensor) -> Tensor:
    """Many models give active users long vectors, and then it is a vector's direction that tells the group."""
    lengths = uncentred.norm(dim=1, keepdim=True)
    lengths = lengths + 0.2 * lengths.mean()  # the direction of a vector near zero is noise
    return torch.cat([lengths.log(), uncentred / lengths * lengths.median()], dim=1)


def _products(points: Tensor) -> Tensor:
    """Of each pair of the main coordinates, in which groups of different spread differ."""
    count = min(_COORDINATES_IN_PRODUCTS, points.shape[1])
    rows, columns = torch.tril_indices(count, count, device=points.device)
    return points[:, rows] * points[:, columns]
