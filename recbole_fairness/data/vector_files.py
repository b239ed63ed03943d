"""Vectors in files, a part at a time: an `.npz` as `export` writes it, or a table of an id and the dimensions."""

import itertools
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from recbole_fairness.data.by_id import Vectors, id_index
from recbole_fairness.data.columns import matching
from recbole_fairness.data.pair_files import numbers_in
from recbole_fairness.data.parquet_folders import columns_of, filled_parts_of
from recbole_fairness.data.tables import as_text, check_file, is_parquet, is_workbook, read_chunks
from recbole_fairness.errors import UserError, check_limit, list_names
from recbole_fairness.files import whole_file

_NUMBERS_AT_ONCE = 2_000_000
_UNNAMED = "column_1"
"""What a table's reader calls a first column without a name, as pandas writes its index."""


@dataclass(frozen=True)
class VectorChunk(Vectors):
    """With what it takes to write vectors in the form in which they came."""

    id_name: str
    own_ids: np.ndarray
    total: int | None = None
    is_half: bool = field(default=False, kw_only=True)

    @property
    def as_they_came(self) -> np.ndarray:
        return self.values.numpy().astype(np.float16) if self.is_half else self.values.numpy()


def is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def checked_vectors(ids: pd.Index, values: np.ndarray, rows: Sequence[int], where: object) -> torch.Tensor:
    if values.ndim != 2 or not values.shape[1] or len(values) != len(ids) or values.dtype.kind not in "fiub":
        raise UserError(
            f"{where} must hold a row of numbers for each of {len(ids):,} ids, but has {values.dtype} {values.shape}."
        )
    for wrong, fault in (
        (np.asarray(ids == ""), "has no id"),
        (~np.isfinite(values).all(axis=1), "holds NaN, infinity, text or an empty cell"),
    ):
        if wrong.any():
            first = int(wrong.argmax())
            raise UserError(f"{where}: the vector in row {rows[first] + 1} (id '{ids[first]}') {fault}.")
    return torch.from_numpy(np.array(values, np.float64 if values.dtype == np.float64 else np.float32, order="C"))


def table_vectors(table: pd.DataFrame, role: str, where: object) -> VectorChunk:
    table = table.rename(columns=str)
    names = list(table.columns)
    found = matching(names, role, None) or matching(names, role, "id") or [*{_UNNAMED} & {*names[:1]}]
    if len(found) != 1:
        raise UserError(f"{where} needs exactly one column {role}_id, but has: {list_names(names)}.")
    if _UNNAMED in names and "column_2" not in names and names[0] != found[0]:
        raise UserError(f"The first column of {where} has no name. Remove it if it numbers the rows; else name it.")
    table = table[as_text(table[found[0]]) != found[0]]  # files that were joined repeat their header
    ids, columns = id_index(table[found[0]]), [name for name in names if name != found[0]]
    if len(columns) == 1 and any(map(np.ndim, table[columns[0]])):
        lengths = np.array([getattr(row, "size", None) or np.size(row) for row in table[columns[0]]])
        if (ragged := lengths != (usual := np.bincount(lengths).argmax())).any():
            first = int(ragged.argmax())
            raise UserError(
                f"{where}: the vector in row {table.index[first] + 1} (id '{ids[first]}') has "
                f"{lengths[first]} numbers, not {usual}."
            )
        values = np.concatenate(table[columns[0]].to_numpy()).reshape(len(table), -1)
        is_half = values.dtype == np.float16
    else:
        numbers = [numbers_in(table[name], f"Column '{name}' of {where}") for name in columns]
        for name in (name for name, own in zip(columns, numbers, strict=True) if len(own) > 1 and np.isnan(own).all()):
            raise UserError(f"{where}: the column '{name}' holds no number. Keep only the id and the dimensions.")
        values = np.array(numbers).reshape(len(columns), len(table)).T
        if not any(kind == np.float64 for kind in table[columns].dtypes):
            values = values.astype(np.float32)
        is_half = (table[columns].dtypes == np.float16).all()
    checked, id_name = checked_vectors(ids, values, table.index, where), "" if found == [_UNNAMED] else found[0]
    return VectorChunk(ids, checked, id_name, table[found[0]].to_numpy(), columns=columns, is_half=is_half)


def _npz_chunks(path: Path, role: str) -> Iterator[VectorChunk]:
    check_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            yield from _chunks_in(archive, path, role)
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        hint = " Save the ids as text or numbers, as with ids.astype(str)." * ("pickle" in str(error))
        raise UserError(f"{path} cannot be read as an .npz file: {error}.{hint}") from error


