"""The attacks on one set of users, with one split into halves and one store of finished results."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from recbole_fairness.audit.continuous import explained_variance
from recbole_fairness.audit.features import Features
from recbole_fairness.audit.in_use import known_items
from recbole_fairness.audit.leakage import Attack, Sample, measure_leakage, strongest_of
from recbole_fairness.audit.observations import View
from recbole_fairness.audit.own import check_attackers, code_of, own_attackers
from recbole_fairness.audit.pool import AttackPool
from recbole_fairness.audit.probe import paper_probe
from recbole_fairness.audit.results import AUDIT_VERSION, Explained, Leak, Probe
from recbole_fairness.audit.settings import AttackSettings, InUseSettings, ProbeSettings
from recbole_fairness.data.attributes import AttributeSettings
from recbole_fairness.data.groups import UNKNOWN, Attribute, halves_of, judged, users_of
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.settings import Record
from recbole_fairness.tensors import digest

Result = TypeVar("Result")
Pending = Callable[[], Result]
"""A measurement that has been ordered. Calling it waits for the result."""

_Measure = TypeVar("_Measure", bound=Record)

_FEATURES: dict[str, Callable[..., Features]] = {
    "vectors": Features.of_vectors,
    "lists": Features.of_lists,
    "both": Features.of_both,
    "history": Features.of_histories,
}
_Part = tuple[np.ndarray, list[Any]]
"""Users who are attacked together, and what the attacker sees of them."""


def _attack(kind: str, parts: list[_Part], *arguments: Any, **options: Any) -> Attack:
    samples = [Sample(users, _FEATURES[kind](*seen)) for users, seen in parts]
    return measure_leakage(samples, *arguments, **options)


def _regress(kind: str, seen: list[Any], *arguments: Any) -> Explained:
    return explained_variance(_FEATURES[kind](*seen), *arguments)


class Auditor:
    """Attackers and probes run on one CPU thread each, so with a `pool` of processes several run at once.

    The same attack is run only once, however often it is ordered.
    """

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
        self.labels = {name: judged(codes.cpu()) for name, codes in labels.items()}
        self.numbers = numbers or {}
        self.halves = halves
        self.seed = seed
        self.pool = pool
        self.store = {} if store is None else store
        self.settings = AttackSettings.pick(dict(settings))
        self._in_use = settings.attacks_in_use() if isinstance(settings, InUseSettings) else self.settings
        names = [*self.settings.attackers, *self._in_use.attackers]
        check_attackers(names)
        self._attack = partial(_attack, from_outside=own_attackers(names))
        self._own_code = code_of(names)
        self.on_result: Callable[[int], None] = lambda awaited: None
        """Is told after each measurement how many are still to come."""
        self._orders: dict[str, Pending[Record]] = {}
        self._known_items: dict[int, Tensor] = {}

    @property
    def awaited(self) -> int:
        return len(self._orders)

    @classmethod
    def of(cls, attributes: Mapping[str, Attribute], settings: AttackSettings, seed: int, **more: Any) -> Self:
        only_audited = settings.only_audited if isinstance(settings, AttributeSettings) else ()
        labels = {name: attribute.codes for name, attribute in attributes.items()}
        numbers = {name: attribute.values for name, attribute in attributes.items() if attribute.values is not None}
        return cls(labels, halves_of(attributes, seed, only_audited), settings, seed, numbers=numbers, **more)

    def order(
        self, labels: Tensor, view: View, *, by_halves: bool = False, in_use: bool = False, with_few_labels: bool = True
    ) -> Pending[Attack]:
        """`by_halves` keeps each attacker within one half of the users. `in_use` takes the attackers for that."""
        samples = users_of(self.halves) if by_halves else [torch.arange(len(labels))]
        parts = [(users.numpy(), [rows[users].numpy() for rows in view.parts]) for users in samples]
        settings = self._in_use if in_use else self.settings
        with_few_labels = with_few_labels and not (by_halves or in_use)
        work = partial(
            self._attack,
            view.kind,
            parts,
            labels.numpy(),
            self.halves.numpy(),
            settings,
            with_few_labels=with_few_labels,
        )
        inputs = [labels, self.halves, settings.model_dump(), view.kind, *view.parts, by_halves, with_few_labels]
        return self._once(Attack, inputs, work)

    def attack(self, name: str, kind: str, rows: Tensor) -> Pending[Leak]:
        pending = self.order(self.labels[name], View(kind, (rows.cpu(),)))
        return lambda: strongest_of({"": pending()})

    def attack_history(self, name: str, history: Interactions) -> Pending[Leak]:
        labels, parts = self.labels[name], [(np.arange(history.n_users), [history.matrix()])]
        work = partial(
            self._attack, "history", parts, labels.numpy(), self.halves.numpy(), self.settings, with_few_labels=True
        )
        inputs = [labels, self.halves, self.settings.model_dump(), "history", history.starts, history.items]
        pending = self._once(Attack, inputs, work)
        return lambda: strongest_of({"": pending()})

    def regress(self, name: str, view: View | None) -> Pending[Explained | None]:
        """For a continuous attribute, how much of it the view explains."""
        values, folds = self.numbers.get(name), self.settings.attack_folds
        if values is None or view is None:
            return lambda: None
        work = partial(_regress, view.kind, [rows.numpy() for rows in view.parts], values.numpy(), folds)
        return self._once(Explained, ["regression", view.kind, values, *view.parts, folds], work)

    def probe(self, name: str, vectors: Tensor, counts: Tensor, settings: ProbeSettings) -> Pending[Probe]:
        return self._probe(self.labels[name], vectors, counts, settings)

    def probe_floor(self, name: str, vectors: Tensor, counts: Tensor, settings: ProbeSettings) -> Pending[Probe]:
        """The same probe, with the known labels shuffled."""
        labels = self.labels[name].clone()
        known = (labels != UNKNOWN).nonzero()[:, 0]
        labels[known] = labels[known[torch.randperm(len(known), generator=torch.Generator().manual_seed(self.seed))]]
        return self._probe(labels, vectors, counts, settings)

    def _probe(self, labels: Tensor, vectors: Tensor, counts: Tensor, settings: ProbeSettings) -> Pending[Probe]:
        settings = ProbeSettings.pick(dict(settings))
        inputs = ["probe", labels, vectors, counts, settings.model_dump()]
        return self._once(Probe, inputs, partial(paper_probe, vectors.cpu().clone(), labels, counts.cpu(), settings))

    def known_items(self, history: Interactions) -> dict[int, Tensor]:
        """Drawn once, since an auditor's users have one history."""
        self._known_items = self._known_items or known_items(history, self.seed)
        return self._known_items

    def _once(
        self, kind: type[_Measure], inputs: Sequence[object], work: Callable[[int], _Measure]
    ) -> Pending[_Measure]:
        key = digest(AUDIT_VERSION, self.seed, *inputs, *self._own_code)
        if key not in self._orders and key not in self.store:
            seeded = partial(work, self.seed)
            self._orders[key] = seeded if self.pool is None else self.pool.order(seeded)

        def result() -> _Measure:
            if key in self._orders:
                self.store[key] = self._orders.pop(key)().as_json()
                self.on_result(self.awaited)
            return kind.model_validate(self.store[key])

        return result
