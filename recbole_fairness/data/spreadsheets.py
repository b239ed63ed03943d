"""CSV that a spreadsheet shows as text."""

import re
from pathlib import Path

import pandas as pd

from recbole_fairness.files import write_bytes, write_text

_FORMULA = r"\s*[=+\-@]|[\t\r]"
_IDS = ("user_id", "item_id")


def csv_text(table: pd.DataFrame) -> str:
    """Text that would run as a formula gets a leading apostrophe. Ids do not: they must read back unchanged."""
    guarded = {
        name: table[name].map({value: _as_text(value) for value in table[name].unique()})
        for name in table.columns
        if name not in _IDS and table[name].dtype == object
    }
    return str(table.assign(**guarded).to_csv(index=False, lineterminator="\n"))


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else value


def formula_ids(table: pd.DataFrame) -> list[str]:
    """The ids that a spreadsheet would run, unless their column is imported as text."""
    ids = (value for name in _IDS if name in table for value in table[name].unique())
    return [value for value in ids if re.match(_FORMULA, value) and not re.fullmatch(r"-\d+", value)]


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_text(path, csv_text(table))


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Parquet if the name says so, and else CSV."""
    if path.suffix.lower() in (".parquet", ".pq"):
        write_bytes(path, table.to_parquet(index=False))
    else:
        write_csv(path, table)
