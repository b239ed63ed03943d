"""Attacks as pieces of work, which run side by side."""

import multiprocessing
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import torch
from joblib.externals.loky import ProcessPoolExecutor

from recbole_fairness.process import one_thread, torch_threads
from recbole_fairness.settings import Record

_MOST_HELPERS = 3  # each takes about 500 MB
_USERS_WORTH_HELPERS = 500
_IDLE_SECONDS = 30  # also ends the helpers of a run that was killed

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


class AttackPool:
    """Runs each attack once, however often it is listed, and not at all if `finished` has its result.

    This process works beside its helpers. Under joblib's `Parallel` it would wait, and hold its memory for nothing.
    """

    def __init__(self, n_users: int = 0, finished: MutableMapping[str, Any] | None = None) -> None:
        self.finished = {} if finished is None else finished
        self._open: dict[Future[Record], Attack[Any]] = {}
        is_worth_helpers = n_users >= _USERS_WORTH_HELPERS and not multiprocessing.current_process().daemon
        count = min(torch.get_num_threads() - 1, _MOST_HELPERS) if is_worth_helpers else 0
        self._helpers = ProcessPoolExecutor(count, timeout=_IDLE_SECONDS) if count else None
        # Each thread hands a helper one attack at a time, so that this process can still take any other.
        self._threads = ThreadPoolExecutor(count or 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._helpers:
            self._helpers.shutdown(kill_workers=True)

    @property
    def has_helpers(self) -> bool:
        return self._helpers is not None

    def start(self, attacks: Iterable[Attack[Any]]) -> None:
        """The helpers begin, and this process is free for other work."""
        started = {attack.key for attack in self._open.values()}
        new = {attack.key: attack for attack in attacks if attack.key not in started}
        for attack in sorted(new.values(), key=lambda attack: not attack.is_long):
            if attack.key not in self.finished:
                self._open[self._hand_over(attack)] = attack

    def _hand_over(self, attack: Attack[Any]) -> Future[Record]:
        if (helpers := self._helpers) is None:
            return Future()
        return self._threads.submit(lambda: helpers.submit(attack.run).result())

    def run(
        self, attacks: Iterable[Attack[Any]], advance: Callable[[int, int], None] = lambda done, total: None
    ) -> Measured:
        """Finish these, and all that were started."""
        self.start(attacks)
        total = len(self._open)
        while self._open:
            answered = next((future for future in self._open if future.done()), None)
            future = answered or next((future for future in self._open if future.cancel()), None)
            future = future or next(as_completed(self._open))
            attack = self._open.pop(future)
            result = attack.run() if future.cancelled() else future.result()
            self.finished[attack.key] = result.as_json()
            advance(total - len(self._open), total)
        return Measured(self.finished)
