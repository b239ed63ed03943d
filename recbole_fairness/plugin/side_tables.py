"""A data set's tables of users and of items."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_fairness.data.atomic import read_atomic
from recbole_fairness.errors import UserError, list_names


def read_side_table(
    config: Any, suffix: str, key: str, ids: np.ndarray, names: list[str] | None, as_groups: bool = False
) -> pd.DataFrame:
    """The `.user` or `.item` file, one row for each of `ids`; empty cells where an id is missing.

    `names` are the columns that will be read, or None for all. `as_groups` puts `|` between a cell's several values.
    """
    path = Path(config["data_path"], f"{config['dataset']}.{suffix}")
    table, types = read_atomic(path, config["field_separator"], config["encoding"], [key, *(names or ())])
    if key not in table:
        raise UserError(f"{path} has no column '{key}', but: {list_names(table.columns)}.")
    table = table[table[key].isin(ids)]
    read = [name for name in table.columns if name != key and (names is None or name in names)]
    stated = table[[key, *read]].drop_duplicates()
    if (twice := stated[key][stated[key].duplicated()]).size:
        raise UserError(f"{path} has differing rows for the same id: {list_names(twice.unique()[:5])}.")
    for name in (name for name in read if types[name] == "token_seq" and as_groups):
        table = table.assign(**{name: table[name].str.replace(config["seq_separator"], "|", regex=False)})
    return table.drop_duplicates(key).set_index(key).reindex(ids).fillna("")
