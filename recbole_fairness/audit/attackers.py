"""The attackers. Each trains for all folds at once, since a step is mostly overhead.

An attacker takes the features, each user's group from 0, a folds x users mask of whom it may learn from,
and a seed. It returns folds x users x groups probabilities, of which only those of the other users are read.
"""

import functools
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.linalg.lapack import dtrtri
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from recbole_fairness.audit.features import TREE_BASICS, Features
from recbole_fairness.audit.own import OwnAttacker
from recbole_fairness.data.groups import stratified_folds
from recbole_fairness.errors import UserError
from recbole_fairness.process import own_randomness, quick_products

_MOST_STEPS, _MEMORY, _TOLERANCE = 100, 5, 2e-4
_CURVATURE = 0.2  # about the most that one row gives the loss


def _bags(matrix: sparse.csr_matrix) -> Callable[[Tensor], Tensor]:
    """From dense rows r to r @ matrix.T."""
    columns, starts, values = map(torch.from_numpy, (matrix.indices, matrix.indptr[:-1], matrix.data.astype("f4")))
    return lambda rows: (
        functional.embedding_bag(columns, rows.T.contiguous(), starts, mode="sum", per_sample_weights=values).T
    )


def _minimise(objective: Callable[[Tensor], tuple[Tensor, Tensor]], point: Tensor) -> Tensor:
    """L-BFGS for a problem in each row. torch's and SciPy's would give them all one step length."""

    def dot(first: Tensor, second: Tensor) -> Tensor:
        return torch.bmm(first[:, None], second[:, None].mT)[:, 0]  # unlike vecdot, without a copy

    (value, gradient), pairs = objective(point), deque[tuple[Tensor, Tensor, Tensor]](maxlen=_MEMORY)
    length, scale = torch.ones_like(value), torch.ones_like(value)
    for _ in range(_MOST_STEPS):
        direction, shares = gradient.clone(), []
        for moved, turned, inverse in reversed(pairs):
            shares.append(inverse * dot(moved, direction))
            direction.addcmul_(turned, shares[-1], value=-1)
        direction *= scale
        for moved, turned, inverse in pairs:
            direction.addcmul_(moved, shares.pop() - inverse * dot(turned, direction))
        if (dot(gradient, direction) < _TOLERANCE).all():  # twice what is left to gain
            break
        moved = direction.mul_(-length)
        new_value, new_gradient = objective(point + moved)
        better, turned = new_value <= value, new_gradient - gradient
        bend = dot(moved, turned)
        useful = better & (bend > 1e-12)
        pairs.append((moved, turned, (1 / bend).where(useful, 0)))
        scale, length = (bend / dot(turned, turned)).where(useful, scale), (length / 4).masked_fill(better, 1)
        point, gradient = point.addcmul(moved, better), gradient.addcmul(turned, better)
        value = new_value.where(better, value)
    return point


