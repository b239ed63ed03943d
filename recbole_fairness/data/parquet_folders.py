"""Folders of Parquet parts, as Spark and Dask write them."""

from pathlib import Path

import pyarrow as pa
from pyarrow import dataset, parquet

from recbole_fairness.errors import UserError, list_names

_SUFFIXES = (".parquet", ".pq")


def parts_of(folder: Path) -> list[Path]:
    """In the order of their names. What starts with `_` or `.` is the writer's own bookkeeping."""
    if (folder / "_temporary").exists():
        raise UserError(f"{folder} holds _temporary, so whatever writes it has not finished.")
    if (folder / "_delta_log").exists():
        raise UserError(f"{folder} is a Delta Lake table, whose files hold removed rows too. Export it as Parquet.")
    files = sorted(path for path in folder.rglob("*") if path.is_file() and not _is_hidden(path.relative_to(folder)))
    if others := [path.name for path in files if path.suffix.lower() not in _SUFFIXES]:
        raise UserError(f"{folder} is a folder, so it must hold only Parquet files, but has: {list_names(others[:3])}.")
    if not files:
        raise UserError(f"The folder {folder} holds no Parquet files.")
    return files


def _is_hidden(relative: Path) -> bool:
    return any(name.startswith(("_", ".")) for name in relative.parts)


def as_dataset(folder: Path) -> dataset.Dataset:
    """The parts as one table, joined by their columns' names. A subfolder such as `gender=F` stands for a column."""
    parts = filled_parts_of(folder)
    levels = (level for part in parts for level in part.relative_to(folder).parent.parts if "=" in level)
    keys = pa.schema(dict.fromkeys((level.partition("=")[0] for level in levels), pa.string()))  # so 007 is not 7
    schema = pa.unify_schemas(list(map(parquet.read_schema, parts)), promote_options="permissive")
    columns = pa.schema([*(own for own in schema if own.name not in keys.names), *keys])
    by_subfolder = dataset.partitioning(keys, flavor="hive")
    files = list(map(str, parts))
    return dataset.dataset(files, columns, "parquet", partitioning=by_subfolder, partition_base_dir=str(folder))


def filled_parts_of(folder: Path) -> list[Path]:
    """They all have the same columns, in some order. Spark writes a part without rows for a partition that has none."""
    parts = [part for part in parts_of(folder) if _facts_of(part).num_rows]
    if not parts:
        raise UserError(f"The Parquet files of {folder} have no rows.")
    first = set(columns_of(parts[0]))
    for part in parts[1:]:
        if differing := sorted(first ^ set(columns_of(part))):
            raise UserError(f"{part} and {parts[0]} differ in these columns: {list_names(differing)}.")
    return parts


def columns_of(part: Path) -> list[str]:
    return plain_names(_facts_of(part).schema.to_arrow_schema())


def plain_names(schema: pa.Schema) -> list[str]:
    """Without the columns in which pandas and Dask number their rows."""
    return [name for name in schema.names if not name.startswith(("__index_level_", "__null_dask_index__"))]


def _facts_of(part: Path) -> parquet.FileMetaData:
    try:
        return parquet.read_metadata(part)
    except (OSError, ValueError) as error:
        raise UserError(f"{part} cannot be read as a table: {error}") from error
