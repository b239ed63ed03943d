"""The set of users who are most exposed. An average over all users can hide a few who are read with certainty."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from recbole_fairness.audit.leakage import Attempt, unpack
from recbole_fairness.audit.results import Slice
from recbole_fairness.audit.statistics import LEVEL, SUREST_SHARE, WIDENING, critical_value, recalls_of

SHARING = "the users who share a vector"
_SUREST = f"the {SUREST_SHARE:.0%} of users of whom the attacker is surest"
_BY_ACTIVITY = {
    "the least active 5% of users": (0, 0.05),
    "the least active quarter of users": (0, 0.25),
    "the most active quarter of users": (0.75, 1),
    "the most active 5% of users": (0.95, 1),
}
_SMALLEST_GROUP = 5


@dataclass(frozen=True, kw_only=True)
class _Trial:
    """One attacker's guesses in one slice."""

    name: str
    truth: np.ndarray
    guesses: np.ndarray


def by_activity(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Masks of users, from how many items each has."""
    if counts.min() == counts.max():
        return {}
    places = counts.argsort(kind="stable").argsort() / len(counts)
    return {name: (low <= places) & (places < high) for name, (low, high) in _BY_ACTIVITY.items()}


def worst_slice(
    truth: np.ndarray, attempts: Mapping[str, Attempt], slices: Mapping[str, np.ndarray], vectors: np.ndarray | None
) -> Slice | None:
    """Of the slices that lie above their floor, the most exposed; or else the one that comes nearest to its floor.

    All arrays have a row for each attacked user. The floor allows for every slice and attacker that was tried.
    """
    trials = [
        *_named_trials(truth, attempts, slices),
        *_lookup_trials(truth, vectors),
        *_surest_trials(truth, attempts),
    ]
    errors_above = WIDENING * critical_value(LEVEL / max(len(trials), 2))
    measured = [found for trial in trials if (found := _measure(trial, errors_above))]
    exposed = [found for found in measured if found.is_exposed]
    if exposed:
        return max(exposed, key=lambda found: found.bacc)
    return max(measured, key=lambda found: found.bacc - found.floor, default=None)


def _named_trials(
    truth: np.ndarray, attempts: Mapping[str, Attempt], slices: Mapping[str, np.ndarray]
) -> Iterator[_Trial]:
    sides = [side for attempt in attempts.values() for side in unpack(attempt.sides).reshape(2, -1)]
    for name, mask in slices.items():
        for side in sides:
            yield _Trial(name=name, truth=truth[mask], guesses=side[mask])


def _surest_trials(truth: np.ndarray, attempts: Mapping[str, Attempt]) -> Iterator[_Trial]:
    for attempt in attempts.values():
        mask = unpack(attempt.surest).astype(bool)
        for side in unpack(attempt.sides).reshape(2, -1):
            yield _Trial(name=_SUREST, truth=truth[mask], guesses=side[mask])


def _lookup_trials(truth: np.ndarray, vectors: np.ndarray | None) -> Iterator[_Trial]:
    """An attacker who guesses the group that is commonest, for its size, among the others with the same vector."""
    if vectors is None:
        return
    _, vector_of, sharers = np.unique(vectors, axis=0, return_inverse=True, return_counts=True)
    shares = sharers[vector_of.ravel()] > 1
    if not shares.any():
        return
    vector_of, groups = np.unique(vector_of.ravel()[shares], return_inverse=True)[1], truth[shares]
    counts = np.zeros((vector_of.max() + 1, truth.max() + 1))
    np.add.at(counts, (vector_of, groups), 1)
    others = counts[vector_of] - np.eye(counts.shape[1])[groups]
    yield _Trial(name=SHARING, truth=groups, guesses=(others / counts.sum(axis=0).clip(min=1)).argmax(axis=1))


def _measure(trial: _Trial, errors_above: float) -> Slice | None:
    groups, sizes = np.unique(trial.truth, return_counts=True)
    judged = np.isin(trial.truth, groups[sizes >= _SMALLEST_GROUP])
    if (sizes >= _SMALLEST_GROUP).sum() < 2:
        return None
    truth, guesses = trial.truth[judged], trial.guesses[judged]
    recalls, sizes = recalls_of(truth, guesses)
    chance = 1 / len(sizes)
    # With nothing to find, a group's recall is the rate at which it is guessed.
    rates = np.array([(guesses == group).mean() for group in np.unique(truth)])
    variances = np.maximum(rates * (1 - rates), chance * (1 - chance))
    error = np.sqrt((variances / sizes).sum()) / len(sizes)
    floor = min(1.0, chance + errors_above * error)
    return Slice(name=trial.name, users=len(truth), bacc=float(recalls.mean()), floor=floor)
