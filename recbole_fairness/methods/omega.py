"""`adv` and `mmd` as published (Melchiorre et al., 2024): weights omega for each user, trained against a critic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from recbole_fairness.audit.probe import cosine_rates
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.errors import UserError
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.methods.critics import Critic, CriticSettings, find_critic
from recbole_fairness.methods.losses import Batch, Negatives, batches, recommendation_loss
from recbole_fairness.methods.training import Figures, Learner, learn

_START_SPREAD = 0.01
_ADV_LAMBDA, _MMD_LAMBDA = 40, 20


class ScalingSettings(CriticSettings):
    scaling_scope: Literal["paper"]
    """What is scaled: ProtoMF's prototype similarities, or the whole vector of another model."""
    scaling_negatives: int = Field(ge=1, le=100_000)
    """Unseen items that are drawn for each interaction."""
    scaling_weight_decay: float = Field(ge=0)
    """AdamW's weight decay."""


class AdversarySettings(ScalingSettings):
    adv_lambda: float | None = Field(ge=0)
    adv_epochs: int = Field(ge=1)
    """Passes over the interactions."""
    adv_batch_size: int = Field(ge=2)
    """Interactions in one step."""
    adv_learning_rate: float = Field(gt=0)
    """The weights' learning rate; it decays along a cosine."""
    adv_heads: int = Field(ge=1, le=1000)
    """Classifiers in the adversary."""
    adv_hidden_size: int = Field(ge=1, le=65_536)
    """Hidden units in each."""
    adv_head_learning_rate: float = Field(gt=0)
    """The classifiers' learning rate."""


class MmdSettings(ScalingSettings):
    mmd_lambda: float | None = Field(ge=0)
    mmd_epochs: int = Field(ge=1)
    """Passes over the interactions."""
    mmd_batch_size: int = Field(ge=2, le=16_384)
    """Interactions in one step."""
    mmd_learning_rate: float = Field(gt=0)
    """The weights' learning rate; it decays along a cosine."""
    mmd_bandwidths: list[PositiveFloat] = Field(min_length=1)
    """The b of each kernel exp(-d^2 / b). Distances are scaled so that the mean d^2 is 2."""


@dataclass(frozen=True)
class ScalingWeights(Debiaser):
    per_user: ClassVar[bool] = True
    label_use: ClassVar[LabelUse] = LabelUse.IN_PARAMETERS
    needs_training_data: ClassVar[bool] = True

    weights: Tensor
    """Users x scaled dimensions. These are the vector's first; the others pass unchanged."""

    @classmethod
    def check_place(cls, settings: ScalingSettings, *, later: Sequence[str], list_length: int) -> None:
        other = "mmd" if isinstance(settings, AdversarySettings) else "adversary"
        if settings.critic == other:
            raise UserError("As published, each built-in critic has its own settings. Choose it with --debias.")

    @classmethod
    def fit(cls, task: Task, settings: AdversarySettings | MmdSettings) -> Self:
        learner = OmegaLearner(task, settings)
        learn(learner, task.callbacks)
        return cls(learner.omega.detach().clone())

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        assert audience.users is not None
        return _scaled(values, self.weights[audience.users])


def _scaled(vectors: Tensor, omega: Tensor) -> Tensor:
    width = omega.shape[1]
    return torch.cat([vectors[:, :width] * omega, vectors[:, width:]], dim=1)


class OmegaLearner(Learner):
    """Minimises the recommendation loss plus lambda times a critic's loss for each attribute."""

    resumable = True

    def __init__(self, task: Task, settings: AdversarySettings | MmdSettings) -> None:
        super().__init__()
        assert task.backbone.head is not None
        self.task, self.head, width = task, task.backbone.head, task.backbone.paper_width
        self.temperature = 1.0 if task.backbone.logits else task.temperature
        self.negatives = Negatives(task.train, settings.scaling_negatives)
        self.omega = nn.Parameter(1 + _START_SPREAD * torch.randn(len(task.vectors), width))
        self.labels = task.segments.codes()
        # Other models' vectors have any scale, and a kernel's bandwidth is absolute.
        self.centre = task.vectors[:, :width].mean(dim=0)
        self.spread = task.vectors[:, :width].var(dim=0).mean().sqrt().clamp(min=1e-12)
        if isinstance(settings, AdversarySettings):
            critic, self.strength = "adversary", _ADV_LAMBDA if settings.adv_lambda is None else settings.adv_lambda
            self.epochs, self.batch_size, rate = (
                settings.adv_epochs,
                settings.adv_batch_size,
                settings.adv_learning_rate,
            )
        else:
            critic, self.strength = "mmd", _MMD_LAMBDA if settings.mmd_lambda is None else settings.mmd_lambda
            self.epochs, self.batch_size, rate = (
                settings.mmd_epochs,
                settings.mmd_batch_size,
                settings.mmd_learning_rate,
            )
        self.group_counts = [int(codes.max()) + 1 for codes in self.labels]
        critics = [
            find_critic(settings.critic or critic).as_published(width, count, settings) for count in self.group_counts
        ]
        self.critics, self.rates = nn.ModuleList(critics), cosine_rates(rate, self.epochs)
        self.to(task.vectors.device)
        of_omega = torch.optim.AdamW([self.omega], rate, weight_decay=settings.scaling_weight_decay, fused=True)
        self.optimizers = [of_omega, *(optimizer for own in critics for optimizer in own.optimizers())]

    def batches(self, epoch: int) -> Iterator[Batch]:
        self.optimizers[0].param_groups[0]["lr"] = self.rates[epoch]
        return batches(self.task.train, "interactions", self.batch_size)

    def calculate_loss(self, batch: Batch) -> Tensor:
        served = _scaled(self.task.vectors[batch.users], self.omega.index_select(0, batch.users))
        scores = self.head.paired(served, self.negatives.after(batch)) / self.temperature
        ranking = recommendation_loss(scores, self.task.train.n_items)
        points = (served[:, : self.omega.shape[1]] - self.centre) / self.spread
        criticism = ranking.new_zeros(())
        for critic, codes, count in zip(self.critics, self.labels, self.group_counts, strict=True):
            is_known = codes[batch.users] != UNKNOWN
            groups = functional.one_hot(codes[batch.users][is_known], count).to(points.dtype)
            criticism = criticism + critic(points[is_known], groups) if len(groups) else criticism
            self._judged = critic, points[is_known].detach(), groups
        self._losses = {"ranking loss": ranking.detach(), "critic loss": criticism.detach()}
        return ranking + self.strength * criticism

    def figures(self) -> Figures:
        critic, points, groups = self._judged
        assert isinstance(critic, Critic)
        return {name: float(loss) for name, loss in self._losses.items()} | critic.figures(points, groups)
