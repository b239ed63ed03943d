"""Processes that run attacks side by side, this one among them."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import torch
from joblib.externals.loky import ProcessPoolExecutor

from recbole_fairness.process import one_thread, torch_threads

_MOST_HELPERS = 3  # each takes about 500 MB
_USERS_WORTH_A_POOL = 500
_IDLE_SECONDS = 30  # also ends the helpers of a run that was killed
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

_Result = TypeVar("_Result")


class AttackPool:
    """The helpers take work from the front of a queue. Whoever waits for a result takes it from the back."""

    def __init__(self, helpers: int) -> None:
        self._queue: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._feeders = ThreadPoolExecutor(helpers)
        # Unlike the standard pool, loky's does not run the caller's script again in each worker.
        self._processes = ProcessPoolExecutor(helpers, timeout=_IDLE_SECONDS, env=_ONE_THREAD)

    def order(self, work: Callable[[], _Result]) -> Callable[[], _Result]:
        self._queue.append((work, future := Future[_Result]()))
        self._feeders.submit(self._hand_over)
        return partial(self._wait_for, future)

    def _hand_over(self) -> None:
        with suppress(IndexError):
            work, future = self._queue.popleft()
            try:
                future.set_result(self._processes.submit(work).result())
            except BaseException as error:  # raised again in the thread that waits
                future.set_exception(error)

    def _wait_for(self, wanted: Future[_Result]) -> _Result:
        while not wanted.done():
            try:
                work, future = self._queue.pop()
            except IndexError:
                break
            with torch_threads(1), one_thread():
                future.set_result(work())
        return wanted.result()

    def close(self) -> None:
        self._queue.clear()
        self._processes.shutdown(kill_workers=True)
        self._feeders.shutdown()


@contextmanager
def attack_pool(n_users: int) -> Iterator[AttackPool | None]:
    """A pool, where there are cores for it and enough work to repay its start."""
    helpers = min(torch.get_num_threads() - 1, _MOST_HELPERS)
    if not helpers or n_users < _USERS_WORTH_A_POOL or multiprocessing.current_process().daemon:
        yield None
        return
    pool = AttackPool(helpers)
    try:
        # Threads that wait for each other on a core that a helper is using would be slower than fewer.
        with torch_threads(torch.get_num_threads() - helpers):
            yield pool
    finally:
        pool.close()
