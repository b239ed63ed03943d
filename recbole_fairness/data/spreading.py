"""Dealing a large table's rows out by their users, so that each part can be worked on alone."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from recbole_fairness.data.by_id import hashes_of, loosely
from recbole_fairness.data.pair_files import column_of, pair_chunks
from recbole_fairness.data.tables import as_text
from recbole_fairness.data.vector_files import vector_chunks

_ROWS_HELD = 500_000


def spread(path: Path, encoding: str | None, part_of: Callable[[pd.Index], np.ndarray], folder: Path) -> None:
    """Part n's rows become the Parquet folder `folder/n`, if it has any. Those of a negative part are left out."""
    held: list[pa.Table] = []
    for number, table in enumerate(pair_chunks(path, encoding)):
        codes, users = pd.factorize(as_text(column_of(table, "user", str(path))))
        parts = part_of(pd.Index(users, dtype=object))[codes]
        rows = pa.Table.from_pandas(table, preserve_index=False).replace_schema_metadata()
        held.append(rows.append_column(":part", pa.array(parts)).filter(parts >= 0))
        if sum(map(len, held)) >= _ROWS_HELD:
            _write(held, folder, f"{number:07}")
            held = []
    _write(held, folder, "last")


def _write(tables: list[pa.Table], folder: Path, name: str) -> None:
    if not tables:
        return
    rows = pa.concat_tables(tables, promote_options="permissive").sort_by(":part")
    parts, starts, counts = np.unique(rows[":part"].to_numpy(), return_index=True, return_counts=True)
    for part, start, count in zip(parts, starts, counts, strict=True):
        (folder / str(part)).mkdir(parents=True, exist_ok=True)
        parquet.write_table(rows.slice(start, count).drop_columns(":part"), folder / str(part) / f"{name}.parquet")


def by_hash(count: int) -> Callable[[pd.Index], np.ndarray]:
    """Ids that differ only in their spelling meet in one part, where the failed join shows."""
    return lambda ids: (hashes_of(loosely(ids)) % count).astype(np.int64)


def as_in(parts: Sequence[Path]) -> Callable[[pd.Index], np.ndarray]:
    """Each user goes where their vector is."""
    of_parts = [hashes_of(user_ids_in(part)) for part in parts]
    hashes, first_rows = np.unique(np.concatenate(of_parts), return_index=True)
    numbers = np.repeat(np.arange(len(parts)), [len(own) for own in of_parts])[first_rows]

    def part_of(ids: pd.Index) -> np.ndarray:
        asked = hashes_of(ids)
        places = np.searchsorted(hashes, asked).clip(max=len(hashes) - 1)
        return np.where(hashes[places] == asked, numbers[places], -1)

    return part_of


def user_ids_in(part: Path) -> pd.Index:
    return pd.Index(np.concatenate([chunk.ids for chunk in vector_chunks(part, "user", None)]), dtype=object)
