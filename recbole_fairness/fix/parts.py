"""`apply` on a folder of Parquet parts, one part at a time, here or on Dask.

Finished parts gather in a folder beside the output, which takes the output's name only when all are there. So a job
that was killed leaves nothing that looks complete, and a second call goes on with the parts that are missing.
"""

import contextlib
import functools
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from recbole_fairness import __version__
from recbole_fairness.audit.refusals import clear
from recbole_fairness.data.by_id import Pairs
from recbole_fairness.data.pair_files import pair_chunks, pairs_of, read_pairs
from recbole_fairness.data.parquet_folders import count_rows, filled_parts_of, parts_of
from recbole_fairness.data.spreading import as_in, by_hash, spread
from recbole_fairness.data.user_labels import about_labels_in_paths
from recbole_fairness.data.writing import write_table
from recbole_fairness.errors import UserError
from recbole_fairness.files import (
    MANIFEST,
    check_writable,
    file_hash,
    locked,
    replace_folder,
    write_json,
    write_text,
)
from recbole_fairness.fix.applying import Application
from recbole_fairness.fix.chain import OUTPUT_OF
from recbole_fairness.fix.cluster import Workers, run_on_cluster
from recbole_fairness.fix.from_files import Files, application_for, move_file
from recbole_fairness.fix.serving import check_history
from recbole_fairness.fix.storing import read_fix
from recbole_fairness.fix.summary import Summary, check_no_user_twice
from recbole_fairness.methods.base import Target
from recbole_fairness.progress import Progress
from recbole_fairness.settings import Record
from recbole_fairness.tensors import digest

_MARK, _SUCCESS, _WORK = "_recbole_fair.json", "_SUCCESS", "_receipts"
_CANDIDATES_A_PART = 1_000_000


class _Receipt(Record):
    """Written after its part."""

    inputs: str
    output: str
    """A hash of the part as it was written."""
    summary: Summary


@dataclass(frozen=True, kw_only=True)
class _Job:
    """What all parts share."""

    fix: Path
    fix_hash: str
    users: Path | None
    preferences: Path | None
    encoding: str | None
    k: int | None
    columns: tuple[str, ...]
    """Of vectors, in the order of the first part. Empty for candidates."""
    state: str
    """A hash of the files that decide every part."""


@dataclass(frozen=True, kw_only=True)
class _Part:
    job: _Job
    source: Path
    seen: Path | None
    inputs: str
    """A hash of all that decides the output."""
    target: Path
    receipt: Path

    @property
    def row_hashes(self) -> Path:
        return self.receipt.with_suffix(".npy")

    def finished(self) -> Summary | None:
        with contextlib.suppress(OSError, ValueError):
            receipt = _Receipt.model_validate_json(self.receipt.read_bytes())
            is_whole = (receipt.inputs, receipt.output) == (self.inputs, file_hash(self.target))
            return receipt.summary if is_whole and self.row_hashes.exists() else None
        return None


def _state_of(*paths: Path | None) -> str:
    files = [file for path in filter(None, paths) for file in (parts_of(path) if path.is_dir() else [path])]
    return digest([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])


@functools.lru_cache(1)
def _application(job: _Job) -> Application:
    """A worker opens the fix and the labels once for each job. Only all parts together can be refused."""
    files = Files(users=job.users, preferences=job.preferences, encoding=job.encoding)
    fix = read_fix(job.fix)
    if fix.chain.hash != job.fix_hash:
        raise UserError(f"{job.fix} has been replaced while it was applied. Run the command again.")
    return application_for(fix, files, strict=False)


def _apply_to_part(part: _Part) -> Summary:
    use, job = _application(part.job).afresh(), part.job
    seen = None
    if part.seen:
        seen = read_pairs(part.seen, None, None, use.notes) if part.seen.exists() else Pairs.none()
        seen = replace(seen, where="the seen items")
    if job.columns:
        summary = move_file(use, part.source, seen, part.target, order=job.columns)
    else:
        pairs = pairs_of(pair_chunks(part.source, None), "score", "the candidates", use.notes)
        write_table(part.target, use.lists(pairs.ranked(use.notes), seen, job.k))
        summary = use.finish("the candidates")
    np.save(part.row_hashes, np.concatenate([np.zeros((0, 2), np.int64), *use.row_hashes]))
    write_json(part.receipt, _Receipt(inputs=part.inputs, output=file_hash(part.target), summary=summary).as_json())
    return summary


def check_parts_output(output: Path, inputs: Sequence[Path]) -> None:
    """For the output, and for the folder in which it gathers."""
    check_writable(output := output.resolve())
    for path, mark in ((output, _MARK), (_unfinished(output), _WORK)):
        is_free = not path.exists() or (path.is_dir() and not any(path.iterdir()))
        if not (is_free or (path / mark).exists()):
            raise UserError(f"{path} exists and was not written by apply, so it will not be replaced.")
        for given in map(Path.resolve, inputs):
            if path.is_relative_to(given) or given.is_relative_to(path):
                raise UserError(f"{path} and the input {given} lie one inside the other. Choose another --output.")


