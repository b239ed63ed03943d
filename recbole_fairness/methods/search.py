"""The search for the critic's weight, and the settings that the blind methods of vectors and of lists share."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.audit.results import FitPath, PathPoint
from recbole_fairness.audit.settings import AttackSettings
from recbole_fairness.data.groups import UNKNOWN, judged
from recbole_fairness.data.population import sample_rows
from recbole_fairness.methods.base import Debiaser, Task
from recbole_fairness.settings import Settings


class BlindMethodSettings(Settings):
    max_above_chance: float = Field(ge=0, lt=0.5)
    """The target: how far above chance an attacker may still get. For lists, a linear one."""
    blind_fit_users: int = Field(ge=100)
    """With more users than this, a sample of this many is fitted, labelled ones first. All are served alike."""

    @property
    def tolerated_separation(self) -> float:
        """The distance of two groups' means, in standard deviations, at which the best proxy scores that much."""
        return 2 * NormalDist().inv_cdf(0.5 + self.max_above_chance)

    def fit_users(self, task: Task) -> Tensor:
        if len(task.users) <= self.blind_fit_users:
            return task.users
        shuffled = task.users[torch.randperm(len(task.users)).to(task.users.device)]
        is_unlabelled = task.segments.members[shuffled] == UNKNOWN
        return shuffled[is_unlabelled.byte().argsort(stable=True)][: self.blind_fit_users]


_ATTACKS = AttackSettings(attackers=["lda", "qda", "whitened_mlp", "kernel"], attack_folds=5, floor_refits=0)
_MOST_USERS_ATTACKED = 20_000
_LEAST_RISE, _MOST_RISE, _MOST_RISE_ON_A_BUDGET = 1.25, 3.0, 1.6
_STEEPNESS = 1.1
"""A leak that is r times too far above chance needs about r to this power times the weight."""
_LEAST_TARGET = 0.01
_OF_SAMPLING_NOISE, _MOST_NOISY_DIMENSIONS = 0.8, 32
"""Other users keep a separation of the size of the fit's sampling noise. What lies below this share of it, they would
hardly miss."""
_MARGIN = 0.5
"""In standard errors. The first reading to pass tends to be a lucky one, and the audit has more attackers."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """One protection on the path."""

    stage: Debiaser
    code: Tensor
    """A row for each user of the fit. What is served is a linear function of it."""
    separation: float
    """How far the code parts the groups in a straight line, going by the proxy, in standard deviations."""
    change: float
    """The share of the scores' variance that it changes."""


@dataclass(frozen=True, kw_only=True)
class _Reading:
    leak: float
    chance: float
    floor: float
    error: float
    is_below_chance: bool
    """The groups are then more alike than by chance, and a heavier critic would only add to that."""

    def limit(self, target: float) -> float:
        return max(self.chance + target, self.floor)

    def overshoot(self, target: float, errors: float) -> float:
        """How many times as far above chance it is as the target allows, with a margin of this many errors."""
        if self.is_below_chance:
            return 0
        return (self.leak - self.chance) / max(self.limit(target - errors * self.error) - self.chance, 1e-9)


