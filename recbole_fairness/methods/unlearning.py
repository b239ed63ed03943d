"""Attribute unlearning, which optimises the user vectors themselves: D2D and U2U (Li et al., 2023), and LEGO."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from recbole_fairness.errors import UserError
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.methods.critics import kernel_distances
from recbole_fairness.methods.training import Callbacks, Descent, descend, learn
from recbole_fairness.settings import Settings

Loss = Callable[[Tensor], Tensor]
"""Of the moved vectors."""

KEPT_IN_ORDER, MARGIN = 20, 0.05
_PUBLISHED_EPSILON = 1e-8


class UnlearningSettings(Settings):
    unlearning_objective: Literal["scaled", "published"]
    """`published` is the authors' code: raw vectors, and a summed hinge that keeps each user's top 20 in order.

    `scaled` takes means over standardised vectors, so that one weight and one rate suit every model.
    """

    @property
    def is_published(self) -> bool:
        return self.unlearning_objective == "published"


def standardised(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Centred and scaled as a whole, so that one set of settings suits every model; and that scale."""
    scale = vectors.var(dim=0).mean().sqrt().clamp(min=1e-12).float()
    return ((vectors - vectors.mean(dim=0)) / scale).float(), scale


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The units in which the vectors are moved."""

    start: Tensor
    scale: Tensor
    """The length of one unit, in the model's own."""
    epsilon: float
    """Adam's."""

    @classmethod
    def of(cls, task: Task, settings: UnlearningSettings) -> Self:
        if settings.is_published:
            start = task.vectors.float()
            return cls(start=start, scale=start.new_ones(()), epsilon=_PUBLISHED_EPSILON)
        start, scale = standardised(task.vectors)
        return cls(start=start, scale=scale, epsilon=1e-6 / len(start))


def best_scores(task: Task, frame: Frame, count: int) -> tuple[Loss, Tensor]:
    """From the moved vectors to the scores of the base's `count` best items; and a mask of the places with an item."""
    head = task.backbone.head
    if head is None:
        raise UserError("To keep each user's best items in order, d2d and u2u need the item vectors.")
    items, _ = task.best(torch.arange(len(frame.start), device=frame.start.device), count)
    scorer = head.of_pairs(items.clamp(min=0))
    return lambda moved: scorer(task.vectors.float() + (moved - frame.start) * frame.scale), items >= 0


def published_hinge(task: Task, frame: Frame) -> Loss:
    """How far each of a user's best items falls short of leading the next by the margin, summed over all users."""
    scores_of, filled = best_scores(task, frame, KEPT_IN_ORDER)
    return lambda moved: ((scores_of(moved).diff(dim=1) + MARGIN).relu() * filled[:, 1:]).sum()


@dataclass(frozen=True)
class Moves(Debiaser):
    per_user: ClassVar[bool] = True
    label_use: ClassVar[LabelUse] = LabelUse.NEEDED

    moves: Tensor

    def was_fitted_on(self, users: Tensor) -> Tensor:
        """Whoever had no label in the fit was given no move."""
        return self.moves[users].any(dim=1)

    @classmethod
    def descending(cls, task: Task, frame: Frame, loss: Loss, steps: int, rate: float) -> Self:
        """Full-batch Adam."""
        moves = torch.zeros_like(frame.start, requires_grad=True)
        optimizer = torch.optim.Adam([moves], rate, eps=frame.epsilon, fused=True)
        learn(Descent(loss, lambda: frame.start + moves, [optimizer], steps, decays=False), task.callbacks)
        return cls(moves.detach() * frame.scale * (task.segments.members >= 0)[:, None])

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        assert audience.users is not None
        return values + self.moves[audience.users]


_WIDTHS = (0.25, 0.5, 1, 2, 4)
_MOST_USERS = 50_000


class D2dSettings(UnlearningSettings):
    d2d_regulariser: Literal["distance", "ranking"]
    """What holds a `scaled` vector: its distance from the base (D2D-R), or the order of its top 20 items (D2D-FR)."""
    d2d_weight: float = Field(ge=0)
    """The regulariser's weight."""
    d2d_steps: int = Field(ge=1)
    """Steps over all users at once."""
    d2d_learning_rate: float = Field(gt=0)
    """Adam's learning rate. Under `scaled`, it is in standard deviations of the vectors."""


