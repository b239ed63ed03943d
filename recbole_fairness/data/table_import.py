"""A user's own tables as a RecBole data set."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_fairness.data.atomic import to_numbers
from recbole_fairness.data.attributes import NO_VALUE, AttributeSpec, label_texts, make_attribute
from recbole_fairness.data.columns import find_column, id_column, matching, require_column
from recbole_fairness.data.importers import BREAKS, Imported
from recbole_fairness.data.known import usual_spec
from recbole_fairness.data.tables import TEXT, read_table
from recbole_fairness.data.values import number_texts, time_texts
from recbole_fairness.errors import UserError, check_limit, for_example, list_names


def constant_columns(
    columns: pd.DataFrame, ids: pd.Series, notes: list[str], whose: str, all_of_them: bool = False
) -> pd.DataFrame:
    """A row for each id, with the columns that have one value for most ids. An id with two gets none."""
    table = pd.DataFrame(index=pd.Index(ids.unique(), name=ids.name))
    repeated = max(1, ids[ids.duplicated()].nunique())
    for name in columns:
        pairs = pd.DataFrame({"id": ids, "value": columns[name]}).drop_duplicates()
        pairs["folded"] = label_texts(pairs["value"]).str.casefold().to_numpy()
        pairs = pairs[~pairs["folded"].isin(NO_VALUE)].drop_duplicates(["id", "folded"])
        torn = pairs["id"][pairs["id"].duplicated()].unique()
        if (2 * len(torn) > repeated and not all_of_them) or name == ids.name:
            continue
        if len(torn):
            notes.append(
                f"  {len(torn):,} {whose} have two different values of {name}, which counts as unknown."
                f"{for_example(torn)}"
            )
        table[name] = pairs[~pairs["id"].isin(torn)].set_index("id")["value"]
    return table.reset_index().astype(TEXT).fillna("")


def describes(column: pd.Series, ids: pd.Series) -> bool:
    """Whether it has several values, and never two for one id."""
    pairs = pd.DataFrame({"id": ids, "value": column}).drop_duplicates()
    pairs["value"] = label_texts(pairs["value"]).str.casefold().to_numpy()
    pairs = pairs[~pairs["value"].isin(NO_VALUE)].drop_duplicates()
    return pairs["id"].is_unique and pairs["value"].nunique() > 1


_MOST_GROUPS_UNASKED = 10
_ONLY_OF_USERS_OR_ITEMS = "A model can read only the columns of the users' table and of the items'."


@dataclass(frozen=True)
class TableOptions:
    user_column: str | None = None
    item_column: str | None = None
    time_column: str | None = None
    rating_column: str | None = None
    title_column: str | None = None
    users_id_column: str | None = None
    items_id_column: str | None = None
    time_format: str | None = None
    min_rating: float | None = None
    encoding: str | None = None


def read_tables(interactions: Path, users: Path | None, items: Path | None, options: TableOptions) -> Imported:
    imported = Imported()
    # The small tables come first, so that a mistake in them shows before the large one is read.
    people = _read_entities(users, "user", options, imported.notes) if users else None
    things = _read_entities(items, "item", options, imported.notes) if items else None
    rows, rest = _read_interactions(interactions, options, imported)
    imported.tables["inter"] = rows
    if people is None:
        people = constant_columns(rest, rows["user_id"], imported.notes, "users")
        rest = rest.drop(columns=people.columns[1:])
        users = interactions
    assert users is not None
    if things is None:
        titles = matching(list(rest.columns), "title", options.title_column)
        describing = [name for name in rest if name in titles or describes(rest[name], rows["item_id"])]
        of_items = constant_columns(rest[describing], rows["item_id"], imported.notes, "items")
        if of_items.shape[1] > 1:
            things, items = of_items, interactions
            rest = rest.drop(columns=of_items.columns[1:])
    if len(rest.columns):
        imported.notes.append(f"  Not used: {list_names(rest.columns)}. {_ONLY_OF_USERS_OR_ITEMS}")
    imported.tables["user"] = _with_plain_names(people, users)
    _report_unlisted(rows["user_id"], people["user_id"], users, "their attributes are unknown", imported.notes)
    if items and things is not None:
        _report_unlisted(rows["item_id"], things["item_id"], items, "they have no title", imported.notes)
        title = find_column(list(things.columns[1:]), "title", options.title_column, items)
        if title:
            things = things.rename(columns={"title": "other_title"} | {title: "title"})
        imported.notes.append(f"  Titles: {title or 'none found (see --title_column)'}.")
        imported.tables["item"] = _with_plain_names(things, items)
    active = people["user_id"].isin(rows["user_id"].unique())
    imported.settings |= _attribute_settings(imported.tables["user"][active], imported.notes)
    return imported


def _read(path: Path, role: str, named: str | None, options: TableOptions, notes: list[str]) -> pd.DataFrame:
    def is_header(cells: Sequence[str]) -> bool:
        return any(matching(cells, role, name) for name in (named, None, "id"))

    passed_over: list[str] = []
    table = read_table(path, is_header, options.encoding, passed_over)
    notes.append(f"Read {len(table):,} rows of {path}.")
    notes.extend(f"  Passed over {what}." for what in passed_over)
    return table


def _drop(table: pd.DataFrame, rows: pd.Series, why: str, notes: list[str]) -> pd.DataFrame:
    if not rows.any():
        return table
    notes.append(f"  Dropped {rows.sum():,} rows {why}.")
    return table[~rows]


def _check_ids(ids: pd.Series, path: Path) -> None:
    broken = ids[ids.str.contains(BREAKS)]
    if len(broken):
        raise UserError(f"{path}: the id {broken.iloc[0]!r} has a tab or line break, which atomic files cannot hold.")


def _read_interactions(path: Path, options: TableOptions, imported: Imported) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The interactions, and the same rows' other columns."""
    notes = imported.notes
    table = _read(path, "user", options.user_column, options, notes)
    names = list(table.columns)
    chosen = {
        "user_id": require_column(names, "user", options.user_column, path),
        "item_id": require_column(names, "item", options.item_column, path),
        "rating": find_column(names, "rating", options.rating_column, path),
        "timestamp": find_column(names, "time", options.time_column, path),
    }
    sources = {role: name for role, name in chosen.items() if name}
    if len(set(sources.values())) < len(sources):
        raise UserError(f"{path}: one column cannot serve twice: {sources}.")
    notes.append(f"  Columns: {', '.join(f'{role} = {name}' for role, name in sources.items())}.")
    rows = pd.DataFrame({role: table[name] for role, name in sources.items()}, copy=False)
    for role in ("user", "item"):
        check_limit(f"{role}s", rows[f"{role}_id"].nunique(), path)
    repeated = (rows["user_id"] == sources["user_id"]) & (rows["item_id"] == sources["item_id"])
    rows = _drop(rows, repeated, "that repeat the header", notes)
    rows = _drop(rows, (rows["user_id"] == "") | (rows["item_id"] == ""), "without a user or an item", notes)
    _check_ids(rows["user_id"], path)
    _check_ids(rows["item_id"], path)
    if rows.empty:
        raise UserError(f"{path} has no row with both a user and an item.")

    if options.time_format and "timestamp" not in rows:
        raise UserError(f"--time_format needs a time column, but {path} has: {list_names(names)}.")
    if options.min_rating is not None and "rating" not in rows:
        raise UserError(f"--min_rating needs a rating column, but {path} has: {list_names(names)}.")
    rows = _with_times(rows, f"Column '{sources.get('timestamp')}' of {path}", options.time_format, imported)
    if "rating" in rows:
        rows = _with_ratings(rows, f"Column '{sources['rating']}' of {path}", options.min_rating, imported)
    return rows, table.drop(columns=list(sources.values())).loc[rows.index]


