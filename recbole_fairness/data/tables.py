"""Reading a table as people export it. Every cell comes back as text."""

import contextlib
import csv
import io
import itertools
import lzma
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv
from pyarrow import dataset

from recbole_fairness.data.parquet_folders import as_dataset, parts_of, plain_names
from recbole_fairness.data.sizes import check_batches, check_text
from recbole_fairness.errors import UserError, check_limit, list_names, own_filters

TEXT = pd.StringDtype("pyarrow")

_SEPARATORS = ("\t", ";", ",", "|")
_HEAD_LINES = 50
_CELLS_AT_ONCE = 2_000_000
_UNREADABLE = (OSError, EOFError, ValueError, csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

HeaderTest = Callable[[Sequence[str]], bool]
LimitOf = Callable[[str], str | None]
"""From a column's name to the limit, such as `users`, that its distinct values fall under."""


def normal_name(name: str) -> str:
    """`User ID`, `user_id:token` and `userId` are one name."""
    name = unicodedata.normalize("NFC", name).casefold()
    for kind in (":token_seq", ":float_seq", ":token", ":float"):
        name = name.removesuffix(kind)
    return "".join(filter(str.isalnum, name))


def read_table(
    path: Path, is_header: HeaderTest, encoding: str | None = None, limit_of: LimitOf = lambda name: None
) -> tuple[pd.DataFrame, list[str]]:
    """The rows below the header, and notes on what was passed over.

    The header is the first row that `is_header` accepts, or else the first of the widest rows.
    """
    with _reading(path, encoding):
        if is_parquet(path):
            names, table, notes = _read_parquet(path, limit_of)
        elif is_workbook(path):
            names, table, notes = _read_workbook(path, is_header)
        else:
            layout = _layout(path, is_header, encoding or "utf-8-sig", limit_of)
            names, table, notes = layout.names, _read_text(layout), _above(layout.above)
    check_limit("rows", len(table), path)
    result = _tidy(path, names, table).reset_index(drop=True)
    if len(result) < len(table):
        notes.append(f"{len(table) - len(result):,} empty rows")
    if result.empty:
        raise UserError(f"{path} has no rows below its header ({list_names(result.columns)}).")
    return result, notes


def read_chunks(path: Path, is_header: HeaderTest, encoding: str | None, limit_of: LimitOf) -> Iterator[pd.DataFrame]:
    """As `read_table`, a part at a time. The index counts rows from 0; Parquet's numbers and lists keep their types."""
    rows = 0
    with _reading(path, encoding):
        chunks: Iterable[pd.DataFrame]
        if is_parquet(path):
            chunks = _parquet_chunks(path, limit_of)
        elif is_workbook(path):
            chunks = [read_table(path, is_header)[0]]
        else:
            layout = _layout(path, is_header, encoding or "utf-8-sig", limit_of)
            chunks = (_tidy(path, layout.names, chunk) for chunk in _text_chunks(layout))
        for chunk in filter(len, chunks):
            rows += len(chunk)
            yield chunk
    if not rows:
        raise UserError(f"{path} has no rows below its header.")


def is_parquet(path: Path) -> bool:
    return path.is_dir() or bool({".parquet", ".pq"} & {suffix.lower() for suffix in path.suffixes})


def is_workbook(path: Path) -> bool:
    return bool({".xlsx", ".xlsm", ".xls", ".ods"} & {suffix.lower() for suffix in path.suffixes})


def check_file(path: Path) -> None:
    if path.is_dir():
        check_limit("bytes", sum(part.stat().st_size for part in parts_of(path)), path)
        return
    if not path.is_file():
        raise UserError(f"The file {path} does not exist.")
    check_limit("bytes", path.stat().st_size, path)


@contextlib.contextmanager
def _reading(path: Path, encoding: str | None) -> Iterator[None]:
    check_file(path)
    try:
        yield
    except UserError:
        raise
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding or 'UTF-8'} text. Set --encoding, say to cp1252 or utf-16."
        ) from error
    except (*_UNREADABLE, LookupError, pa.ArrowException) as error:
        raise UserError(f"{path} cannot be read as a table: {error}") from error


