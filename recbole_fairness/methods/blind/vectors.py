"""`blind`, `adv` and `mmd`: one map for all users, after which their vectors no longer go with a guess of the label."""

from dataclasses import dataclass, field
from typing import ClassVar, Self, cast

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.linear_algebra import regression
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.methods.blind.game import Game
from recbole_fairness.methods.blind.guessing import learn_guess
from recbole_fairness.methods.blind.network import Network
from recbole_fairness.methods.blind.path import Search, Step
from recbole_fairness.methods.blind.settings import BlindMethodSettings
from recbole_fairness.methods.blind.space import Space
from recbole_fairness.methods.critics import CriticSettings, find_critic
from recbole_fairness.methods.vectors.score_metric import metric_for

_LIGHTER_ON_A_BUDGET, _HEAVIEST = 8, 40
"""Both against the critic's first weight."""
_STEPS_WITHOUT_A_PATH = 2
"""A single round takes this many times the steps, to make up for the rounds that would have led to it."""


class VectorSettings(BlindMethodSettings, CriticSettings):
    max_loss: float | None = Field(ge=0, le=1)
    """A budget: the fit stops short of its target where it would lose more than this share of validation NDCG@10."""
    blind_balance: float = Field(ge=0, le=1)
    """Where the users meet. At 0 the groups weigh by size, which costs least; at 1 alike, so the small pay less."""
    blind_keep: float = Field(gt=0, le=1)
    """The share of the scores' variance whose directions are kept. The faint rest is set to its mean."""
    blind_steps: int = Field(ge=0, le=100_000)
    """Steps of the network at the critic's first weight; `mmd` takes fewer, larger ones. 0 leaves the network out."""

    @property
    def weight(self) -> float | None:
        """The critic's, if the user gave one."""
        raise NotImplementedError


class BlindSettings(VectorSettings):
    blind_lambda: float | None = Field(ge=0)
    """The critic's weight, which is then used as it is. Empty: it is raised until the target is met."""

    @property
    def weight(self) -> float | None:
        return self.blind_lambda


class AdvOmegaSettings(VectorSettings):
    adv_lambda: float | None = Field(ge=0)
    """The adversary's weight. Empty: it is raised until the target is met or, as published, it is 40."""

    @property
    def weight(self) -> float | None:
        return self.adv_lambda


class MmdOmegaSettings(VectorSettings):
    mmd_lambda: float | None = Field(ge=0)
    """The discrepancy's weight. Empty: it is raised until the target is met or, as published, it is 20."""

    @property
    def weight(self) -> float | None:
        return self.mmd_lambda


@dataclass(frozen=True, kw_only=True)
class Blind(Debiaser):
    """A vector is split into the few coordinates that tell the label, and the rest. Only the rest is served.

    The network moves a user within the rest, so what is served never has the dropped coordinates, however faintly.
    All is in double precision, so that a user's vector does not depend on who is served with them.
    """

    label_use: ClassVar[LabelUse] = LabelUse.NONE
    usual_critic: ClassVar[str] = "adversary"
    scales_similarities: ClassVar[bool] = False
    """Whether, for a model with prototypes, the served similarities determine all that is served."""

    centre: Tensor
    to_dropped: Tensor
    steady: Tensor = field(default_factory=lambda: torch.zeros((), dtype=torch.float64))
    """Added to the dropped coordinates. It makes the last one a 1, by which the network can move every user."""
    to_rest: Tensor
    first: Tensor
    second: Tensor
    """With `first`, the network."""
    decoder: Tensor
    """Rest x dimensions."""
    meeting_place: Tensor

    @classmethod
    def fit(cls, task: Task, settings: VectorSettings) -> Self:
        fit = _Fit(cls, task, settings)
        search = Search(task=task, users=fit.users, target=settings.max_above_chance, max_loss=settings.max_loss)
        weight = task.served_path.end.weight if task.served_path else settings.weight
        if weight is None and search.can_attack:
            stage, task.facts["path"] = search.follow(fit.step, *fit.weights())
        else:
            stage = fit.step(fit.weights()[1] if weight is None else weight, _STEPS_WITHOUT_A_PATH).stage
        task.facts.update(dimensions=fit.rest.shape[1], leans=fit.leans.shape[1], users=len(fit.users))
        return cast(Self, stage)

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        centred = values.double() - self.centre
        rest = centred @ self.to_rest
        move = Network(first=self.first, second=self.second)(rest, centred @ self.to_dropped + self.steady)
        return ((rest + move) @ self.decoder + self.meeting_place).to(values.dtype)