@dataclass(frozen=True)
class D2d(Moves):
    """D2D: move the vectors until the groups' kernel means agree."""

    @classmethod
    def check(cls, settings: D2dSettings, n_users: int, n_items: int) -> None:
        if n_users > _MOST_USERS:
            raise UserError(f"d2d compares all pairs of users, so it takes at most {_MOST_USERS:,}. Use blind.")

    @classmethod
    def fit(cls, task: Task, settings: D2dSettings) -> Self:
        frame = Frame.of(task, settings)
        alike = torch.ones_like(frame.start[:, 0])
        shares = [group_shares(codes, int(codes.max()) + 1, alike) for codes in task.segments.codes()]
        present = [of_groups[:, of_groups.any(dim=0)] for of_groups in shares]
        contrasts = torch.cat([of_groups[:, 1:] - of_groups[:, :1] for of_groups in present], dim=1)
        regulariser = _regulariser(task, frame, settings)

        def loss(moved: Tensor) -> Tensor:
            mean_distance = 2 * float(moved.detach().var(dim=0).sum())
            discrepancy = kernel_distances(moved, contrasts, [mean_distance * width for width in _WIDTHS])
            return discrepancy + settings.d2d_weight * regulariser(moved)

        return cls.descending(task, frame, loss, settings.d2d_steps, settings.d2d_learning_rate)


def _regulariser(task: Task, frame: Frame, settings: D2dSettings) -> Loss:
    if settings.is_published:
        return published_hinge(task, frame)
    if settings.d2d_regulariser == "ranking":
        return _order_keeper(task, frame)
    return lambda moved: (moved - frame.start).square().mean()


def _order_keeper(task: Task, frame: Frame) -> Loss:
    """A hinge on each of a user's best items against the next, and against one as far down the list again."""
    scores_of, filled = best_scores(task, frame, 2 * KEPT_IN_ORDER)
    count = filled.shape[1] // 2
    rivals = slice(1, count + 1), slice(count, 2 * count)

    def hinge(moved: Tensor) -> Tensor:
        logits = scores_of(moved) / task.temperature
        shortfalls = [(logits[:, later] - logits[:, :count] + MARGIN).relu() * filled[:, later] for later in rivals]
        return torch.stack([shortfall.mean() for shortfall in shortfalls]).sum()

    return hinge


def group_shares(labels: Tensor, classes: int, weights: Tensor) -> Tensor:
    """Rows x classes: each row's share of its group's weight."""
    shares = (labels[:, None] == torch.arange(classes, device=labels.device)) * weights[:, None]
    return shares / shares.sum(dim=0).clamp(min=1e-12)


class U2uSettings(UnlearningSettings):
    u2u_weight: float = Field(ge=0)
    """The regulariser's weight. Under `scaled`, that is the mean squared distance from the base vectors."""
    u2u_steps: int = Field(ge=1)
    """Steps over all users at once."""
    u2u_learning_rate: float = Field(gt=0)
    """Adam's learning rate. Under `scaled`, it is in standard deviations of the vectors."""


def summed_distance(vectors: Tensor, codes: Tensor) -> Tensor:
    """The squared distances of all pairs of users from different groups: all pairs, less those within a group."""

    def of_all_pairs(rows: Tensor) -> Tensor:
        return len(rows) * (rows - rows.mean(dim=0)).square().sum()

    within = sum(of_all_pairs(vectors[codes == code]) for code in codes[codes >= 0].unique())
    return of_all_pairs(vectors[codes >= 0]) - within


def distance_between_groups(vectors: Tensor, codes: Tensor) -> Tensor:
    """The same, as a mean over those pairs and over the dimensions."""
    sizes = codes[codes >= 0].bincount()
    pairs = (sizes.sum().square() - sizes.square().sum()) / 2
    return summed_distance(vectors, codes) / pairs / vectors.shape[1]