def _tidy(path: Path, names: Sequence[str], table: pd.DataFrame) -> pd.DataFrame:
    """With its columns named, and without spaces around cells, empty rows and empty columns that have no name."""
    columns: dict[str, pd.Series] = {}
    filled = pd.Series(False, index=table.index)
    for position, name in enumerate(name.strip() for name in names):
        cells = table.iloc[:, position].fillna("").str.strip()
        used = cells != ""
        if name or used.any():
            name = name or f"column_{position + 1}"
            if name in columns:
                raise UserError(f"{path} has two columns named '{name}'.")
            columns[name], filled = cells, filled | used
    result = pd.DataFrame(columns, copy=False)
    return result if filled.all() else result[filled]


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
    widths = [(is_header(row), sum(bool(cell.strip()) for cell in row)) for row in rows]
    marks = [(accepted and width > 1, width, -number) for number, (accepted, width) in enumerate(widths)]
    return next((mark for mark in marks if mark[0]), max(marks, default=(False, 0, 0)))


def _above(count: int) -> list[str]:
    return [f"{count} rows above the header"] if count else []


@dataclass(frozen=True)
class _Layout:
    path: Path
    encoding: str
    separator: str
    above: int
    names: list[str]

    @property
    def positions(self) -> list[str]:
        return [str(position) for position in range(len(self.names))]


def _layout(path: Path, is_header: HeaderTest, encoding: str, limit_of: LimitOf) -> _Layout:
    with io.TextIOWrapper(_open(path), encoding=encoding) as file:
        head = list(itertools.islice(file, _HEAD_LINES))
    if not any(line.strip() for line in head):
        raise UserError(f"{path} is empty.")
    readings = {
        separator: [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in head]
        for separator in _SEPARATORS
    }
    separator = max(readings, key=lambda candidate: _header_row(readings[candidate], is_header))
    above = -_header_row(readings[separator], is_header)[2]
    layout = _Layout(path, encoding, separator, above, readings[separator][above])
    counted = {str(position): (kind, 0) for position, name in enumerate(layout.names) if (kind := limit_of(name))}
    with _open(path) as file:
        check_text(file, layout.positions, above + 1, separator, encoding, counted=counted, where=path)
    return layout


def _read_text(layout: _Layout) -> pd.DataFrame:
    """Arrow is several times faster, but only pandas is both strict on quotes and lenient on short rows."""
    positions, encoding = layout.positions, layout.encoding.removesuffix("-sig")
    with contextlib.suppress(pa.ArrowInvalid), _open(layout.path) as file:
        table = arrow_csv.read_csv(
            file,
            arrow_csv.ReadOptions(column_names=positions, skip_rows=layout.above + 1, encoding=encoding),
            arrow_csv.ParseOptions(delimiter=layout.separator, quote_char=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.large_string())),
        ).to_pandas(types_mapper=lambda _: TEXT)
        if not any(table[position].str.contains('"', regex=False).any() for position in positions):
            return table
    return pd.concat(_text_chunks(layout))


def _text_chunks(layout: _Layout) -> Iterator[pd.DataFrame]:
    names = list_names(layout.names)
    # The spare column takes the empty cell after a separator at the end of a row.
    options = {"names": [*layout.positions, "spare"], "index_col": False, "na_filter": False, "skipinitialspace": True}
    with io.TextIOWrapper(_open(layout.path), encoding=layout.encoding) as text:
        for _ in range(layout.above + 1):
            text.readline()
        size = _CELLS_AT_ONCE // len(layout.names) + 1
        with _explaining_rows(layout):
            reader = pd.read_csv(text, sep=layout.separator, dtype=TEXT, chunksize=size, **options)
        while True:
            with _explaining_rows(layout):
                table = next(reader, None)
            if table is None:
                return
            if len(overfull := table.index[table.pop("spare").fillna("").str.strip() != ""]):
                raise UserError(f"{layout.path}: row {overfull[0] + 1} has more cells than the header ({names}).")
            yield table


