"""Changing the warning filters for a moment, in a program that may call from several threads."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def own_filters(**options: Any) -> Iterator[None]:
    """`warnings.catch_warnings`. Two threads inside that at once would put back each other's filters for good."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(**options):
        yield
