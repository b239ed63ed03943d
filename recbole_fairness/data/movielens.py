"""MovieLens-1M, from GroupLens's zip or folder, or from its site."""

import csv
import io
import tempfile
import zipfile
import zlib
from pathlib import Path

import pandas as pd

from recbole_fairness.data.importing import Imported, check_destination, write_dataset
from recbole_fairness.data.tables import TEXT
from recbole_fairness.data.values import number_texts
from recbole_fairness.errors import UserError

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
