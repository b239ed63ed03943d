"""Running tasks on Dask: on local workers, or on a cluster that shares the files."""

import itertools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from recbole_fairness.errors import UserError

# Dask has its workers hand freed memory back at once, under which training takes nearly three times as long.
_MALLOC = {"MALLOC_TRIM_THRESHOLD_": 256 << 20, "MALLOC_MMAP_THRESHOLD_": 32 << 20}

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


@dataclass(frozen=True, kw_only=True)
class Workers:
    """Local workers, or a cluster's scheduler. With neither, work is done in this process."""

    count: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.count is not None and self.count < 1:
            raise UserError("--workers must be at least 1.")

    @property
    def are_wanted(self) -> bool:
        return self.count is not None or self.scheduler is not None

    def check_has_work(self, has_parts: bool) -> None:
        if self.are_wanted and not has_parts:
            raise UserError("--workers and --scheduler go with a folder of Parquet parts, as input and as output.")

    @contextmanager
    def client(self, *, threads: int, shared: Path) -> Iterator[Any]:
        """`threads` is how many each task uses, and `shared` a folder that all workers must see."""
        try:
            import dask
            import distributed
        except ImportError as error:
            raise UserError(
                "--workers and --scheduler need Dask. Install this package with its extra: pip install '.[dask]'"
            ) from error
        with ExitStack() as stack:
            # Dask gives a local worker up for good if it is absent some seconds after a death, as when it dies again.
            stack.enter_context(dask.config.set({"distributed.deploy.lost-worker-timeout": "365 days"}))
            address = self.scheduler or stack.enter_context(_local_cluster(distributed, self.count or 1, threads))
            try:
                client = stack.enter_context(distributed.Client(address, timeout=20))
            except (OSError, ValueError) as error:
                raise UserError(f"No Dask scheduler answers at {self.scheduler}: {error}") from error
            if not client.nthreads():
                logging.getLogger(__name__).warning("The cluster has no workers yet; waiting for one.")
                client.wait_for_workers(1)
            shared.mkdir(parents=True, exist_ok=True)
            if not all(client.run(os.path.isdir, str(shared)).values()):
                raise UserError(
                    f"Not every worker can see {shared}. Workers must share it, and the data, at the same paths."
                )
            yield client


def run_on_cluster(
    client: Any, work: Callable[[_Task], _Result], tasks: Sequence[_Task]
) -> Iterator[tuple[_Task, _Result | None]]:
    """Each task as it ends, with its result, or with None if Dask gave it up after its workers died.

    Dask blames a worker's death on all tasks that wait for it. So it gets no more than it can start.
    """
    from distributed import KilledWorker, as_completed

    waiting, running, finished = iter(tasks), {}, as_completed()

    def start(count: int) -> None:
        for task in itertools.islice(waiting, count):
            future = client.submit(work, task, pure=False)
            running[future] = task
            finished.add(future)

    start(max(1, sum(client.nthreads().values())))
    for future in finished:
        try:
            result = future.result()
        except KilledWorker:
            result = None
        start(1)
        yield running.pop(future), result


def _local_cluster(distributed: Any, workers: int, threads: int) -> Any:
    import dask
    from dask.system import CPU_COUNT

    room = max(1, CPU_COUNT // threads)
    if workers > room:
        logging.getLogger(__name__).warning(
            "%d cores fit %d workers of %d threads; using that many.", CPU_COUNT, room, threads
        )
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(torch.cuda.device_count())))).split(",")
    options = {
        "nthreads": 1,
        "memory_limit": 0,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": logging.CRITICAL,
    }
    specs = {
        number: {
            "cls": distributed.Nanny,
            "options": options | {"env": {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]}},
        }
        for number in range(min(workers, room))
    }
    scheduler = {
        "cls": distributed.Scheduler,
        "options": {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"},
    }
    with dask.config.set({f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in _MALLOC.items()}):
        return distributed.SpecCluster(specs, scheduler, silence_logs=logging.CRITICAL)
