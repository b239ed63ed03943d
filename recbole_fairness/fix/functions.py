"""Audit, erase and constrain plain arrays, each in one call. `Fix` does more, and can be saved.

Labels may be text or numbers, one for each row; None, NaN and empty text mean unknown.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recbole_fairness.audit.auditor import Auditor
from recbole_fairness.audit.leaks import order_leaks
from recbole_fairness.audit.observations import Observations, Shown
from recbole_fairness.audit.settings import AttackSettings
from recbole_fairness.data.arrays import is_mask, plain_array, positions, warn_if_indexed_apart
from recbole_fairness.data.attributes import AttributeSpec
from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.corpus import DataSizes
from recbole_fairness.data.groups import UNKNOWN, Attribute
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.sharing import are_shared, prints_of_vectors
from recbole_fairness.data.source import Origin, Source
from recbole_fairness.data.user_labels import Labelling
from recbole_fairness.data.vector_files import checked_vectors
from recbole_fairness.errors import UserError, caution, list_names, unknown_name
from recbole_fairness.fix.concerns import concerns_about
from recbole_fairness.fix.estimator import Fix
from recbole_fairness.fix.fitting import Fitter
from recbole_fairness.fix.options import Options
from recbole_fairness.methods.base import Audience, Debiaser
from recbole_fairness.progress import Progress
from recbole_fairness.report.cautions import about_fits
from recbole_fairness.report.objections import clear
from recbole_fairness.settings import shipped_defaults

Transform = Callable[..., np.ndarray]
"""A fitted debiaser: call it with rows and, if it reads them, their labels."""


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
    _, attribute = _labelling(labels)
    auditor, count = Auditor.of({"label": attribute}, AttackSettings.defaults(**settings), seed), len(attribute.codes)
    shown = Shown(None if vectors is None else _rows(vectors, "vectors", count))
    if lists is not None:
        rows = lists.tolist() if isinstance(lists, Tensor) else np.asarray(lists, dtype=object)
        ids = pd.DataFrame(list(rows)).to_numpy()
        shown = replace(shown, lists=_rows(pd.factorize(ids.ravel())[0].reshape(ids.shape), "lists", count).long())
    leaks = order_leaks(auditor, Observations(served=shown))["label"]()
    return {"groups": attribute.sizes, "unknown": attribute.unknown, **leaks.as_json()}


def erase_vectors(
    vectors: ArrayLike,
    labels: ArrayLike,
    *,
    method: Literal["leace", "transport"] = "leace",
    strict: bool = True,
    **settings: Any,
) -> Transform:
    """Fit an eraser.

    Args:
        vectors: Users x dimensions.
        labels: One for each user.
        method: `leace` or `transport`.
        strict: As for `Fix`. `transport` moves users by their label, and no audit clears it here, so it needs False.
        **settings: The method's own, as in a run. With `as_published=True`, LEACE makes the means exactly equal.

    Returns:
        A function from (vectors, labels) to erased vectors. LEACE's needs no labels.

    Raises:
        UserError: If the shapes disagree, a vector is not finite, or a setting is wrong.
    """
    if method not in ("leace", "transport"):
        raise unknown_name("method", method, ["leace", "transport"])
    # With no scores to go by, no direction may count as faint.
    settings = ({"transport_keep": 1.0} if method == "transport" else {}) | settings
    _options_of(method, settings)
    warn_if_indexed_apart(labels, vectors)
    fix = Fix(method, strict=strict, min_group_size=0, **settings)
    fix.fit(_rows(vectors, "vectors", len(_column(labels))).numpy(), _column(labels).to_numpy(), audit=False)
    return partial(_erased, fix, method == "transport")


def _erased(fix: Fix, needs_labels: bool, vectors: ArrayLike, labels: ArrayLike | None = None) -> np.ndarray:
    if labels is None and needs_labels:
        raise UserError("This debiaser needs each row's label.")
    warn_if_indexed_apart(labels, vectors)
    return fix.transform(
        _rows(vectors, "vectors", None).numpy(), None if labels is None else _column(labels).to_numpy()
    )


def constrain_scores(
    scores: ArrayLike, labels: ArrayLike, *, temperature: float = 1.0, strict: bool = True, **settings: Any
) -> Transform:
    """Fit offsets under which the groups get the same exposure to each item.

    Args:
        scores: Users x items. Minus infinity, or a number as good as that, marks an item that cannot be shown.
        labels: One for each user.
        temperature: Exposure is softmax(scores / temperature).
        strict: As for `Fix`. The published form goes by the label, and no audit clears it here, so it needs False.
        **settings: Those of `exposure`, as in a run. With `as_published=True`, the offsets go by the label.

    Returns:
        A function from (scores, labels) to new scores, which needs the labels only as published. It comes with a
        warning if the solver did not converge.

    Raises:
        UserError: If the shapes disagree, a score is no number, or a setting is wrong.
    """
    if not 0 < temperature < np.inf:
        raise UserError("The temperature must be a finite number above 0.")
    labelling, attribute = _labelling(labels)
    warn_if_indexed_apart(labels, scores)
    rows = _rows(scores, "scores", len(attribute.codes))
    if (rows.isnan() | rows.isposinf()).any():
        raise UserError("The scores must be numbers or minus infinity.")
    masked = torch.from_numpy(is_mask(rows.numpy(), temperature))
    seen = Interactions.of(*masked.nonzero().T, *rows.shape)
    n_users, n_items = rows.shape
    source = Source(
        origin=Origin.RUN,  # every item has a score
        sizes=DataSizes(name="", users=n_users, items=n_items, train=len(seen), valid=0, test=0),
        user_ids=positions(n_users).to_numpy(),
        item_ids=positions(n_items).to_numpy(),
        history_ids=positions(n_items).to_numpy(),
        backbone=Backbone(lambda users: rows[users].masked_fill(masked[users], 0).float()),
        attributes={"label": attribute},
        train=seen,
        seen=seen,
        temperature=temperature,
        chunk_cells=shipped_defaults()["chunk_cells"],
    )
    fitter = Fitter(options=_options_of("exposure", settings), progress=Progress(False))
    chain, fits = fitter.fit_chain(source, Hidden("label"))
    for warning in about_fits(chain.hidden, fits):
        caution(warning)
    clear(concerns_about(chain, None), ["lists"], strict=strict)
    return partial(_constrained, chain.stages["exposure"], labelling, n_items, temperature)


def _constrained(
    stage: Debiaser,
    labelling: Labelling,
    n_items: int,
    temperature: float,
    scores: ArrayLike,
    labels: ArrayLike | None = None,
) -> np.ndarray:
    if labels is None and stage.needs_label:
        raise UserError("This debiaser needs each row's label.")
    warn_if_indexed_apart(labels, scores)
    rows = _rows(scores, "scores", None if labels is None else len(_column(labels)))
    if rows.shape[1] != n_items:
        raise UserError(f"The debiaser was fitted on {n_items} columns, not {rows.shape[1]}.")
    segments, strangers = labelling.apply([None] * len(rows) if labels is None else _column(labels))
    if strangers:
        raise UserError(f"The debiaser was not fitted for: {list_names(sorted(strangers))}.")
    if stage.may_follow_label:
        segments = segments.masked_fill(are_shared(prints_of_vectors(rows)), UNKNOWN)
    seen_rows, seen_items = torch.from_numpy(is_mask(rows.numpy(), temperature)).nonzero().T
    return stage(rows, Audience(segments, seen=(seen_rows, seen_items))).numpy()


def _options_of(method: str, settings: Mapping[str, Any]) -> Options:
    """Of this method alone, from no other settings than its own."""
    options = Options.of_files({"debias": method, **settings})
    own = ["as_published", *type(options.chain[method]).model_fields]
    for key in settings.keys() - own:
        raise unknown_name("setting", key, own)
    return options


def _column(labels: ArrayLike) -> pd.Series:
    values = np.asarray(labels.tolist() if isinstance(labels, Tensor) else labels, dtype=object)
    if values.ndim != 1:
        raise UserError("The labels must be one value for each row.")
    return pd.Series(values, dtype=object)


def _labelling(labels: ArrayLike) -> tuple[Labelling, Attribute]:
    return Labelling.fit("label", _column(labels), AttributeSpec(), 0, [])


def _rows(values: ArrayLike, name: str, count: int | None) -> Tensor:
    matrix = plain_array(values, name).astype(np.float64)
    if count not in (None, len(matrix)):
        raise UserError(f"The {name} must be a matrix with one row for each label, but have the shape {matrix.shape}.")
    if name == "vectors":
        return checked_vectors(positions(len(matrix)), matrix, range(len(matrix)), "The vectors")
    return torch.from_numpy(matrix)
