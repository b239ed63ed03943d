"""The attacks on one set of users, with one split into halves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from recbole_fairness.audit.features import Features
from recbole_fairness.audit.in_use import known_items
from recbole_fairness.audit.leakage import AttackResult, Sample, explained_variance, measure_leakage, strongest_of
from recbole_fairness.audit.observations import AttackInput
from recbole_fairness.audit.own import check_attackers, code_of, own_attackers
from recbole_fairness.audit.pool import Attack, Measure
from recbole_fairness.audit.probe import paper_probe
from recbole_fairness.audit.results import AUDIT_VERSION, Explained, Leak, Probe
from recbole_fairness.audit.settings import AttackSettings, InUseSettings, ProbeSettings
from recbole_fairness.data.attributes import AttributeSettings
from recbole_fairness.data.groups import UNKNOWN, Attribute, halves_of, judged, users_of
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.tensors import digest

_FEATURES: dict[str, Callable[..., Features]] = {
    "vectors": Features.of_vectors,
    "lists": Features.of_lists,
    "both": Features.of_both,
    "history": Features.of_histories,
}


def _attack(kind: str, seen: list[Any], samples: list[np.ndarray], *arguments: Any, **options: Any) -> AttackResult:
    """The users of each sample are attacked together."""
    parts = [Sample(users, _FEATURES[kind](*(rows[users] for rows in seen))) for users in samples]
    return measure_leakage(parts, *arguments, **options)


def _attack_under_each_fit(
    kind: str, seen: list[list[Any]], labels: np.ndarray, halves: np.ndarray, *arguments: Any, **options: Any
) -> AttackResult:
    users = np.arange(len(labels))
    samples = [Sample(users, _FEATURES[kind](*rows), guessed=halves == half) for half, rows in enumerate(seen)]
    return measure_leakage(samples, labels, halves, *arguments, **options)


def _regress(kind: str, seen: list[Any], *arguments: Any) -> Explained:
    return explained_variance(_FEATURES[kind](*seen), *arguments)


class Auditor:
    def __init__(
        self,
        labels: Mapping[str, Tensor],
        halves: Tensor,
        settings: AttackSettings,
        seed: int,
        *,
        numbers: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.labels = {name: judged(codes.cpu()) for name, codes in labels.items()}
        self.numbers = numbers or {}
        self.halves = halves
        self.seed = seed
        self.settings = AttackSettings.pick(dict(settings))
        self._in_use = settings.attacks_in_use() if isinstance(settings, InUseSettings) else self.settings
        names = [*self.settings.attackers, *self._in_use.attackers]
        check_attackers(names)
        self._own_attackers = own_attackers(names)
        self._attack = partial(_attack, from_outside=self._own_attackers)
        self._own_code = code_of(names)
        self._known_items: dict[int, Tensor] = {}

    @classmethod
    def of(cls, attributes: Mapping[str, Attribute], settings: AttackSettings, seed: int) -> Self:
        only_audited = settings.only_audited if isinstance(settings, AttributeSettings) else ()
        labels = {name: attribute.codes for name, attribute in attributes.items()}
        numbers = {name: attribute.values for name, attribute in attributes.items() if attribute.values is not None}
        return cls(labels, halves_of(attributes, seed, only_audited), settings, seed, numbers=numbers)

    def attack(
        self, labels: Tensor, view: AttackInput, *, by_halves: bool = False, in_use: bool = False
    ) -> Attack[AttackResult]:
        """`by_halves` keeps each attacker within one half of the users. `in_use` takes the attackers for that."""
        samples = [users.numpy() for users in users_of(self.halves)] if by_halves else [np.arange(len(labels))]
        settings = self._in_use if in_use else self.settings
        settings = settings.model_copy(update={"few_labels": False}) if by_halves or in_use else settings
        arguments = view.kind, [rows.numpy() for rows in view.parts], samples, labels.numpy(), self.halves.numpy()
        work = partial(self._attack, *arguments, settings)
        inputs = [labels, self.halves, settings.model_dump(), view.kind, *view.parts, by_halves]
        return self._keyed(AttackResult, inputs, work)

    def attack_under_each_fit(self, labels: Tensor, views: Sequence[AttackInput]) -> Attack[AttackResult]:
        """For each half, all users under the fit without it. An attacker learns from all, and guesses that half."""
        settings = self.settings.model_copy(update={"few_labels": False})
        kind, seen = views[0].kind, [[rows.numpy() for rows in view.parts] for view in views]
        arguments = kind, seen, labels.numpy(), self.halves.numpy(), settings
        work = partial(_attack_under_each_fit, *arguments, from_outside=self._own_attackers)
        parts = [rows for view in views for rows in view.parts]
        return self._keyed(AttackResult, [labels, self.halves, settings.model_dump(), kind, *parts, "each fit"], work)

    def leak(self, name: str, kind: str, rows: Tensor) -> Leak:
        """A single attack, which is run at once."""
        return strongest_of({"": self.attack(self.labels[name], AttackInput(kind, (rows.cpu(),))).run()})

    def attack_history(self, name: str, history: Interactions) -> Attack[AttackResult]:
        labels = self.labels[name]
        arguments = "history", [history.matrix()], [np.arange(history.n_users)], labels.numpy(), self.halves.numpy()
        work = partial(self._attack, *arguments, self.settings)
        inputs = [labels, self.halves, self.settings.model_dump(), "history", history.starts, history.items]
        return self._keyed(AttackResult, inputs, work)

    def regress(self, name: str, view: AttackInput | None) -> Attack[Explained] | None:
        """For a continuous attribute, how much of it the view explains."""
        values, folds = self.numbers.get(name), self.settings.attack_folds
        if values is None or view is None:
            return None
        work = partial(_regress, view.kind, [rows.numpy() for rows in view.parts], values.numpy(), folds)
        return self._keyed(Explained, ["regression", view.kind, values, *view.parts, folds], work)

    def probe(self, name: str, vectors: Tensor, counts: Tensor, settings: ProbeSettings) -> Attack[Probe]:
        return self._probe(self.labels[name], vectors, counts, settings)

    def probe_floor(self, name: str, vectors: Tensor, counts: Tensor, settings: ProbeSettings) -> Attack[Probe]:
        """The same probe, with the known labels shuffled."""
        labels = self.labels[name].clone()
        known = (labels != UNKNOWN).nonzero()[:, 0]
        labels[known] = labels[known[torch.randperm(len(known), generator=torch.Generator().manual_seed(self.seed))]]
        return self._probe(labels, vectors, counts, settings)

    def _probe(self, labels: Tensor, vectors: Tensor, counts: Tensor, settings: ProbeSettings) -> Attack[Probe]:
        settings = ProbeSettings.pick(dict(settings))
        inputs = ["probe", labels, vectors, counts, settings.model_dump()]
        work = partial(paper_probe, vectors.cpu().clone(), labels, counts.cpu(), settings)
        return replace(self._keyed(Probe, inputs, work), is_long=True)

    def known_items(self, history: Interactions) -> dict[int, Tensor]:
        """Drawn once, since an auditor's users have one history."""
        self._known_items = self._known_items or known_items(history, self.seed)
        return self._known_items

    def _keyed(self, kind: type[Measure], inputs: Sequence[object], work: Callable[[int], Measure]) -> Attack[Measure]:
        return Attack(digest(AUDIT_VERSION, self.seed, *inputs, *self._own_code), kind, partial(work, self.seed))
