"""How good an attacker's guesses are. `truth` has each user's group, and `beliefs` is users x groups."""

import numpy as np

SUREST_SHARE = 0.05
_FALSE_POSITIVES = 0.01


def sides_of(beliefs: np.ndarray) -> np.ndarray:
    """The likeliest group, and the least likely: an attacker who is reliably wrong bets against itself."""
    return np.stack([beliefs.argmax(axis=1), beliefs.argmin(axis=1)])


def recalls_of(truth: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each group that is present, the share of its users who were guessed right, and their number."""
    _, group, sizes = np.unique(truth, return_inverse=True, return_counts=True)
    return np.bincount(group, weights=truth == guesses) / sizes, sizes


def balanced_accuracy(truth: np.ndarray, guesses: np.ndarray) -> float:
    return float(recalls_of(truth, guesses)[0].mean())


def auc(truth: np.ndarray, beliefs: np.ndarray) -> float:
    """Each group against the rest, and the mean of those."""
    areas = []
    for group in np.unique(truth):
        members, others = np.sort(beliefs[truth == group, group]), np.sort(beliefs[truth != group, group])
        below = others.searchsorted(members, "left") + others.searchsorted(members, "right")
        areas.append(below.mean() / (2 * len(others)))
    return float(np.mean(areas))


def tpr_at_1pct(truth: np.ndarray, beliefs: np.ndarray) -> float:
    """The largest share of any group that can be picked out while at most 1% of the other users are picked too."""
    rates = []
    for group in np.unique(truth):
        others = np.sort(beliefs[truth != group, group])[::-1]
        threshold = others[int(_FALSE_POSITIVES * len(others))]
        rates.append((beliefs[truth == group, group] > threshold).mean())
    return float(max(rates))


def surest_users(beliefs: np.ndarray) -> np.ndarray:
    """A mask of a twentieth of the users: for each group, as many of those who are likeliest to be in it."""
    n_users, n_groups = beliefs.shape
    each = int(SUREST_SHARE * n_users / n_groups)
    mask = np.zeros(n_users, dtype=bool)
    mask[np.argsort(-beliefs, axis=0, kind="stable")[:each]] = True
    return mask
