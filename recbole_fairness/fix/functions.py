"""Audit, erase and constrain plain arrays, each in one call. `Fix` does more, and can be saved.

Labels may be text or numbers, one for each row; None, NaN and empty text mean unknown.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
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
from recbole_fairness.data.by_id import Vectors
from recbole_fairness.data.groups import UNKNOWN, Attribute
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.sharing import are_shared, prints_of_vectors
from recbole_fairness.data.source import Origin, Source
from recbole_fairness.data.user_labels import Labelling
from recbole_fairness.data.vector_files import checked_vectors
from recbole_fairness.errors import UserError, caution, list_names, unknown_name
from recbole_fairness.fix.fitting import Fitter
from recbole_fairness.fix.from_system import fit_system
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.system import System
from recbole_fairness.methods.base import Audience, Debiaser
from recbole_fairness.progress import Progress
from recbole_fairness.report.cautions import about_fits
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
    vectors: ArrayLike, labels: ArrayLike, *, method: Literal["leace", "transport"] = "leace", **settings: Any
) -> Transform:
    """Fit an eraser.

    Args:
        vectors: Users x dimensions.
        labels: One for each user.
        method: `leace` or `transport`.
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
    labelling, attribute = _labelling(labels)
    warn_if_indexed_apart(labels, vectors)
    rows = _rows(vectors, "vectors", len(attribute.codes))
    ids = positions(len(rows))
    system = System(name="", ids=ids, attributes={"label": attribute}, labellings={}, vectors=Vectors(ids, rows))
    fix = fit_system(_options_of(method, settings), system, Progress(False), audit=False)
    return _Transform(debiaser=fix.chain.stages[method], labelling=labelling, width=rows.shape[1])


def constrain_scores(scores: ArrayLike, labels: ArrayLike, *, temperature: float = 1.0, **settings: Any) -> Transform:
    """Fit offsets under which the groups get the same exposure to each item.

    Args:
        scores: Users x items. Minus infinity, or a number as good as that, marks an item that cannot be shown.
        labels: One for each user.
        temperature: Exposure is softmax(scores / temperature).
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
    source = Source(
        origin=Origin.RUN,  # every item has a score
        user_ids=positions(rows.shape[0]).to_numpy(),
        item_ids=positions(rows.shape[1]).to_numpy(),
        backbone=Backbone(lambda users: rows[users].masked_fill(masked[users], 0).float()),
        attributes={"label": attribute},
        train=seen,
        seen=seen,
        temperature=temperature,
        chunk_cells=shipped_defaults()["chunk_cells"],
    )
    chain, fits = Fitter(options=_options_of("exposure", settings), progress=Progress(False)).fit_chain(
        source, Hidden("label")
    )
    for warning in about_fits(chain.hidden, fits):
        caution(warning)
    return _Transform(
        debiaser=chain.stages["exposure"], labelling=labelling, width=rows.shape[1], temperature=temperature
    )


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


@dataclass(frozen=True, kw_only=True)
class _Transform:
    debiaser: Debiaser
    labelling: Labelling
    width: int
    temperature: float | None = None
    """Of scores, by which those that mark an item as seen are told."""

    def __call__(self, values: ArrayLike, labels: ArrayLike | None = None) -> np.ndarray:
        if labels is None and self.debiaser.needs_label:
            raise UserError("This debiaser needs each row's label.")
        warn_if_indexed_apart(labels, values)
        codes = None if labels is None else self._codes(labels)
        rows = _rows(values, self.debiaser.acts_on, None if codes is None else len(codes))
        if rows.shape[1] != self.width:
            raise UserError(f"The debiaser was fitted on {self.width} columns, not {rows.shape[1]}.")
        segments = torch.full((len(rows),), UNKNOWN) if codes is None else codes
        if self.debiaser.may_follow_label:
            segments = segments.masked_fill(are_shared(prints_of_vectors(rows)), UNKNOWN)
        seen = None
        if self.temperature is not None:
            seen_rows, seen_items = torch.from_numpy(is_mask(rows.numpy(), self.temperature)).nonzero().T
            seen = seen_rows, seen_items
        return self.debiaser(rows, Audience(segments, seen=seen)).numpy()

    def _codes(self, labels: ArrayLike) -> Tensor:
        codes, strangers = self.labelling.apply(_column(labels))
        if strangers:
            raise UserError(f"The debiaser was not fitted for: {list_names(sorted(strangers))}.")
        return codes