def _unfinished(output: Path) -> Path:
    return output.with_name(f"{output.name}.unfinished")


def apply_to_parts(
    folder: Path,
    files: Files,
    output: Path,
    workers: Workers,
    *,
    strict: bool,
    k: int | None = None,
    before_keeping: Callable[[], object] = lambda: None,
) -> list[str]:
    """Returns the account of who got which protection."""
    use, target = (
        application_for(read_fix(folder), files, strict=strict),
        Target.VECTORS if files.vectors else Target.SCORES,
    )
    if files.vectors:
        check_history(use.fix, has_history=files.seen is not None)
    check_parts_output(output, [folder, *files.paths])
    clear([], [], about_labels_in_paths(files.vectors, use.fix.facts.labellings), strict=strict)
    if strict:  # before the long work
        clear(use.fix.facts.concerns, [OUTPUT_OF[target]], strict=True)
    output = output.resolve()
    unfinished = _unfinished(output)
    with locked(unfinished):
        unfinished.mkdir(exist_ok=True)
        (unfinished / _WORK).mkdir(0o700, exist_ok=True)  # it holds histories, and unprotected candidates
        try:
            with Progress(True).task("Sorting the rows by user"):
                parts = _parts(folder.resolve(), use.fix.chain.hash, files, unfinished, k)
            summaries = {part: part.finished() for part in parts}
            summaries |= dict(_run([part for part in parts if summaries[part] is None], workers, unfinished))
            summary = Summary.of_parts([*filter(None, summaries.values())])
            summary.notes += check_no_user_twice(
                np.concatenate([np.load(part.row_hashes) for part in parts]), files.name
            )
            account = use.conclude(summary, target)
        except UserError:
            shutil.rmtree(unfinished)
            raise
        before_keeping()
        _publish(unfinished, {part.target for part in parts}, output, account)
    return account


def _parts(fix: Path, fix_hash: str, files: Files, unfinished: Path, k: int | None) -> list[_Part]:
    """Vectors keep their parts. Candidates are dealt out anew, since a user's may lie in several."""
    work = unfinished / _WORK
    for name in ("seen", "candidates"):
        shutil.rmtree(work / name, ignore_errors=True)
    columns: tuple[str, ...] = ()
    if files.vectors:
        paths, schema = filled_parts_of(files.vectors.resolve())
        columns = tuple(schema.names)
        sources = {path.relative_to(files.vectors.resolve()): path for path in paths}
        part_of = as_in(paths) if files.seen else None
    else:
        assert files.candidates is not None
        count = 1 + count_rows(files.candidates) // _CANDIDATES_A_PART
        spread(files.candidates, None, part_of := by_hash(count), work / "candidates")
        sources = {Path(f"part-{number:05}.parquet"): work / "candidates" / str(number) for number in range(count)}
    if files.seen and part_of:
        spread(files.seen, files.encoding, part_of, work / "seen")
    users, preferences = (path.resolve() if path else None for path in (files.users, files.preferences))
    state = digest(__version__, file_hash(fix / MANIFEST), _state_of(users, preferences, files.seen, files.candidates))
    job = _Job(
        fix=fix,
        fix_hash=fix_hash,
        users=users,
        preferences=preferences,
        encoding=files.encoding,
        k=k,
        columns=columns,
        state=state,
    )
    return [
        _Part(
            job=job,
            source=source,
            seen=work / "seen" / str(number) if files.seen else None,
            inputs=digest(state, files.encoding, k, columns, _state_of(source if columns else None)),
            target=unfinished / name,
            receipt=work / f"{digest(str(name))}.json",
        )
        for number, (name, source) in enumerate(sources.items())
        if source.exists()
    ]


def _run(parts: list[_Part], workers: Workers, unfinished: Path) -> Iterator[tuple[_Part, Summary]]:
    with Progress(True).task(f"Protecting {len(parts):,} parts") as advance, contextlib.ExitStack() as stack:
        results: Iterator[tuple[_Part, Summary | None]] = ((part, _apply_to_part(part)) for part in parts)
        if workers.are_wanted and parts:
            results = run_on_cluster(
                stack.enter_context(workers.client(threads=1, shared=unfinished)), _apply_to_part, parts
            )
        for done, (part, summary) in enumerate(results, 1):
            if summary is None:
                raise OSError(f"{part.source} ends every worker that takes it")
            advance(done, len(parts))
            yield part, summary


def _publish(unfinished: Path, targets: set[Path], output: Path, account: list[str]) -> None:
    """An earlier call may have left parts of another input, or half-written ones."""
    for path in [path for path in unfinished.rglob("*") if path.is_file()]:
        if path not in targets:
            path.unlink()
    write_json(unfinished / _MARK, {"version": __version__, "protection": account})
    replace_folder(unfinished, output)
    shutil.rmtree(output / _WORK, ignore_errors=True)
    write_text(output / _SUCCESS, "")
