"""Vectors in files, a part at a time: an `.npz` as `export` writes it, or a table of an id and the dimensions."""

import itertools
import re
import zipfile
import zlib
from collections import deque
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

from recbole_fairness.data.by_id import Keep, Vectors, id_index
from recbole_fairness.data.columns import id_columns, matching
from recbole_fairness.data.pair_files import numbers_in
from recbole_fairness.data.parquet_folders import filled_parts_of
from recbole_fairness.data.tables import as_text, check_file, is_parquet, is_workbook, read_chunks
from recbole_fairness.data.writing import warn_of_formulas
from recbole_fairness.errors import UserError, caution, check_limit, list_names
from recbole_fairness.files import whole_file

_UNNAMED = "column_1"
"""What a table's reader calls a first column without a name, as pandas writes its index."""


@dataclass(frozen=True)
class VectorChunk(Vectors):
    """With what it takes to write vectors in the form in which they came."""

    id_name: str
    own_ids: Any
    """In the type in which they came."""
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


def _warn_of_order(columns: list[str], where: object) -> None:
    """They are not sorted, since a fix has its dimensions in the order of its own file."""
    numbers = [int(found[1]) for name in columns if (found := re.fullmatch(r"\D*(\d+)", name))]
    if len(numbers) == len(columns) and numbers != sorted(numbers):
        caution(
            f"The dimensions of {where} are taken in the order of its columns ({list_names(columns[:4])}), and not of "
            "their numbers. The item vectors, and any later file, need the same order."
        )


def table_vectors(table: pd.DataFrame, role: str, where: object) -> VectorChunk:
    table = table.rename(columns=str)
    found = id_columns(role, table.columns) or [*{_UNNAMED} & {*table.columns[:1]}]
    if len(found) != 1:
        raise UserError(f"{where} needs exactly one column {role}_id, but has: {list_names(table.columns)}.")
    table = table[as_text(table[found[0]]) != found[0]]  # files that were joined repeat their header
    columns = [name for name in table.columns if name != found[0]]
    has_index = columns[:1] == [_UNNAMED] and "column_2" not in columns
    if has_index and not as_text(table[columns.pop(0)]).str.isdigit().all():
        raise UserError(f"The first column of {where} has no name, and does not number the rows. Name it.")
    ids = id_index(table[found[0]])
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
        _warn_of_order(columns, where)
        numbers = [numbers_in(table[name], f"Column '{name}' of {where}") for name in columns]
        for name in (name for name, own in zip(columns, numbers, strict=True) if len(own) > 1 and np.isnan(own).all()):
            raise UserError(f"{where}: the column '{name}' holds no number. Keep only the id and the dimensions.")
        values = np.array(numbers).reshape(len(columns), len(table)).T
        if not any(kind == np.float64 for kind in table[columns].dtypes):
            values = values.astype(np.float32)
        is_half = (table[columns].dtypes == np.float16).all()
    checked, id_name = checked_vectors(ids, values, table.index, where), "" if found == [_UNNAMED] else found[0]
    return VectorChunk(ids, checked, id_name, table[found[0]], columns=columns, is_half=is_half)


def _read_npz(path: Path, role: str) -> VectorChunk:
    check_file(path)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            names = stored.files
            id_names = (
                matching(names, role, None) or matching(names, role, "ids") or matching(names, role, f"{role}ids")
            )
            if len(id_names) != 1 or "vectors" not in names:
                raise UserError(f"{path} must hold the arrays {role}_id and vectors, but has: {list_names(names)}.")
            own_ids = stored[id_names[0]]
            check_limit(f"{role}s", own_ids.size, path)
            values = stored["vectors"]
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        hint = " Save the ids as text or numbers, as with ids.astype(str)." * ("pickle" in str(error))
        raise UserError(f"{path} cannot be read as an .npz file: {error}.{hint}") from error
    if values.ndim != 2 or own_ids.shape != values.shape[:1] or not values.size:
        raise UserError(f"{path} has {own_ids.shape} ids and {values.shape} vectors; each id needs one row of numbers.")
    ids = id_index(own_ids.astype(object) if own_ids.dtype.kind == "S" else own_ids)
    checked = checked_vectors(ids, values, range(len(ids)), path)
    return VectorChunk(ids, checked, id_names[0], own_ids, is_half=values.dtype == np.float16)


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
        return iter([_read_npz(path, role)])
    if path.is_dir():  # part by part, since a subfolder's name is no dimension
        parts, schema = filled_parts_of(path)
        return itertools.chain.from_iterable(vector_chunks(part, role, encoding, schema.names) for part in parts)

    def is_header(cells: Sequence[str]) -> bool:
        is_named = [bool(cell.strip()) for cell in cells]
        has_unnamed_index = is_named[:2] == [False, True] and all(is_named[1:-1])  # a row may end in a separator
        return has_unnamed_index or bool(id_columns(role, cells))

    tables = read_chunks(path, is_header, encoding)
    return (table_vectors(table[list(order)] if order else table, role, path) for table in tables)


def read_vectors(path: Path, role: str, encoding: str | None, notes: list[str], keep: Keep = None) -> Vectors:
    kept = (own.of(np.flatnonzero(keep(own.ids))) if keep else own for own in vector_chunks(path, role, encoding))
    chunks = ((chunk.ids, chunk.values, chunk.columns) for chunk in kept)
    ids, values, columns = zip(*chunks, strict=True)
    check_limit(f"{role}s", sum(map(len, ids)), path)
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
    with whole_file(path) as scratch:
        if is_npz(source):
            with scratch.open("wb") as file:
                np.savez(file, vectors=first.as_they_came, **{first.id_name: first.own_ids})
            deque(chunks, maxlen=0)  # whoever makes them may still refuse
            return
        schema = _as_table(first).schema
        writer_class = parquet.ParquetWriter if is_parquet(source) else arrow_csv.CSVWriter
        with pa.output_stream(str(scratch), compression="detect") as file, writer_class(file, schema) as writer:
            for chunk in itertools.chain([first], chunks):
                warn_of_formulas([] if is_parquet(source) else chunk.ids, "the output")
                writer.write_table(_as_table(chunk).cast(schema))


def check_same_form(source: Path, output: Path) -> None:
    def form(path: Path) -> str:
        return ".npz" if is_npz(path) else ".parquet" if is_parquet(path) else ".csv"

    _check_has_ids(source, "user")
    if form(source) != form(output) or is_workbook(output) or output.suffix.lower() in (".tsv", ".zip", ".xz"):
        raise UserError(f"Vectors are written in the form in which they came, so --output must end in {form(source)}.")
