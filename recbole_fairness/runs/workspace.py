"""Claiming a folder for a run, and the process-wide state that a run sets and then puts back."""

import ctypes
import itertools
import logging
import multiprocessing
import os
import platform
import shutil
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import torch
import torch.utils.deterministic
from filelock import FileLock, Timeout
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from recbole_fairness.core.errors import UserError
from recbole_fairness.runs.folder import CONFIG, LOG, MANIFEST, RunFolder

LOCK = ".lock"
_MOST_WORKERS = 4  # each takes about 400 MB
_USERS_WORTH_A_POOL = 500


def is_unused(path: Path) -> bool:
    return not path.exists() or (
        path.is_dir() and all(entry.name.startswith((LOCK, ".partial-")) for entry in path.iterdir())
    )


def check_output(path: Path, overwrite: bool) -> None:
    if is_unused(path):
        return
    folder = RunFolder(path)
    if not (folder.has(CONFIG) and (folder.has(LOG) or folder.has(MANIFEST))):
        raise UserError(
            f"{path} exists and is not a run folder, so it will not be replaced. Choose another --output_dir."
        )
    if not overwrite:
        resume = "" if folder.is_finished else f", --resume {path} to finish it"
        raise UserError(
            f"The run folder {path} exists. Use another --output_dir{resume}, or --overwrite to replace it."
        )
    if Path.cwd().is_relative_to(path.resolve()):
        raise UserError(f"{path} holds the working directory, so it cannot be replaced.")


def new_folder(stem: Path) -> Path:
    """Create `stem`, or `stem-2` and so on. Creating is atomic, so two runs never get the same one."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        path = stem if number == 1 else stem.with_name(f"{stem.name}-{number}")
        try:
            path.mkdir()
        except FileExistsError:
            continue
        return path
    raise AssertionError


def dated_folder(*parts: str) -> Path:
    return new_folder(Path("runs", "-".join([f"{datetime.now():%Y%m%d-%H%M%S}", *parts])))


def clear_unused(path: Path) -> None:
    if is_unused(path):
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def locked(path: Path, wait: float = 0) -> Iterator[None]:
    """The operating system releases the lock when its process dies, so a killed run can be resumed."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / LOCK).acquire(timeout=wait)
    except Timeout:
        raise UserError(f"Another process is writing {path}.") from None
    with lock:
        yield


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """RecBole logs to the root logger."""
    handler = logging.FileHandler(path / LOG, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("recbole_fairness").setLevel(logging.INFO)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.close()


def keep_freed_memory() -> None:
    """Have glibc reuse the megabytes that every step frees, not hand them back and fault them in again.

    Under Dask, whose workers trim their memory eagerly, training otherwise takes nearly three times as long.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)


@contextmanager
def attack_pool(n_users: int) -> Iterator[Executor | None]:
    """Processes for the attackers, where there are cores for them and enough work to repay their start."""
    workers = min(torch.get_num_threads(), _MOST_WORKERS)
    if workers == 1 or n_users < _USERS_WORTH_A_POOL or multiprocessing.current_process().daemon:
        yield None
        return
    # Unlike the standard pool, loky's does not run the caller's script again in each worker.
    pool = ProcessPoolExecutor(workers, timeout=30, env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def repeatable_torch(threads: int | None, deterministic: bool) -> Iterator[None]:
    """Without deterministic algorithms, torch adds gradients up in any order, on a CPU too."""
    before = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    filling = torch.utils.deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch._C._set_deterministic_algorithms(deterministic, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.set_num_threads(threads or before[0])
    try:
        with threadpool_limits(threads):
            yield
    finally:
        torch.set_num_threads(before[0])
        torch._C._set_deterministic_algorithms(before[1], warn_only=warn_only)
        torch.utils.deterministic.fill_uninitialized_memory = filling  # type: ignore[attr-defined]
