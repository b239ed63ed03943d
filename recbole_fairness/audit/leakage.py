"""One attack's figures: the best attacker's balanced accuracy, and R² for a continuous attribute."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from recbole_fairness.audit.attackers import ATTACKERS, Attacker, adapted, folds_of
from recbole_fairness.audit.features import Features
from recbole_fairness.audit.own import OwnAttacker
from recbole_fairness.audit.results import Explained, FewLabels, Guesses, Leak
from recbole_fairness.audit.settings import AttackSettings
from recbole_fairness.audit.statistics import (
    auc,
    balanced_accuracy,
    best_on_shuffles,
    floor_of,
    interval,
    recalls_of,
    sides_of,
    standard_error,
    surest_users,
    tpr_at_1pct,
)
from recbole_fairness.errors import own_filters
from recbole_fairness.process import one_thread
from recbole_fairness.settings import Record


def pack(values: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(values.astype(np.uint16).tobytes(), level=1)).decode()


def unpack(text: str) -> np.ndarray:
    """Flat, whatever the shape was."""
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint16).astype(np.int64)


def explained_variance(features: Features, values: np.ndarray, folds: int, seed: int) -> Explained:
    """The best of ridge regression, trees and neighbours.

    `r2` lets the attacker rescale its guesses, and turn them round: one that is reliably wrong knows as much.
    """
    from lightgbm import LGBMRegressor  # slow to import
    from sklearn.linear_model import RidgeCV
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.neighbors import KNeighborsRegressor

    known = np.isfinite(values)
    rows, truth = features.dense[known], values[known]
    # Folds of like means, or a fold's own mean would show in the guess for it, with the opposite sign.
    split = PredefinedSplit(folds_of(np.unique(truth, return_inverse=True)[1], folds, seed))
    models = (
        RidgeCV(alphas=np.logspace(0, 4, 9)),
        LGBMRegressor(num_leaves=8, learning_rate=0.05, subsample_freq=1, subsample=0.7, n_jobs=1, verbose=-1),
        KNeighborsRegressor(min(30, len(truth) // 4)),
    )
    with one_thread(), own_filters(action="ignore"):
        guesses = [cross_val_predict(model, rows, truth, cv=split) for model in models]
        r2 = max(np.nan_to_num(np.corrcoef(truth, own)[0, 1]) ** 2 for own in guesses)
    return Explained(r2=r2, plain_r2=max(1 - np.square(truth - own).mean() / truth.var() for own in guesses))


_FEW, _FEW_DRAWS = 0.1, 3


@dataclass(frozen=True)
class Sample:
    """Users who are attacked together: an attacker learns from some of them and guesses the others."""

    users: np.ndarray
    features: Features
    guessed: np.ndarray | None = None
    """A mask of the rows whose guesses count, where that is not all."""

    def labelled(self, known: np.ndarray) -> "Sample":
        """Only the users of this mask, numbered among themselves."""
        rows, place = known[self.users], known.cumsum() - 1
        guessed = None if self.guessed is None else self.guessed[rows]
        return Sample(place[self.users[rows]], self.features.of_users(rows), guessed)


class Attempt(Record):
    """One attacker on one kind of input. The texts are packed, with an entry for each attacked user."""

    scores: Guesses
    error: float
    tpr_at_1pct: float
    hits: str
    sides: str
    """Its likeliest groups, and then its least likely ones."""
    surest: str
    """A mask of the users of whom it is surest."""


class AttackResult(Record):
    """All attackers on one kind of input."""

    attempts: dict[str, Attempt]
    chance: float
    error_at_chance: float
    users: int
    shuffled: list[float]
    """What the best of them reads on each shuffle of the labels. Attacks with one seed share their shuffles."""
    few_labels: FewLabels | None


def attempts_of(attacks: Mapping[str, AttackResult]) -> dict[str, Attempt]:
    """The keys go before the attackers' names."""
    return {f"{key}{name}": attempt for key, attack in attacks.items() for name, attempt in attack.attempts.items()}


def strongest_of(attacks: Mapping[str, AttackResult]) -> Leak:
    """The best attacker of all, against the floor of that same choice."""
    attempts = attempts_of(attacks)
    name = max(attempts, key=lambda name: attempts[name].scores.bacc)
    best, first = attempts[name], next(iter(attacks.values()))
    floor = floor_of(np.max([attack.shuffled for attack in attacks.values()], axis=0))
    # The best of many reads too high, by as many errors as the floor lies above chance.
    errors_wide = (floor - first.chance) / first.error_at_chance
    few = [attack.few_labels for attack in attacks.values() if attack.few_labels]
    return Leak(
        **best.scores.model_dump(exclude={"halves", "ci"}),
        ci=interval(best.scores.bacc, best.error, errors_wide),
        halves=[max(attempt.scores.halves[half] for attempt in attempts.values()) for half in (0, 1)],
        attacker=name,
        hits=best.hits,
        chance=first.chance,
        users=first.users,
        by_attacker={key: attempt.scores for key, attempt in attempts.items()},
        floor=floor,
        at_chance=best.scores.bacc <= floor,
        tpr_at_1pct=max(attempt.tpr_at_1pct for attempt in attempts.values()),
        few_labels=FewLabels(share=_FEW, bacc=max(f.bacc for f in few), auc=max(f.auc for f in few)) if few else None,
    )


