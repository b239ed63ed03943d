"""Refusing a table that is past a limit, without holding it in memory."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
from pyarrow import csv as arrow_csv

from recbole_fairness.errors import LIMITS, UserError

Counted = Mapping[str, tuple[str, float]]
"""For a column of ids: the limit that it falls under, and how many rows an id needs to count."""

_BLOCK_BYTES = 8 << 20


def _check(kind: str, count: int, where: object) -> None:
    if count > LIMITS[kind]:
        raise UserError(f"{where} has at least {count:,} {kind}; the limit is {LIMITS[kind]:,}.")


def check_batches(batches: Iterable[pa.RecordBatch], counted: Counted, where: object) -> None:
    rows, tallies = 0, {name: list[pa.Table]() for name in counted}

    def merge(name: str) -> None:
        kind, least = counted[name]
        total = pa.concat_tables(tallies[name]).group_by("values", use_threads=False).aggregate([("counts", "sum")])
        tallies[name] = [total.select(["values", "counts_sum"]).rename_columns(["values", "counts"])]
        _check(kind, int((total["counts_sum"].to_numpy() >= least).sum()), where)

    for batch in batches:
        _check("rows", rows := rows + len(batch), where)
        for name, (kind, _) in counted.items():
            tallies[name].append(pa.Table.from_struct_array(batch[name].value_counts()))
            if sum(map(len, tallies[name][1:])) > LIMITS[kind]:
                merge(name)
    for name, (kind, _) in counted.items():
        if sum(map(len, tallies[name])) > LIMITS[kind]:
            merge(name)


def check_text(
    file: Any, names: list[str], above: int, separator: str, encoding: str, *, counted: Counted, where: object
) -> None:
    """`above` counts the lines before the first row. What cannot be parsed is left to the real reader to explain."""
    columns = [*counted] or names[:1]
    try:
        reader = arrow_csv.open_csv(
            file,
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK_BYTES,
                skip_rows=above,
                column_names=names,
                encoding=encoding.removesuffix("-sig"),
            ),
            arrow_csv.ParseOptions(delimiter=separator, quote_char=False, invalid_row_handler=lambda _: "skip"),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.binary()), include_columns=columns),
        )
        check_batches(reader, counted, where)
    except (pa.ArrowInvalid, UnicodeError):
        return
