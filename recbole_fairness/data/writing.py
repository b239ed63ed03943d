"""Lists as a table in the users' own ids, and CSV that a spreadsheet shows as text."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.errors import caution, list_names
from recbole_fairness.files import write_bytes, write_text

_FORMULA = r"\s*[=+\-@]|[\t\r]"
_IDS = ("user_id", "item_id")


def csv_text(table: pd.DataFrame, where: object) -> str:
    """Text that would run as a formula gets a leading apostrophe. Ids do not: they must read back unchanged."""
    warn_of_formulas([value for name in _IDS if name in table for value in table[name].unique()], where)
    guarded = {
        name: table[name].map({value: _as_text(value) for value in table[name].unique()})
        for name in table.columns
        if name not in _IDS and table[name].dtype == object
    }
    return str(table.assign(**guarded).to_csv(index=False, lineterminator="\n"))


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else value


def warn_of_formulas(ids: Iterable[Any], where: object) -> None:
    """For ids that a spreadsheet would run, unless their column is imported as text."""
    texts = pd.Series(ids, dtype=object).astype(str)
    if len(risky := texts[texts.str.match(_FORMULA) & ~texts.str.fullmatch(r"-\d+")].unique()):
        caution(
            f"Ids are written to {where} unchanged, and a spreadsheet would run {list_names(risky[:3])}: import the id "
            "columns as text."
        )


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_text(path, csv_text(table, path.name))


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Parquet if the name says so, and else CSV."""
    if path.suffix.lower() in (".parquet", ".pq"):
        write_bytes(path, table.to_parquet(index=False))
    else:
        write_csv(path, table)


def list_table(
    user_ids: np.ndarray,
    item_ids: np.ndarray,
    items: Tensor,
    scores: Tensor,
    protection: np.ndarray,
    titles: np.ndarray | None = None,
) -> pd.DataFrame:
    if len(empty := user_ids[(items[:, 0] == NO_ITEM).numpy()]):
        caution(f"No list for {len(empty):,} of the users, who have seen every item: {list_names(empty)}.")
    rows, ranks = np.nonzero(items.numpy() != NO_ITEM)
    listed = items.numpy()[rows, ranks]
    columns = {
        "user_id": user_ids[rows],
        "rank": ranks + 1,
        "item_id": item_ids[listed],
        "score": scores.numpy()[rows, ranks],
    }
    return pd.DataFrame(
        columns | ({} if titles is None else {"title": titles[listed]}) | {"protection": protection[rows]}
    )