@dataclass(frozen=True, kw_only=True)
class Search:
    task: Task
    users: Tensor
    target: float
    max_loss: float | None

    @property
    def can_attack(self) -> bool:
        return bool(self._labellings())

    def follow(self, step_at: Callable[[float], Step], lightest: float, heaviest: float) -> tuple[Debiaser, FitPath]:
        """The first step that meets the target. If none does within the budget, the one that leaks least."""
        stages, points, weight = [], [], lightest
        while True:
            step = step_at(weight)
            readings = self._attack(step.code)
            stages.append(step.stage)
            points.append(self._point(weight, step, readings))
            if self._is_affordable(points[-1]) and self._overshoot(step, readings, _MARGIN) <= 1:
                return step.stage, self._path(points, len(points) - 1)
            if weight >= heaviest or self._is_hopeless(points):
                break
            weight = min(weight * self._rise(step, readings), heaviest)
        affordable = [place for place, point in enumerate(points) if self._is_affordable(point)]
        cheapest = min(range(len(points)), key=lambda place: points[place].loss or 0)
        excesses = [max(point.leak - point.limit, 0) for point in points]
        # Of steps that all pass the attack, the last leaves least by the proxy.
        chosen = min(reversed(affordable), key=excesses.__getitem__, default=cheapest)
        return stages[chosen], self._path(points, chosen)

    def _overshoot(self, step: Step, readings: list[_Reading], errors: float) -> float:
        """With few labels the attack misses much, so the proxy must be satisfied too, while other users gain by it."""
        reachable = _above_chance(_OF_SAMPLING_NOISE * self._sampling_noise(step.code.shape[1]))
        by_proxy = _above_chance(step.separation) / max(self.target, reachable, _LEAST_TARGET)
        return max(by_proxy, *(reading.overshoot(self.target, errors) for reading in readings))

    def _sampling_noise(self, dimensions: int) -> float:
        """How far the two largest groups lie apart by chance alone, in about two features for each dimension."""
        members = [codes[self.users] for codes in self.task.segments.codes()]
        sizes = [codes[codes != UNKNOWN].bincount(minlength=2).topk(2).values.clamp(min=1) for codes in members]
        variance = min(float((1 / own).sum()) for own in sizes)
        return (2 * min(dimensions, _MOST_NOISY_DIMENSIONS) * variance) ** 0.5

    def _rise(self, step: Step, readings: list[_Reading]) -> float:
        wanted = self._overshoot(step, readings, 2 * _MARGIN) ** _STEEPNESS
        return min(max(wanted, _LEAST_RISE), _MOST_RISE if self.max_loss is None else _MOST_RISE_ON_A_BUDGET)

    def _is_affordable(self, point: PathPoint) -> bool:
        return self.max_loss is None or point.loss is None or point.loss <= self.max_loss

    def _is_hopeless(self, points: list[PathPoint]) -> bool:
        """Over the budget, and rising. The first steps can get cheaper, while the network still learns."""
        losses = [point.loss or 0 for point in points[-2:]]
        return len(losses) == 2 and losses[0] <= losses[1] and not self._is_affordable(points[-1])

    def _path(self, points: list[PathPoint], chosen: int) -> FitPath:
        return FitPath(target=self.target, max_loss=self.max_loss, points=points, chosen=chosen)

    def _point(self, weight: float, step: Step, readings: list[_Reading]) -> PathPoint:
        worst = max(readings, key=lambda reading: reading.leak - reading.limit(self.target))
        return PathPoint(
            weight=weight,
            leak=worst.leak,
            chance=worst.chance,
            limit=worst.limit(self.target),
            change=step.change,
            loss=self.task.validation_loss(step.stage) if self.task.validation_loss else None,
        )

    @property
    def _rows(self) -> np.ndarray:
        return sample_rows(len(self.users), _MOST_USERS_ATTACKED)

    def _labellings(self) -> list[np.ndarray]:
        """The attacked users' groups, for each attribute and their conjunction, where there are two to compare."""
        of_all = self.task.segments.codes()
        of_all += [self.task.segments.whole()] if of_all[1:] else []
        labellings = [judged(codes[self.users[self._rows]].cpu()) for codes in of_all]
        return [codes.numpy() for codes in labellings if len(codes[codes != UNKNOWN].unique()) > 1]

    def _attack(self, code: Tensor) -> list[_Reading]:
        """For each attribute, the strongest of some of the audit's attackers, on other folds than the audit's."""
        from recbole_fairness.audit.features import Features  # slow to import, and serving never needs them
        from recbole_fairness.audit.leakage import Sample, measure_leakage, strongest_of

        shown = np.pad(code[self._rows].cpu().numpy(), ((0, 0), (0, 1)))  # every coordinate may have been removed
        places, seed = np.arange(len(shown)), self.task.callbacks.seed
        samples = [Sample(places, Features.of_vectors(shown))]
        readings = []
        for labels in self._labellings():
            attack = measure_leakage(samples, labels, places % 2, _ATTACKS, seed, from_outside={})
            leak = strongest_of({"": attack})
            readings.append(
                _Reading(
                    leak=leak.bacc,
                    chance=leak.chance,
                    floor=leak.floor or 0,
                    error=attack.error_at_chance,
                    is_below_chance=leak.inverted,
                )
            )
        return readings


def _above_chance(separation: float) -> float:
    """The accuracy of the best proxy between two groups that lie this many standard deviations apart, less a half."""
    return NormalDist().cdf(separation / 2) - 0.5
