"""How good an attack is, how far that can be trusted, and what it reads where there is nothing to find.

Cross-validated guesses are not independent: each user's label also shapes the guesses for the others. Every pair of
users thus counts twice, which can up to double a variance that was worked out for independent guesses.
"""

from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

WIDENING = 1.25
"""Of the spread of one attacker's figure. For hard guesses the bound is about sqrt(1 + 2 / pi) = 1.28."""
_WIDENING_OF_DIFFERENCES = 2**0.5
"""The general bound, which also holds for hits that were averaged over seeds."""
LEVEL = 0.05


def critical_value(level: float) -> float:
    """The number of standard errors that is exceeded with this probability."""
    return NormalDist().inv_cdf(1 - level)


def standard_error(recalls: np.ndarray, sizes: np.ndarray) -> float:
    """Of the mean of the groups' recalls, if the guesses were independent (Agresti-Coull variances, summed)."""
    smoothed = (recalls * sizes + 2) / (sizes + 4)
    return float(np.sqrt((smoothed * (1 - smoothed) / (sizes + 4)).sum())) / len(sizes)


def interval(value: float, error: float, errors_wide: float = 0) -> list[float]:
    """The 95% interval. `errors_wide` widens it for a figure that is the best of many."""
    margin = max(errors_wide, WIDENING * critical_value(LEVEL / 2)) * error
    return [max(0.0, value - margin), min(1.0, value + margin)]


@dataclass(frozen=True, kw_only=True)
class Difference:
    """Of two balanced accuracies on the same users."""

    value: float
    error: float

    @classmethod
    def of(cls, changes: np.ndarray, groups: np.ndarray) -> "Difference":
        """`changes` holds each user's hit under one attack, less that under the other."""
        by_group = [changes[groups == group] for group in np.unique(groups)]
        # One more user who differs, so that a few users who all differ alike do not give an error of 0.
        variance = sum((own.var() + 1 / len(own)) / len(own) for own in by_group)
        return cls(
            value=float(np.mean([own.mean() for own in by_group])),
            error=_WIDENING_OF_DIFFERENCES * float(np.sqrt(variance)) / len(by_group),
        )

    @property
    def p_value(self) -> float:
        """Two-sided."""
        return 2 * NormalDist().cdf(-abs(self.value) / self.error)

    def is_rise(self, attacks: int) -> bool:
        """One-sided, and corrected for this many attacks (Bonferroni)."""
        return self.value > critical_value(LEVEL / attacks) * self.error

    @property
    def is_fall(self) -> bool:
        return self.value < 0 and self.p_value < LEVEL


SHUFFLES = 500
_AT_ONCE = 25


@lru_cache(1)
def _shuffles(labels: tuple[int, ...], seed: int) -> list[np.ndarray]:
    """Most attacks are on the same labels as the one before."""
    rng, row = np.random.default_rng(seed), np.array(labels, np.min_scalar_type(max(labels)))
    return [rng.permuted(np.tile(row, (_AT_ONCE, 1)), axis=1) for _ in range(SHUFFLES // _AT_ONCE)]


def best_on_shuffles(labels: np.ndarray, guesses: np.ndarray, seed: int) -> np.ndarray:
    """For each shuffle of the labels, the best balanced accuracy of any row of `guesses`, widened as by a refit."""
    groups, sizes = np.unique(labels, return_counts=True)
    found = []
    said = [(guesses == group).T / np.float32(size * len(groups)) for group, size in zip(groups, sizes, strict=True)]
    for shuffled in _shuffles(tuple(labels.tolist()), seed):
        found.append(np.sum([(shuffled == g) @ own for g, own in zip(groups, said, strict=True)], axis=0).max(axis=1))
    return 1 / len(groups) + WIDENING * (np.concatenate(found) - 1 / len(groups))


def floor_of(readings: np.ndarray) -> float:
    """A further shuffle reads more than this at most once in twenty."""
    place = int(np.ceil((1 - LEVEL) * (len(readings) + 1))) - 1
    return min(1.0, float(np.sort(readings)[place]))


SUREST_SHARE = 0.05
_FALSE_POSITIVES = 0.01


def sides_of(probabilities: np.ndarray) -> np.ndarray:
    """The likeliest group, and the least likely: an attacker who is reliably wrong bets against itself."""
    return np.stack([probabilities.argmax(axis=1), probabilities.argmin(axis=1)])


def recalls_of(truth: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each group that is present, the share of its users who were guessed right, and their number."""
    _, group, sizes = np.unique(truth, return_inverse=True, return_counts=True)
    return np.bincount(group, weights=truth == guesses) / sizes, sizes


def balanced_accuracy(truth: np.ndarray, guesses: np.ndarray) -> float:
    return float(recalls_of(truth, guesses)[0].mean())


def auc(truth: np.ndarray, probabilities: np.ndarray) -> float:
    """Each group against the rest, and the mean of those."""
    areas = []
    for group in np.unique(truth):
        members, others = np.sort(probabilities[truth == group, group]), np.sort(probabilities[truth != group, group])
        below = others.searchsorted(members, "left") + others.searchsorted(members, "right")
        areas.append(below.mean() / (2 * len(others)))
    return float(np.mean(areas))


def tpr_at_1pct(truth: np.ndarray, probabilities: np.ndarray) -> float:
    """The largest share of any group that can be picked out while at most 1% of the other users are picked too."""
    rates = []
    for group in np.unique(truth):
        others = np.sort(probabilities[truth != group, group])[::-1]
        threshold = others[int(_FALSE_POSITIVES * len(others))]
        rates.append((probabilities[truth == group, group] > threshold).mean())
    return float(max(rates))


def surest_users(probabilities: np.ndarray) -> np.ndarray:
    """A mask of a twentieth of the users: for each group, as many of those who are likeliest to be in it."""
    n_users, n_groups = probabilities.shape
    each = int(SUREST_SHARE * n_users / n_groups)
    mask = np.zeros(n_users, dtype=bool)
    mask[np.argsort(-probabilities, axis=0, kind="stable")[:each]] = True
    return mask
