"""The process-wide state that a run sets, and then puts back."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch.utils.deterministic

from recbole_fairness.process import limited_threads
from recbole_fairness.run.manifest import LOG


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """RecBole logs to the root logger."""
    handler = logging.FileHandler(path / LOG, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger().addHandler(handler)
    own = logging.getLogger("recbole_fairness")
    level = own.level
    own.setLevel(logging.INFO)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        own.setLevel(level)
        handler.close()


@contextmanager
def repeatable_torch(threads: int | None, deterministic: bool) -> Iterator[None]:
    """Without deterministic algorithms, torch adds gradients up in any order, on a CPU too."""
    before = torch.get_deterministic_debug_mode()
    filling = torch.utils.deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.set_deterministic_debug_mode("warn" if deterministic else "default")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        with limited_threads(threads):
            yield
    finally:
        torch.set_deterministic_debug_mode(before)
        torch.utils.deterministic.fill_uninitialized_memory = filling  # type: ignore[attr-defined]
