"""`apply` on a folder of Parquet parts, one part at a time, here or on Dask.

Finished parts gather in a folder beside the output, which takes the output's name only when all are there. So a job
that was killed leaves nothing that looks complete, and a second call goes on with the parts that are missing.
"""

import contextlib
import functools
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from recbole_fairness import __version__
from recbole_fairness.data.parquet_folders import filled_parts_of, parts_of
from recbole_fairness.errors import ProtectionLostError, UserError
from recbole_fairness.files import LOCK, MANIFEST, file_hash, locked, replace_folder, write_json, write_text
from recbole_fairness.fix.applying import Application
from recbole_fairness.fix.cluster import Workers, run_on_cluster
from recbole_fairness.fix.from_files import Files, application_for, move_file
from recbole_fairness.fix.storing import read_fix
from recbole_fairness.fix.summary import Summary
from recbole_fairness.methods.base import Target
from recbole_fairness.settings import Record
from recbole_fairness.tensors import digest

_MARK, _SUCCESS, _RECEIPTS = "_recbole_fair.json", "_SUCCESS", "_receipts"


class _Receipt(Record):
    """Written after its part."""

    inputs: str
    output: str
    """A hash of the part as it was written."""
    summary: Summary


@dataclass(frozen=True, kw_only=True)
class _Part:
    fix: Path
    users: Path | None
    encoding: str | None
    job: str
    """A hash of all that decides the output, but for the part itself."""
    columns: tuple[str, ...]
    """In the order of the first part."""
    source: Path
    target: Path
    receipt: Path

    @property
    def inputs(self) -> str:
        return digest(self.job, _state_of(self.source))

    def finished(self) -> Summary | None:
        with contextlib.suppress(OSError, ValueError):
            receipt = _Receipt.model_validate_json(self.receipt.read_bytes())
            return (
                receipt.summary if (receipt.inputs, receipt.output) == (self.inputs, file_hash(self.target)) else None
            )
        return None


def _state_of(path: Path) -> list[tuple[str, int, int]]:
    files = parts_of(path) if path.is_dir() else [path]
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


@functools.lru_cache(1)
def _application(fix: Path, users: Path | None, encoding: str | None, job: str) -> Application:
    """A worker opens the fix and the labels once for each job."""
    return application_for(fix, Files(users=users, encoding=encoding))


def _apply_to_part(part: _Part) -> Summary:
    inputs = part.inputs
    use = _application(part.fix, part.users, part.encoding, part.job).afresh()
    summary = move_file(use, part.source, part.target, part.encoding, order=part.columns)
    receipt = _Receipt(inputs=inputs, output=file_hash(part.target), summary=summary)
    write_json(part.receipt, receipt.as_json())
    return summary


def apply_to_parts(folder: Path, files: Files, output: Path, workers: Workers, *, strict: bool) -> list[str]:
    """Returns the account of who got which protection."""
    assert files.vectors is not None
    fix, source, output = read_fix(folder), files.vectors.resolve(), output.resolve()
    files.check_has_labels_for(fix)
    unfinished = output.with_name(f"{output.name}.unfinished")
    for path, mark in ((output, _MARK), (unfinished, _RECEIPTS)):
        _check_may_be_replaced(path, mark, [folder, *files.paths])
    parts = _parts(folder.resolve(), replace(files, vectors=source), unfinished)
    with locked(unfinished):
        (unfinished / _RECEIPTS).mkdir(exist_ok=True)
        summaries = {part: part.finished() for part in parts}
        missing = [part for part, summary in summaries.items() if summary is None]
        summaries |= dict(_run(missing, workers, unfinished))
        try:
            account = Summary.joined([*filter(None, summaries.values())]).conclude(fix, Target.VECTORS, strict=strict)
        except ProtectionLostError:
            shutil.rmtree(unfinished)
            raise
        _publish(unfinished, {part.target for part in parts}, output, account)
    (output / LOCK).unlink(missing_ok=True)
    return account


def _check_may_be_replaced(path: Path, mark: str, inputs: list[Path]) -> None:
    """For the output, and for the folder in which it gathers. `mark` is what apply leaves in it."""
    is_free = not path.exists() or (path.is_dir() and all(entry.name == LOCK for entry in path.iterdir()))
    if not (is_free or (path / mark).exists()):
        raise UserError(f"{path} exists and was not written by apply, so it will not be replaced.")
    for given in map(Path.resolve, inputs):
        if path.is_relative_to(given) or given.is_relative_to(path):
            raise UserError(f"{path} and the input {given} lie one inside the other. Choose another --output.")


def _parts(fix: Path, files: Files, unfinished: Path) -> list[_Part]:
    assert files.vectors is not None
    users = files.users.resolve() if files.users else None
    sources, schema = filled_parts_of(files.vectors)
    columns = tuple(schema.names)
    job = digest(__version__, file_hash(fix / MANIFEST), users and _state_of(users), files.encoding, columns)
    parts = []
    for source in sources:
        name = source.relative_to(files.vectors)
        receipt = unfinished / _RECEIPTS / f"{digest(str(name))}.json"
        parts.append(
            _Part(
                fix=fix,
                users=users,
                encoding=files.encoding,
                job=job,
                columns=columns,
                source=source,
                target=unfinished / name,
                receipt=receipt,
            )
        )
    return parts


def _run(parts: list[_Part], workers: Workers, unfinished: Path) -> Iterator[tuple[_Part, Summary]]:
    if not (workers.are_wanted and parts):
        yield from ((part, _apply_to_part(part)) for part in parts)
        return
    with workers.client(threads=1, shared=unfinished) as client:
        for part, summary in run_on_cluster(client, _apply_to_part, parts):
            if summary is None:
                raise OSError(f"{part.source} ends every worker that takes it")
            yield part, summary


def _publish(unfinished: Path, targets: set[Path], output: Path, account: list[str]) -> None:
    """An earlier call may have left parts of another input, or half-written ones."""
    for path in [path for path in unfinished.rglob("*") if path.is_file()]:
        if path not in targets and path.name != LOCK and path.parent.name != _RECEIPTS:
            path.unlink()
    write_json(unfinished / _MARK, {"version": __version__, "protection": account})
    replace_folder(unfinished, output)
    shutil.rmtree(output / _RECEIPTS, ignore_errors=True)
    write_text(output / _SUCCESS, "")
