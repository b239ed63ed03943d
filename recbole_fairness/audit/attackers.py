"""The classifiers that try to recover a label. All weigh the groups equally.

An attacker takes the features, each user's group from 0, a folds x users mask of whom it may learn from,
and a seed. It returns folds x users x groups probabilities, of which only those of the other users are read.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.linalg.lapack import dtrtri
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional

from recbole_fairness.audit.features import TREE_BASICS, Features
from recbole_fairness.audit.network import balanced, network_beliefs
from recbole_fairness.audit.own import OwnAttacker
from recbole_fairness.audit.regression import Regression
from recbole_fairness.data.groups import stratified_folds
from recbole_fairness.errors import UserError
from recbole_fairness.process import own_randomness

Attacker = Callable[[Features, np.ndarray, np.ndarray, int], np.ndarray]

_PENALTIES = (0.003, 0.05, 2.0)  # as scikit-learn's C: the larger, the lighter
_ENOUGH_TO_HOLD_OUT = 10
_ONE_WATCHED_IN = 7
_NARROW = 16  # among so few features, trees that draw some would miss their interactions
_LEAST_VARIANCE = 0.01
_INTERCEPT = 3.0  # larger than the other terms, so that its penalty hardly counts


def _weights(labels: np.ndarray) -> np.ndarray:
    _, group, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return (sizes.mean() / sizes)[group]


def _can_hold_out(labels: np.ndarray) -> bool:
    return bool((np.unique(labels, return_counts=True)[1] >= _ENOUGH_TO_HOLD_OUT).sum() >= 2)


def folds_of(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    return stratified_folds(torch.tensor(labels), count, torch.tensor(shuffled)).numpy()


def _fold_by_fold(guess: Callable[[Features, np.ndarray, np.ndarray, np.ndarray, int], np.ndarray]) -> Attacker:
    """`guess` takes the rows to learn from, their labels and the rows to guess, and has a column for each label."""

    @functools.wraps(guess)
    def attacker(features: Features, codes: np.ndarray, taught: np.ndarray, seed: int) -> np.ndarray:
        beliefs = np.zeros((*taught.shape, codes.max() + 1))
        for own, rows in zip(beliefs, taught, strict=True):
            train, test, learned = np.flatnonzero(rows), np.flatnonzero(~rows), np.unique(codes[rows])
            own[np.ix_(test, learned)] = guess(features, train, codes[train], test, seed) if len(learned) > 1 else 1
        return beliefs

    return attacker


def _held_out(codes: np.ndarray, taught: np.ndarray, one_in: int, seed: int) -> np.ndarray:
    """Of each fold's training rows, those on which a choice is made. A fold with too few has none."""
    held = np.zeros_like(taught)
    for own, rows in zip(held, taught, strict=True):
        own[rows] = (folds_of(codes[rows], one_in, seed) == 0) & _can_hold_out(codes[rows])
    return held


def linear(features: Features, codes: np.ndarray, taught: np.ndarray, seed: int) -> np.ndarray:
    """Logistic regression, each fold's penalty chosen on a third of its training rows."""
    regression, labels, held = (
        Regression(features.vectors, features.items),
        torch.tensor(codes),
        _held_out(codes, taught, 3, seed),
    )
    # Indicators are far shorter than standardised vectors, so they take a lighter penalty.
    choices = torch.tensor(_PENALTIES) * (1 if features.items is None else 5)

    def fit(rows: Tensor, inverses: Tensor) -> Tensor:
        weights = balanced(labels, rows)
        shares, count = weights / weights.sum(dim=1, keepdim=True).clamp(min=1), rows.sum(dim=1).clamp(min=1)
        return regression.beliefs(labels, shares, 1 / (inverses * count))

    chosen = torch.ones(len(taught), dtype=torch.long)
    if held.any():
        trials = fit(torch.tensor(taught & ~held).repeat_interleave(len(choices), dim=0), choices.repeat(len(taught)))
        hits = torch.stack([trials.max(dim=2).indices, trials.min(dim=2).indices]) == labels
        scores = (hits.unflatten(1, (len(taught), -1)) * balanced(labels, torch.tensor(held))[:, None]).sum(dim=3)
        chosen = scores.amax(dim=0).argmax(dim=1).where(torch.tensor(held.any(axis=1)), chosen)
    return fit(torch.tensor(taught), choices[chosen]).numpy()


def _network(inputs: np.ndarray, codes: np.ndarray, taught: np.ndarray, seed: int) -> np.ndarray:
    watching = _held_out(codes, taught, _ONE_WATCHED_IN, seed)
    learning = torch.tensor(taught & ~watching)
    return network_beliefs(torch.tensor(inputs), torch.tensor(codes), learning, torch.tensor(watching), seed).numpy()


def mlp(features: Features, codes: np.ndarray, taught: np.ndarray, seed: int) -> np.ndarray:
    return _network(features.dense, codes, taught, seed)


def whitened_mlp(features: Features, codes: np.ndarray, taught: np.ndarray, seed: int) -> np.ndarray:
    return _network(features.whitened, codes, taught, seed)