def _with_times(rows: pd.DataFrame, where: str, time_format: str | None, imported: Imported) -> pd.DataFrame:
    if "timestamp" in rows:
        rows = rows.assign(timestamp=time_texts(rows["timestamp"], where, time_format))
        missing = int((rows["timestamp"] == "").sum())
        if missing == len(rows):
            rows = rows.drop(columns="timestamp")
        elif missing:
            imported.notes.append(f"  {missing:,} rows have no time; they count as their user's earliest.")
    if "timestamp" not in rows:
        imported.settings["eval_args"] = {"order": "RO"}
        imported.notes.append("  No times (see --time_column), so each user's split will be random, by --seed.")
    return rows


def _with_ratings(rows: pd.DataFrame, where: str, least: float | None, imported: Imported) -> pd.DataFrame:
    rows = rows.assign(rating=number_texts(rows["rating"], where))
    if least is None:
        imported.notes.append("  Every rating counts as a liking. To keep only high ones, use --min_rating.")
    else:
        imported.settings["val_interval"] = {"rating": f"[{least},inf)"}
        kept = int((to_numbers(rows["rating"], "rating") >= least).sum())
        imported.notes.append(f"  Runs will keep the {kept:,} ratings of at least {least:g}.")
    return rows


def _read_entities(path: Path, role: str, options: TableOptions, notes: list[str]) -> pd.DataFrame:
    own, named = getattr(options, f"{role}s_id_column"), getattr(options, f"{role}_column")
    table = _read(path, role, own or named, options, notes)
    key = id_column(list(table.columns), role, own, named, path)
    names = list(table.columns)
    table = _drop(table, table[key] == "", f"without the {role}'s id", notes)
    table = _drop(table, (table == pd.Series(names, index=names)).all(axis=1), "that repeat the header", notes)
    table = _drop(
        table,
        table.apply(lambda column: column.str.lower()).assign(**{key: table[key]}).duplicated(),
        "that repeat another",
        notes,
    )
    _check_ids(table[key], path)
    if (twice := table[key][table[key].duplicated()]).size:
        raise UserError(f"{path} has differing rows for the same {role}: {list_names(twice.unique()[:5])}.")
    others = table.drop(columns=key).rename(columns={f"{role}_id": f"other_{role}_id"})
    return pd.concat([table[key].rename(f"{role}_id"), others], axis=1)


