"""The one way to seal a stored folder, and to check it before it is opened."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recbole_fairness import __version__
from recbole_fairness.support.errors import UserError
from recbole_fairness.support.files import file_hash, write_json

MANIFEST = "manifest.json"


@dataclass(frozen=True, kw_only=True)
class FolderKind:
    """A kind of stored folder. Its manifest gives the format, and a checksum of each file that is read later."""

    noun: str
    format: int
    """The one that is written. Earlier ones are read too."""
    needed: Collection[str]
    """The files that every such folder has."""

    def seal(self, folder: Path, files: Iterable[Path]) -> None:
        """Write the manifest. It comes last, so a folder that has one is whole."""
        hashes = {path.relative_to(folder).as_posix(): file_hash(path) for path in files}
        write_json(folder / MANIFEST, {"format": self.format, "version": __version__, "sha256": hashes})

    def check(self, folder: Path) -> None:
        """Refuse a folder of a newer format, or one whose files are not as they were written."""
        self.check_format(folder, MANIFEST)
        hashes = self.read_json(folder, MANIFEST).get("sha256")
        if not isinstance(hashes, dict) or not set(self.needed) <= hashes.keys():
            raise self.damaged(folder, f"its {MANIFEST} does not list its files")
        for name, expected in hashes.items():
            path = folder / name
            if not path.is_file() or file_hash(path) != expected:
                raise self.damaged(folder, f"{name} is missing or has changed since it was written")

    def check_format(self, folder: Path, name: str) -> None:
        found = self.read_json(folder, name).get("format")
        if isinstance(found, int) and found > self.format:
            raise UserError(
                f"The {self.noun} {folder} has format {found}, which is newer than this release reads "
                f"({self.format}). Upgrade recbole-fairness."
            )

    def read_json(self, folder: Path, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((folder / name).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise self.damaged(folder, f"{name} cannot be read ({error})") from error

    def damaged(self, folder: Path, reason: str) -> UserError:
        return UserError(f"The {self.noun} {folder} is damaged: {reason}.")
