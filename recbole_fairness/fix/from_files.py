"""The commands `audit`, `fit` and `apply`, from paths to paths."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import pandas as pd

from recbole_fairness.audit.results import Results
from recbole_fairness.data.by_id import Pairs, Ranked, Vectors
from recbole_fairness.data.columns import id_columns, matching
from recbole_fairness.data.pair_files import read_lists, read_pairs
from recbole_fairness.data.source import Source
from recbole_fairness.data.tables import check_file, read_chunks, read_table
from recbole_fairness.data.user_labels import UserTable
from recbole_fairness.data.vector_files import (
    VectorChunk,
    check_same_form,
    is_npz,
    read_vectors,
    vector_chunks,
    write_vectors,
)
from recbole_fairness.errors import UserError
from recbole_fairness.fix.applying import Application
from recbole_fairness.fix.carrying import carry_over, check_can_align, options_for
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.from_source import audit_source, check_inputs, fit_source
from recbole_fairness.fix.joining import Given, item_table, join
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.other_files import OtherFiles
from recbole_fairness.fix.storing import check_audit_folder, check_fix_folder, read_fix, write_audit, write_fix
from recbole_fairness.fix.summary import Summary
from recbole_fairness.methods.base import Target
from recbole_fairness.methods.decoy_key import key_in
from recbole_fairness.progress import Progress
from recbole_fairness.settings import split_commas


@dataclass(frozen=True, kw_only=True)
class Files:
    """A command's input files, named as their flags are. Reading one adds to `notes`."""

    users: Path | None
    vectors: Path | None = None
    item_vectors: Path | None = None
    lists: Path | None = None
    candidates: Path | None = None
    seen: Path | None = None
    test: Path | None = None
    items: Path | None = None
    base_vectors: Path | None = None
    base_lists: Path | None = None
    earlier: Sequence[Path] = ()
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def named_in(cls, flags: Mapping[str, Any]) -> Self:
        return cls(**{own.name: flags[own.name] for own in fields(cls) if own.name in flags})

    @property
    def name(self) -> str:
        return " and ".join(path.name for path in (self.vectors, self.lists, self.candidates) if path)

    @property
    def paths(self) -> list[Path]:
        return [*(value for value in vars(self).values() if isinstance(value, Path)), *self.earlier]

    def check_output(self, output: Path) -> None:
        if output.exists() and any(path.exists() and path.samefile(output) for path in self.paths):
            raise UserError(f"{output} is one of the inputs. Choose another --output.")

    def check_has_labels_for(self, fix: FittedFix) -> None:
        reading = [name for name, stage in fix.chain.stages.items() if not stage.is_label_free]
        if reading and self.users is None:
            raise UserError(f"{reading[0]} reads each user's label, so give --users. blind and blind_lists read none.")

    def read_users(self, columns: dict[str, str]) -> UserTable:
        assert self.users is not None
        return UserTable.read(self.users, columns, self.encoding, self.notes)

    def read_vectors(self, path: Path | None, role: str = "user") -> Vectors | None:
        return read_vectors(path, role, self.encoding, self.notes) if path else None

    def read_pairs(self, path: Path | None) -> Pairs | None:
        return read_pairs(path, None, self.encoding, self.notes) if path else None

    def read_lists(self, path: Path | None) -> Ranked | None:
        return read_lists(path, self.encoding, self.notes) if path else None

    def read_candidates(self) -> Ranked | None:
        if self.candidates is None:
            return None
        return read_pairs(self.candidates, "score", self.encoding, self.notes).ranked(self.notes)

    def read_given(self, options: Options, attribute: str) -> Given:
        for path in self.paths:
            check_file(path)
        of_items = read_table(self.items, partial(id_columns, "item"), self.encoding) if self.items else None
        return Given(
            name=self.name,
            users=self.read_users(options.columns(split_commas(attribute))),
            vectors=self.read_vectors(self.vectors),
            ranked=self.read_lists(self.lists) or self.read_candidates(),
            items=self.read_vectors(self.item_vectors, "item"),
            seen=self.read_pairs(self.seen),
            test=self.read_pairs(self.test),
            item_table=item_table(of_items, options, str(self.items), self.notes),
        )

    def read_source(self, options: Options, attribute: str) -> Source:
        return join(self.read_given(options, attribute), options, self.notes)

    def read_others(self) -> OtherFiles:
        base = {
            f"the base {self.base_vectors}": self.read_vectors(self.base_vectors),
            f"the base's lists {self.base_lists}": self.read_lists(self.base_lists),
        }
        earlier = {str(path): self._read_release(path) for path in self.earlier}
        return OtherFiles(base={name: rows for name, rows in base.items() if rows}, earlier=earlier)

    def _read_release(self, path: Path) -> Vectors | Ranked:
        holds_lists = self.vectors is None or (self.lists is not None and self._has_item_column(path))
        if holds_lists:
            return read_lists(path, self.encoding, self.notes)
        return read_vectors(path, "user", self.encoding, self.notes)

    def _has_item_column(self, path: Path) -> bool:
        if is_npz(path):
            return False
        first = next(read_chunks(path, partial(id_columns, "user"), self.encoding))
        return bool(matching([str(name) for name in first.columns], "item", None))


