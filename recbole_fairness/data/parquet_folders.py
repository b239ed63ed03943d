"""Parquet files, and folders of them as Spark and Dask write them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import dataset, parquet

from recbole_fairness.errors import UserError, check_limit, list_names

_SUFFIXES = (".parquet", ".pq")
_TABLE_LOGS = {
    "_delta_log": "a Delta Lake table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
    "metadata/*.metadata.json": "an Iceberg table",
}
_ROW_NUMBERS = ("__index_level_", "__null_dask_index__")
_SPARK_VECTOR = {"type", "size", "indices", "values"}
_ROWS_AT_ONCE = 32_000


def parts_of(folder: Path) -> list[Path]:
    """In the order of their names, and through links. What starts with `_` or `.` is the writer's own bookkeeping."""

    def fail(error: OSError) -> None:
        raise error

    for above in _table_roots(folder.resolve()):
        _check_is_plain(above)
    files = []
    for place, subfolders, names in os.walk(folder, onerror=fail, followlinks=True):
        _check_is_plain(Path(place))
        subfolders[:] = [name for name in subfolders if "=" in name or not name.startswith(("_", "."))]
        files += [Path(place, name) for name in names if not name.startswith(("_", "."))]
    if others := [path.name for path in files if path.suffix.lower() not in _SUFFIXES or not path.exists()]:
        raise UserError(f"{folder} is a folder, so it must hold only Parquet files, but has: {list_names(others[:3])}.")
    if not files:
        raise UserError(f"The folder {folder} holds no Parquet files.")
    return sorted(files)


def _table_roots(folder: Path) -> Iterator[Path]:
    """The folders of which this one may be a partition."""
    while "=" in folder.name or folder.name == "data":
        yield (folder := folder.parent)


def _check_is_plain(folder: Path) -> None:
    if (folder / "_temporary").exists():
        raise UserError(f"{folder} holds _temporary, so whatever writes it has not finished.")
    for log, kind in _TABLE_LOGS.items():
        if any(folder.glob(log)):
            raise UserError(f"{folder} is {kind}, whose files may hold removed rows too. Export it as Parquet.")


def filled_parts_of(folder: Path) -> tuple[list[Path], pa.Schema]:
    """And their columns, in the order of the first. Spark writes a part without rows for a partition that has none."""
    facts = {part: _facts_of(part) for part in parts_of(folder)}
    schemas = {part: _plain(own.schema.to_arrow_schema()) for part, own in facts.items() if own.num_rows}
    if not schemas:
        raise UserError(f"The Parquet files of {folder} have no rows.")
    first = next(iter(schemas))
    for part, schema in schemas.items():
        if differing := sorted(set(schemas[first].names) ^ set(schema.names)):
            raise UserError(f"{part} and {first} differ in these columns: {list_names(differing)}.")
    try:
        return list(schemas), pa.unify_schemas(list(schemas.values()), promote_options="permissive")
    except pa.ArrowException as error:
        raise UserError(f"The parts of {folder} differ in the type of a column: {error}") from error


def parquet_chunks(source: Any, path: Path) -> Iterator[pd.DataFrame]:
    """Of an open file, or of a folder's parts as one table. A subfolder such as `gender=F` stands for a column."""
    if path.is_dir():
        table = _as_dataset(path)
        names = table.schema.names
    else:
        table = dataset.ParquetFileFormat().make_fragment(source)
        names = _plain(table.physical_schema).names
    check_limit("rows", table.count_rows(), path)
    one_at_a_time = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
    start = 0
    for batch in table.to_batches(columns=names, batch_size=_ROWS_AT_ONCE, **one_at_a_time):
        plain = pa.table([_with_plain_type(column, path) for column in batch.columns], names)
        chunk = plain.to_pandas(types_mapper=_pandas_type)
        yield chunk.set_axis(range(start, start + len(chunk)))
        start += len(chunk)


def count_rows(folder: Path) -> int:
    return sum(_facts_of(part).num_rows for part in parts_of(folder))


def _as_dataset(folder: Path) -> dataset.Dataset:
    parts, schema = filled_parts_of(folder)
    levels = (level for part in parts for level in part.relative_to(folder).parent.parts if "=" in level)
    keys = pa.schema(dict.fromkeys((level.partition("=")[0] for level in levels), pa.string()))  # so 007 is not 7
    columns = pa.schema([*(own for own in schema if own.name not in keys.names), *keys])
    by_subfolder = dataset.partitioning(keys, flavor="hive")
    files = list(map(str, parts))
    return dataset.dataset(files, columns, "parquet", partitioning=by_subfolder, partition_base_dir=str(folder))


def _plain(schema: pa.Schema) -> pa.Schema:
    """Without the columns in which pandas and Dask number their rows."""
    return pa.schema([own for own in schema if not own.name.startswith(_ROW_NUMBERS)])


def _with_plain_type(column: pa.Array, path: Path) -> pa.Array:
    kind = column.type
    if getattr(kind, "extension_name", "") == "arrow.uuid":
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_decimal(kind):
        texts = [None if value is None else format(value, "f") for value in column.to_pylist()]
        return pa.array([text and re.sub(r"(\.\d*?[1-9])0+$|\.0+$", r"\1", text) for text in texts], pa.string())
    if pa.types.is_struct(kind) and {part.name for part in kind} == _SPARK_VECTOR:
        if column.field("type").to_numpy(zero_copy_only=False).min(initial=1) == 0:
            raise UserError(f"{path} holds Spark's sparse vectors. Make them arrays with vector_to_array.")
        return column.field("values")
    return column.cast(pa.string()) if pa.types.is_temporal(kind) or pa.types.is_boolean(kind) else column


def _pandas_type(kind: pa.DataType) -> Any:
    """Whole numbers stay whole beside an empty cell, and text stays in Arrow."""
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return pd.StringDtype("pyarrow")
    return pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None


def _facts_of(part: Path) -> parquet.FileMetaData:
    try:
        return parquet.read_metadata(part)
    except (OSError, ValueError) as error:
        raise UserError(f"{part} cannot be read as a table: {error}") from error