def measure_leakage(
    samples: Sequence[Sample],
    labels: np.ndarray,
    halves: np.ndarray,
    settings: AttackSettings,
    seed: int,
    *,
    from_outside: Mapping[str, OwnAttacker],
) -> AttackResult:
    """Attack each sample by itself, and score all guesses together.

    Samples that went through different fits of a debiaser must not be mixed: what the two fits
    leave behind has opposite signs, and would cancel. Users with a negative label are left out.
    `halves` splits the users in two, so that a choice made on one can be reported on the other.
    """
    known = labels >= 0
    groups, truth, sizes = np.unique(labels[known], return_inverse=True, return_counts=True)
    samples = [sample.labelled(known) for sample in samples]
    # Whitening looks for faint directions in a vector; among item indicators a network finds only noise in them.
    names = [name for name in settings.attackers if name != "whitened_mlp" or samples[0].features.vectors.size]
    names = names or settings.attackers
    attackers = [adapted(name, from_outside[name]) if name in from_outside else ATTACKERS[name] for name in names]

    def probabilities_of(codes: np.ndarray) -> list[np.ndarray]:
        return [_cross_validate(attacker, samples, codes, settings.attack_folds, seed) for attacker in attackers]

    def refit(number: int) -> float:
        shuffled = np.random.default_rng([seed, number]).permutation(truth)
        return max(balanced_accuracy(shuffled, side) for own in probabilities_of(shuffled) for side in sides_of(own))

    with one_thread():
        probabilities = probabilities_of(truth)
        if settings.floor_refits:
            shuffled = [refit(number) for number in range(settings.floor_refits)]
        else:
            guesses = np.concatenate([sides_of(own) for own in probabilities])
            shuffled = best_on_shuffles(truth, guesses, seed).round(5).tolist()
        few_labels = _with_few_labels(attackers, samples[0], truth, seed) if settings.few_labels else None
    return AttackResult(
        attempts={name: _attempt(truth, own, halves[known]) for name, own in zip(names, probabilities, strict=True)},
        chance=1 / len(groups),
        error_at_chance=standard_error(np.full(len(groups), 1 / len(groups)), sizes),
        users=len(truth),
        shuffled=shuffled,
        few_labels=few_labels,
    )


def _attempt(truth: np.ndarray, probabilities: np.ndarray, half: np.ndarray) -> Attempt:
    sides = sides_of(probabilities)
    straight, inverted = (balanced_accuracy(truth, side) for side in sides)
    is_inverted = inverted > straight
    guesses = sides[int(is_inverted)]
    error = standard_error(*recalls_of(truth, guesses))
    parts = [rows if rows.any() else ~rows for rows in (half == 0, half == 1)]
    area = auc(truth, probabilities)
    scores = Guesses(
        bacc=max(straight, inverted),
        ci=interval(max(straight, inverted), error),
        auc=max(area, 1 - area),
        halves=[max(balanced_accuracy(truth[rows], side[rows]) for side in sides) for rows in parts],
        inverted=is_inverted,
    )
    return Attempt(
        scores=scores,
        error=error,
        tpr_at_1pct=max(tpr_at_1pct(truth, probabilities), tpr_at_1pct(truth, -probabilities)),
        hits=pack(guesses == truth),
        sides=pack(sides),
        surest=pack(surest_users(probabilities)),
    )


def _cross_validate(
    attacker: Attacker, samples: Sequence[Sample], codes: np.ndarray, count: int, seed: int
) -> np.ndarray:
    probabilities = np.zeros((len(codes), codes.max() + 1))
    for sample in samples:
        own = codes[sample.users]
        present, folds = np.unique(folds_of(own, count, seed), return_inverse=True)
        found = attacker(sample.features, own, folds != np.arange(len(present))[:, None], seed)
        rows = np.arange(len(own)) if sample.guessed is None else np.flatnonzero(sample.guessed)
        probabilities[sample.users[rows], : found.shape[2]] = found[folds[rows], rows]
    return probabilities


def _with_few_labels(attackers: Sequence[Attacker], sample: Sample, codes: np.ndarray, seed: int) -> FewLabels | None:
    """Each attacker learns from a tenth of the users and guesses the rest; the mean over a few tenths."""
    if np.sort(np.bincount(codes))[-2] * _FEW < 2:
        return None
    is_training = folds_of(codes, round(1 / _FEW), seed) == np.arange(_FEW_DRAWS)[:, None]
    accuracies, areas = np.zeros((2, len(attackers), 2))  # each is attackers x sides
    for row, attacker in enumerate(attackers):
        for probabilities, rest in zip(attacker(sample.features, codes, is_training, seed), ~is_training, strict=True):
            accuracies[row] += [balanced_accuracy(codes[rest], side) for side in sides_of(probabilities[rest])]
            area = auc(codes[rest], probabilities[rest])
            areas[row] += [area, 1 - area]
    return FewLabels(share=_FEW, bacc=accuracies.max() / _FEW_DRAWS, auc=areas.max() / _FEW_DRAWS)
