"""All measures of one data set's users, with one split into halves and one store of finished results."""

from collections.abc import Callable, MutableMapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.audit.exposure_gaps import exposure_gaps, list_exposure, mean_exposure
from recbole_fairness.audit.features import Features
from recbole_fairness.audit.leakage import AttackSettings, Sample, judged_labels, measure_leakage
from recbole_fairness.audit.probe import ProbeSettings, paper_probe
from recbole_fairness.core.digest import digest
from recbole_fairness.core.groups import Attribute, stratified_halves
from recbole_fairness.core.interactions import Interactions
from recbole_fairness.core.scoring import ScoreStream
from recbole_fairness.core.settings import Settings

METHOD = 1
"""Raise this when a measure changes, so that results stored by an earlier release are not reused."""


class AuditSettings(Settings):
    list_length: int = Field(ge=1, le=1000)
    """The k of the top-k lists that the list attackers see and the top-k gap is taken over."""
    chunk_cells: int = Field(ge=1)
    """The most users x items scores held at once. It bounds memory."""


@dataclass(frozen=True)
class Rows:
    """Vectors or lists of some users, who are attacked together."""

    users: Tensor
    values: Tensor


Pending = Callable[[], Any]
"""A measurement that has been ordered. Calling it waits for the result."""


def _attack(features: Callable[[Any], Features], parts: list[Any], *arguments: Any) -> dict[str, Any]:
    return measure_leakage([Sample(users, features(values)) for users, values in parts], *arguments)


def collect(results: Any) -> Any:
    """Nested dictionaries, with every pending measurement replaced by its result."""
    if isinstance(results, dict):
        return {key: collect(value) for key, value in results.items()}
    return results() if callable(results) else results


class Auditor:
    """Attackers and probes run on one CPU thread each, so with a `pool` of processes several run at once."""

    def __init__(
        self,
        attributes: dict[str, Attribute],
        attack: AttackSettings,
        seed: int,
        store: MutableMapping[str, Any] | None = None,
        pool: Executor | None = None,
    ) -> None:
        self.attack, self.seed, self.pool = attack, seed, pool
        self._orders: dict[str, Pending] = {}
        self.store = {} if store is None else store
        self.labels = {name: torch.from_numpy(judged_labels(a.codes.cpu().numpy())) for name, a in attributes.items()}
        together = torch.stack([self.labels[name] for name in sorted(self.labels)], dim=1)
        self.halves = stratified_halves(together.unique(dim=0, return_inverse=True)[1], seed)

    def half(self, number: int) -> Tensor:
        return (self.halves == number).nonzero()[:, 0]

    def _order(self, inputs: Sequence[object], measure: Callable[..., Any], *arguments: Any) -> Pending:
        key = digest(METHOD, self.seed, *inputs)
        if key not in self._orders and key not in self.store:
            work = partial(measure, *arguments, self.seed)
            self._orders[key] = work if self.pool is None else self.pool.submit(work).result

        def result() -> Any:
            if key in self._orders:
                self.store[key] = self._orders.pop(key)()
            return self.store[key]

        return result

    def _leakage(
        self, name: str, inputs: Sequence[object], features: Callable[[Any], Features], parts: list[Any]
    ) -> Pending:
        labels = self.labels[name]
        known = [labels, self.halves, self.attack.model_dump(), *inputs]
        return self._order(known, _attack, features, parts, labels.numpy(), self.halves.numpy(), self.attack)

    def _leakage_of(self, name: str, parts: Sequence[Rows], features: Callable[[Any], Features]) -> Pending:
        arrays = [(part.users.cpu().numpy(), part.values.cpu().numpy()) for part in parts]
        return self._leakage(name, [tensor for part in parts for tensor in (part.users, part.values)], features, arrays)

    def vector_leakage(self, name: str, parts: Sequence[Rows]) -> Pending:
        return self._leakage_of(name, parts, Features.of_vectors)

    def list_leakage(self, name: str, parts: Sequence[Rows]) -> Pending:
        return self._leakage_of(name, parts, Features.of_lists)

    def history_leakage(self, name: str, history: Interactions) -> Pending:
        parts = [(torch.arange(history.n_users).numpy(), history.matrix())]
        return self._leakage(name, ["history", history.starts, history.items], Features.of_histories, parts)

    def probe(self, name: str, vectors: Tensor, counts: Tensor, settings: ProbeSettings) -> Pending:
        if not settings.probe_epochs:
            return lambda: None
        inputs = ["probe", self.labels[name], vectors, counts, settings.model_dump()]
        return self._order(inputs, paper_probe, vectors.cpu().clone(), self.labels[name], counts.cpu(), settings)

    def exposure(self, halves: Sequence[tuple[ScoreStream, Rows]], temperature: float) -> dict[str, dict[str, float]]:
        """The gaps within each half of the users, averaged.

        The base model is measured on halves too, since sampling alone gives fewer users a larger gap.
        """
        found: dict[str, list[dict[str, float]]] = {name: [] for name in self.labels}
        for stream, lists in halves:
            labels = [codes.to(lists.users.device) for codes in self.labels.values()]
            means = mean_exposure(stream, lists.users, labels, temperature)
            for name, codes, mean in zip(self.labels, labels, means, strict=True):
                shares = list_exposure(lists.values, codes[lists.users], stream.seen.n_items)
                found[name].append(exposure_gaps(mean, shares))
        return {
            name: {key: sum(gap[key] for gap in gaps) / len(gaps) for key in gaps[0]} for name, gaps in found.items()
        }
