"""`blind`, and the default `adv` and `mmd`: protect user vectors without reading a label when serving.

Start at `Blind.fit`. It learns a proxy of the label (proxy.py) and removes the coordinates that tell it (subspace.py).
A network is then trained against a critic (critics.py) at rising weights, until the search stops (search.py).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, Self, cast

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional
from torch.optim import Optimizer

from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.linear_algebra import covariance, matrix_power, regression
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.methods.critics import Critic, CriticSettings, find_critic
from recbole_fairness.methods.network import Network
from recbole_fairness.methods.proxy import learn_proxy
from recbole_fairness.methods.score_metric import metric_for
from recbole_fairness.methods.search import BlindMethodSettings, Search, Step
from recbole_fairness.methods.subspace import Space
from recbole_fairness.methods.training import Callbacks, Descent, Figures, learn
from recbole_fairness.process import torch_threads

_LEAST_IMPORTANCE = 0.03
"""Faint coordinates are nearly free to move, and the network would use them to follow the sample's noise."""
_CURVE_PENALTY = 0.3
"""For the part of a move that is not linear. It fits the sample's noise most readily, which does new users no good."""
_MOST_PATIENCE = 6
_USERS_TO_WHITEN, _WHITENING_FLOOR = 4096, 1e-4


class AdversarialTraining:
    """Trains the network to lower ranking loss + weight x critic's loss.

    The network moves each user's residual, driven by the removed coordinates. The moved residual is the user's code,
    from which the served vector is decoded.
    """

    def __init__(
        self, critic: type[Critic], space: Space, residual: Tensor, removed: Tensor, proxy_scores: Tensor
    ) -> None:
        self.residual, self.removed = residual.float(), removed.float()
        self.proxy_scores = (proxy_scores / proxy_scores.std(dim=0).max()).float()
        self.points, self.importances = space.points.float(), space.importances.float()
        self.critic = critic(residual.shape[1], proxy_scores.shape[1]).to(residual.device)
        self.critic_optimizers = self.critic.optimizers()
        self.network = Network.at_rest(self.residual, self.removed, outputs=residual.shape[1])

    def train_round(self, weight: float, usual_steps: int, callbacks: Callbacks) -> Network:
        """One more round, which goes on from the last. Returns the network as it then is."""
        critic = self.critic
        # What a heavier critic finds is fainter, so it takes more and smaller steps.
        patience = min(max(weight / critic.first_weight, 1) ** 0.5, _MOST_PATIENCE)
        steps, rate = max(1, round(usual_steps * critic.step_share * patience)), critic.rate / patience
        parameters = [self.network.first.requires_grad_(), self.network.second.requires_grad_()]
        optimizer = torch.optim.Adam(parameters, rate, critic.momenta, eps=1e-10, fused=True)
        with torch_threads(1):  # a step is so small that threads only wait for each other
            learn(_Round(self, weight, optimizer, steps), callbacks)
        return self.network.frozen()

    def loss(self, batch: Tensor, weight: float) -> Tensor:
        residual = self.residual[batch]
        move = self.network(residual, self.removed[batch])
        code = residual + move
        errors = code @ self.to_points - self.points[batch]
        ranking_loss = errors.var(dim=0) @ self.importances
        curved = move - self.removed[batch] @ self.network.second[-1]
        penalty = _LEAST_IMPORTANCE * move.square() + _CURVE_PENALTY * curved.square()
        whitened, proxy_scores = code @ self.whitening, self.proxy_scores[batch]
        critic_loss = self.critic(whitened, proxy_scores)
        self._last = ranking_loss.detach(), critic_loss.detach(), whitened.detach(), proxy_scores
        return ranking_loss + penalty.sum() / len(batch) + weight * critic_loss

    def figures(self) -> Figures:
        """The ranking loss is the share of the scores' variance that is changed."""
        ranking_loss, critic_loss, whitened, proxy_scores = self._last
        losses = {"ranking loss": float(ranking_loss), "critic loss": float(critic_loss)}
        return losses | self.critic.figures(whitened, proxy_scores)

    def draw_users(self, count: int) -> Tensor:
        n_users = len(self.residual)
        rows = torch.arange(n_users) if n_users <= count else torch.randint(n_users, (count,))
        return rows.to(self.residual.device)

    @torch.no_grad()
    def rewhiten(self) -> None:
        """Renew the way back from the code, and the matrix that whitens it for the critic.

        Without the whitening, the network would only make a leak small, and not remove it.
        """
        rows = self.draw_users(_USERS_TO_WHITEN)
        code = (self.residual[rows] + self.network(self.residual[rows], self.removed[rows])).double()
        self.to_points = regression(code, self.points[rows].double()).float()
        spread = covariance(code)
        self.whitening = matrix_power(spread + _WHITENING_FLOOR * torch.eye(len(spread)).to(spread), -0.5).float()


class _Round(Descent):
    def __init__(self, training: AdversarialTraining, weight: float, optimizer: Optimizer, steps: int) -> None:
        loss, draw_batch = (
            partial(training.loss, weight=weight),
            partial(training.draw_users, training.critic.batch_size),
        )
        super().__init__(loss, draw_batch, [optimizer, *training.critic_optimizers], steps)
        self.adversarial, self.weight = training, weight

    def batches(self, epoch: int) -> Iterator[Tensor]:
        self.adversarial.rewhiten()
        return super().batches(epoch)

    def figures(self) -> Figures:
        return self.adversarial.figures() | {"critic weight": self.weight}


_LIGHTER_ON_A_BUDGET, _HEAVIEST = 8, 40
"""Both against the critic's first weight."""
_STEPS_WITHOUT_A_PATH = 2
"""A single round takes this many times the steps, to make up for the rounds that would have led to it."""


