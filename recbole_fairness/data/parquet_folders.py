"""Folders of Parquet parts, as Spark and Dask write them."""

from pathlib import Path

from pyarrow import dataset, parquet

from recbole_fairness.errors import UserError, list_names

_SUFFIXES = (".parquet", ".pq")


def parts_of(folder: Path) -> list[Path]:
    """In the order of their names. What starts with `_` or `.` is the writer's own bookkeeping."""
    if (folder / "_temporary").exists():
        raise UserError(f"{folder} holds _temporary, so whatever writes it has not finished.")
    files = sorted(path for path in folder.rglob("*") if path.is_file() and not _is_hidden(path.relative_to(folder)))
    if others := [path.name for path in files if path.suffix.lower() not in _SUFFIXES]:
        raise UserError(f"{folder} is a folder, so it must hold only Parquet files, but has: {list_names(others[:3])}.")
    if not files:
        raise UserError(f"The folder {folder} holds no Parquet files.")
    return files


def _is_hidden(relative: Path) -> bool:
    return any(name.startswith(("_", ".")) for name in relative.parts)


def as_dataset(folder: Path) -> dataset.Dataset:
    """The parts as one table. A subfolder such as `gender=F` stands for a column."""
    files = [str(part) for part in parts_of(folder)]
    return dataset.dataset(files, format="parquet", partitioning="hive", partition_base_dir=str(folder))


def filled_parts_of(folder: Path) -> list[Path]:
    """Spark writes a part without rows for a partition that has none."""
    parts = [part for part in parts_of(folder) if not _is_empty(part)]
    if not parts:
        raise UserError(f"The Parquet files of {folder} have no rows.")
    return parts


def _is_empty(part: Path) -> bool:
    try:
        return not parquet.read_metadata(part).num_rows
    except (OSError, ValueError) as error:
        raise UserError(f"{part} cannot be read as a table: {error}") from error
