"""The files of a run folder, and whether they are whole."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from recbole_fairness.errors import UserError
from recbole_fairness.files import MANIFEST, FolderKind
from recbole_fairness.formats.upgrades import RETIRED_LISTS

FORMAT = 1

CONFIG, RESULTS, REPORT = "config.yaml", "results.json", "report.html"
LOG, TENSORBOARD = "run.log", "tensorboard"
MODEL, MEASURES, PER_USER = "model.safetensors", "measures.json", "per_user.csv"
DATA_FACTS, DATA = "data.json", "data.safetensors"

_RUN = FolderKind(
    noun="run", format=FORMAT, needed=(CONFIG, RESULTS, MODEL, DATA, DATA_FACTS), optional=(RETIRED_LISTS,)
)


@dataclass(frozen=True)
class RunFiles:
    path: Path

    @classmethod
    def finished(cls, path: Path) -> Self:
        """A finished run, with every file that serving needs as it was written."""
        folder = cls(path)
        folder.check_is_run()
        if not folder.is_finished:
            raise UserError(
                f"The run {path} is unfinished, or its {MANIFEST} is gone. Try: recbole-fair --resume {path}"
            )
        _RUN.check(path)
        return folder

    def check_is_run(self) -> None:
        if not any(self.has(name) for name in (CONFIG, MANIFEST)):
            reason = f"it has no {CONFIG}" if self.path.exists() else "it does not exist"
            raise UserError(f"{self.path} is not a run folder: {reason}.")
        for name in filter(self.has, (MANIFEST, RESULTS, DATA_FACTS)):
            _RUN.check_format(self.path, name)

    @property
    def is_finished(self) -> bool:
        return self.has(MANIFEST)

    def manifest(self) -> dict[str, Any]:
        """Empty for a run that is unfinished."""
        return self.json(MANIFEST) if self.is_finished else {}

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def json(self, name: str) -> dict[str, Any]:
        return _RUN.read_json(self.path, name)

    def finish(self) -> None:
        """Clear away what only an unfinished run needs, and seal the rest."""
        shutil.rmtree(self.path / "unfinished", ignore_errors=True)
        for leftover in self.path.rglob(".partial-*"):
            leftover.unlink()
        read_later = filter(self.has, (CONFIG, RESULTS, DATA_FACTS, PER_USER, MEASURES))
        tensor_files = sorted(self.path.rglob("*.safetensors"))
        _RUN.seal(self.path, [*(self.path / name for name in read_later), *tensor_files])