class Regression:
    """On dense columns, and perhaps sparse ones beside them."""

    def __init__(self, dense: np.ndarray, items: sparse.csr_matrix | None) -> None:
        centred = torch.from_numpy(dense).float()
        centred = centred - centred.mean(dim=0)
        # A rotation changes neither fit nor penalty, and lets each column be scaled to its own curvature.
        rotated = centred @ torch.linalg.eigh((centred.T @ centred).double())[1].float()
        self.dense = functional.pad(rotated, (1, 0), value=1.0).T.contiguous()
        self.squares = self.dense.square().mean(dim=1)
        self.products = None if items is None else (_bags(items), _bags(items.T.tocsr()))
        if items is not None:
            self.squares = torch.cat([self.squares, torch.tensor(items.power(2).mean(axis=0).A1).float()])

    def _logits(self, weights: Tensor) -> Tensor:
        flat, width = weights.flatten(0, 1), len(self.dense)
        logits = flat[:, :width] @ self.dense
        if self.products:
            logits += self.products[0](flat[:, width:])
        return logits.unflatten(0, weights.shape[:2])

    def probabilities(self, codes: Tensor, rows: Tensor, penalties: Tensor) -> Tensor:
        """Problems x users x groups. Each problem has weights for the users that sum to 1, and an L2 penalty."""
        groups, problems = int(codes.max()) + 1, len(rows)
        outputs = 1 if groups <= 2 else groups
        targets = functional.one_hot(codes, max(groups, 2)).T[-outputs:].float().contiguous()
        penalty = penalties[:, None, None] * (torch.arange(len(self.squares)) > 0)  # the intercept is free
        unit = (_CURVATURE * self.squares + penalty).rsqrt()

        def objective(point: Tensor) -> tuple[Tensor, Tensor]:
            weights = point.view(problems, outputs, -1) * unit
            logits = self._logits(weights)
            chances = logits.sigmoid_() if outputs == 1 else logits.softmax(dim=1)
            errors = chances.sub_(targets)
            missed = errors[:, 0].abs() if outputs == 1 else -errors.gather(1, codes.expand(problems, 1, -1))[:, 0]
            value = (penalty * weights.square()).sum(dim=(1, 2)) / 2 - (rows * (1 + 1e-7 - missed).log()).sum(dim=1)
            flat = errors.mul_(rows[:, None]).flatten(0, 1)
            parts = [flat @ self.dense.T, *([self.products[1](flat)] if self.products else [])]
            gradient = torch.cat(parts, dim=1).view_as(weights).addcmul_(penalty, weights).mul_(unit)
            return value[:, None], gradient.flatten(1)

        best = _minimise(objective, torch.zeros(problems, outputs * len(self.squares)))
        logits = self._logits(best.view(problems, outputs, -1) * unit)
        return (functional.pad(logits, (0, 0, groups - 1, 0)) if outputs == 1 else logits).softmax(dim=1).mT


_HIDDEN, _BATCH, _RATE, _PENALTY = 128, 256, 2e-3, 1e-2
_MOST_EPOCHS, _PATIENCE = 80, 6


def balanced(codes: Tensor, rows: Tensor) -> Tensor:
    """Folds x users: weights under which each group of the marked `rows` sums to 1."""
    members = functional.one_hot(codes).float()
    return rows / (rows.float() @ members).clamp(min=1)[:, codes]


def _marked(masks: Tensor) -> Tensor:
    """Each fold's marked users. A fold with fewer is filled up with others, who then have no weight."""
    return masks.byte().argsort(dim=1, descending=True, stable=True)[:, : int(masks.sum(dim=1).max())]


