"""What an attack reads where there is nothing to find."""

import numpy as np

from recbole_fairness.audit.uncertainty import LEVEL, WIDENING

SHUFFLES = 500
_AT_ONCE = 25


def best_on_shuffles(labels: np.ndarray, guesses: np.ndarray, seed: int) -> np.ndarray:
    """For each shuffle of the labels, the best balanced accuracy of any row of `guesses`, widened as by a refit.

    `benchmarks/run.py floor` checks the result against refits.
    """
    groups, sizes = np.unique(labels, return_counts=True)
    rng, found = np.random.default_rng(seed), []
    said = [(guesses == group).T / np.float32(size * len(groups)) for group, size in zip(groups, sizes, strict=True)]
    for _ in range(SHUFFLES // _AT_ONCE):
        shuffled = rng.permuted(np.tile(labels.astype(np.int16), (_AT_ONCE, 1)), axis=1)
        found.append(np.sum([(shuffled == g) @ own for g, own in zip(groups, said, strict=True)], axis=0).max(axis=1))
    return 1 / len(groups) + WIDENING * (np.concatenate(found) - 1 / len(groups))


def floor_of(readings: np.ndarray) -> float:
    """A further shuffle reads more than this at most once in twenty."""
    place = int(np.ceil((1 - LEVEL) * (len(readings) + 1))) - 1
    return min(1.0, float(np.sort(readings)[place]))