class VectorSettings(BlindMethodSettings, CriticSettings):
    max_loss: float | None = Field(ge=0, le=1)
    """A budget: the fit stops short of its target where it would lose more than this share of validation NDCG@10."""
    blind_balance: float = Field(ge=0, le=1)
    """The served mean. At 0 the groups weigh by size, which costs least; at 1 alike, so small ones pay less."""
    blind_keep: float = Field(gt=0, le=1)
    """The share of the scores' variance whose directions are kept. The faint others are set to their mean."""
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
    """A vector is split into the few coordinates that tell the label, and the residual. Only that is served.

    The network moves a user within the residual, so the removed coordinates are never served, however faintly.
    All is in double precision, so that a user's vector does not depend on who is served with them.
    """

    label_use: ClassVar[LabelUse] = LabelUse.NONE
    usual_critic: ClassVar[str] = "adversary"
    scales_similarities: ClassVar[bool] = False
    """Whether, for a model with prototypes, the served similarities determine all that is served."""

    centre: Tensor
    to_removed: Tensor
    removed_bias: Tensor = field(default_factory=lambda: torch.zeros((), dtype=torch.float64))
    """Added to the removed coordinates. It makes the last one a 1, by which the network can move every user."""
    to_residual: Tensor
    first: Tensor
    second: Tensor
    """With `first`, the network."""
    decoder: Tensor
    """Residual x dimensions."""
    output_bias: Tensor

    @classmethod
    def fit(cls, task: Task, settings: VectorSettings) -> Self:
        fit = _Fit(cls, task, settings)
        search = Search(task=task, users=fit.users, target=settings.max_above_chance, max_loss=settings.max_loss)
        weight = task.served_path.end.weight if task.served_path else settings.weight
        if weight is None and search.can_attack:
            stage, task.facts["path"] = search.follow(fit.step, *fit.weights())
        else:
            stage = fit.step(fit.weights()[1] if weight is None else weight, _STEPS_WITHOUT_A_PATH).stage
        task.facts.update(dimensions=fit.residual.shape[1], leans=fit.proxy_scores.shape[1], users=len(fit.users))
        return cast(Self, stage)

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        centred = values.double() - self.centre
        residual = centred @ self.to_residual
        move = Network(first=self.first, second=self.second)(residual, centred @ self.to_removed + self.removed_bias)
        return ((residual + move) @ self.decoder + self.output_bias).to(values.dtype)


@dataclass(frozen=True, kw_only=True)
class AdvOmega(Blind):
    """The weights of Melchiorre et al., from the network: omega is the served similarities over the incoming ones."""

    scales_similarities: ClassVar[bool] = True


@dataclass(frozen=True, kw_only=True)
class MmdOmega(AdvOmega):
    usual_critic: ClassVar[str] = "mmd"


class _Fit:
    """The proxy and the coordinates to remove, and from those a protection for each weight of the critic."""

    def __init__(self, kind: type[Blind], task: Task, settings: VectorSettings) -> None:
        self.kind, self.task, self.settings = kind, task, settings
        self.users = settings.fit_users(task)
        vectors = task.vectors[self.users].double()
        self.space = space = Space.of(vectors, metric_for(task).double(), settings.blind_keep)
        tolerated, extras = settings.tolerated_separation, space.curved_terms()
        _, self.proxy_scores = learn_proxy(space.points, task.segments, self.users, tolerated=tolerated, extras=extras)
        balance = settings.blind_balance if self.proxy_scores.shape[1] else 0
        self.output_bias = torch.lerp(space.centre, _balanced_mean(vectors, task, self.users), balance)

        self.removed_axes, self.residual_axes = space.split(self.proxy_scores, tolerated)
        self.residual = space.points @ self.residual_axes
        self.removed = functional.pad(space.points @ self.removed_axes, (0, 1), value=1.0)
        can_train = settings.blind_steps and self.proxy_scores.shape[1] and self.residual.shape[1]
        self.critic = find_critic(settings.critic or kind.usual_critic)
        self.adversarial = (
            AdversarialTraining(self.critic, space, self.residual, self.removed, self.proxy_scores)
            if can_train
            else None
        )

    def weights(self) -> tuple[float, float]:
        """The lightest and the heaviest to try."""
        if self.adversarial is None:
            return 0, 0
        first = self.critic.first_weight
        return first if self.settings.max_loss is None else first / _LIGHTER_ON_A_BUDGET, first * _HEAVIEST

    def step(self, weight: float, times: int = 1) -> Step:
        """Without a weight, the coordinates are only removed."""
        space, network = self.space, Network.none(self.residual, self.removed)
        if self.adversarial and weight:
            network = self.adversarial.train_round(weight, times * self.settings.blind_steps, self.task.callbacks)
        code = self.residual + network(self.residual, self.removed)
        centred = code - code.mean(dim=0)
        to_points = self._nearest(centred)
        decoder = to_points @ space.decoder
        stage = self.kind(
            centre=space.centre,
            to_removed=functional.pad(space.encoder @ self.removed_axes, (0, 1)),
            removed_bias=functional.pad(code.new_zeros(self.removed_axes.shape[1]), (0, 1), value=1.0),
            to_residual=space.encoder @ self.residual_axes,
            first=network.first,
            second=network.second,
            decoder=decoder,
            output_bias=self.output_bias - code.mean(dim=0) @ decoder,
        )
        of_proxy_scores = centred @ regression(centred, self.proxy_scores)
        separation = max(of_proxy_scores.square().mean(dim=0).sqrt().tolist(), default=0)
        change = (centred @ to_points - space.points).square().mean(dim=0) @ space.importances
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
