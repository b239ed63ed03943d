"""The `blind` debiaser: one map for all users, after which their vectors no longer go with a guess of the label."""

from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.core.groups import UNKNOWN
from recbole_fairness.core.linear_algebra import main_coordinates
from recbole_fairness.debias.base import Audience, Debiaser, Task
from recbole_fairness.debias.blind.guessing import learn_guess
from recbole_fairness.debias.blind.network import Network, dependence
from recbole_fairness.debias.blind.settings import BlindMethodSettings
from recbole_fairness.debias.vectors.score_metric import metric_for
from recbole_fairness.support.errors import UserError

_BATCH = 1024
_PRICE_OF_MOVING = 0.008
_LEAST_PRICE = 0.0003
_COORDINATES_IN_PRODUCTS = 16
_TILTS = (0.0, *torch.logspace(-2, 2, 81).tolist())


class BlindSettings(BlindMethodSettings):
    blind_balance: float = Field(ge=0, le=1)
    """Where the users meet. At 0 the groups weigh by size, which costs least; at 1 alike, so the small pay less."""
    blind_keep: float = Field(gt=0, le=1)
    """The share of the scores' variance whose directions are kept. The faint rest is set to its mean."""
    blind_steps: int = Field(ge=0, le=100_000)
    """Steps of the network that removes what is not linear."""


@dataclass(frozen=True, kw_only=True)
class Blind(Debiaser):
    """A vector is split into the few coordinates that tell the label, and the rest. Only the rest is served.

    The network moves a user within the rest, so what is served never has the dropped coordinates, however faintly.
    All is in double precision, so that a user's vector does not depend on who is served with them.
    """

    is_blind: ClassVar[bool] = True
    may_follow_label: ClassVar[bool] = False

    centre: Tensor
    to_dropped: Tensor
    to_rest: Tensor
    first: Tensor
    second: Tensor
    """With `first`, the network."""
    decoder: Tensor
    """Rest x dimensions."""
    meeting_place: Tensor

    @classmethod
    def fit(cls, task: Task, settings: BlindSettings) -> Self:
        users = settings.fit_users(task)
        vectors = task.vectors[users].double()
        centre = vectors.mean(dim=0)
        encoder, decoder = main_coordinates(vectors, metric_for(task).double(), settings.blind_keep)
        if not len(decoder):
            raise UserError("All users have the same vector, as far as the scores go, so there is nothing to hide.")
        # In these coordinates, each of unit variance, a move costs its square times the coordinate's price.
        spreads = ((vectors - centre) @ encoder).std(dim=0)
        encoder, decoder = encoder / spreads, decoder * spreads[:, None]
        prices = spreads.square() / spreads.square().sum()
        points = (vectors - centre) @ encoder

        tolerated = settings.tolerated_separation
        extras = [_length_and_direction(vectors @ encoder), _products(points)]
        _, leans = learn_guess(points, task.segments, users, tolerated=tolerated, extras=extras)
        leans = _tilted_toward_cheap(leans, points, prices, tolerated)
        dropped_axes, rest_axes = _split(points.T @ leans, prices)
        dropped, rest = points @ dropped_axes, points @ rest_axes
        network = _fit_network(rest, dropped, leans, prices @ rest_axes.square(), settings.blind_steps)

        decoder = rest_axes.T @ decoder
        mean_move = network(rest, dropped).mean(dim=0) @ decoder
        balanced = torch.lerp(
            centre, _balanced_mean(vectors, task, users), settings.blind_balance * bool(leans.shape[1])
        )
        task.facts.update(dimensions=rest.shape[1], leans=leans.shape[1], users=len(users))
        return cls(
            centre=centre,
            to_dropped=encoder @ dropped_axes,
            to_rest=encoder @ rest_axes,
            first=network.first,
            second=network.second,
            decoder=decoder,
            meeting_place=balanced - mean_move,
        )

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        centred = values.double() - self.centre
        rest = centred @ self.to_rest
        move = Network(first=self.first, second=self.second)(rest, centred @ self.to_dropped)
        return ((rest + move) @ self.decoder + self.meeting_place).to(values.dtype)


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


def _tilted_toward_cheap(leans: Tensor, points: Tensor, prices: Tensor, tolerated: float) -> Tensor:
    """Turn each lean's direction toward the cheap coordinates, until dropping it leaves the tolerated separation."""
    tilted = []
    for direction in (points.T @ leans / len(points)).T:
        own_price = prices @ direction.square() / direction.square().sum()
        trials = direction / (1 + direction.new_tensor(_TILTS)[:, None] * prices / own_price)
        trials = trials / trials.norm(dim=1, keepdim=True)
        removed = trials @ direction
        left = (direction.square().sum() - removed.square()).clamp(min=0).sqrt()
        furthest = max(int((left <= tolerated).sum()) - 1, 0)
        tilted.append(trials[furthest] * removed[furthest] - direction)
    return leans + points @ torch.stack(tilted, dim=1) if tilted else leans


def _split(directions: Tensor, prices: Tensor) -> tuple[Tensor, Tensor]:
    """Orthonormal axes that span the columns of `directions`, and the others, whose prices add up."""
    count = min(directions.shape)
    axes = torch.linalg.svd(directions).U if count else torch.eye(len(prices)).to(prices)
    others = axes[:, count:]
    _, turn = torch.linalg.eigh(others.T @ (others * prices[:, None]))
    return axes[:, :count], others @ turn


def _fit_network(rest: Tensor, dropped: Tensor, leans: Tensor, prices: Tensor, steps: int) -> Network:
    rest, dropped = rest.float(), dropped.float()
    # Faint coordinates are nearly free to move, and the network would use them to follow the sample's noise.
    prices = _PRICE_OF_MOVING * prices.float() + _LEAST_PRICE
    weights = (leans / leans.std(dim=0).max()).float() if leans.shape[1] else leans.float()

    def loss(network: Network, batch: Tensor) -> Tensor:
        move = network(rest[batch], dropped[batch])
        return dependence(rest[batch] + move, weights[batch]) + (move.square() @ prices).mean()

    start = Network.at_rest(rest, dropped, outputs=rest.shape[1])
    return start.trained(loss, n_users=len(rest), batch_size=_BATCH, steps=steps)


def _balanced_mean(vectors: Tensor, task: Task, users: Tensor) -> Tensor:
    """The mean of the groups' means, and that over the attributes."""
    means = []
    for codes in task.segments.codes():
        known = codes[users] != UNKNOWN
        groups = codes[users][known]
        weights = 1 / groups.bincount()[groups].double()
        means.append(weights @ vectors[known] / weights.sum() if known.any() else vectors.mean(dim=0))
    return torch.stack(means).mean(dim=0)
