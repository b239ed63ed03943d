"""The attacks on one set of users, with one split into halves and one store of finished results."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from recbole_fairness.audit.continuous import explained_variance
from recbole_fairness.audit.features import Features
from recbole_fairness.audit.leakage import Attack, Sample, measure_leakage, strongest_of
from recbole_fairness.audit.pool import AttackPool
from recbole_fairness.audit.probe import paper_probe
from recbole_fairness.audit.results import AUDIT_VERSION, KINDS, Explained, Leak, Leaks, Probe, Reading
from recbole_fairness.audit.settings import AttackSettings, ProbeSettings
from recbole_fairness.core.groups import UNKNOWN, Attribute, halves_of, judged, users_of
from recbole_fairness.core.interactions import Interactions
from recbole_fairness.support.digest import digest
from recbole_fairness.support.records import Record

Result = TypeVar("Result")
Pending = Callable[[], Result]
"""A measurement that has been ordered. Calling it waits for the result."""

_Measure = TypeVar("_Measure", bound=Record)


@dataclass(frozen=True)
class Shown:
    """A row for each user, of each thing that an attacker may see."""

    vectors: Tensor | None = None
    lists: Tensor | None = None

    def cut(self, k: int) -> Self:
        return type(self)(self.vectors, None if self.lists is None else self.lists[:, :k])

    def rows(self, kind: str) -> list[Tensor]:
        """What an attacker of this kind sees; nothing, if a part of it is missing."""
        parts = [self.vectors, self.lists] if kind == "both" else [getattr(self, kind)]
        return [part.cpu() for part in parts if part is not None] * all(part is not None for part in parts)


@dataclass(frozen=True)
class Observations:
    served: Shown
    base: Shown | None = None
    held_out: Shown = Shown()
    """Where a debiaser shares parameters: each half of the users under a fit on the other half."""
    given: Tensor | None = None
    """Whose labels the debiaser was given, where that is not everyone's."""
    next_item: Shown = Shown()
    """For a sequential model: the same users, under a fit from before their last item."""


_FEATURES: dict[str, Callable[..., Features]] = {
    "vectors": Features.of_vectors,
    "lists": Features.of_lists,
    "both": Features.of_both,
    "history": Features.of_histories,
}


def _attack(kind: str, parts: list[Any], *arguments: Any) -> Attack:
    return measure_leakage([Sample(users, _FEATURES[kind](*values)) for users, *values in parts], *arguments)


def _regress(kind: str, rows: list[Any], *arguments: Any) -> Explained:
    return explained_variance(_FEATURES[kind](*rows), *arguments)


def _beside(after: Leak | None, before: Leak | None) -> Reading | None:
    if after is None:
        return None
    base = before.bacc if before else None
    return Reading(bacc=after.bacc, base_bacc=base, floor=after.floor, at_chance=after.at_chance)