def _chunks_in(archive: zipfile.ZipFile, path: Path, role: str) -> Iterator[VectorChunk]:
    names = [name.removesuffix(".npy") for name in archive.namelist()]
    id_names = matching(names, role, None) or matching(names, role, "ids") or matching(names, role, f"{role}ids")
    if len(id_names) != 1 or "vectors" not in names:
        raise UserError(f"{path} must hold the arrays {role}_id and vectors, but has: {list_names(names)}.")
    with archive.open("vectors.npy") as file:
        shape, by_column, dtype = _npy_header(file)
        check_limit(f"{role}s", shape[0] if shape else 0, path)
        all_ids = np.lib.format.read_array(archive.open(f"{id_names[0]}.npy"), allow_pickle=False)
        if len(shape) != 2 or all_ids.shape != shape[:1] or dtype.hasobject or 0 in shape:
            raise UserError(f"{path} has {all_ids.shape} ids and {shape} vectors; each id needs one row of numbers.")
        count, width = shape
        step = count if by_column else _NUMBERS_AT_ONCE // width + 1
        for start in range(0, count, step):
            own_ids = all_ids[start : start + step]
            ids = id_index(np.char.decode(own_ids) if own_ids.dtype.kind == "S" else own_ids)
            flat = np.frombuffer(file.read(len(own_ids) * width * dtype.itemsize), dtype)
            values = flat.reshape(len(own_ids), width, order="F" if by_column else "C")
            checked = checked_vectors(ids, values, range(start, count), path)
            yield VectorChunk(ids, checked, id_names[0], own_ids, count, is_half=dtype == np.float16)


def _npy_header(file: Any) -> Any:
    version = np.lib.format.read_magic(file)
    return (np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0)(file)


def _check_has_ids(path: Path, role: str) -> None:
    if path.suffix.lower() in (".npy", ".pt", ".pth", ".pkl", ".pickle"):
        raise UserError(
            f"{path} is a bare array or a pickle, which has no ids that can be read. "
            f"Save both as an .npz: numpy.savez('vectors.npz', {role}_id=ids, vectors=vectors)."
        )


def vector_chunks(path: Path, role: str, encoding: str | None, order: Sequence[str] = ()) -> Iterator[VectorChunk]:
    """For a part of a folder, `order` has the columns of the first part."""
    _check_has_ids(path, role)
    if is_npz(path):
        return _npz_chunks(path, role)
    if path.is_dir():  # part by part, since a subfolder's name is no dimension
        parts = filled_parts_of(path)
        order = columns_of(parts[0])
        return itertools.chain.from_iterable(vector_chunks(part, role, encoding, order) for part in parts)

    def is_id(name: str) -> bool:
        return bool(matching([name], role, None) or matching([name], role, "id"))

    def is_header(cells: Sequence[str]) -> bool:
        is_named = [bool(cell.strip()) for cell in cells]
        has_unnamed_index = is_named[:2] == [False, True] and all(is_named[1:-1])  # a row may end in a separator
        return has_unnamed_index or any(map(is_id, cells))

    tables = read_chunks(path, is_header, encoding, lambda name: f"{role}s" if is_id(name) or not name else None)
    return (table_vectors(table[list(order)] if order else table, role, path) for table in tables)


def read_vectors(path: Path, role: str, encoding: str | None, notes: list[str]) -> Vectors:
    chunks = ((chunk.ids, chunk.values, chunk.columns) for chunk in vector_chunks(path, role, encoding))
    ids, values, columns = zip(*chunks, strict=True)
    if len({part.shape[1] for part in values}) > 1:
        raise UserError(f"The vectors of {path} differ in length: some have {values[0].shape[1]} numbers.")
    return Vectors(ids[0].append(list(ids[1:])), torch.cat(values), columns=columns[0]).in_order(path, notes)


def _as_table(chunk: VectorChunk) -> pa.Table:
    values = chunk.as_they_came
    if len(chunk.columns) == values.shape[1]:
        columns = list(values.T)
    else:
        columns = [pa.ListArray.from_arrays(np.arange(0, values.size + 1, values.shape[1]), values.ravel())]
    return pa.table([pa.array(chunk.own_ids), *columns], [chunk.id_name, *chunk.columns])


def write_vectors(path: Path, source: Path, chunks: Iterator[VectorChunk]) -> None:
    """In the form of `source`. Text is comma-separated, whatever it came as."""
    first = next(chunks)
    chunks = itertools.chain([first], chunks)
    with whole_file(path) as scratch:
        if is_npz(source):
            _write_npz(scratch, first, chunks)
        else:
            _write_table(scratch, first, chunks, as_parquet=is_parquet(source))


def _write_table(path: Path, first: VectorChunk, chunks: Iterator[VectorChunk], as_parquet: bool) -> None:
    schema = _as_table(first).schema
    writer_class = parquet.ParquetWriter if as_parquet else arrow_csv.CSVWriter
    with pa.output_stream(str(path), compression="detect") as file, writer_class(file, schema) as writer:
        for chunk in chunks:
            writer.write_table(_as_table(chunk).cast(schema))


def _write_npz(path: Path, first: VectorChunk, chunks: Iterator[VectorChunk]) -> None:
    ids, rows = [], first.as_they_came
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("vectors.npy", "w", force_zip64=True) as file:
            header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (first.total, rows.shape[1])}
            np.lib.format.write_array_header_1_0(file, header)
            for chunk in chunks:
                file.write(chunk.as_they_came.tobytes())
                ids.append(chunk.own_ids)
        with archive.open(f"{first.id_name}.npy", "w", force_zip64=True) as file:
            np.lib.format.write_array(file, np.concatenate(ids), allow_pickle=False)


def check_same_form(source: Path, output: Path) -> None:
    def form(path: Path) -> str:
        return ".npz" if is_npz(path) else ".parquet" if is_parquet(path) else ".csv"

    _check_has_ids(source, "user")
    if form(source) != form(output) or is_workbook(output) or output.suffix.lower() in (".tsv", ".zip", ".xz"):
        raise UserError(f"Vectors are written in the form in which they came, so --output must end in {form(source)}.")
