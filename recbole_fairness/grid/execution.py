"""Running a grid's jobs in this process, on local Dask workers, or on a cluster."""

import logging
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from recbole_fairness.config.plan import make_plan
from recbole_fairness.grid.cells import Job
from recbole_fairness.pipeline.experiment import carry_out
from recbole_fairness.store.folder import RunFolder
from recbole_fairness.support.errors import UserError
from recbole_fairness.support.files import LOCK, locked
from recbole_fairness.support.progress import Progress

# A run sets torch's seed and threads for its whole process, so a worker with several threads takes turns.
_ONE_RUN_AT_A_TIME = threading.Lock()

# Dask has its workers hand freed memory back at once, under which training takes nearly three times as long.
_MALLOC = {"MALLOC_TRIM_THRESHOLD_": 256 << 20, "MALLOC_MMAP_THRESHOLD_": 32 << 20}

Report = Callable[[Job, str | None], None]
"""Told of each finished job, with its error or None."""


def run_job(job: Job, base_error: str | None = None) -> str | None:
    """Fill the job's folder, going on from whatever a killed attempt left. Returns the error, if any."""
    if base_error:
        return f"its base model failed: {base_error}"
    path = Path(job.path)
    try:
        with _ONE_RUN_AT_A_TIME, locked(path, wait=-1):
            if job.is_done:
                return None
            if RunFolder(path).is_finished:  # and damaged, so none of it can be trusted
                _empty(path)
            plan = make_plan(job.settings)
            if job.base is not None:
                plan = replace(plan, base_run=RunFolder.finished(Path(job.base.path)))
            carry_out(plan, RunFolder(path), Progress(False), shared_measures=path.parent.parent / "measures")
    except Exception as error:  # one cell's fault must not stop the others
        return str(error) if isinstance(error, UserError) else repr(error)
    return None


def _empty(folder: Path) -> None:
    for entry in folder.iterdir():
        if entry.is_dir():
            shutil.rmtree(entry)
        elif entry.name != LOCK:
            entry.unlink()


def run_jobs(jobs: Sequence[Job], workers: int | None, scheduler: str | None, report: Report) -> None:
    bases = {job.base.path: job.base for job in jobs if job.base}
    if workers is None and scheduler is None:
        errors: dict[str, str | None] = {}
        for job in jobs:
            if job.base and job.base.path not in errors:
                errors[job.base.path] = run_job(job.base)
            report(job, run_job(job, errors[job.base.path] if job.base else None))
        return
    with _client(
        workers,
        scheduler,
        max(job.settings["threads"] or 1 for job in jobs),
        Path(jobs[0].path).parent.parent,
    ) as client:
        from distributed import as_completed

        trained = {path: client.submit(run_job, base, pure=False) for path, base in bases.items()}
        futures = {
            client.submit(run_job, job, trained[job.base.path] if job.base else None, pure=False): job for job in jobs
        }
        for future in as_completed(futures):
            report(
                futures[future],
                future.result() if future.status == "finished" else f"its worker died ({future.status})",
            )


@contextmanager
def _client(workers: int | None, scheduler: str | None, threads: int, runs_dir: Path) -> Iterator[Any]:
    try:
        import distributed
    except ImportError as error:
        raise UserError(
            "--workers and --scheduler need Dask. Install this package with its extra: pip install '.[dask]'"
        ) from error
    with ExitStack() as stack:
        address = scheduler or stack.enter_context(_local_cluster(distributed, workers or 1, threads))
        try:
            client = stack.enter_context(distributed.Client(address, timeout=20))
        except (OSError, ValueError) as error:
            raise UserError(f"No Dask scheduler answers at {scheduler}: {error}") from error
        if not client.nthreads():
            logging.getLogger(__name__).warning("The cluster has no workers yet; waiting for one.")
            client.wait_for_workers(1)
        runs_dir.mkdir(parents=True, exist_ok=True)
        if not all(client.run(os.path.isdir, str(runs_dir)).values()):
            raise UserError(
                f"Not every worker can see {runs_dir}. Workers must share it, and the data, at the same paths."
            )
        yield client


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