@torch.no_grad()
@quick_products()
def network_probabilities(inputs: Tensor, codes: Tensor, learning: Tensor, watching: Tensor, seed: int) -> Tensor:
    """Folds x users x groups. The masks are folds x users; each network keeps its best epoch on `watching`."""
    generator, folds, groups = torch.Generator().manual_seed(seed), len(learning), int(codes.max()) + 1
    inputs, targets = functional.pad(inputs, (0, 1), value=1.0), functional.one_hot(codes).float()
    layers = [
        (torch.rand(folds, *shape, generator=generator) * 2 - 1) * (6 / sum(shape)) ** 0.5
        for shape in ((inputs.shape[1], _HIDDEN), (groups, _HIDDEN))  # groups first, which multiplies faster
    ] + [torch.zeros(folds, groups, 1)]
    optimizer, going = _Adam(layers), torch.arange(folds)
    learners, watched = _marked(learning), _marked(watching)
    weights, count = balanced(codes, learning), learners.shape[1]
    watched_weights = balanced(codes, watching).gather(1, watched)
    best, best_score, stale = [layer.clone() for layer in layers], torch.full((folds,), -1.0), torch.zeros(folds)
    for _ in range(_MOST_EPOCHS):
        order = learners[going][:, torch.randperm(count, generator=generator)]
        for rows in order.split(min(_BATCH, count // 4 + 1), dim=1):
            batch = functional.embedding(rows, inputs), functional.embedding(rows, targets)
            optimizer.step(_gradients(optimizer.layers, *batch, weights[going[:, None], rows]))
        (first, second, bias), rows = optimizer.layers, watched[going]
        hidden = torch.bmm(functional.embedding(rows, inputs), first).relu_()
        guesses = torch.baddbmm(bias, second, hidden.mT).max(dim=1).indices
        score = ((guesses == codes[rows]) * watched_weights[going]).sum(dim=1)
        # A fold with too few users to watch any keeps its last epoch.
        better = (score > best_score[going]) | ~watching[going].any(dim=1)
        stale[going] += 1
        best_score[going[better]], stale[going[better]] = score[better], 0
        for kept, layer in zip(best, optimizer.layers, strict=True):
            kept[going[better]] = layer[better]
        optimizer.keep(hopeful := stale[going] <= _PATIENCE)
        if not len(going := going[hopeful]):
            break
    return torch.stack([(b @ (inputs @ a).relu_().T + c).softmax(dim=0).T for a, b, c in zip(*best, strict=True)])


def _gradients(layers: list[Tensor], inputs: Tensor, targets: Tensor, weights: Tensor) -> list[Tensor]:
    (first, second, bias), weights, decay = layers, weights[:, None], _PENALTY / inputs.shape[1]
    hidden = torch.bmm(inputs, first).relu_()
    chances = torch.baddbmm(bias, second, hidden.mT).softmax(dim=1)
    error = chances.sub_(targets.mT).mul_(weights / weights.sum(dim=2, keepdim=True).clamp(min=1e-12))
    of_second = torch.baddbmm(second, error, hidden, beta=decay)
    of_first = torch.baddbmm(first, inputs.mT, torch.bmm(error.mT, second).mul_(hidden.sign_()), beta=decay)
    return [of_first, of_second, error.sum(dim=2, keepdim=True)]


class _Adam:
    """torch's Adam, over layers from which the folds that are done can be taken out."""

    def __init__(self, layers: list[Tensor]) -> None:
        self.layers, self.steps = layers, [torch.zeros(()) for _ in layers]
        self.means, self.squares = ([torch.zeros_like(layer) for layer in layers] for _ in range(2))

    def step(self, gradients: list[Tensor]) -> None:
        state = self.layers, gradients, self.means, self.squares, list[Tensor](), self.steps
        adam(
            *state,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=_RATE,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )

    def keep(self, folds: Tensor) -> None:
        for parts in (self.layers, self.means, self.squares):
            parts[:] = [part[folds] for part in parts]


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
    def attacker(features: Features, codes: np.ndarray, is_training: np.ndarray, seed: int) -> np.ndarray:
        probabilities = np.zeros((*is_training.shape, codes.max() + 1))
        for own, rows in zip(probabilities, is_training, strict=True):
            train, test, learned = np.flatnonzero(rows), np.flatnonzero(~rows), np.unique(codes[rows])
            own[np.ix_(test, learned)] = guess(features, train, codes[train], test, seed) if len(learned) > 1 else 1
        return probabilities

    return attacker


def _held_out(codes: np.ndarray, is_training: np.ndarray, one_in: int, seed: int) -> np.ndarray:
    """Of each fold's training rows, those on which a choice is made. A fold with too few has none."""
    held = np.zeros_like(is_training)
    for own, rows in zip(held, is_training, strict=True):
        own[rows] = (folds_of(codes[rows], one_in, seed) == 0) & _can_hold_out(codes[rows])
    return held


def linear(features: Features, codes: np.ndarray, is_training: np.ndarray, seed: int) -> np.ndarray:
    """Logistic regression, each fold's penalty chosen on a third of its training rows."""
    regression, labels, held = (
        Regression(features.vectors, features.items),
        torch.tensor(codes),
        _held_out(codes, is_training, 3, seed),
    )
    # Indicators are far shorter than standardised vectors, so they take a lighter penalty.
    choices = torch.tensor(_PENALTIES) * (1 if features.items is None else 5)

    def fit(rows: Tensor, inverses: Tensor) -> Tensor:
        weights = balanced(labels, rows)
        shares, count = weights / weights.sum(dim=1, keepdim=True).clamp(min=1), rows.sum(dim=1).clamp(min=1)
        return regression.probabilities(labels, shares, 1 / (inverses * count))

    chosen = torch.ones(len(is_training), dtype=torch.long)
    if held.any():
        trials = fit(
            torch.tensor(is_training & ~held).repeat_interleave(len(choices), dim=0), choices.repeat(len(is_training))
        )
        hits = torch.stack([trials.max(dim=2).indices, trials.min(dim=2).indices]) == labels
        scores = (hits.unflatten(1, (len(is_training), -1)) * balanced(labels, torch.tensor(held))[:, None]).sum(dim=3)
        chosen = scores.amax(dim=0).argmax(dim=1).where(torch.tensor(held.any(axis=1)), chosen)
    return fit(torch.tensor(is_training), choices[chosen]).numpy()


def _network(inputs: np.ndarray, codes: np.ndarray, is_training: np.ndarray, seed: int) -> np.ndarray:
    watching = _held_out(codes, is_training, _ONE_WATCHED_IN, seed)
    learning = torch.tensor(is_training & ~watching)
    return network_probabilities(
        torch.tensor(inputs), torch.tensor(codes), learning, torch.tensor(watching), seed
    ).numpy()


def mlp(features: Features, codes: np.ndarray, is_training: np.ndarray, seed: int) -> np.ndarray:
    return _network(features.dense, codes, is_training, seed)


def whitened_mlp(features: Features, codes: np.ndarray, is_training: np.ndarray, seed: int) -> np.ndarray:
    return _network(features.whitened, codes, is_training, seed)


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


def _gram(rows: Tensor) -> Tensor:
    """NumPy sees that this product is symmetric, and works out only half of it."""
    array = rows.numpy()
    return torch.from_numpy(array.T @ array).double()


def kernel(features: Features, codes: np.ndarray, is_training: np.ndarray, seed: int) -> np.ndarray:
    """Least squares under a Gaussian kernel. With a fixed number of landmarks, its time grows only as the users do."""
    roots = torch.from_numpy(_weights(codes)).float().sqrt()[:, None]
    weighted = functional.pad(features.kernel_terms, (0, 1), value=_INTERCEPT).mul_(roots)
    members = functional.one_hot(torch.tensor(codes)) * roots
    of_everyone = _gram(weighted)
    penalty = torch.eye(len(of_everyone), dtype=torch.float64)
    # A product with few columns takes as long as one with many, so all folds share theirs.
    targets = (torch.tensor(is_training)[:, None] * members.T) @ weighted
    slopes = []
    for rows, own in zip(torch.tensor(is_training), targets, strict=True):
        is_most = 2 * rows.sum() > len(rows)
        products = of_everyone - _gram(weighted[~rows]) if is_most else _gram(weighted[rows])
        slopes.append(torch.linalg.solve(products + penalty, own.T.double()).T.float())
    return (torch.stack(slopes) @ weighted.T / roots.T).softmax(dim=1).mT.numpy()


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
            probabilities = np.asarray(attacker(features.dense[train], numbered, features.dense[test], seed))
        if probabilities.shape != (len(test), len(groups)) or not np.isfinite(probabilities).all():
            raise UserError(
                f"The attacker '{name}' must return a finite probability for each unknown row and each group, in the "
                f"shape {(len(test), len(groups))}. It returned the shape {probabilities.shape}."
            )
        return probabilities

    return guess
