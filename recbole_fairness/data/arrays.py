"""Python's many kinds of array and table, as vectors, candidates and labels under ids."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.utils import check_array
from torch import Tensor

from recbole_fairness.data.atomic import natural_order
from recbole_fairness.data.by_id import Pairs, Ranked, Vectors, id_index
from recbole_fairness.data.columns import id_columns, matching
from recbole_fairness.data.pair_files import pairs_of
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.data.user_labels import UserTable
from recbole_fairness.data.vector_files import checked_vectors, table_vectors
from recbole_fairness.errors import UserError, caution, check_limit

_SURELY_A_MASK = -1e30


class _NoMatrixError(UserError, TypeError):
    """Both of the errors by which scikit-learn's tools know such input."""


def positions(count: int) -> pd.Index:
    return id_index(np.arange(count))


def plain_array(values: Any, name: str) -> np.ndarray:
    """A matrix of floats from NumPy, torch on any device, SciPy's sparse matrices, a DataFrame or lists."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().to_dense()
        values = values.numpy() if values.dtype == torch.float64 else values.float().numpy()
    elif sparse.issparse(values):
        check_limit("bytes", 8 * math.prod(values.shape), f"Made dense, the matrix of {name}")
        values = values.toarray()
    elif np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), -np.inf if name == "scores" else np.nan)
    try:
        return check_array(values, dtype=[np.float64, np.float32, np.float16], ensure_all_finite=False)
    except (ValueError, TypeError, RuntimeError) as error:
        lengths = [np.size(row) for row in values] if isinstance(values, list | tuple) else []
        ragged = [f"Row {row + 1} has {n}, and row 1 {lengths[0]}." for row, n in enumerate(lengths) if n != lengths[0]]
        cause = ragged[0] if ragged else str(error).splitlines()[0]
        raise _NoMatrixError(f"The {name} must be a matrix of numbers, with as many in each row. {cause}") from error


def with_id_column(table: pd.DataFrame, role: str) -> pd.DataFrame:
    """Without a column of ids, the index holds them."""
    if id_columns(role, table.columns):
        return table.reset_index(drop=True)
    return table.rename_axis(f"{role}_id").reset_index()


def vectors_of(values: Any, role: str) -> Vectors:
    """In the order in which they came."""
    if isinstance(values, pd.DataFrame):
        return table_vectors(with_id_column(values, role), role, f"the {role} vectors")
    matrix = plain_array(values, "vectors")
    ids = positions(len(matrix))
    return Vectors(ids, checked_vectors(ids, matrix, range(len(ids)), f"The {role} vectors"))


def pairs_in(values: Any, name: str, notes: list[str]) -> Pairs:
    """From a table of ids, or from a users x items matrix. Scores that a sparse matrix leaves out are no candidates."""
    if isinstance(values, pd.DataFrame):
        return pairs_of([values.reset_index(drop=True)], "score" if name == "scores" else None, f"the {name}", notes)
    if isinstance(values, Tensor) and values.layout != torch.strided:
        own = values.detach().cpu().to_sparse_coo().coalesce()
        values = sparse.coo_matrix((own.values().double().numpy(), own.indices().numpy()), shape=own.shape)
    if sparse.issparse(values):
        matrix = sparse.coo_matrix(values.tocsr())
        users, items, numbers = matrix.row, matrix.col, matrix.data.astype(np.float64)
    else:
        matrix = plain_array(values, name)
        users, items = np.nonzero(~_is_mask(matrix) if name == "scores" else matrix)
        numbers = matrix[users, items]
    if len(wrong := users[np.isnan(numbers) | np.isposinf(numbers)]):
        raise UserError(f"The {name} must be numbers or minus infinity, which those of row {wrong[0] + 1} are not.")
    kept = numbers > -np.inf if name == "scores" else numbers != 0
    return Pairs(
        positions(matrix.shape[0]), positions(matrix.shape[1]), users[kept], items[kept], numbers[kept], f"the {name}"
    )


def _is_mask(scores: np.ndarray) -> np.ndarray:
    """Minus infinity, and stand-ins such as -1e9: scores so far below their row's best that they get no exposure."""
    with np.errstate(invalid="ignore", over="ignore"):
        best = scores.max(axis=1, keepdims=True)
        depth = 1e4 * np.maximum(np.abs(best), 1)
        return (scores < best - depth) | (scores <= _SURELY_A_MASK)