@_fold_by_fold
def trees(features: Features, train: np.ndarray, labels: np.ndarray, test: np.ndarray, seed: int) -> Any:
    import lightgbm  # slow to import

    groups, labels = np.unique(labels, return_inverse=True)
    many = len(groups) > 2
    options = {
        "objective": "multiclass" if many else "binary",
        "num_class": len(groups) if many else 1,
        "learning_rate": 0.15,
        "num_leaves": 8,
        "min_data_in_leaf": min(40, len(train) // 20 + 1),
        "feature_fraction": 0.3 if features.dense.shape[1] > _NARROW else 1.0,
        "lambda_l2": 10,
        "seed": seed % 2**31,
    }
    rows = features.for_trees.subset(train.tolist()).construct().set_label(labels).set_weight(_weights(labels))
    # Each group gets its own tree in every round, so many groups need fewer rounds.
    model = lightgbm.train(TREE_BASICS | options, rows, 25 if many else 70, keep_training_booster=True)
    found = np.asarray(model.predict(features.binned[test], num_threads=1))
    return found if many else np.stack([1 - found, found], axis=1)


def _gaussians(features: Features, train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> tuple[Any, ...]:
    """Each group as a Gaussian. Closed forms need no early stop, so they also learn what points the wrong way."""
    known = features.whitened[train]
    groups = [known[labels == label] for label in np.unique(labels)]
    return groups, _covariance(known), _LEAST_VARIANCE * np.eye(known.shape[1]), features.whitened[test]


def _covariance(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=0)
    return (centred.T @ centred).astype(np.float64) / len(rows)


@_fold_by_fold
def lda(features: Features, train: np.ndarray, labels: np.ndarray, test: np.ndarray, seed: int) -> Any:
    groups, pooled, ridge, unknown = _gaussians(features, train, labels, test)
    means = np.stack([group.mean(axis=0) for group in groups], axis=1)
    slopes = np.linalg.solve(pooled + ridge, means)
    return softmax(unknown @ slopes - (slopes * means).sum(axis=0) / 2, axis=1)


@_fold_by_fold
def qda(features: Features, train: np.ndarray, labels: np.ndarray, test: np.ndarray, seed: int) -> Any:
    groups, pooled, ridge, unknown = _gaussians(features, train, labels, test)
    densities = []
    for group in groups:
        share = len(group) / (len(group) + len(pooled))
        root = np.linalg.cholesky(share * _covariance(group) + (1 - share) * pooled + ridge)
        distances = np.square((unknown - group.mean(axis=0)) @ dtrtri(root, lower=1)[0].T.astype(np.float32))
        densities.append(-distances.sum(axis=1, dtype=np.float64) / 2 - np.log(root.diagonal()).sum())
    return softmax(np.stack(densities, axis=1), axis=1)


def kernel(features: Features, codes: np.ndarray, taught: np.ndarray, seed: int) -> np.ndarray:
    """Least squares under a Gaussian kernel. With a fixed number of landmarks, its time grows only as the users do."""
    terms = functional.pad(features.kernel_terms, (0, 1), value=_INTERCEPT)
    members = functional.one_hot(torch.tensor(codes)).float()
    weighted = terms * torch.from_numpy(_weights(codes)).float()[:, None]
    of_everyone = weighted.T @ terms
    penalty = torch.eye(len(of_everyone), dtype=torch.float64)
    # A product with few columns takes as long as one with many, so all folds share theirs.
    targets = (torch.tensor(taught)[:, None] * members.T) @ weighted
    slopes = []
    for rows, own in zip(torch.tensor(taught), targets, strict=True):
        is_most = 2 * rows.sum() > len(rows)
        products = of_everyone - weighted[~rows].T @ terms[~rows] if is_most else weighted[rows].T @ terms[rows]
        slopes.append(torch.linalg.solve(products.double() + penalty, own.T.double()).T.float())
    return (torch.stack(slopes) @ terms.T).softmax(dim=1).mT.numpy()


ATTACKERS: dict[str, Attacker] = {
    "linear": linear,
    "lda": lda,
    "qda": qda,
    "mlp": mlp,
    "whitened_mlp": whitened_mlp,
    "trees": trees,
    "kernel": kernel,
}


def adapted(name: str, attacker: OwnAttacker) -> Attacker:
    """A user's own attacker, in the form of those here."""

    @_fold_by_fold
    def guess(features: Features, train: np.ndarray, labels: np.ndarray, test: np.ndarray, seed: int) -> Any:
        groups, numbered = np.unique(labels, return_inverse=True)
        with own_randomness():
            beliefs = np.asarray(attacker(features.dense[train], numbered, features.dense[test], seed))
        if beliefs.shape != (len(test), len(groups)) or not np.isfinite(beliefs).all():
            raise UserError(
                f"The attacker '{name}' must return a finite probability for each unknown row and each group, in the "
                f"shape {(len(test), len(groups))}. It returned the shape {beliefs.shape}."
            )
        return beliefs

    return guess
