"""Audit, erase and constrain plain arrays, for models that are not in RecBole.

Labels may be text or numbers, one for each row; None, NaN and empty text mean unknown.
"""

import warnings
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recbole_fairness.audit.auditor import Auditor, Rows
from recbole_fairness.audit.leakage import AttackSettings
from recbole_fairness.core.errors import UserError, list_names, unknown_name
from recbole_fairness.core.groups import UNKNOWN, Attribute, Cells
from recbole_fairness.core.interactions import Interactions
from recbole_fairness.core.scoring import ScoreStream
from recbole_fairness.core.settings import Settings, shipped_defaults
from recbole_fairness.data.attributes import NO_VALUE, AttributeSpec, make_attribute
from recbole_fairness.debias.base import Audience, Debiaser
from recbole_fairness.debias.leace import fit_leace
from recbole_fairness.debias.transport import TransportSettings, fit_transport
from recbole_fairness.exposure.offsets import ExposureProblem, ExposureSettings, fit_offsets

Transform = Callable[..., np.ndarray]
"""A fitted debiaser: call it with rows and, unless it is LEACE, their labels."""


def audit_arrays(
    labels: ArrayLike,
    *,
    vectors: ArrayLike | None = None,
    lists: ArrayLike | None = None,
    seed: int = 0,
    **settings: Any,
) -> dict[str, Any]:
    """`vector_leakage` and `list_leakage` as in `results.json`. `lists` is users x k item ids, best first.

    If the rows were debiased, pass rows that the debiaser was not fitted on.
    """
    if vectors is None and lists is None:
        raise UserError("Give vectors, lists or both.")
    attribute = _attribute(labels)
    auditor, users = (
        Auditor({"label": attribute}, AttackSettings.defaults(**settings), seed),
        torch.arange(len(attribute.codes)),
    )
    result: dict[str, Any] = {"groups": attribute.sizes, "unknown": int((attribute.codes == UNKNOWN).sum())}
    result |= {"vector_leakage": None, "list_leakage": None}
    if vectors is not None:
        rows = Rows(users, _matrix(vectors, "vectors", len(users)))
        result["vector_leakage"] = auditor.vector_leakage("label", [rows])()
    if lists is not None:
        ids = pd.DataFrame(list(np.asarray(lists, dtype=object))).to_numpy()
        codes = _matrix(pd.factorize(ids.ravel())[0].reshape(ids.shape), "lists", len(users)).long()
        result["list_leakage"] = auditor.list_leakage("label", [Rows(users, codes)])()
    return result


def erase_vectors(
    vectors: ArrayLike, labels: ArrayLike, *, method: Literal["leace", "transport"] = "leace", **settings: Any
) -> Transform:
    """Fit an eraser, and return it as a function of (vectors, labels). LEACE's needs no labels."""
    attribute = _attribute(labels)
    rows = _matrix(vectors, "vectors", len(attribute.codes))
    if method == "leace":
        Settings.defaults(**settings)
        return _as_function(fit_leace(rows, [attribute.codes]), attribute, rows.shape[1])
    if method != "transport":
        raise unknown_name("method", method, ["leace", "transport"])
    # With no scores to go by, no direction may count as faint.
    chosen = TransportSettings.defaults(**{"transport_keep": 1.0} | settings)
    metric = torch.diag(1 / rows.var(dim=0).clamp(min=1e-300))
    transport = fit_transport(rows, torch.arange(len(rows)), Cells.of([attribute.codes]), metric, chosen)
    return _as_function(transport, attribute, rows.shape[1])


def constrain_scores(scores: ArrayLike, labels: ArrayLike, *, temperature: float = 1.0, **settings: Any) -> Transform:
    """Fit exposure offsets to users x items scores, and return them as a function of (scores, labels).

    Exposure is softmax(scores / temperature). Minus infinity marks an item that a user cannot be shown.
    """
    if not temperature > 0:
        raise UserError("The temperature must be above 0.")
    attribute = _attribute(labels)
    rows = _matrix(scores, "scores", len(attribute.codes))
    masked = rows.isneginf()
    if not (rows.isfinite() | masked).all():
        raise UserError("The scores must be numbers or minus infinity.")
    seen = Interactions.of(*masked.nonzero().T, *rows.shape)
    stream = ScoreStream(
        lambda users: rows[users].nan_to_num(neginf=0).float(), seen, shipped_defaults()["chunk_cells"]
    )
    problem = ExposureProblem(stream, torch.arange(len(rows)), Cells.of([attribute.codes]), temperature)
    offsets, facts = fit_offsets(problem, ExposureSettings.defaults(**settings))
    if not facts["converged"]:
        warnings.warn(f"The exposure solver did not converge: {facts}", stacklevel=2)
    return _as_function(offsets, attribute, rows.shape[1])


def _texts(labels: ArrayLike) -> list[str]:
    values = np.asarray(labels, dtype=object)
    if values.ndim != 1:
        raise UserError("The labels must be one value for each row.")
    return ["" if pd.isna(v) else str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values]


def _attribute(labels: ArrayLike) -> Attribute:
    return make_attribute("label", _texts(labels), AttributeSpec(), 0)[0]


def _matrix(values: ArrayLike, name: str, rows: int | None) -> Tensor:
    matrix = torch.tensor(np.asarray(values, dtype=np.float64))
    if matrix.ndim != 2 or not matrix.numel() or rows not in (None, len(matrix)):
        raise UserError(
            f"The {name} must be a matrix with one row for each label, but have the shape {tuple(matrix.shape)}."
        )
    if name == "vectors" and not matrix.isfinite().all():
        raise UserError("The vectors hold NaN or infinity.")
    return matrix


def _as_function(debiaser: Debiaser, attribute: Attribute, width: int) -> Transform:
    known = dict.fromkeys(NO_VALUE, UNKNOWN) | {group.casefold(): code for code, group in enumerate(attribute.groups)}

    def transform(values: ArrayLike, labels: ArrayLike | None = None) -> np.ndarray:
        if labels is None and debiaser.needs_label:
            raise UserError("This debiaser needs each row's label.")
        texts = None if labels is None else [" ".join(text.split()).casefold() for text in _texts(labels)]
        rows = _matrix(values, debiaser.acts_on, None if texts is None else len(texts))
        if rows.shape[1] != width:
            raise UserError(f"The debiaser was fitted on {width} columns, not {rows.shape[1]}.")
        if strangers := set(texts or ()) - known.keys():
            raise UserError(f"The debiaser was not fitted for: {list_names(sorted(strangers))}.")
        codes = torch.tensor([known[text] for text in texts or [""] * len(rows)])
        return debiaser(rows, Audience(codes)).numpy()

    return transform
