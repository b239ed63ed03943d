"""Timing, peak memory, and the runs that benchmarks share."""

import contextlib
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from recbole_fairness import Run, load_run, run_experiment

COMMAND = Path(__file__).resolve().parents[1] / "run_recbole_fair.py"


@dataclass
class Cost:
    seconds: float = 0.0
    peak_bytes: int = 0
    largest_process_bytes: int = 0

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, peak {self.peak_bytes / 1e9:.2f} GB"


@contextlib.contextmanager
def measured(children_only: bool = False) -> Iterator[Cost]:
    """Memory is the sum of the processes' resident sets, so libraries that they share count for each."""
    cost, done, me = Cost(), threading.Event(), psutil.Process()

    def watch() -> None:
        while True:
            with contextlib.suppress(psutil.Error):
                processes = me.children(recursive=True) + ([] if children_only else [me])
                sizes = [process.memory_info().rss for process in processes]
                cost.peak_bytes = max(cost.peak_bytes, sum(sizes))
                cost.largest_process_bytes = max([cost.largest_process_bytes, *sizes])
            if done.wait(0.25):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        yield cost
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    finally:
        cost.seconds = time.perf_counter() - start
        done.set()
        watcher.join()


@dataclass
class Bench:
    scratch: Path
    data_path: str
    base_path: Path | None
    seed: int
    full: bool
    other_release: Path | None
    """A checkout of an earlier release, whose dependencies this environment has too."""

    def new_folder(self) -> Path:
        return self.scratch / uuid.uuid4().hex

    def run(self, **settings: Any) -> Run:
        """A run whose audit is cut down to what the benchmarks read: NDCG and the probe."""
        brief = {"attackers": ["linear"], "attack_folds": 2, "audit_attribute": [], "show_progress": False}
        return run_experiment(output_dir=self.new_folder(), **brief | settings)

    @property
    def base(self) -> Path:
        if self.base_path is None:
            self.base_path = self.run(dataset="ml-1m", data_path=self.data_path, seed=1, probe_epochs=0).path
        return self.base_path

    def command(self, *arguments: object, program: Path = COMMAND) -> Cost:
        with measured(children_only=True) as cost:
            done = subprocess.run([sys.executable, program, *map(str, arguments)], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return cost

    def main_command(self, dataset: str, data_path: object, program: Path = COMMAND) -> tuple[Cost, Run]:
        folder = self.new_folder()
        settings = {"model": "ProtoMF", "dataset": dataset, "debias": "adv", "data_path": data_path}
        flags = (f"--{key}={value}" for key, value in (settings | {"output_dir": folder}).items())
        cost = self.command(*flags, program=program)
        return cost, load_run(folder, strict=False)
