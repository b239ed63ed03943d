"""Writing files and folders whole or not at all, one process at a time, and checking a stored folder."""

import contextlib
import glob
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from recbole_fairness import __version__
from recbole_fairness.errors import UserError

LOCK = ".lock"
MANIFEST = "manifest.json"

_Read = TypeVar("_Read")


def _beside(path: Path) -> Path:
    # The real name stays last, because writers choose their format by the suffix.
    return path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")


def check_writable(path: Path) -> None:
    """A file or folder is made beside its place and then renamed, so it is the parent that must allow it."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        return  # a pipe or a device
    path = path.resolve()
    parent = next(folder for folder in path.parents if folder.exists())
    if not parent.is_dir():
        raise UserError(f"{path} cannot be written, since {parent} is no folder.")
    if not os.access(parent, os.W_OK | os.X_OK):
        raise UserError(f"{path} cannot be written, since its parent {parent} is read-only. Name a folder inside it.")
    if path.exists() and (folder := next(filter(partial(_has_sealed, path), path.parents[:2]), None)):
        raise UserError(f"{path} is a part of {folder}, which writing it would damage. Choose another name.")
    if path.is_mount():
        raise UserError(f"{path} is a mount point, which cannot be replaced. Name something inside it.")


def _has_sealed(path: Path, folder: Path) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return path.relative_to(folder).as_posix() in [
            MANIFEST,
            *json.loads((folder / MANIFEST).read_bytes())["sha256"],
        ]
    return False


def clear_leftovers(path: Path) -> None:
    """Of a writer that was killed. The caller knows that no other is at work."""
    for leftover in path.parent.glob(f".partial-*-{glob.escape(path.name)}"):
        if re.fullmatch(rf"(\.partial-[0-9a-f]{{8}}-)+{re.escape(path.name)}", leftover.name):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()


@contextmanager
def whole_file(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has succeeded.

    An old file keeps its mode, a link stays a link, and a pipe or device is written into.
    """
    if path.exists() and not path.is_file():
        yield path
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = _beside(path)
    try:
        scratch.touch(0o600 if private or path.exists() else 0o666)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write does not say of what
        raise
    finally:
        scratch.unlink(missing_ok=True)


def _set_aside(path: Path) -> Path:
    return path.with_name(f".replaced-{path.name}")


def replace_folder(new: Path, path: Path, *, private: bool = False) -> None:
    """Move `new` to `path`. What stood there is deleted only after the move."""
    path = path.resolve()
    _put_back(path)
    if private:
        keep_private(new)
    if path.exists():
        if not private:
            shutil.copymode(path, new)
        path.rename(_set_aside(path))
    try:
        new.rename(path)
    finally:
        _put_back(path)


def _put_back(path: Path) -> None:
    """A folder that was set aside returns, unless another has taken its place."""
    if _set_aside(path).exists() and not path.exists():
        _set_aside(path).rename(path)
    shutil.rmtree(_set_aside(path), ignore_errors=True)


def finish_replacing(path: Path) -> None:
    """For a reader of a folder whose writer may have been killed between its two moves."""
    path = path.resolve()
    if path.name and _set_aside(path).exists():
        with locked(path, wait=-1):
            _put_back(path)


def read_whole(path: Path, read: Callable[[], _Read]) -> _Read:
    """Of a sealed folder that a writer may replace meanwhile: what `read` gives of the old one or of the new."""

    def state() -> tuple[int, int] | None:
        with suppress(OSError):
            facts = (path / MANIFEST).stat()
            return facts.st_ino, facts.st_mtime_ns
        return None

    while True:
        finish_replacing(path)
        before = state()
        try:
            found = read()
        except (UserError, OSError):
            if state() == before and (before or not _set_aside(path.resolve()).exists()):
                raise
            continue
        if state() == before:
            return found


@contextmanager
def whole_folder(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a scratch folder that takes the place of `path` once the block has succeeded."""
    check_writable(path := path.resolve())
    with locked(path, wait=-1):
        _put_back(path)
        clear_leftovers(path)
        scratch = _beside(path)
        scratch.mkdir(0o700 if private else 0o777)
        try:
            yield scratch
            replace_folder(scratch, path, private=private)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def keep_private(folder: Path) -> None:
    """For one that holds labels or histories: only its owner may read it."""
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o700 if path.is_dir() else 0o600)


def empty_folder(folder: Path) -> None:
    """All but a lock, which the caller holds."""
    for entry in folder.iterdir():
        if entry.is_dir():
            shutil.rmtree(entry)
        elif entry.name != LOCK:
            entry.unlink()


def write_bytes(path: Path, content: bytes, private: bool = False) -> None:
    with whole_file(path, private) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str, private: bool = False) -> None:
    write_bytes(path, text.encode(), private)


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def locked(path: Path, wait: float = 0) -> Iterator[None]:
    """Hold a folder for writing. The system releases the lock when its process dies, so a killed run can be resumed.

    The lock lies beside the folder, since some systems cannot move an open file. Where nothing can be written there,
    the folder cannot be moved either.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.with_name(f".{path.name}{LOCK}") if path.name and os.access(path.parent, os.W_OK) else path / LOCK
    try:
        lock = FileLock(file, mode=0o666).acquire(timeout=wait)  # other accounts may write there too
    except Timeout:
        raise UserError(f"Another process is writing {path}.") from None
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # filelock makes whoever waits on the deleted file try a new one
                file.unlink()


@dataclass(frozen=True, kw_only=True)
class FolderKind:
    """A kind of stored folder. Its manifest gives the format, and a checksum of each file that is read later."""

    noun: str
    format: int
    """The one that is written. Earlier ones are read too."""
    needed: Collection[str]
    """The files that every such folder has."""
    optional: Collection[str] = ()
    """Those that may be deleted, but not changed."""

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
            is_whole = file_hash(path) == expected if path.is_file() else name in self.optional
            if not is_whole:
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