def user_table(labels: Any, columns: Mapping[str, str], data: Any, ids: pd.Index, notes: list[str]) -> UserTable:
    """A table or Series is joined by id to a table; anything else goes by position."""
    if labels is None:
        return UserTable(pd.DataFrame(columns=list(columns), index=ids[:0]), "the labels")
    if isinstance(labels, Mapping):
        labels = pd.Series(labels)
    by_id = isinstance(data, pd.DataFrame) and isinstance(labels, pd.DataFrame | pd.Series)
    if not isinstance(labels, pd.DataFrame):
        values = (
            labels
            if isinstance(labels, pd.Series)
            else np.asarray(labels.tolist() if isinstance(labels, Tensor) else labels, dtype=object)
        )
        if values.ndim != 1 or len(columns) > 1:
            raise UserError("The labels must be one value for each row or, for several attributes, a DataFrame.")
        labels = pd.DataFrame({next(iter(columns.values())): values})
    if by_id:
        return UserTable.of(with_id_column(labels, "user"), dict(columns), "the labels", notes)
    if len(labels) != len(ids) or not ids.is_unique:
        raise UserError(
            f"There must be one row for each label, but there are {len(ids):,} and {len(labels):,}. "
            "To join by id, give a DataFrame and a Series."
        )
    keys = matching([str(name) for name in labels.columns], "user", None)
    own_ids = id_index(labels[keys[0]] if keys else labels.index).to_numpy()
    if (natural_order(own_ids) != np.arange(len(own_ids))).any():
        notes.append(
            "The labels have ids that are not in rising order, and a matrix has none, so rows are matched by position. "
            "To join by id, give a DataFrame."
        )
    return UserTable.of(labels.drop(columns=keys).assign(user_id=ids), dict(columns), "the labels", notes)


def vectors_like(original: Any, values: Tensor) -> Any:
    if isinstance(original, pd.DataFrame):
        names = [name for name in original.columns if not id_columns("user", [name])]
        result = original.copy()
        if len(names) == values.shape[1]:
            is_half = (original[names].dtypes == np.float16).all()
            result[names] = values.numpy().astype(np.float16) if is_half else values.numpy()
        else:
            result[names[0]] = list(values.numpy())
        return result
    if isinstance(original, Tensor):
        return values.to(original.device, original.dtype if original.is_floating_point() else values.dtype)
    is_half = getattr(original, "dtype", None) == np.float16
    return values.numpy().astype(np.float16) if is_half else values.numpy()


def warn_if_indexed_apart(labels: Any, rows: Any) -> None:
    """For the functions that match rows by position."""
    is_indexed = all(isinstance(own, pd.Series | pd.DataFrame) for own in (labels, rows))
    if is_indexed and not labels.index.equals(rows.index):
        caution(
            "The labels and the rows have different indices, and are matched by position. "
            "To join them by index, pass labels.reindex(rows.index)."
        )


def scores_like(original: Any, ranked: Ranked, scores: Tensor) -> Any:
    """The matrix that `ranked` was made from, with new scores for its candidates."""
    rows, places = (ranked.items != NO_ITEM).nonzero().T
    where, values = (rows.numpy(), ranked.items[rows, places].numpy()), scores[rows, places].numpy()
    if sparse.issparse(original):
        return type(original)(sparse.coo_matrix((values, where), shape=original.shape))
    if isinstance(original, Tensor) and original.layout != torch.strided:
        parts = torch.from_numpy(np.stack(where)), torch.from_numpy(values)
        return torch.sparse_coo_tensor(*parts, original.shape, device=original.device, check_invariants=True)
    result = plain_array(original, "scores").copy()
    result[where] = values
    # Half precision would tie scores that differ only in their last digits.
    return torch.from_numpy(result).to(original.device) if isinstance(original, Tensor) else result


def one_row(values: Any) -> np.ndarray | None:
    """As a flat array of floats, if `values` is a dense array of one row, or a list of numbers. Else None."""
    if (
        isinstance(values, Tensor)
        and values.layout == torch.strided
        and values.ndim
        and values.numel() == values.shape[-1]
    ):
        values = values.detach().cpu()
        values = values.numpy() if values.dtype == torch.float64 else values.float().numpy()
    elif isinstance(values, list | tuple) and all(isinstance(value, Real) for value in values[:1]):
        values = np.array(values)
    is_row = type(values) is np.ndarray and values.ndim in (1, 2) and values.size == values.shape[-1]
    if not is_row or values.dtype.kind not in "fiu":
        return None
    return values.reshape(-1).astype(np.float64 if values.dtype == np.float64 else np.float32, copy=False)


def row_like(original: Any, row: np.ndarray) -> Any:
    shaped = row[None] if getattr(original, "ndim", 1) == 2 else row
    return vectors_like(original, torch.from_numpy(shaped))
