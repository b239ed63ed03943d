"""Reading a table as people export it, a part at a time."""

import csv
import gc
import io
import itertools
import lzma
import re
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec
import pandas as pd
import pyarrow as pa

from recbole_fairness.data.parquet_folders import parquet_chunks, parts_of
from recbole_fairness.errors import UserError, caution, check_limit, list_names, own_filters

TEXT = pd.StringDtype("pyarrow")

_SEPARATORS = ("\t", ";", ",", "|")
_HEAD_LINES = 50
_CELLS_AT_ONCE = 2_000_000
_TOTALS = re.compile(r"(grand |sub)?totals?|sum|mean|average", re.IGNORECASE)
_UNREADABLE = (OSError, EOFError, ValueError, LookupError, csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

HeaderTest = Callable[[Sequence[str]], object]


def read_table(
    path: Path, is_header: HeaderTest, encoding: str | None = None, passed_over: list[str] | None = None
) -> pd.DataFrame:
    """All of `read_chunks`, with every cell as text."""
    table = pd.concat(read_chunks(path, is_header, encoding, passed_over))
    return table.apply(as_text).reset_index(drop=True)


def read_chunks(
    path: Path, is_header: HeaderTest, encoding: str | None, passed_over: list[str] | None = None
) -> Iterator[pd.DataFrame]:
    """The rows below the header, which is the first row that `is_header` accepts, or else the first of the widest.

    The index counts rows from 0. Parquet's columns keep their types. `passed_over` is told what is no part of them.
    """
    check_file(path)
    passed_over = [] if passed_over is None else passed_over
    kept = empty = 0
    try:
        for chunk in _all_chunks(path, is_header, encoding or "utf-8-sig", passed_over):
            filled = chunk.dropna(how="all") if is_parquet(path) else _tidy(path, chunk)
            kept, empty = kept + len(filled), empty + len(chunk) - len(filled)
            check_limit("rows", kept, path)
            if len(filled):
                yield filled if is_parquet(path) else _without_totals(path, filled)
            gc.collect(1)  # pandas' `.str` ties a column into a cycle, so chunks would pile up
    except UserError:
        raise
    except UnicodeError as error:
        hint = "Set --encoding, say to cp1252 or utf-16."
        raise UserError(f"{path} is not {encoding or 'UTF-8'} text. {hint}") from error
    except (*_UNREADABLE, pa.ArrowException) as error:
        raise UserError(f"{path} cannot be read as a table: {error}") from error
    if not kept:
        raise UserError(f"{path} has no rows below its header.")
    if empty:
        passed_over.append(f"{empty:,} empty rows")


def _all_chunks(path: Path, is_header: HeaderTest, encoding: str, passed_over: list[str]) -> Iterator[pd.DataFrame]:
    if path.is_dir():
        yield from parquet_chunks(path, path)
    elif is_parquet(path):
        with _open(path) as file:  # which may be compressed
            yield from parquet_chunks(file, path)
    elif is_workbook(path):
        yield _read_workbook(path, is_header, passed_over)
    else:
        yield from _text_chunks(path, is_header, encoding, passed_over)


def is_parquet(path: Path) -> bool:
    return path.is_dir() or bool({".parquet", ".pq"} & {suffix.lower() for suffix in path.suffixes})


def is_workbook(path: Path) -> bool:
    return bool({".xlsx", ".xlsm", ".xls", ".ods"} & {suffix.lower() for suffix in path.suffixes})


def check_file(path: Path) -> None:
    if not path.exists():
        raise UserError(f"The file {path} does not exist.")
    check_limit("bytes", sum(part.stat().st_size for part in (parts_of(path) if path.is_dir() else [path])), path)


def as_text(column: pd.Series) -> pd.Series:
    # An id column with a gap is stored as floats; 7.0 must come back as 7.
    if pd.api.types.is_float_dtype(column) and (column.dropna() % 1 == 0).all() and column.abs().max() < 2**63:
        column = column.astype("Int64")
    if column.dtype == object and pd.api.types.infer_dtype(column) == "bytes":
        column = column.map(_text_of_bytes, na_action="ignore")
    if pd.api.types.is_integer_dtype(column):  # Arrow spells numbers many times faster
        column = column.astype(f"{str(column.dtype).lower().removesuffix('[pyarrow]')}[pyarrow]")
        column = column.astype(pd.ArrowDtype(pa.large_string()))
    return column.astype(TEXT).fillna("").str.strip()


def _text_of_bytes(value: bytes) -> str:
    """Spark stores a UUID as 16 bytes, and other tables spell the same id as text."""
    text = value.decode(errors="replace")
    if text.isprintable() and "\ufffd" not in text:
        return text
    return str(uuid.UUID(bytes=value)) if len(value) == 16 else value.hex()


def _tidy(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Without spaces around cells, empty rows, and empty columns that have no name."""
    columns: dict[str, pd.Series] = {}
    filled = pd.Series(False, index=table.index)
    for position, name in enumerate(name.strip() for name in table.columns):
        cells = table.iloc[:, position].fillna("").str.strip()
        used = cells != ""
        if name or used.any():
            name = name or f"column_{position + 1}"
            if name in columns:
                raise UserError(f"{path} has two columns named '{name}'.")
            columns[name], filled = cells, filled | used
    result = pd.DataFrame(columns, index=table.index, copy=False)
    return result if filled.all() else result[filled]


def _without_totals(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    name = table.iloc[-1, 0]
    if len(table) == 1 or not _TOTALS.fullmatch(name.removesuffix(":")):
        return table
    caution(f"The last row of {path} starts with '{name}', so it is taken for a row of totals, and left out.")
    return table.iloc[:-1]


def _open(path: Path) -> Any:
    compression = fsspec.utils.infer_compression(path.name.lower())
    if compression == "zip":
        with zipfile.ZipFile(path) as archive:
            members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if len(members) != 1:
                raise UserError(f"{path} must hold exactly one file, but has: {list_names(members)}.")
            return archive.open(members[0])
    return fsspec.filesystem("file").open(str(path.absolute()), "rb", compression=compression)


def _header_row(rows: Iterable[Sequence[str]], is_header: HeaderTest) -> tuple[bool, int, int]:
    """(accepted, filled cells, minus the row's number): of several readings, the greatest is the best."""
    widths = [(bool(is_header(row)), sum(bool(cell.strip()) for cell in row)) for row in rows]
    marks = [(accepted and width > 1, width, -number) for number, (accepted, width) in enumerate(widths)]
    return next((mark for mark in marks if mark[0]), max(marks, default=(False, 0, 0)))


def _checked_header(path: Path, names: Sequence[str], above: int, passed_over: list[str]) -> list[str]:
    if [name.strip() for name in names] == [str(number) for number in range(len(names))]:
        raise UserError(f"{path} has no column of ids: its header only numbers the columns. Add one, such as user_id.")
    if all(re.fullmatch(r"[-+]?[\d.]+", name.strip()) for name in names):
        raise UserError(
            f"{path} has no header: its first row is all numbers. Start it with a row that names the columns, such as "
            "user_id. Lists, candidates and seen items need a row for each user and item, not one for each user."
        )
    if above:
        passed_over.append(f"{above} rows above the header")
    return list(names)


def _text_chunks(path: Path, is_header: HeaderTest, encoding: str, passed_over: list[str]) -> Iterator[pd.DataFrame]:
    with io.TextIOWrapper(_open(path), encoding=encoding) as text:
        head = list(itertools.islice(text, _HEAD_LINES))
    if not any(line.strip() for line in head):
        raise UserError(f"{path} is empty.")
    readings = {
        separator: [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in head]
        for separator in _SEPARATORS
    }
    separator = max(readings, key=lambda candidate: _header_row(readings[candidate], is_header))
    above = -_header_row(readings[separator], is_header)[2]
    names = _checked_header(path, readings[separator][above], above, passed_over)
    spare = len(names)  # takes the empty cell after a separator at the end of a row
    options = {"names": range(spare + 1), "index_col": False, "na_filter": False, "skipinitialspace": True}
    misfit = f"{path}: a row has more cells than the header ({list_names(names)}) or a quote is never closed."
    with io.TextIOWrapper(_open(path), encoding=encoding) as text:
        for _ in range(above + 1):
            text.readline()
        with _explaining(misfit):
            reader = pd.read_csv(text, sep=separator, dtype=TEXT, chunksize=_CELLS_AT_ONCE // spare + 1, **options)
        while (table := _next_chunk(reader, misfit)) is not None:
            if len(overfull := table.index[table.pop(spare).fillna("").str.strip() != ""]):
                raise UserError(f"{misfit} It is row {overfull[0] + 1} below the header.")
            yield table.set_axis(names, axis=1)


def _next_chunk(reader: Iterator[pd.DataFrame], misfit: str) -> pd.DataFrame | None:
    with _explaining(misfit):
        return next(reader, None)


@contextmanager
def _explaining(misfit: str) -> Iterator[None]:
    try:
        with own_filters(action="error", category=pd.errors.ParserWarning):
            yield
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise UserError(f"{misfit} Counting from below the header: {str(error).strip()}") from error


def _read_workbook(path: Path, is_header: HeaderTest, passed_over: list[str]) -> pd.DataFrame:
    with _open(path) as file:
        content = io.BytesIO(file.read())
    try:
        book = pd.read_excel(content, sheet_name=None, header=None, dtype=str, na_filter=False)
    except Exception as error:  # each format's library has errors of its own
        raise UserError(f"{path} cannot be read as a table ({error}). Save it as .xlsx or .csv.") from error
    book = {name: sheet.fillna("#ERROR") for name, sheet in book.items()}  # pandas reads #DIV/0! as NaN
    marks = {name: _header_row(sheet.head(_HEAD_LINES).to_numpy(), is_header) for name, sheet in book.items()}
    fitting = [name for name, mark in marks.items() if mark[0]] or [name for name, mark in marks.items() if mark[1]]
    if len(fitting) != 1:
        raise UserError(f"{path} must hold one sheet with the table, but these could be it: {list_names(fitting)}.")
    sheet, above = book[fitting[0]], -marks[fitting[0]][2]
    names = _checked_header(path, list(sheet.iloc[above]), above, passed_over)
    passed_over += [f"the sheet '{name}'" for name, mark in marks.items() if mark[1] and name != fitting[0]]
    return sheet.iloc[above + 1 :].reset_index(drop=True).astype(TEXT).set_axis(names, axis=1)
