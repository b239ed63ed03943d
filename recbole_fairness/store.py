"""Where a fit keeps what it has finished, so that it can go on after an interruption."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from recbole_fairness.tensors import read_tensors, write_tensors

Stored = tuple[dict[str, Tensor], Any]
"""Tensors, and any JSON value that goes with them."""


class Store:
    """In memory. `on_write` lets its owner save it."""

    def __init__(self) -> None:
        self.entries: dict[str, Stored] = {}
        self.on_write: Callable[[], object] | None = None

    def has(self, name: str) -> bool:
        return name in self.entries

    def read(self, name: str) -> Stored:
        return self.entries[name]

    def write(self, name: str, tensors: Mapping[str, Tensor], facts: Any = None) -> None:
        copies = {key: tensor.detach().to("cpu", copy=True).contiguous() for key, tensor in tensors.items()}
        self.entries[name] = copies, copy.deepcopy(facts)
        if self.on_write:
            self.on_write()


class FolderStore(Store):
    """A file for each entry."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def has(self, name: str) -> bool:
        return self._path(name).is_file()

    def read(self, name: str) -> Stored:
        return read_tensors(self._path(name))

    def write(self, name: str, tensors: Mapping[str, Tensor], facts: Any = None) -> None:
        write_tensors(self._path(name), tensors, facts)
