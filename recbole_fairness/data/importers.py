"""The importers of MovieLens-1M and LFM2B-DemoBias, and the place for a data set, written whole or not at all."""

import csv
import io
import re
import tempfile
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_fairness.data.atomic import to_numbers, write_atomic
from recbole_fairness.data.tables import TEXT
from recbole_fairness.data.values import number_texts
from recbole_fairness.errors import UserError, check_limit, list_names
from recbole_fairness.files import whole_folder
from recbole_fairness.yaml_files import write_yaml

_TYPES = {"inter": {"rating": "float", "timestamp": "float", "play_count": "float"}}
BREAKS = r"[\t\r\n\x00]"


@dataclass
class Imported:
    """Tables of text by suffix (`inter`, `user`, `item`), the data set's YAML, and an account of the import."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def check_dataset_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.+ -]{0,99}", name):
        raise UserError(f"'{name}' cannot name a data set. Use letters, digits, '-', '_' and '.'.")


def check_destination(data_path: Path, name: str, overwrite: bool) -> Path:
    check_dataset_name(name)
    folder = data_path / name
    if folder.is_file() or data_path.is_file():
        raise UserError(f"{folder} cannot be a data set's folder: a file is in the way.")
    present = {entry.name for entry in folder.iterdir()} if folder.exists() else set()
    foreign = present - {f"{name}.{suffix}" for suffix in ("inter", "user", "item", "yaml")}
    if foreign:
        raise UserError(f"{folder} holds other files, such as {min(foreign)}. Choose another --data_path.")
    if present and not overwrite:
        raise UserError(f"{folder} exists. Add --overwrite to replace it.")
    return folder


def write_dataset(folder: Path, imported: Imported, overwrite: bool = False) -> None:
    interactions = imported.tables["inter"]
    users, items = interactions["user_id"].nunique(), interactions["item_id"].nunique()
    check_limit("users", users, folder.name)
    check_limit("items", items, folder.name)
    with whole_folder(folder, private=True) as scratch:
        check_destination(folder.parent, folder.name, overwrite)  # again, as another process may have come first
        for suffix, table in imported.tables.items():
            if suffix != "inter":
                table = table.replace(BREAKS, " ", regex=True)
            write_atomic(scratch / f"{folder.name}.{suffix}", table, _TYPES.get(suffix, {}))
        if imported.settings:
            write_yaml(scratch / f"{folder.name}.yaml", imported.settings)
    imported.notes.append(
        f"Wrote {len(interactions):,} interactions of {users:,} users with {items:,} items to {folder}."
    )


URL = "https://files.grouplens.org/datasets/movielens/ml-1m.zip"
SHA256 = "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20"

_RETRIES = 2  # after pauses of one and two seconds
_FILES = {
    "inter": ("ratings.dat", ["user_id", "item_id", "rating", "timestamp"]),
    "user": ("users.dat", ["user_id", "gender", "age", "occupation", "zip_code"]),
    "item": ("movies.dat", ["item_id", "title", "genres"]),
}


def read_ml_1m(source: Path, encoding: str | None = None) -> Imported:
    if not source.exists():
        raise UserError(f"{source} does not exist.")
    imported = Imported()
    for suffix, (name, columns) in _FILES.items():
        try:
            text = _content(source, name).decode(encoding or "latin-1")
        except (zipfile.BadZipFile, zlib.error, UnicodeError, LookupError) as error:
            raise UserError(f"{source} cannot be read as MovieLens-1M's zip or folder: {error}") from error
        imported.tables[suffix] = read_headerless(text.replace("::", "\t"), columns, len(columns), name)
        imported.notes.append(f"Read {len(imported.tables[suffix]):,} rows of {name}.")
    ratings = imported.tables["inter"]
    for column in ("user_id", "rating", "timestamp"):
        number_texts(ratings[column], f"The {column} column of ratings.dat")
    return imported


def read_headerless(text: str, columns: list[str], required: int, name: str) -> pd.DataFrame:
    """Tab-separated rows whose first `required` columns are always filled."""
    try:
        table = pd.read_csv(
            io.StringIO(text), sep="\t", header=None, dtype=TEXT, na_filter=False, quoting=csv.QUOTE_NONE
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise UserError(f"{name} should have the columns {', '.join(columns)}: {error}") from error
    table = table.apply(lambda column: column.str.strip())
    if not required <= table.shape[1] <= len(columns) or (table.iloc[:, :required] == "").any(axis=None):
        raise UserError(f"Every row of {name} should have the columns {', '.join(columns)}, without a header.")
    return table.set_axis(columns[: table.shape[1]], axis=1)


def _content(source: Path, name: str) -> bytes:
    if source.is_dir():
        found = [path.read_bytes() for path in (source / name, source / "ml-1m" / name) if path.is_file()]
    else:
        with zipfile.ZipFile(source) as archive:
            found = [archive.read(member) for member in archive.namelist() if Path(member).name == name]
    if not found:
        raise UserError(f"{source} has no {name}, so it is not GroupLens's MovieLens-1M.")
    return found[0]


def download_ml_1m(data_path: Path, show_progress: bool) -> None:
    import pooch  # brings in an HTTP stack that only this needs

    folder, name = check_destination(data_path, "ml-1m", overwrite=False), "ml-1m.zip"
    with tempfile.TemporaryDirectory() as scratch:
        try:
            downloader = pooch.HTTPDownloader(progressbar=show_progress, timeout=30)
            source = pooch.Pooch(scratch, "", {name: f"sha256:{SHA256}"}, {name: URL}, retry_if_failed=_RETRIES)
            archive = source.fetch(name, downloader=downloader)
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if "SHA256" in str(error) else type(error).__name__
            raise UserError(
                f"MovieLens-1M is not in {folder}, and its download failed ({cause}). Try again, or get "
                f"{URL} another way and run:\n  recbole-fair import ml-1m ml-1m.zip --data_path {data_path}"
            ) from error
        write_dataset(folder, read_ml_1m(Path(archive)))


_STEM = "sampled_100000_items"
_LEAST_PLAYS = 2


def read_lfm2b_db(folder: Path, encoding: str | None = None) -> Imported:
    def text(kind: str) -> str:
        path = folder / f"{_STEM}_{kind}.txt"
        if not path.is_file():
            raise UserError(f"{folder} has no {path.name}, so it is not LFM2B-DemoBias.")
        try:
            return path.read_text(encoding or "utf-8-sig")
        except (UnicodeError, LookupError) as error:
            raise UserError(f"{path} is not {encoding or 'UTF-8'} text. Set --encoding.") from error

    users = _numbered(text("demo"), "user_id", ["name", "country", "age", "gender", "date"], "demo")
    tracks = _numbered(text("tracks"), "item_id", ["artist", "title"], "tracks")
    tracks["title"] = tracks["artist"] + " - " + tracks["title"]
    listens = read_headerless(text("inter"), ["user_id", "item_id", "play_count"], 2, f"{_STEM}_inter.txt")
    notes = [f"Read {len(listens):,} listens, {len(users):,} users and {len(tracks):,} tracks."]
    for column, table in (("user_id", users), ("item_id", tracks)):
        strangers = listens[column][~listens[column].isin(table[column])]
        if len(strangers):
            raise UserError(
                f"{_STEM}_inter.txt has a {column} that is no row number of its table: "
                f"{list_names(strangers.unique()[:5])}."
            )
    listens["timestamp"] = listens.index.astype(TEXT)
    notes.append("The files have no times, so the order of the rows stands for time.")
    if "play_count" in listens:
        enough = to_numbers(listens["play_count"], "The play count") >= _LEAST_PLAYS
        notes.append(f"Dropped {(~enough).sum():,} listens with fewer than {_LEAST_PLAYS} plays.")
        listens = listens[enough]
    kept = users[["user_id", "country", "age", "gender"]]
    return Imported({"inter": listens, "user": kept, "item": tracks}, notes=notes)


def _numbered(text: str, id_column: str, columns: list[str], kind: str) -> pd.DataFrame:
    # A row's number is its id, so no line may be skipped, however empty.
    rows = [line.split("\t") for line in text.rstrip("\n").split("\n")]
    for number, row in enumerate(rows):
        if len(row) != len(columns):
            raise UserError(f"Line {number + 1} of {_STEM}_{kind}.txt should have: {', '.join(columns)}.")
    table = pd.DataFrame(rows, columns=columns, dtype=TEXT)
    table.insert(0, id_column, table.index.astype(TEXT))
    return table