@dataclass(frozen=True, kw_only=True)
class AdvOmega(Blind):
    """The weights of Melchiorre et al., from the network: omega is the served similarities over the incoming ones."""

    scales_similarities: ClassVar[bool] = True


@dataclass(frozen=True, kw_only=True)
class MmdOmega(AdvOmega):
    usual_critic: ClassVar[str] = "mmd"


class _Fit:
    """The guess and the coordinates to drop, and from those a protection for each weight of the critic."""

    def __init__(self, kind: type[Blind], task: Task, settings: VectorSettings) -> None:
        self.kind, self.task, self.settings = kind, task, settings
        self.users = settings.fit_users(task)
        vectors = task.vectors[self.users].double()
        self.space = space = Space.of(vectors, metric_for(task).double(), settings.blind_keep)
        tolerated, extras = settings.tolerated_separation, space.curved_terms()
        _, self.leans = learn_guess(space.points, task.segments, self.users, tolerated=tolerated, extras=extras)
        balance = settings.blind_balance if self.leans.shape[1] else 0
        self.meeting_place = torch.lerp(space.centre, _balanced_mean(vectors, task, self.users), balance)

        self.dropped_axes, self.rest_axes = space.split(self.leans, tolerated)
        self.rest = space.points @ self.rest_axes
        self.gates = functional.pad(space.points @ self.dropped_axes, (0, 1), value=1.0)
        can_play = settings.blind_steps and self.leans.shape[1] and self.rest.shape[1]
        self.critic = find_critic(settings.critic or kind.usual_critic)
        self.game = Game(self.critic, space, self.rest, self.gates, self.leans) if can_play else None

    def weights(self) -> tuple[float, float]:
        """The lightest and the heaviest to try."""
        if self.game is None:
            return 0, 0
        first = self.critic.first_weight
        return first if self.settings.max_loss is None else first / _LIGHTER_ON_A_BUDGET, first * _HEAVIEST

    def step(self, weight: float, times: int = 1) -> Step:
        """Without a weight, the coordinates are only dropped."""
        space, network = self.space, Network.none(self.rest, self.gates)
        if self.game and weight:
            network = self.game.play(weight, times * self.settings.blind_steps, self.task.supervision)
        code = self.rest + network(self.rest, self.gates)
        centred = code - code.mean(dim=0)
        to_points = self._nearest(centred)
        decoder = to_points @ space.decoder
        stage = self.kind(
            centre=space.centre,
            to_dropped=functional.pad(space.encoder @ self.dropped_axes, (0, 1)),
            steady=functional.pad(code.new_zeros(self.dropped_axes.shape[1]), (0, 1), value=1.0),
            to_rest=space.encoder @ self.rest_axes,
            first=network.first,
            second=network.second,
            decoder=decoder,
            meeting_place=self.meeting_place - code.mean(dim=0) @ decoder,
        )
        of_leans = centred @ regression(centred, self.leans)
        separation = max(of_leans.square().mean(dim=0).sqrt().tolist(), default=0)
        change = (centred @ to_points - space.points).square().mean(dim=0) @ space.prices
        return Step(stage=stage, code=code, separation=separation, change=float(change))

    def _nearest(self, code: Tensor) -> Tensor:
        """The linear map from the centred code that comes nearest to the points. No such map can add to the leak."""
        to_points = regression(code, self.space.points)
        prototypes = self.task.backbone.prototypes
        if not (prototypes and self.kind.scales_similarities):
            return to_points
        to_similarities = to_points @ self.space.decoder[:, :prototypes]
        return to_similarities @ regression(code @ to_similarities, self.space.points)


def _balanced_mean(vectors: Tensor, task: Task, users: Tensor) -> Tensor:
    """The mean of the groups' means, and that over the attributes."""
    means = []
    for codes in task.segments.codes():
        known = codes[users] != UNKNOWN
        groups = codes[users][known]
        weights = 1 / groups.bincount()[groups].double()
        means.append(weights @ vectors[known] / weights.sum() if known.any() else vectors.mean(dim=0))
    return torch.stack(means).mean(dim=0)
