"""Running statistics of a service's requests, which show when they come from another model."""

import threading
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_fairness.data.sharing import prints_of_vectors
from recbole_fairness.fix.resemblance import Marks, Resemblance

WINDOW, _BETWEEN_CHECKS = 400, 50


class Traffic:
    """Each of the last requests counts once, however often it was repeated. Threads may share this."""

    def __init__(self, resemblance: Resemblance | None) -> None:
        self._resemblance = resemblance
        self._lock = threading.Lock()
        self._waiting: list[np.ndarray] = []
        self._window: deque[tuple[int, list[float]]] = deque(maxlen=WINDOW)
        self._is_strange = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh, so that no pickle holds a user's vector."""
        return type(self), (self._resemblance,)

    def is_strange_after(self, vectors: np.ndarray) -> bool:
        """`vectors` has a row for each new request."""
        if self._resemblance is None:
            return False
        with self._lock:
            self._waiting.extend(vectors[-WINDOW:].astype(np.float32))
            if len(self._waiting) >= _BETWEEN_CHECKS:
                self._is_strange = self._check(self._resemblance, torch.from_numpy(np.stack(self._waiting)))
                self._waiting = []
            return self._is_strange

    def _check(self, resemblance: Resemblance, vectors: Tensor) -> bool:
        prints = prints_of_vectors(vectors).tolist()
        self._window.extend(zip(prints, resemblance.marks_of_vectors(vectors).tolist(), strict=True))
        distinct = [marks for own, marks in dict(self._window).items() if own]  # a vector of zeros fits any model
        return bool(distinct) and resemblance.is_missed_by_some(Marks.of(torch.tensor(np.array(distinct))))
