"""RecBole's atomic files: one row a line, no quoting, and a header of name:type."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_fairness.errors import UserError, check_limit, list_names, own_filters

FIELD_TYPES = ("token", "token_seq", "float", "float_seq")

_HEADER_WITHIN = 20
_SPARE = ":spare"  # takes the empty cell after a separator at the end of a row


@contextmanager
def _as_text(path: Path, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise UserError(f"{path} is not {encoding or 'UTF-8'} text. Set --encoding, say to latin-1.") from error


def read_header(path: Path, separator: str, encoding: str | None) -> tuple[dict[str, str], int]:
    """The columns' types by name, and how many lines stand above the header."""
    if not path.is_file():
        raise UserError(f"The file {path} does not exist.")
    check_limit("bytes", path.stat().st_size, path)
    with _as_text(path, encoding), path.open(encoding=encoding or "utf-8-sig", errors="replace") as file:
        first_lines = list(itertools.islice(file, _HEADER_WITHIN))
    for number, line in enumerate(first_lines):
        fields = [field.strip().rpartition(":") for field in line.rstrip().split(separator)]
        if all(name and ":" not in name and kind.lower() in FIELD_TYPES for name, _, kind in fields):
            types = {name: kind.lower() for name, _, kind in fields}
            if len(types) < len(fields):
                raise UserError(f"{path} has two columns of the same name.")
            return types, number
    raise UserError(
        f"{path} has no header such as 'user_id:token{separator}item_id:token', with fields parted by "
        f"{separator!r}. Set --field_separator or --encoding, or use 'recbole-fair import table'."
    )


def read_atomic(
    path: Path, separator: str, encoding: str | None, expected: Iterable[str] = ()
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The cells as text, `NA` and `007` too, and the columns' types. `expected` names match in any case."""
    found, above = read_header(path, separator, encoding)
    spelling = {name.casefold(): name for name in expected if name not in found}
    types = {spelling.pop(name.casefold(), name): kind for name, kind in found.items()}
    try:
        with _as_text(path, encoding), own_filters(action="error", category=pd.errors.ParserWarning):
            table = pd.read_csv(
                path,
                sep=separator,
                names=[*types, _SPARE],
                skiprows=above + 1,
                index_col=False,
                dtype="string[pyarrow]",
                na_filter=False,
                quoting=csv.QUOTE_NONE,
                encoding=encoding or "utf-8-sig",
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise UserError(f"{path} has a row that does not fit its header: {error}") from error
    check_limit("rows", len(table), path)
    table = table.apply(lambda column: column.str.strip()) if len(table) else table
    if (table.pop(_SPARE).fillna("") != "").any():
        raise UserError(f"{path} has a row that does not fit its header: it has more than {len(types)} cells.")
    return table[(table != "").any(axis=1)].reset_index(drop=True), types


def to_numbers(texts: pd.Series, where: str) -> np.ndarray:
    """Empty cells become NaN; anything else that is no number is an error."""
    try:
        return texts.mask(texts == "").astype("float64[pyarrow]").to_numpy(float, na_value=np.nan, copy=True)
    except ValueError as error:
        wrong = texts[pd.to_numeric(texts.astype(object), errors="coerce").isna() & (texts != "")]
        raise UserError(f"{where} must hold numbers, but has: {list_names(wrong.unique()[:5])}.") from error


def write_atomic(path: Path, table: pd.DataFrame, types: dict[str, str]) -> None:
    """`table` holds text without tabs or line breaks; `types` names the columns that are no tokens."""
    header = "\t".join(f"{name}:{types.get(name, 'token')}" for name in table.columns)
    first, *others = (table[name].astype("string[pyarrow]").fillna("") for name in table.columns)
    for other in others:
        first = first + "\t" + other
    with io.TextIOWrapper(path.open("wb"), encoding="utf-8", newline="\n") as file:
        file.write(header + "\n")
        for start in range(0, len(first), 1_000_000):
            file.write("\n".join(first.iloc[start : start + 1_000_000].tolist()) + "\n")


def natural_order(ids: np.ndarray) -> np.ndarray:
    """The order of ids: as numbers where all are whole numbers, else as text."""
    texts = [str(value) for value in ids]
    numeric = all(text.isascii() and text.isdigit() for text in texts)
    keys = [(len(text.lstrip("0")), text.lstrip("0"), text) if numeric else (0, text, "") for text in texts]
    return np.array(sorted(range(len(texts)), key=keys.__getitem__), dtype=np.int64)
