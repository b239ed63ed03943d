"""How well the strongest attacker recovers an attribute, on users that it did not learn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from recbole_fairness.audit.attackers import ATTACKERS, Attacker, adapted, folds_of
from recbole_fairness.audit.features import Features
from recbole_fairness.audit.floor import best_on_shuffles, floor_of
from recbole_fairness.audit.own import OwnAttacker
from recbole_fairness.audit.packing import pack
from recbole_fairness.audit.results import FewLabels, Guesses, Leak
from recbole_fairness.audit.scores import auc, balanced_accuracy, recalls_of, sides_of, surest_users, tpr_at_1pct
from recbole_fairness.audit.settings import AttackSettings
from recbole_fairness.audit.uncertainty import interval, standard_error
from recbole_fairness.process import one_thread
from recbole_fairness.settings import Record

_FEW, _FEW_DRAWS = 0.1, 3


@dataclass(frozen=True)
class Sample:
    """Users who are attacked together: an attacker learns from some of them and guesses the others."""

    users: np.ndarray
    features: Features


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
    place = known.cumsum() - 1
    samples = [Sample(place[s.users[known[s.users]]], s.features.of_users(known[s.users])) for s in samples]
    # Whitening looks for faint directions in a vector; among item indicators a network finds only noise in them.
    names = [name for name in settings.attackers if name != "whitened_mlp" or samples[0].features.vectors.size]
    names = names or settings.attackers
    attackers = [adapted(name, from_outside[name]) if name in from_outside else ATTACKERS[name] for name in names]

    def beliefs_about(codes: np.ndarray) -> list[np.ndarray]:
        return [_cross_validate(attacker, samples, codes, settings.attack_folds, seed) for attacker in attackers]

    def refit(number: int) -> float:
        shuffled = np.random.default_rng([seed, number]).permutation(truth)
        return max(balanced_accuracy(shuffled, side) for own in beliefs_about(shuffled) for side in sides_of(own))

    with one_thread():
        beliefs = beliefs_about(truth)
        if settings.floor_refits:
            shuffled = [refit(number) for number in range(settings.floor_refits)]
        else:
            guesses = np.concatenate([sides_of(own) for own in beliefs])
            shuffled = best_on_shuffles(truth, guesses, seed).round(5).tolist()
        few_labels = _with_few_labels(attackers, samples[0], truth, seed) if settings.few_labels else None
    return AttackResult(
        attempts={name: _attempt(truth, own, halves[known]) for name, own in zip(names, beliefs, strict=True)},
        chance=1 / len(groups),
        error_at_chance=standard_error(np.full(len(groups), 1 / len(groups)), sizes),
        users=len(truth),
        shuffled=shuffled,
        few_labels=few_labels,
    )


def _attempt(truth: np.ndarray, beliefs: np.ndarray, half: np.ndarray) -> Attempt:
    sides = sides_of(beliefs)
    straight, inverted = (balanced_accuracy(truth, side) for side in sides)
    is_inverted = inverted > straight
    guesses = sides[int(is_inverted)]
    error = standard_error(*recalls_of(truth, guesses))
    parts = [rows if rows.any() else ~rows for rows in (half == 0, half == 1)]
    area = auc(truth, beliefs)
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
        tpr_at_1pct=max(tpr_at_1pct(truth, beliefs), tpr_at_1pct(truth, -beliefs)),
        hits=pack(guesses == truth),
        sides=pack(sides),
        surest=pack(surest_users(beliefs)),
    )


def _cross_validate(
    attacker: Attacker, samples: Sequence[Sample], codes: np.ndarray, count: int, seed: int
) -> np.ndarray:
    beliefs = np.zeros((len(codes), codes.max() + 1))
    for sample in samples:
        own = codes[sample.users]
        present, folds = np.unique(folds_of(own, count, seed), return_inverse=True)
        found = attacker(sample.features, own, folds != np.arange(len(present))[:, None], seed)
        beliefs[sample.users, : found.shape[2]] = found[folds, np.arange(len(own))]
    return beliefs


def _with_few_labels(attackers: Sequence[Attacker], sample: Sample, codes: np.ndarray, seed: int) -> FewLabels | None:
    """Each attacker learns from a tenth of the users and guesses the rest; the mean over a few tenths."""
    if np.sort(np.bincount(codes))[-2] * _FEW < 2:
        return None
    taught = folds_of(codes, round(1 / _FEW), seed) == np.arange(_FEW_DRAWS)[:, None]
    accuracies, areas = np.zeros((2, len(attackers), 2))  # each is attackers x sides
    for row, attacker in enumerate(attackers):
        for beliefs, rest in zip(attacker(sample.features, codes, taught, seed), ~taught, strict=True):
            accuracies[row] += [balanced_accuracy(codes[rest], side) for side in sides_of(beliefs[rest])]
            area = auc(codes[rest], beliefs[rest])
            areas[row] += [area, 1 - area]
    return FewLabels(share=_FEW, bacc=accuracies.max() / _FEW_DRAWS, auc=areas.max() / _FEW_DRAWS)
