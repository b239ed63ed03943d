"""`adv` and `mmd` as published (Melchiorre et al., 2024): weights for each user, by ranking loss + lambda x critic."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from recbole_fairness.audit.probe import cosine_rates
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.heads import Head
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.methods.losses import Batch, RankingLoss, Schedule, batches, with_start
from recbole_fairness.methods.supervision import Figures
from recbole_fairness.methods.training import Learner, learn
from recbole_fairness.methods.vectors.critics import Adversary, MaximumMeanDiscrepancy
from recbole_fairness.settings import Settings

_ADV_LAMBDA, _MMD_LAMBDA = 17.7, 250
_START_SPREAD = 0.01
_FULL_SOFTMAX_MAX_ITEMS = 20_000
_TUNED_BATCH = 512
"""The tuned optimisers' constants were chosen at this batch size, and are rescaled for others."""


class ScalingSettings(Settings):
    scaling_scope: Literal["paper"]
    """What is scaled: ProtoMF's prototype similarities, or the whole vector of another model."""
    scaling_schedule: Schedule
    """Whether a batch holds users or, as published, interactions."""
    scaling_target: Literal["model", "interactions"]
    """What the ranking loss holds on to: the base model's softmax or, as published, the interactions."""
    scaling_negatives: int = Field(ge=1, le=100_000)
    """Unseen items drawn for each interaction, when schedule and target are both `interactions`."""
    scaling_optimizer: Literal["tuned", "adamw"]
    """`tuned` is SGD for `adv` and damped Adam for `mmd`; `adamw` is as published."""
    scaling_weight_decay: float = Field(ge=0)
    """Weight decay under `adamw`."""
    scaling_standardise: bool
    """Whether the critic sees standardised vectors."""


class AdversarySettings(ScalingSettings):
    adv_lambda: float | None = Field(ge=0)
    adv_epochs: int = Field(ge=1)
    """Passes over the users or interactions."""
    adv_batch_size: int = Field(ge=2)
    """Users or interactions in one step."""
    adv_learning_rate: float = Field(gt=0)
    """The weights' learning rate; it decays along a cosine. If it is too high, the leak grows."""
    adv_heads: int = Field(ge=1, le=1000)
    """Classifiers in the adversary."""
    adv_hidden_size: int = Field(ge=1, le=65_536)
    """Hidden units in each."""
    adv_head_learning_rate: float = Field(gt=0)
    """The classifiers' learning rate."""


class MmdSettings(ScalingSettings):
    mmd_lambda: float | None = Field(ge=0)
    mmd_epochs: int = Field(ge=1)
    """Passes over the users or interactions. The `tuned` optimiser takes sqrt(groups - 1) times as many."""
    mmd_batch_size: int = Field(ge=2, le=16_384)
    """Users or interactions in one step."""
    mmd_learning_rate: float = Field(gt=0)
    """The weights' learning rate; it decays along a cosine."""
    mmd_bandwidths: list[PositiveFloat] = Field(min_length=1)
    """The b of each kernel exp(-d^2 / b). Standardised vectors have a mean d^2 of 2."""
    mmd_groups: Literal["each", "majority"]
    """Compare each group with all or, as published, the largest with the rest."""


@dataclass(frozen=True)
class ScalingWeights(Debiaser):
    per_user: ClassVar[bool] = True
    label_use: ClassVar[LabelUse] = LabelUse.IN_PARAMETERS
    needs_training_data: ClassVar[bool] = True

    weights: Tensor
    """Users x scaled dimensions. These are the vector's first; the others pass unchanged."""

    @classmethod
    def fit(cls, task: Task, settings: AdversarySettings | MmdSettings) -> Self:
        learner = ScalingFit(task, settings)
        learn(learner, task.supervision)
        return cls(learner.weights.detach().clone())

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        assert audience.users is not None
        return with_start(values[:, : self.weights.shape[1]] * self.weights[audience.users], values)


