"""Attacks as pieces of work, which joblib runs side by side."""

import multiprocessing
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from joblib import Parallel, delayed, parallel_config

from recbole_fairness.process import one_thread, torch_threads
from recbole_fairness.settings import Record

_MOST_WORKERS = 4  # each takes about 500 MB
_USERS_WORTH_WORKERS = 500
_IDLE_SECONDS = 30  # also ends the workers of a run that was killed

Measure = TypeVar("Measure", bound=Record)


@dataclass(frozen=True)
class Attack(Generic[Measure]):
    key: str
    """A hash of all that decides the result."""
    kind: type[Measure]
    work: Callable[[], Measure]
    is_long: bool = False

    def run(self) -> Measure:
        """One thread is as fast on matrices this small, and gives the same figures on any number of cores."""
        with torch_threads(1), one_thread():
            return self.work()


@dataclass(frozen=True)
class Measured:
    """The results of attacks."""

    by_key: Mapping[str, Any]

    def __getitem__(self, attack: Attack[Measure]) -> Measure:
        return attack.kind.model_validate(self.by_key[attack.key])


def workers_for(n_users: int) -> int:
    """More than one, where there are cores for them and enough work to repay their start."""
    if n_users < _USERS_WORTH_WORKERS or multiprocessing.current_process().daemon:
        return 1
    return min(torch.get_num_threads(), _MOST_WORKERS)


def run_attacks(
    attacks: Iterable[Attack[Any]],
    *,
    workers: int = 1,
    finished: MutableMapping[str, Any] | None = None,
    advance: Callable[[int, int], None] = lambda done, total: None,
) -> Measured:
    """Each is run once, however often it is listed, and not at all if `finished` has its result."""
    finished = {} if finished is None else finished
    waiting = {attack.key: attack for attack in attacks if attack.key not in finished}
    longest_first = sorted(waiting.values(), key=lambda attack: not attack.is_long)
    with parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=_IDLE_SECONDS):
        parallel = Parallel(workers if waiting else 1, return_as="generator_unordered", batch_size=1, max_nbytes=None)
        for done, (key, result) in enumerate(parallel(map(delayed(_result_of), longest_first)), 1):
            finished[key] = result
            advance(done, len(waiting))
    return Measured(finished)


def _result_of(attack: Attack[Any]) -> tuple[str, dict[str, Any]]:
    return attack.key, attack.run().as_json()