@dataclass(frozen=True)
class U2u(Moves):
    """U2U: draw every user toward all users of the other groups."""

    @classmethod
    def fit(cls, task: Task, settings: U2uSettings) -> Self:
        frame = Frame.of(task, settings)
        labellings = task.segments.codes()
        hinge = published_hinge(task, frame) if settings.is_published else None
        distance = summed_distance if settings.is_published else distance_between_groups

        def loss(moved: Tensor) -> Tensor:
            held = hinge(moved) if hinge else (moved - frame.start).square().mean()
            return sum((distance(moved, codes) for codes in labellings), settings.u2u_weight * held)

        return cls.descending(task, frame, loss, settings.u2u_steps, settings.u2u_learning_rate)


_HIDDEN, _CLASSIFIER_RATE, _MIXING_RATE = 128, 0.01, 0.02


class LegoSettings(Settings):
    lego_radius: float = Field(ge=0)
    """How far the vectors may move: the root mean square, in their standard deviations."""
    lego_steps: int = Field(ge=1)
    """Steps over all users at once, for each attribute and then for the mixture."""
    lego_learning_rate: float = Field(gt=0)
    """Adam's learning rate for the vectors, in their standard deviations."""


def club(log_chances: Tensor, codes: Tensor) -> Tensor:
    """The vCLUB bound: the mean log-likelihood of each user's own label, less that of everyone's labels."""
    shares = codes.bincount(minlength=log_chances.shape[1]) / len(codes)
    return log_chances.gather(1, codes[:, None]).mean() - log_chances.mean(dim=0) @ shares


class _Information:
    """Each call first takes a step of the classifier that the bound rests on."""

    def __init__(self, width: int, codes: Tensor) -> None:
        self.known, self.codes = codes >= 0, codes[codes >= 0]
        layers = nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, int(codes.max()) + 1)
        self.classifier = nn.Sequential(*layers).to(codes.device)
        self.optimizer = torch.optim.Adam(self.classifier.parameters(), _CLASSIFIER_RATE)

    def __call__(self, vectors: Tensor) -> Tensor:
        rows = vectors[self.known]
        descend(
            [rows.detach()], lambda own: functional.cross_entropy(self.classifier(own), self.codes), [self.optimizer]
        )
        return club(self.classifier(rows).log_softmax(dim=1), self.codes)


@dataclass(frozen=True)
class Lego(Moves):
    """LEGO (arXiv 2510.20327): lower a bound on each attribute's mutual information, then mix the results."""

    @classmethod
    def fit(cls, task: Task, settings: LegoSettings) -> Self:
        start, scale = standardised(task.vectors)
        bounds = [_Information(start.shape[1], codes) for codes in task.segments.codes()]
        moves = torch.stack([_calibrate(start, bound, settings, task) for bound in bounds])
        mixed = moves[0] if len(moves) == 1 else _mix(start, moves, bounds, settings.lego_steps, task.callbacks)
        return cls(mixed * scale)


def _calibrate(start: Tensor, bound: Callable[[Tensor], Tensor], settings: LegoSettings, task: Task) -> Tensor:
    moves = torch.zeros_like(start, requires_grad=True)
    optimizer = torch.optim.Adam([moves], settings.lego_learning_rate, fused=True)

    @torch.no_grad()
    def keep_within_radius(*_: object) -> None:
        moves.mul_((settings.lego_radius / moves.square().mean().sqrt().clamp(min=1e-30)).clamp(max=1))

    optimizer.register_step_post_hook(keep_within_radius)
    learn(Descent(bound, lambda: start + moves, [optimizer], settings.lego_steps, decays=False), task.callbacks)
    return moves.detach()


def _mix(
    start: Tensor, moves: Tensor, bounds: Sequence[Callable[[Tensor], Tensor]], steps: int, callbacks: Callbacks
) -> Tensor:
    logits = start.new_zeros(len(moves), 1, 1).requires_grad_()

    def mixture() -> Tensor:
        return (logits.softmax(dim=0) * moves).sum(dim=0)

    def loss(moved: Tensor) -> Tensor:
        return torch.stack([bound(moved) for bound in bounds]).sum()

    optimizer = torch.optim.Adam([logits], _MIXING_RATE)
    learn(Descent(loss, lambda: start + mixture(), [optimizer], steps, decays=False), callbacks)
    return mixture().detach()
