"""The audit of plain arrays in one call. Labels may be text or numbers; None, NaN and empty text mean unknown."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recbole_fairness.audit.attacks import Auditor
from recbole_fairness.audit.audit import leaks_of
from recbole_fairness.audit.observations import Observations, ServedOutputs
from recbole_fairness.audit.settings import AttackSettings
from recbole_fairness.data.arrays import plain_array, positions, warn_if_indexed_apart
from recbole_fairness.data.attributes import AttributeSpec
from recbole_fairness.data.user_labels import Labelling
from recbole_fairness.data.vector_files import checked_vectors
from recbole_fairness.errors import UserError
from recbole_fairness.process import usual_torch


@usual_torch()
def audit_arrays(
    labels: ArrayLike,
    *,
    vectors: ArrayLike | None = None,
    lists: ArrayLike | None = None,
    seed: int = 0,
    **settings: Any,
) -> dict[str, Any]:
    """How well attackers recover the labels from vectors or lists.

    Args:
        labels: One for each user.
        vectors: Users x dimensions.
        lists: Users x k item ids, best first.
        seed: The seed of the attackers and their folds.
        **settings: `attackers` and `attack_folds`, as in a run.

    Returns:
        `groups`, `unknown`, and `vector_leakage`, `list_leakage` and `joint_leakage` as in `results.json`.

    Raises:
        UserError: If the shapes disagree, a vector is not finite, or there are no two groups to compare.
    """
    if vectors is None and lists is None:
        raise UserError("Give vectors, lists or both.")
    for rows in (vectors, lists):
        warn_if_indexed_apart(labels, rows)
    _, attribute = Labelling.fit("label", _column(labels), AttributeSpec(), 0, [])
    auditor, count = Auditor.of({"label": attribute}, AttackSettings.defaults(**settings), seed), len(attribute.codes)
    shown = ServedOutputs(None if vectors is None else _rows(vectors, "vectors", count))
    if lists is not None:
        rows = lists.tolist() if isinstance(lists, Tensor) else np.asarray(lists, dtype=object)
        ids = pd.DataFrame(list(rows)).to_numpy()
        shown = replace(shown, lists=_rows(pd.factorize(ids.ravel())[0].reshape(ids.shape), "lists", count).long())
    leaks = leaks_of(auditor, Observations(served=shown), "label")
    return {"groups": attribute.sizes, "unknown": attribute.unknown, **leaks.as_json()}


def _column(labels: ArrayLike) -> pd.Series:
    values = np.asarray(labels.tolist() if isinstance(labels, Tensor) else labels, dtype=object)
    if values.ndim != 1:
        raise UserError("The labels must be one value for each row.")
    return pd.Series(values, dtype=object)


def _rows(values: ArrayLike, name: str, count: int) -> Tensor:
    matrix = plain_array(values, name).astype(np.float64)
    if count != len(matrix):
        raise UserError(f"The {name} must be a matrix with one row for each label, but have the shape {matrix.shape}.")
    if name == "vectors":
        return checked_vectors(positions(len(matrix)), matrix, range(len(matrix)), "The vectors")
    return torch.from_numpy(matrix)
