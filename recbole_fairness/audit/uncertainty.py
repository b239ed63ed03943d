"""How far a balanced accuracy, or a difference of two, can be trusted.

Cross-validated guesses are not independent: each user's label also shapes the guesses for the others. Every pair of
users thus counts twice, which can up to double a variance that was worked out for independent guesses.
"""

from dataclasses import dataclass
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
