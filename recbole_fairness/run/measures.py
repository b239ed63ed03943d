"""Finished measurements by the hash of their inputs, so that resumed and derived runs skip them."""

import contextlib
import json
import time
from collections import UserDict
from pathlib import Path
from typing import Any

from recbole_fairness.files import write_json
from recbole_fairness.methods import supervision
from recbole_fairness.run.folder import MEASURES, RunFolder
from recbole_fairness.tensors import digest


class MeasureStore(UserDict[str, Any]):
    """Kept in the run folder. A grid's cells also share a folder, with one file for each result."""

    def __init__(self, folder: RunFolder, base: RunFolder | None, shared: Path | None) -> None:
        super().__init__()
        self.path, self.shared = folder.path / MEASURES, shared
        self._saved_at = time.monotonic()
        for source in filter(None, (base, folder)):
            if source.has(MEASURES):
                self.data |= source.json(MEASURES)

    def __contains__(self, key: object) -> bool:
        if key not in self.data and self.shared and (path := self.shared / f"{key}.json").is_file():
            with contextlib.suppress(ValueError, TypeError):  # what is damaged is measured again
                value, checksum = json.loads(path.read_bytes())
                self.data |= {str(key): value} if checksum == digest(key, value) else {}
        return key in self.data

    def __setitem__(self, key: str, value: Any) -> None:
        self.data[key] = value
        if time.monotonic() - self._saved_at >= supervision.SECONDS_BETWEEN_SAVES:
            self.save()
        if self.shared:
            self.shared.mkdir(0o700, exist_ok=True)  # an attack's hits give the labels away
            write_json(self.shared / f"{key}.json", [value, digest(key, value)], indent=None)

    def save(self) -> None:
        write_json(self.path, self.data, indent=None)
        self._saved_at = time.monotonic()