def audit_files(
    files: Files, attribute: str, settings: Mapping[str, Any], *, output: Path | None, overwrite: bool
) -> Results:
    options = Options.of_files(settings)
    if options.chain:
        raise UserError("audit applies no debiaser. Use 'recbole-fair fit'.")
    if options.label_share != 1:
        raise UserError("--label_share is the share of the labels that a debiaser gets, so it goes with fit.")
    if output:
        check_audit_folder(output, overwrite)
    given = files.read_given(options, attribute)
    if given.ranked and "list_length" not in settings:
        options = Options.of_files({**settings, "list_length": given.ranked.items.shape[1]})
    source, others = join(given, options, files.notes, is_audit=True), files.read_others()
    alone = [audit_source(options, own, others, Progress(True)).results for own in _wider_than(source, given, options)]
    findings = audit_source(options, source, others, Progress(True), alone)
    if output:
        write_audit(output, findings, overwrite)
    return findings.results


def _wider_than(both: Source, given: Given, options: Options) -> list[Source]:
    """The vectors alone and the lists alone, where they have users that the other lacks."""
    if not (given.vectors and given.ranked):
        return []
    bare = options.model_copy(update={"item_attribute": None, "item_target": None})
    parts = replace(given, ranked=None), replace(given, vectors=None)
    return [join(part, bare, [], is_audit=True) for part in parts if len(part.ids) > both.n_users]


def fit_files(files: Files, attribute: str, settings: Mapping[str, Any], *, output: Path, overwrite: bool) -> Results:
    options = Options.of_files(settings)
    check_inputs(options, has_vectors=files.vectors is not None, has_item_vectors=files.item_vectors is not None)
    check_fix_folder(output, overwrite)
    fix = fit_source(
        options, files.read_source(options, attribute), Progress(True), audit=True, earlier_key=key_in(output)
    )
    write_fix(output, fix, overwrite)
    assert fix.findings is not None
    return fix.findings.results


def carry_files(
    previous: Path,
    noise: float,
    files: Files,
    attribute: str,
    settings: Mapping[str, Any],
    *,
    output: Path,
    overwrite: bool,
) -> Results:
    fix = read_fix(previous)
    options = options_for(fix, settings, split_commas(attribute))
    has = {"has_vectors": files.vectors is not None, "has_item_vectors": files.item_vectors is not None}
    check_can_align(fix, **has)
    check_inputs(options, **has)
    check_fix_folder(output, overwrite)
    carried = carry_over(fix, options, files.read_source(options, attribute), noise, Progress(True))
    write_fix(output, carried, overwrite)
    assert carried.findings is not None
    return carried.findings.results


def application_for(folder: Path, files: Files) -> Application:
    fix = read_fix(folder)
    files.check_has_labels_for(fix)
    users = None
    if files.users and fix.chain.is_blind:
        files.notes.append(f"This fix reads no labels, so {files.users} is not used.")
    elif files.users:
        users = files.read_users(fix.options.columns(list(fix.facts.labellings)))
    return Application(fix=fix, users=users, notes=files.notes)


def move_file(
    use: Application,
    source: Path,
    output: Path,
    encoding: str | None,
    before_keeping: Callable[[Summary], object] = lambda summary: None,
    *,
    order: Sequence[str] = (),
) -> Summary:
    """Stream one file of vectors through a fix. If `before_keeping` raises, nothing is written."""
    summaries = []

    def moved() -> Iterator[VectorChunk]:
        for chunk in vector_chunks(source, "user", encoding, order):
            yield replace(chunk, values=use.vectors(chunk))
        summaries.append(use.finish(source))
        before_keeping(summaries[0])

    write_vectors(output, source, moved())
    return summaries[0]


def apply_to_vectors(folder: Path, files: Files, output: Path, *, strict: bool) -> list[str]:
    """Returns the account of who got which protection."""
    assert files.vectors is not None
    check_same_form(files.vectors, output)
    use = application_for(folder, files)
    account: list[str] = []

    def conclude(summary: Summary) -> None:
        account.extend(summary.conclude(use.fix, Target.VECTORS, strict=strict))

    move_file(use, files.vectors, output, files.encoding, conclude)
    return account


def apply_to_candidates(folder: Path, files: Files, k: int | None, *, strict: bool) -> tuple[pd.DataFrame, list[str]]:
    """Returns the lists, and the account of who got which protection."""
    use = application_for(folder, files)
    ranked = files.read_candidates()
    assert ranked is not None
    length = use.fix.options.list_length if k is None else k
    lists = use.lists(ranked, files.read_pairs(files.seen), length)
    return lists, use.finish(files.candidates).conclude(use.fix, Target.SCORES, strict=strict)
