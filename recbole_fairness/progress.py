"""Progress bars on standard error, and the same steps in the log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import progress as bars
from rich.console import Console

from recbole_fairness.errors import printable

_log = logging.getLogger(__name__)


class Progress:
    def __init__(self, shown: bool) -> None:
        self.console = Console(stderr=True, quiet=not shown, markup=False, highlight=False, emoji=False)
        self.seconds: dict[str, float] = {}
        self._started = time.perf_counter()

    def say(self, text: str) -> None:
        _log.info(text)
        self.console.print(printable(text), soft_wrap=True)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start

    def timings(self) -> dict[str, float]:
        seconds = self.seconds | {"total": time.perf_counter() - self._started}
        return {step: round(taken, 2) for step, taken in seconds.items()}

    @contextmanager
    def task(self, label: str) -> Iterator[Callable[[int, int], None]]:
        """Yields a function that takes the steps done and their total."""
        start = time.perf_counter()
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TimeElapsedColumn(),
        )
        hidden = not self.console.is_terminal
        with bars.Progress(*columns, console=self.console, transient=True, disable=hidden, refresh_per_second=4) as bar:
            task = bar.add_task(label, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        self.say(f"{label}: {time.perf_counter() - start:.1f} s")


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """RecBole logs to the root logger."""
    handler = logging.FileHandler(path, encoding="utf-8")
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
