"""How threads wait and when memory is given back, in a process that is this program's own."""

import gc
import os

_SPINS = "3000"  # a few microseconds, which bridges the gap between two operations of a training step
_OPENBLAS_LEAST_WAIT = "4"


def yield_idle_cores() -> None:
    """By default, idle threads spin for long, and take the cores that another run is waiting for.

    The libraries read these variables as they are loaded, so this must come first. A user's own choice stands.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        os.environ.setdefault("GOMP_SPINCOUNT", _SPINS)
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", _OPENBLAS_LEAST_WAIT)


def give_back_memory() -> None:
    """After large tables were read. Arrow would keep what those took for the whole run, and nothing else can use it."""
    import pyarrow  # not at the start of every command

    gc.collect()
    pyarrow.default_memory_pool().release_unused()