class ScalingFit(Learner):
    """The weights while they are learned, with one critic for each attribute."""

    resumable = True

    def __init__(self, task: Task, settings: AdversarySettings | MmdSettings) -> None:
        super().__init__()
        assert task.backbone.head is not None
        self.task, self.head, self.settings = task, task.backbone.head, settings
        self.temperature = 1.0 if task.backbone.logits else task.temperature
        self.ranking = RankingLoss(task.train, settings.scaling_negatives, _FULL_SOFTMAX_MAX_ITEMS)
        width = task.backbone.paper_width
        self.weights = nn.Parameter(1 + _START_SPREAD * torch.randn(len(task.vectors), width))
        self.labels = task.segments.codes()
        critics: list[nn.Module]
        if isinstance(settings, AdversarySettings):
            self.strength = _ADV_LAMBDA if settings.adv_lambda is None else settings.adv_lambda
            self.epochs = settings.adv_epochs
            self.batch_size, self.learning_rate = settings.adv_batch_size, settings.adv_learning_rate
            sizes = settings.adv_heads, settings.adv_hidden_size
            critics = [Adversary(width, int(codes.max()) + 1, *sizes) for codes in self.labels]
            length = 1.0
        else:
            self.strength = _MMD_LAMBDA if settings.mmd_lambda is None else settings.mmd_lambda
            self.epochs = settings.mmd_epochs
            self.batch_size, self.learning_rate = settings.mmd_batch_size, settings.mmd_learning_rate
            if settings.mmd_groups == "majority":
                self.labels = [_majority_against_rest(codes) for codes in self.labels]
            critics = [MaximumMeanDiscrepancy(int(codes.max()) + 1, settings.mmd_bandwidths) for codes in self.labels]
            length = width**0.5
            if settings.scaling_optimizer == "tuned":  # more groups differ in more directions
                self.epochs = round(self.epochs * max(1, *(int(codes.max()) for codes in self.labels)) ** 0.5)
        self.critics, self.rates = nn.ModuleList(critics), cosine_rates(self.learning_rate, self.epochs)
        self.to(task.vectors.device)
        self.class_weights = [_class_weights(codes, task.train.counts) for codes in self.labels]
        scaled = task.vectors[:, :width]
        self.centre, self.lens = scaled.new_zeros(width), torch.eye(width, device=scaled.device)
        if settings.scaling_standardise:
            self.centre, self.lens = scaled.mean(dim=0), torch.diag(1 / (_spread(scaled) * length))
        self.optimizers = self._make_optimizers()

    def _make_optimizers(self) -> list[torch.optim.Optimizer]:
        """The weights' optimiser, then the adversary's if there is one."""
        settings, rate = self.settings, self.learning_rate
        tuned = settings.scaling_optimizer == "tuned"
        first: torch.optim.Optimizer
        if not tuned:
            first = torch.optim.AdamW([self.weights], rate, weight_decay=settings.scaling_weight_decay, fused=True)
        elif isinstance(settings, AdversarySettings):
            # Adam's steps stay large as the adversary fades, and carry the groups past each other.
            first = torch.optim.SGD([self.weights], rate)
        else:
            # A large epsilon keeps Adam from moving users whose gradient is only sampling noise.
            first = torch.optim.Adam([self.weights], rate, eps=1e-3, fused=True)
        if not isinstance(settings, AdversarySettings):
            return [first]
        # Without momentum the heads follow the weights closely, which keeps the game from circling.
        momentum, decay = (0.0, 0.0) if tuned else (0.9, settings.scaling_weight_decay)
        parameters, rate = self.critics.parameters(), settings.adv_head_learning_rate
        return [first, torch.optim.AdamW(parameters, rate, (momentum, 0.999), weight_decay=decay, fused=True)]

    def batches(self, epoch: int) -> Iterator[Batch]:
        self.optimizers[0].param_groups[0]["lr"] = self.rates[epoch]
        return batches(self.task.train, self.settings.scaling_schedule, self.batch_size)

    def _weights_of(self, users: Tensor) -> Tensor:
        if self.settings.scaling_optimizer == "tuned" and isinstance(self.settings, AdversarySettings):
            # SGD takes a sparse gradient, so a step's cost does not grow with the number of users.
            return functional.embedding(users, self.weights, sparse=True)
        return self.weights.index_select(0, users)

    def calculate_loss(self, batch: Batch) -> Tensor:
        users = batch.users
        weights = self._weights_of(users)
        if self.settings.scaling_optimizer == "tuned":
            weights.register_hook(lambda gradient: gradient * (len(users) / _TUNED_BATCH))
        base = self.task.vectors.index_select(0, users)
        scaled = base[:, : weights.shape[1]] * weights
        if self.settings.scaling_target == "model":
            loss = self.ranking.on_model(self.head, scaled, base, batch, self.temperature)
        else:
            loss = self.ranking.on_interactions(_Tempered(self.head, self.temperature), with_start(scaled, base), batch)
        shown = (scaled - self.centre) @ self.lens
        activity = self.ranking.activity(batch)
        parts = zip(self.critics, self.labels, self.class_weights, strict=True)
        criticism = [critic(shown, labels[users], weights[users] * activity) for critic, labels, weights in parts]
        self._last = loss.detach(), torch.stack(criticism).detach().sum(), shown.detach(), users
        return sum((self.strength * part for part in criticism), loss)

    def figures(self) -> Figures:
        ranking, criticism, shown, users = self._last
        figures = {"ranking loss": float(ranking), "critic loss": float(criticism)}
        if isinstance(adversary := self.critics[0], Adversary):
            is_right = adversary.beliefs(shown).argmax(dim=1) == self.labels[0][users]
            weights = self.class_weights[0][users]
            figures["adversary accuracy"] = float((is_right * weights).sum() / weights.sum().clamp(min=1e-12))
        return figures


class _Tempered(Head):
    def __init__(self, head: Head, temperature: float) -> None:
        self.head, self.temperature = head, temperature

    def scores(self, vectors: Tensor, items: Tensor | None = None) -> Tensor:
        return self.head.scores(vectors, items) / self.temperature

    def paired(self, vectors: Tensor, items: Tensor) -> Tensor:
        return self.head.paired(vectors, items) / self.temperature


def _spread(vectors: Tensor) -> Tensor:
    spread = vectors.std(dim=0)
    return spread.clamp(min=1e-3 * float(spread.max()) + 1e-12)


def _majority_against_rest(codes: Tensor) -> Tensor:
    largest = codes[codes != UNKNOWN].bincount().argmax()
    return (codes != largest).long().masked_fill(codes == UNKNOWN, UNKNOWN)


def _class_weights(codes: Tensor, counts: Tensor) -> Tensor:
    """For each user, the weight that gives all groups the same total of interactions; 0 if unknown."""
    known = codes != UNKNOWN
    totals = counts.new_zeros(int(codes.max()) + 1).index_add_(0, codes[known], counts[known]).float()
    return (totals.mean() / totals.clamp(min=1))[codes] * known