def _with_plain_names(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Column names that fit an atomic header and a flag: lower case, with `_` between words."""
    stems = [re.sub(r":(token|float)(_seq)?$", "", name) for name in table.columns]
    names = [re.sub(r"\W+", "_", stem.casefold()).strip("_") or f"column_{i + 1}" for i, stem in enumerate(stems)]
    if len(set(names)) < len(names):
        raise UserError(f"{path} has columns whose names differ only in case or marks: {list_names(table.columns)}.")
    return table.set_axis(names, axis=1)


def _report_unlisted(used: pd.Series, listed: pd.Series, path: Path, result: str, notes: list[str]) -> None:
    ids = pd.Series(used.unique())
    missing = ids[~ids.isin(listed)]
    if len(missing) == len(ids):
        raise UserError(
            f"No id of the interactions ({list_names(ids[:3])}, ...) is in {path} ({list_names(listed[:3])}, ...). "
            "Ids are compared as text, so 007, 7 and 7.0 differ."
        )
    if len(missing):
        notes.append(f"{len(missing):,} ids are not in {path} ({list_names(missing[:3])}, ...): {result}.")


def _attribute_settings(users: pd.DataFrame, notes: list[str]) -> dict[str, Any]:
    """Columns with a few groups, and age, are audited in every run. Any other can be asked for."""
    attributes: dict[str, dict[str, Any]] = {}
    for name in users.columns[1:]:
        spec = usual_spec(name, users[name])
        try:
            attribute, remarks = make_attribute(name, users[name].tolist(), AttributeSpec.pick(spec), 0)
        except UserError as error:
            notes.append(f"Not audited: {error}")
            continue
        if len(attribute.groups) > _MOST_GROUPS_UNASKED:
            notes.append(f"Audited only on request, as it has {len(attribute.groups)} groups: {name}.")
            continue
        attributes[name] = spec
        sizes = list_names(f"{group} {size:,}" for group, size in attribute.sizes.items())
        notes.extend([f"Attribute {name}: {sizes}; unknown {int((attribute.codes < 0).sum()):,}.", *remarks])
    if len(users.columns) < 2:
        raise UserError("No column describes the users, so there is no attribute to audit. See --users.")
    if not attributes and pd.to_numeric(users.iloc[:, 1], errors="coerce").notna().mean() > 0.5:
        attributes[users.columns[1]] = {"continuous": True}
        notes.append(f"No column has a few groups, so {users.columns[1]} is audited as a continuous attribute.")
    first = "gender" if "gender" in attributes else next(iter(attributes), users.columns[1])
    return {"attribute": first, "attributes": attributes}
