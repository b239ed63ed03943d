"""The commands `audit`, `fit` and `apply`, from paths to paths."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from recbole_fairness.audit.results import Results
from recbole_fairness.data.by_id import Gap, Keep, Pairs, Ranked, Vectors
from recbole_fairness.data.columns import id_columns, matching
from recbole_fairness.data.groups import enough_labels
from recbole_fairness.data.hidden import Hidden, variant_named
from recbole_fairness.data.pair_files import read_lists, read_pairs
from recbole_fairness.data.preferences import Preferences
from recbole_fairness.data.tables import check_file, read_chunks, read_table
from recbole_fairness.data.user_labels import UserTable, about_labels_in_paths
from recbole_fairness.data.vector_files import (
    VectorChunk,
    check_same_form,
    is_npz,
    read_vectors,
    vector_chunks,
    write_vectors,
)
from recbole_fairness.errors import UserError, caution, without_examples
from recbole_fairness.files import check_writable
from recbole_fairness.fix.applying import Application
from recbole_fairness.fix.findings import OtherFiles
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.from_recommender import audit_preferences, audit_recommender, check_inputs, fit_recommender
from recbole_fairness.fix.joining import item_table, join
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.serving import check_history
from recbole_fairness.fix.storing import Page, check_audit_folder, check_fix_folder, write_audit, write_fix
from recbole_fairness.fix.summary import Summary
from recbole_fairness.methods.base import Target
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
    preferences: Path | None = None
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
    def has_parts(self) -> bool:
        return any(path.is_dir() for path in (self.vectors, self.lists, self.candidates) if path)

    @property
    def paths(self) -> list[Path]:
        return [*(value for value in vars(self).values() if isinstance(value, Path)), *self.earlier]

    def check_output(self, output: Path, fix: Path) -> None:
        """Before any long work. `fix` is the folder of the fix or the series."""
        if output.exists() and any(path.exists() and path.samefile(output) for path in self.paths):
            raise UserError(f"{output} is one of the inputs. Choose another output.")
        for folder in (fix, *filter(Path.is_dir, self.paths)):
            if output.resolve().is_relative_to(folder.resolve()):
                raise UserError(f"{output} lies inside {folder}, which it would damage. Choose another output.")
        check_writable(output)

    def check_has_labels_for(self, fix: FittedFix) -> None:
        reading = [name for name, stage in fix.chain.stages.items() if not stage.label_use.is_free]
        if reading and self.users is None:
            raise UserError(f"{reading[0]} reads each user's label, so give --users. blind and blind_lists read none.")

    def read_users(self, columns: dict[str, str]) -> UserTable:
        assert self.users is not None
        return UserTable.read(self.users, columns, self.encoding, self.notes)

    def read_vectors(self, path: Path | None, role: str = "user", keep: Keep = None) -> Vectors | None:
        return read_vectors(path, role, self.encoding, self.notes, keep) if path else None

    def read_pairs(self, path: Path | None, keep: Keep = None) -> Pairs | None:
        return read_pairs(path, None, self.encoding, self.notes, keep) if path else None

    def read_lists(self, path: Path | None, keep: Keep = None) -> Ranked | None:
        return read_lists(path, self.encoding, self.notes, keep) if path else None

    def read_candidates(self, keep: Keep = None) -> Ranked | None:
        if self.candidates is None:
            return None
        return read_pairs(self.candidates, "score", self.encoding, self.notes, keep).ranked(self.notes)

    def read_tables(self, options: Options, attribute: str, whole: bool = False) -> dict[str, Any]:
        """As `join` takes them. Of a folder of parts only a sample, unless the fix must know each user of its fit."""
        for path in self.paths:
            check_file(path)
        users, keep = self.read_users(options.columns(split_commas(attribute))), None
        if self.has_parts and options.serves_anyone and not whole:
            keep = users.sample(options.audit_users)
        if keep:
            everyone, users = len(users.values), replace(users, values=users.values[keep(users.values.index)])
            self.notes.append(
                f"All figures, and any fit, are of a sample of {len(users.values):,} of the {everyone:,} users in "
                f"{self.users}. See --audit_users."
            )
        of_items = read_table(self.items, partial(id_columns, "item"), self.encoding) if self.items else None
        return {
            "name": self.name,
            "users": users,
            "vectors": self.read_vectors(self.vectors, keep=keep),
            "ranked": self.read_lists(self.lists, keep) or self.read_candidates(keep),
            "items": self.read_vectors(self.item_vectors, "item"),
            "seen": self.read_pairs(self.seen, keep),
            "test": self.read_pairs(self.test, keep),
            "item_table": item_table(of_items, options, str(self.items), self.notes),
        }

    def read_base(self, options: Options, attribute: str, whole: bool = False) -> Recommender:
        """For a fix, whose own notes name no user. So they are shown here, with their examples."""
        with Progress(True).task("Reading the files"):
            base = join(options=options, notes=self.notes, **self.read_tables(options, attribute, whole))
        for note in self.notes:
            if note != without_examples(note):
                caution(note)
        return base

    def check_serve(self, options: Options) -> None:
        check_inputs(
            options,
            has_vectors=self.vectors is not None,
            has_item_vectors=self.item_vectors is not None,
            has_seen=self.seen is not None,
        )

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
    files: Files, attribute: str, settings: Mapping[str, Any], page: Page, *, output: Path | None, overwrite: bool
) -> Results:
    options = Options.of_files(settings)
    if options.chain:
        raise UserError("audit applies no debiaser. Use 'recbole-fair fit'.")
    if options.label_share != 1:
        raise UserError("--label_share is the share of the labels that a debiaser gets, so it goes with fit.")
    if output:
        check_audit_folder(output, overwrite)
    with Progress(True).task("Reading the files"):
        tables = files.read_tables(options, attribute)
    if tables["ranked"] and "list_length" not in settings:
        options = Options.of_files({**settings, "list_length": tables["ranked"].items.shape[1]})
    base, others = join(options=options, notes=files.notes, **tables), files.read_others()
    for folder in (files.vectors, files.lists):
        base.population.mismatches.extend(about_labels_in_paths(folder, base.population.labellings))
    parts = [base, *_wider_than(base, tables, options)]
    preferences = _preferences_in(files, base)
    if preferences:
        parts = [_of_those_who_hide(own, preferences) for own in parts]
    alone = [audit_recommender(options, own, others, Progress(True)) for own in parts[1:]]
    results = audit_recommender(options, parts[0], others, Progress(True), alone=alone)
    results.opt_in = audit_preferences(options, base, preferences) if preferences else None
    if output:
        write_audit(output, results, options.for_files(), overwrite, page)
    return results


def _wider_than(both: Recommender, tables: dict[str, Any], options: Options) -> list[Recommender]:
    """The vectors alone and the lists alone, where they have users that the other lacks."""
    if not (tables["vectors"] and tables["ranked"]):
        return []
    bare = options.model_copy(update={"item_attribute": None, "item_target": None})
    return [
        join(options=bare, notes=[], **{key: table for key, table in tables.items() if key != other})
        for kept, other in (("vectors", "ranked"), ("ranked", "vectors"))
        if len(tables[kept].ids) > both.population.n_users
    ]


def _preferences_in(files: Files, base: Recommender) -> Preferences | None:
    if files.preferences is None:
        return None
    names = list(base.population.attributes)
    sets = (own for count in range(len(names) + 1) for own in itertools.combinations(names, count))
    preferences = Preferences.read(
        files.preferences, files.encoding, partial(variant_named, variants=[*map(Hidden.of, sets)])
    )
    absent = Gap.of(
        preferences.ids, pd.Index(base.population.user_ids), "users", preferences.where, base.population.sizes.name
    )
    base.population.warnings.extend(absent.notes("Their rows are not used."))
    return preferences


def _of_those_who_hide(base: Recommender, preferences: Preferences) -> Recommender:
    choices = preferences.of(pd.Index(base.population.user_ids), Hidden.of(base.population.attributes))
    attributes = {name: own.known_for(choices.hiding(name)) for name, own in base.population.attributes.items()}
    for name, attribute in attributes.items():
        if not enough_labels(attribute):
            raise UserError(f"Too few users hide {name} to judge them: {attribute.sizes}.")
    return base.with_population(attributes=attributes).sample(np.flatnonzero(choices.hiding()))


def fit_files(
    files: Files,
    attribute: str,
    settings: Mapping[str, Any],
    page: Page,
    *,
    output: Path,
    overwrite: bool,
    strict: bool,
) -> FittedFix:
    options = Options.of_files(settings)
    files.check_serve(options)
    check_fix_folder(output, overwrite, strict=strict)
    fix = fit_recommender(options, files.read_base(options, attribute), Progress(True), audit=True)
    write_fix(output, fix, overwrite, page, strict=strict)
    return fix


def application_for(fix: FittedFix, files: Files, *, strict: bool) -> Application:
    files.check_has_labels_for(fix)
    users = None
    if files.users and fix.chain.is_blind:
        files.notes.append(f"This fix reads no labels, so {files.users} is not used.")
    elif files.users:
        users = files.read_users(fix.options.columns(list(fix.facts.labellings)))
    preferences = Application.preferences_for(fix, files.preferences, files.encoding)
    use = Application(fix=fix, users=users, strict=strict, preferences=preferences, notes=files.notes)
    if files.item_vectors:
        use.check_model(read_vectors(files.item_vectors, "item", files.encoding, files.notes))
    else:
        use.must_know_model = fix.facts.must_know_model
    return use


def move_file(
    use: Application,
    source: Path,
    seen: Pairs | None,
    output: Path,
    *,
    encoding: str | None = None,
    before_keeping: Callable[[Summary], object] = lambda summary: None,
    order: Sequence[str] = (),
) -> Summary:
    """Stream one file of vectors through a fix. If `before_keeping` raises, nothing is written."""
    summaries = []

    def moved() -> Iterator[VectorChunk]:
        for chunk in vector_chunks(source, "user", encoding, order):
            yield replace(chunk, values=use.vectors(chunk, seen))
        summaries.append(use.finish(source))
        before_keeping(summaries[0])

    write_vectors(output, source, moved())
    return summaries[0]


def apply_to_vectors(fix: FittedFix, files: Files, output: Path, *, strict: bool) -> list[str]:
    """Returns the account of who got which protection."""
    assert files.vectors is not None
    check_same_form(files.vectors, output)
    check_history(fix, has_history=files.seen is not None)
    use, account = application_for(fix, files, strict=strict), list[str]()

    def conclude(summary: Summary) -> None:
        account.extend(use.conclude(summary, Target.VECTORS))

    move_file(
        use, files.vectors, files.read_pairs(files.seen), output, encoding=files.encoding, before_keeping=conclude
    )
    return account


def apply_to_candidates(fix: FittedFix, files: Files, k: int | None, *, strict: bool) -> tuple[pd.DataFrame, list[str]]:
    """Returns the lists, and the account of who gets which protection."""
    use, ranked = application_for(fix, files, strict=strict), files.read_candidates()
    assert ranked is not None
    lists = use.lists(ranked, files.read_pairs(files.seen), k)
    return lists, use.conclude(use.finish(files.candidates), Target.SCORES)
