"""The attacks on one output, and the leak that their results add up to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from recbole_fairness.audit import in_use
from recbole_fairness.audit.attacks import Auditor
from recbole_fairness.audit.leakage import attempts_of, strongest_of
from recbole_fairness.audit.observations import AttackInput, Observations, Release, ServedOutputs
from recbole_fairness.audit.pairs import Attacks, Pair, results_of
from recbole_fairness.audit.pool import Attack, Measured
from recbole_fairness.audit.results import KINDS, DeepList, InUse, KnownItems, Leak, Leaks, Reading, Slice
from recbole_fairness.audit.slices import by_activity, worst_slice
from recbole_fairness.audit.verdicts import verdict_on
from recbole_fairness.data.groups import UNKNOWN, judged, users_of
from recbole_fairness.data.hidden import Hidden

_ALL_LABELS = "all labels: "


def can_be_attacked(labels: Tensor) -> bool:
    return int((labels.unique() != UNKNOWN).sum()) >= 2


def _severity(reading: Reading) -> tuple[bool, bool, float]:
    return bool(reading.worse_than_base), not reading.at_chance, reading.bacc


@dataclass(frozen=True, kw_only=True)
class _KnownItemsPair:
    pair: Pair
    alone: Attacks


class LeakPlan:
    """The attacks for one attribute on one kind of output."""

    def __init__(self, auditor: Auditor, observations: Observations, name: str, kind: str) -> None:
        self.auditor = auditor
        self.seen = observations
        self.kind = kind
        self.labels = auditor.labels[name]
        self.is_brief = name in observations.brief
        self.headline = self._pair(observations.served, self.labels)
        self.new_users = None if name in observations.not_held_out else self._plan_new_users(name)
        self.newcomers = [pair for mask in observations.newcomers if (pair := self._among(mask))]
        self.last = observations.last_leaks.get(name, Leaks()).by_kind().get(kind)
        self.scores = self._plan_scores() if kind == "lists" and name in observations.protected else None
        self.unlabelled = self._plan_unlabelled()
        self.next_item = self._pair(observations.next_item, self.labels) if observations.next_item.view(kind) else None
        self.regressions = [auditor.regress(name, own.view(kind)) for own in (observations.served, observations.base)]
        self.is_in_use = name in observations.in_use and kind != "both"
        self.known_items = self._plan_known_items() if self.is_in_use else {}
        self.deep_list = self._plan_deep_list() if self.is_in_use and kind == "lists" else None
        self.two_releases = self._plan_two_releases(name) if self.is_in_use else []

    @property
    def pairs(self) -> list[Pair]:
        single = self.headline, self.new_users, self.unlabelled, self.next_item, self.deep_list, self.scores
        with_items = (own.pair for own in self.known_items.values())
        return [*filter(None, single), *self.newcomers, *with_items, *self.two_releases]

    @property
    def attacks(self) -> list[Attack[Any]]:
        of_pairs = [attack for pair in self.pairs for attack in (*pair.on_served.values(), *pair.on_base.values())]
        return [*of_pairs, *filter(None, self.regressions)]

    @property
    def _kinds(self) -> dict[str, str]:
        """Whoever sees both may also look at only one."""
        return {"": "both", "vectors: ": "vectors", "lists: ": "lists"} if self.kind == "both" else {"": self.kind}

    def _pair(self, shown: ServedOutputs, labels: Tensor, by_halves: bool = False) -> Pair:
        """An attacker that is kept to some of the users learns less, so the base is always attacked alike."""
        on_served, on_base = (self._attacks(own, labels, by_halves) for own in (shown, self.seen.base))
        return Pair(labels=labels, on_served=on_served, on_base=on_base)

    def _attacks(self, shown: ServedOutputs, labels: Tensor, by_halves: bool) -> Attacks:
        if shown.view(self.kind) is None:
            return {}
        views = {key: shown.view(kind) for key, kind in self._kinds.items()}
        attack = partial(self.auditor.attack, labels, by_halves=by_halves, in_use=self.is_brief)
        return {key: attack(view) for key, view in views.items() if view}

    def _in_use(self, view: AttackInput) -> Attacks:
        return {"in use: ": self.auditor.attack(self.labels, view, in_use=True)}

    def _held_out(self) -> ServedOutputs:
        """A chain that leaves the vectors alone gives new users the same ones."""
        held_out = self.seen.held_out
        return ServedOutputs(self.seen.served.vectors if held_out.vectors is None else held_out.vectors, held_out.lists)

    def _plan_new_users(self, name: str) -> Pair | None:
        if self.seen.held_out.view("lists" if self.kind == "both" else self.kind) is None:
            return None
        is_training = self.seen.is_training.get(name)
        labels = self.labels if is_training is None else judged(self.labels.masked_fill(is_training, UNKNOWN))
        if not can_be_attacked(labels):
            return None
        pair = self._pair(self._held_out(), labels, by_halves=True)
        informed = self._under_each_fit(labels)
        if not informed:
            return pair
        on_base = self._attacks(self.seen.base, labels, by_halves=False)
        on_base = {f"{_ALL_LABELS}{key}": attack for key, attack in on_base.items()}
        return replace(pair, on_served={**pair.on_served, **informed}, on_base={**pair.on_base, **on_base})

    def _under_each_fit(self, labels: Tensor) -> Attacks:
        attacks = {}
        for key, kind in self._kinds.items():
            if views := [view for shown in self.seen.under_each_fit if (view := shown.view(kind))]:
                attacks[f"{_ALL_LABELS}{key}"] = self.auditor.attack_under_each_fit(labels, views)
        return attacks

    def _plan_unlabelled(self) -> Pair | None:
        if self.seen.without_labels.view(self.kind):
            return self._pair(self.seen.without_labels, self.labels, by_halves=True)
        return None if self.seen.given is None else self._among(~self.seen.given.cpu())

    def _among(self, users: Tensor) -> Pair | None:
        labels = judged(self.labels.masked_fill(~users, UNKNOWN))
        return self._pair(self.seen.served, labels) if can_be_attacked(labels) else None

    def _plan_scores(self) -> Pair | None:
        """Scores that are the same for all users tell nothing."""
        scores = self.seen.served.scores
        if scores is None or (scores == scores[0]).all():
            return None
        view = AttackInput("vectors", (scores.nan_to_num(neginf=0).cpu(),))
        return Pair(labels=self.labels, on_served=self._in_use(view), on_base=self.headline.on_base)

    def _plan_known_items(self) -> dict[int, _KnownItemsPair]:
        if self.seen.history is None:
            return {}

        def attacks(shown: ServedOutputs, on_output: Attacks, factors: Tensor, alone: Attacks) -> Attacks:
            """Whoever has the items and the output may also look at only one."""
            output = shown.view(self.kind)
            if output is None:
                return {}
            return {**self._in_use(in_use.with_known_items(output, factors)), **on_output, **alone}

        found = {}
        for count, factors in self.auditor.known_items(self.seen.history).items():
            alone = {"items: ": self.auditor.attack(self.labels, AttackInput("vectors", (factors,)), in_use=True)}
            pair = Pair(
                labels=self.labels,
                on_served=attacks(self.seen.served, self.headline.on_served, factors, alone),
                on_base=attacks(self.seen.base, self.headline.on_base, factors, alone),
            )
            found[count] = _KnownItemsPair(pair=pair, alone=alone)
        return found

    @property
    def _depth(self) -> int:
        """Of the deep lists. The base's are cut alike."""
        lists = [own.deep_lists for own in (self.seen.served, self.seen.base) if own.deep_lists is not None]
        return min((own.shape[1] for own in lists), default=0)

    def _plan_deep_list(self) -> Pair | None:
        def attacks(shown: ServedOutputs) -> Attacks:
            views = in_use.deep_list(shown, self._depth)
            return {key: self.auditor.attack(self.labels, view) for key, view in views.items()}

        on_served, on_base = attacks(self.seen.served), attacks(self.seen.base)
        if not on_served:
            return None
        return Pair(
            labels=self.labels,
            on_served={**on_served, **self.headline.on_served},
            on_base={**on_base, **self.headline.on_base} if on_base else {},
        )

    def _plan_two_releases(self, name: str) -> list[Pair]:
        """With all other releases and, since many can drown a faint sign, with the oldest and the latest alone."""
        if self.seen.releases is None:
            has_half_fits = any(self.seen.held_out.view(kind) for kind in KINDS)
            choices = [[Release(shown=self._held_out())]] if has_half_fits else []
        else:
            others = [own for own in self.seen.releases if own.hides is None or Hidden.of(own.hides).covers(name)]
            others = [own for own in others if own.shown.view(self.kind)]
            choices = [others, *([others[:1], others[-1:]] if others[1:] else [])]
        return list(filter(None, map(self._together_with, choices)))

    def _together_with(self, releases: Sequence[Release]) -> Pair | None:
        labels, served = self.labels, self.seen.served.view(self.kind)
        for release in releases:
            labels = labels if release.present is None else judged(labels.masked_fill(~release.present, UNKNOWN))
        others = [view for release in releases if (view := release.shown.view(self.kind))]
        if not (served and others and can_be_attacked(labels)):
            return None
        by_halves = self.seen.releases is None  # each half then has its second release from another fit
        # A release that is the same again adds nothing. That is so for the base.
        views = [served, *(view for view in others if not view.parts[0].equal(served.parts[0]))]
        attack = partial(self.auditor.attack, labels, by_halves=by_halves)
        on_base = self._attacks(self.seen.base, labels, by_halves)
        if not views[1:]:
            return Pair(labels=labels, on_served={"": attack(served)}, on_base=on_base)
        samples = users_of(self.auditor.halves) if by_halves else [(labels != UNKNOWN).nonzero()[:, 0]]
        on_served = {"": attack(in_use.within(samples, in_use.together, views))}
        if self.kind == "vectors":
            on_served["products: "] = attack(in_use.within(samples, in_use.products, views), in_use=True)
        return Pair(labels=labels, on_served=on_served, on_base=on_base)

    def leak(self, measured: Measured, tests: int) -> Leak:
        """`tests` is how many pairs the test against the base is corrected for."""

        def reading(pair: Pair | None) -> Reading | None:
            return pair.outcome(measured).reading(tests) if pair else None

        headline = self.headline.outcome(measured)
        leak, base = headline.served, headline.base
        leak = leak.model_copy(update=dict(headline.reading(tests)))
        newcomers = [pair.outcome(measured).reading(tests) for pair in self.newcomers]
        by_folds = reading(self.new_users)
        enough = [own for own in (by_folds, *newcomers[:1]) if own and own.can_tell(leak.chance)]
        leak.new_users = next(iter(enough), (self.last and self.last.new_users) or by_folds)
        leak.newcomers = max(newcomers, key=_severity, default=None)
        leak.scores = reading(self.scores)
        leak.unlabelled = reading(self.unlabelled)
        leak.next_item = reading(self.next_item)
        leak.regression, base_regression = (measured[attack] if attack else None for attack in self.regressions)
        if leak.regression and base_regression:
            leak.regression.base_r2 = base_regression.r2
        if leak.few_labels and base and base.few_labels:
            leak.few_labels.base_bacc, leak.few_labels.base_auc = base.few_labels.bacc, base.few_labels.auc
        leak.worst_slice = self._worst_slice(headline.truth, measured)
        leak.in_use = self._readings_in_use(measured, tests) if self.is_in_use else None
        leak.verdict = verdict_on(leak, self.seen.target) if base else None
        return leak

    def _readings_in_use(self, measured: Measured, tests: int) -> InUse:
        def reading(pair: Pair) -> Reading:
            return pair.outcome(measured).reading(tests)

        known_items = {
            str(count): KnownItems(
                **dict(reading(own.pair)), alone_bacc=strongest_of(results_of(own.alone, measured)).bacc
            )
            for count, own in self.known_items.items()
        }
        return InUse(
            known_items=known_items or None,
            deep_list=DeepList(**dict(reading(self.deep_list)), k=self._depth) if self.deep_list else None,
            two_releases=max(map(reading, self.two_releases), key=_severity, default=None),
        )

    def _worst_slice(self, truth: np.ndarray, measured: Measured) -> Slice | None:
        attacked = (self.labels != UNKNOWN).numpy()
        slices = {name: mask[attacked] for name, mask in self.seen.treated.items()}
        if self.seen.history is not None:
            slices |= by_activity(self.seen.history.counts.cpu().numpy()[attacked])
        vectors = self.seen.served.vectors
        shown_vectors = None if vectors is None or self.kind == "lists" else vectors.cpu().numpy()[attacked]
        return worst_slice(truth, attempts_of(results_of(self.headline.on_served, measured)), slices, shown_vectors)
