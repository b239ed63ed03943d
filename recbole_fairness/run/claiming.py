"""Claiming a folder to write to."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from recbole_fairness.errors import UserError, caution
from recbole_fairness.files import LOCK, MANIFEST, check_writable, empty_folder, file_hash, replace_folder, write_json
from recbole_fairness.run.folder import CONFIG, LOG, RunFolder

_REPLACES = "replaces.json"


def is_unused(path: Path) -> bool:
    return not path.exists() or (
        path.is_dir() and all(entry.name.startswith((LOCK, ".partial-", _REPLACES)) for entry in path.iterdir())
    )


def check_output(path: Path, overwrite: bool) -> None:
    if is_unused(path):
        return None if path.exists() else check_writable(path)
    folder = RunFolder(path)
    if not (folder.has(CONFIG) and (folder.has(LOG) or folder.has(MANIFEST))):
        raise UserError(
            f"{path} exists and is not a run folder, so it will not be replaced. Choose another --output_dir."
        )
    if not overwrite:
        resume = "" if folder.is_finished else f", --resume {path} to finish it"
        raise UserError(
            f"The run folder {path} exists. Use another --output_dir{resume}, or --overwrite to replace it."
        )
    if Path.cwd().is_relative_to(path.resolve()):
        raise UserError(f"{path} holds the working directory, so it cannot be replaced.")
    check_writable(path)


def new_folder(stem: Path) -> Path:
    """Create `stem`, or `stem-2` and so on. Creating is atomic, so two runs never get the same one."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        path = stem if number == 1 else stem.with_name(f"{stem.name}-{number}")
        try:
            path.mkdir()
        except FileExistsError:
            continue
        return path
    raise AssertionError


def dated_folder(*parts: str) -> Path:
    return new_folder(Path("runs", "-".join([f"{datetime.now():%Y%m%d-%H%M%S}", *parts])))


def stand_in_for(target: Path) -> Path:
    """A folder for the run that is to replace `target`, which stays whole until then. The caller holds its lock."""
    target = target.resolve()
    path = new_folder(target.with_name(f"{target.name}.new"))
    write_json(path / _REPLACES, {"name": target.name, "state": _state_of(target)})
    return path


@contextmanager
def undone_if_refused(path: Path, *, keep_folder: bool) -> Iterator[None]:
    """For a folder that was empty. A run that its settings rule out cannot be resumed, so nothing of it is kept."""
    try:
        yield
    except UserError:
        empty_folder(path)
        if not keep_folder:
            shutil.rmtree(path)
        raise


def _state_of(path: Path) -> list[str]:
    return [file_hash(path / name) for name in (CONFIG, MANIFEST) if (path / name).is_file()]


def to_be_replaced(path: Path) -> Path | None:
    """The run whose place the one in `path` is to take, unless that has changed since."""
    if not (path / _REPLACES).is_file():
        return None
    facts = RunFolder(path).json(_REPLACES)
    target = path.with_name(Path(facts["name"]).name)
    if target == path or _state_of(target) == facts["state"] or is_unused(target):
        return None if target == path else target
    caution(f"{target} has changed since this run was started to replace it. Both stay as they are.")
    return None


def take_place(path: Path, target: Path) -> None:
    replace_folder(path, target, private=True)
    (target / _REPLACES).unlink()