class Auditor:
    """Attackers and probes run on one CPU thread each, so with a `pool` of processes several run at once."""

    def __init__(
        self,
        labels: Mapping[str, Tensor],
        halves: Tensor,
        settings: AttackSettings,
        seed: int,
        *,
        store: MutableMapping[str, Any] | None = None,
        pool: AttackPool | None = None,
        numbers: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.numbers = numbers or {}
        self.labels = {name: judged(codes.cpu()) for name, codes in labels.items()}
        self.halves, self.settings, self.seed, self.pool = halves, AttackSettings.pick(dict(settings)), seed, pool
        self.store = {} if store is None else store
        self._orders: dict[str, Pending[Record]] = {}

    @classmethod
    def of(cls, attributes: Mapping[str, Attribute], settings: AttackSettings, seed: int, **more: Any) -> Self:
        labels = {name: attribute.codes for name, attribute in attributes.items()}
        numbers = {name: attribute.values for name, attribute in attributes.items() if attribute.values is not None}
        return cls(labels, halves_of(attributes, seed), settings, seed, numbers=numbers, **more)

    def audit(self, observations: Observations) -> dict[str, Pending[Leaks]]:
        """For each labelling, what an attacker learns of it from the observations."""

        def order(name: str) -> Pending[Leaks]:
            pending = {key: self._everywhere(name, kind, observations) for kind, key in KINDS.items()}
            return lambda: Leaks(**{key: leak() for key, leak in pending.items()})

        return {name: order(name) for name in self.labels}

    def _everywhere(self, name: str, kind: str, observations: Observations) -> Pending[Leak | None]:
        """An attacker that is kept to some of the users learns less, so the base is always attacked alike."""
        labels, served, held_out = self.labels[name], observations.served, observations.held_out

        def pair(shown: Shown, own: Tensor, split: bool = False) -> list[Pending[Leak | None]]:
            return [self._leak(own, kind, seen, split) for seen in (shown, observations.base or Shown())]

        whole, new, unlabelled = pair(served, labels), None, None
        if held_out.rows("lists" if kind == "both" else kind):
            vectors = served.vectors if held_out.vectors is None else held_out.vectors
            new = pair(Shown(vectors, held_out.lists), labels, split=True)
        if observations.given is not None:
            unlabelled = pair(served, judged(labels.masked_fill(observations.given.cpu(), UNKNOWN)))

        later = pair(observations.next_item, labels)
        explained = [self._explained(name, kind, seen) for seen in (served, observations.base or Shown())]

        def result() -> Leak | None:
            leak, base = whole[0](), whole[1]()
            if leak is not None:
                leak.base_bacc = base.bacc if base else None
                leak.new_users = _beside(new[0](), new[1]()) if new else None
                leak.unlabelled = _beside(unlabelled[0](), unlabelled[1]()) if unlabelled else None
                leak.next_item = _beside(later[0](), later[1]())
                leak.regression, before = (own() for own in explained)
                if leak.regression and before:
                    leak.regression.base_r2 = before.r2
                if leak.few_labels and base and base.few_labels:
                    leak.few_labels.base_bacc, leak.few_labels.base_auc = base.few_labels.bacc, base.few_labels.auc
            return leak

        return result

    def _leak(self, labels: Tensor, kind: str, shown: Shown, split: bool) -> Pending[Leak | None]:
        if not shown.rows(kind) or (labels.unique() != UNKNOWN).sum() < 2:
            return lambda: None
        # Whoever sees both may also look at only one.
        kinds = {"": kind} | ({"vectors: ": "vectors", "lists: ": "lists"} if kind == "both" else {})
        pending = {key: self._on_rows(labels, own, shown.rows(own), split) for key, own in kinds.items()}
        return lambda: strongest_of({key: attack() for key, attack in pending.items()})

    def _explained(self, name: str, kind: str, shown: Shown) -> Pending[Explained | None]:
        values, rows = self.numbers.get(name), shown.rows(kind)
        if values is None or not rows:
            return lambda: None
        work = partial(_regress, kind, [own.numpy() for own in rows], values.numpy(), self.settings.attack_folds)
        return self._order(Explained, ["regression", kind, values, *rows, self.settings.attack_folds], work)

    def attack(self, name: str, kind: str, rows: Tensor) -> Pending[Leak]:
        pending = self._on_rows(self.labels[name], kind, [rows.cpu()], False)
        return lambda: strongest_of({"": pending()})

    def attack_history(self, name: str, history: Interactions) -> Pending[Leak]:
        parts = [(torch.arange(history.n_users).numpy(), history.matrix())]
        pending = self._leakage(self.labels[name], "history", [history.starts, history.items], parts)
        return lambda: strongest_of({"": pending()})

    def probe(self, name: str, vectors: Tensor, counts: Tensor, settings: ProbeSettings) -> Pending[Probe]:
        settings, labels = ProbeSettings.pick(dict(settings)), self.labels[name]
        inputs = ["probe", labels, vectors, counts, settings.model_dump()]
        return self._order(Probe, inputs, partial(paper_probe, vectors.cpu().clone(), labels, counts.cpu(), settings))

    def _on_rows(self, labels: Tensor, kind: str, seen: Sequence[Tensor], split: bool) -> Pending[Attack]:
        samples = users_of(self.halves) if split else [torch.arange(len(labels))]
        parts = [(users.numpy(), *(rows[users].numpy() for rows in seen)) for users in samples]
        return self._leakage(labels, kind, [*seen, split], parts)

    def _leakage(self, labels: Tensor, kind: str, inputs: Sequence[object], parts: list[Any]) -> Pending[Attack]:
        work = partial(_attack, kind, parts, labels.numpy(), self.halves.numpy(), self.settings)
        return self._order(Attack, [labels, self.halves, self.settings.model_dump(), kind, *inputs], work)

    def _order(
        self, kind: type[_Measure], inputs: Sequence[object], work: Callable[[int], _Measure]
    ) -> Pending[_Measure]:
        key = digest(AUDIT_VERSION, self.seed, *inputs)
        if key not in self._orders and key not in self.store:
            seeded = partial(work, self.seed)
            self._orders[key] = seeded if self.pool is None else self.pool.order(seeded)

        def result() -> _Measure:
            if key in self._orders:
                self.store[key] = self._orders.pop(key)().as_json()
            return kind.model_validate(self.store[key])

        return result