@contextmanager
def _explaining_rows(layout: _Layout) -> Iterator[None]:
    try:
        with own_filters(action="error", category=pd.errors.ParserWarning):
            yield
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise UserError(
            f"{layout.path}: a row has more cells than the header ({list_names(layout.names)}) or a quote is never "
            f"closed. Counting from below the header: {str(error).strip()}"
        ) from error


def as_text(column: pd.Series) -> pd.Series:
    # An id column with a gap is stored as floats; 7.0 must come back as 7.
    if pd.api.types.is_float_dtype(column) and (column.dropna() % 1 == 0).all() and column.abs().max() < 2**63:
        column = column.astype("Int64")
    return column.astype(TEXT).fillna("").str.strip()


@contextmanager
def _checked_parquet(path: Path, limit_of: LimitOf) -> Iterator[dataset.Dataset | dataset.Fragment]:
    with contextlib.ExitStack() as stack:
        if path.is_dir():
            source = as_dataset(path)
        else:  # which may be compressed
            source = dataset.ParquetFileFormat().make_fragment(stack.enter_context(_open(path)))
        check_limit("rows", source.count_rows(), path)
        if counted := {name: (kind, 0) for name in _names_in(source) if (kind := limit_of(name))}:
            check_batches(map(_with_plain_types, source.to_batches(columns=list(counted))), counted, path)
        yield source


def _names_in(source: dataset.Dataset | dataset.Fragment) -> list[str]:
    return plain_names(source.schema if isinstance(source, dataset.Dataset) else source.physical_schema)


def _with_plain_types(batch: Any) -> Any:
    """A table or batch whose UUIDs are their usual text, and whose decimals have no trailing zeros."""
    columns = []
    for column in batch.columns:
        if getattr(column.type, "extension_name", "") == "arrow.uuid":
            column = pa.array([value and str(value) for value in column.to_pylist()], pa.string())
        elif pa.types.is_decimal(column.type):
            texts = [None if value is None else format(value, "f") for value in column.to_pylist()]
            column = pa.array([text and re.sub(r"(\.\d*?[1-9])0+$|\.0+$", r"\1", text) for text in texts], pa.string())
        columns.append(column)
    return type(batch).from_arrays(columns, names=batch.schema.names)


def _parquet_chunks(path: Path, limit_of: LimitOf) -> Iterator[pd.DataFrame]:
    start = 0
    with _checked_parquet(path, limit_of) as source:
        # Reading ahead would hold many parts at once.
        options = {
            "batch_size": _CELLS_AT_ONCE // 64,
            "batch_readahead": 0,
            "fragment_readahead": 0,
            "use_threads": False,
        }
        for batch in source.to_batches(columns=_names_in(source), **options):
            table = _with_plain_types(batch).to_pandas(ignore_metadata=True, integer_object_nulls=True)
            yield table.set_axis(range(start, start + len(table))).dropna(how="all")
            start += len(table)


def _read_parquet(path: Path, limit_of: LimitOf) -> tuple[list[str], pd.DataFrame, list[str]]:
    with _checked_parquet(path, limit_of) as source:
        loaded = _with_plain_types(source.to_table(columns=_names_in(source)))
    columns = {}
    for name, column in zip(loaded.column_names, loaded.columns, strict=True):
        if pa.types.is_floating(column.type) or pa.types.is_nested(column.type):
            columns[name] = as_text(column.to_pandas())
        else:
            columns[name] = column.cast(pa.large_string()).to_pandas(types_mapper=lambda _: TEXT)
    return list(columns), pd.DataFrame(columns, copy=False), []


def _read_workbook(path: Path, is_header: HeaderTest) -> tuple[list[str], pd.DataFrame, list[str]]:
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
    others = [f"the sheet '{name}'" for name, mark in marks.items() if mark[1] and name != fitting[0]]
    rows = sheet.iloc[above + 1 :].reset_index(drop=True).astype(TEXT)
    return list(sheet.iloc[above]), rows, _above(above) + others
