"""A fix from Python, in the manner of scikit-learn."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from torch import Tensor

from recbole_fairness.data.arrays import (
    one_row,
    pairs_in,
    row_like,
    scores_like,
    user_table,
    vectors_like,
    vectors_of,
    with_id_column,
)
from recbole_fairness.data.columns import matching
from recbole_fairness.errors import UserError, caution
from recbole_fairness.fix.applying import Application
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.from_source import check_inputs, fit_source, numbers_in_input
from recbole_fairness.fix.joining import Given, item_table, join
from recbole_fairness.fix.one_request import OneRequest
from recbole_fairness.fix.onnx_files import export_onnx
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.storing import read_findings, read_fix, write_fix
from recbole_fairness.methods.base import Target
from recbole_fairness.progress import Progress
from recbole_fairness.settings import split_commas
from recbole_fairness.tensors import digest


class Fix(BaseEstimator):
    """Debiasers for the vectors or candidates of any recommender. None of it imports RecBole.

    A DataFrame is matched to its labels by id: its `user_id` column or else its index. NumPy arrays, torch tensors
    and SciPy's sparse matrices go by position. Threads may share a fitted fix.

    Args:
        debias: A debiaser or a chain, as for `--debias`.
        attribute: The name of what to hide, or several. For a DataFrame of labels, its columns.
        **settings: Those of `recbole-fair fit`, such as `seed` or `max_above_chance`.

    Attributes:
        results_: After `fit`, its audit, as in `results.json`; None without one.
        protection_: After `transform`, a line for each kind of user: how many there were, and what they got.

    Raises:
        UserError: If a setting is unknown or out of range.
    """

    def __init__(
        self, debias: str | Sequence[str] = "blind", attribute: str | Sequence[str] = "label", **settings: Any
    ) -> None:
        self._set_up(debias, attribute, **settings)

    def _set_up(self, debias: str | Sequence[str], attribute: str | Sequence[str], **settings: Any) -> None:
        self._configure(Options.of_files({"debias": debias, **settings}), split_commas(attribute))
        self._options.check_needs_no_model()
        self._params = {"debias": debias, "attribute": attribute, **settings}

    def _configure(self, options: Options, attributes: Sequence[str]) -> None:
        self._options = options
        self._columns = options.columns(attributes)
        self._fitted: FittedFix | None = None
        self._one_request: OneRequest | None = None
        self.protection_: list[str] = []

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments that make this fix again, unfitted, as scikit-learn's `clone` asks for them."""
        return dict(self._params)

    def set_params(self, **params: Any) -> Self:
        """Change these arguments. The fix must then be fitted again."""
        self._set_up(**self._params | params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    @property
    def results_(self) -> dict[str, Any] | None:
        findings = self._fitted.findings if self._fitted else None
        return findings.results.as_json() if findings else None

    def fit(
        self,
        data: Any,
        labels: Any,
        *,
        item_vectors: Any = None,
        seen: Any = None,
        test: Any = None,
        items: pd.DataFrame | None = None,
        audit: bool = True,
    ) -> Self:
        """Fit the chain, and audit its output.

        Args:
            data: User vectors. For a chain on scores alone, without item vectors: candidates, as a DataFrame of
                `user_id, item_id, score` or as a users x items matrix.
            labels: A Series, a DataFrame or one value for each row. None, NaN and empty text mean unknown.
            item_vectors: With these, users are moved by what matters to their dot products.
            seen: Items that lists leave out: a DataFrame of `user_id, item_id`, or a users x items matrix.
            test: Likewise, the items on which the cost is measured. `max_loss` needs them.
            items: A table of `item_id` and the column that the setting `item_attribute` names.
            audit: Whether to attack the output, which takes most of the time.

        Returns:
            This fix.

        Raises:
            UserError: If a vector is not finite, a join loses most users, or the chain cannot work on these inputs.
        """
        if test is not None and not (audit or self._options.has_budget):
            raise UserError("Test items are only used by the audit.")
        options, notes = self._options, list[str]()
        has_vectors = bool(options.acting_on(Target.VECTORS)) or item_vectors is not None
        check_inputs(options, has_vectors=has_vectors, has_item_vectors=item_vectors is not None)
        of_items = None if item_vectors is None else vectors_of(item_vectors, "item")
        given = replace(
            self._given_vectors(data, labels, notes) if has_vectors else self._given_candidates(data, labels, notes),
            items=of_items.in_order("the item vectors", notes) if of_items else None,
            seen=None if seen is None else pairs_in(seen, "seen items", notes),
            test=None if test is None else pairs_in(test, "test items", notes),
            item_table=item_table(
                None if items is None else with_id_column(items, "item"), options, "the items", notes
            ),
        )
        source = join(given, options, notes)
        fitted = fit_source(options, source, Progress(False), audit=audit)
        knows_rows_by_place = not (isinstance(data, pd.DataFrame) or fitted.chain.is_blind)
        self._fitted = fitted.with_facts(matrix=digest(numbers_in_input(source))) if knows_rows_by_place else fitted
        for note in notes:
            caution(note)
        return self

    def _given_vectors(self, data: Any, labels: Any, notes: list[str]) -> Given:
        vectors = vectors_of(data, "user")
        users = user_table(labels, self._columns, data, vectors.ids, notes)
        return Given(name="the vectors", users=users, vectors=vectors.in_order("the vectors", notes))

    def _given_candidates(self, data: Any, labels: Any, notes: list[str]) -> Given:
        ranked = pairs_in(data, "scores", notes).ranked(notes)
        _check_labels_of_candidates(data, labels)
        return Given(
            name="the candidates", users=user_table(labels, self._columns, data, ranked.ids, notes), ranked=ranked
        )

    def _ready(self) -> FittedFix:
        if self._fitted is None:
            raise UserError("This fix is not fitted yet. Call fit first.")
        return self._fitted

    def transform(
        self,
        data: Any,
        labels: Any = None,
        *,
        seen: Any = None,
        k: int | None = None,
        items: Iterable[Any] | None = None,
    ) -> Any:
        """Apply the fix to known users, new users and users without a label.

        Args:
            data: Vectors or candidates, as for `fit`. A matrix has no ids, so unless it is the very matrix of the
                fit, its rows are served as new users. A flat array is one user's vector or, with `items`, their
                candidates' scores. That takes a fix that reads no labels, and is the quick way for a live service.
            labels: As for `fit`. None means that no label is known, which protects less unless the fix reads none.
            seen: For a DataFrame of candidates, the items to leave out, as for `fit`. With `items`, their ids.
            k: For a DataFrame of candidates, the lists' length. None is that of the fit.
            items: The ids of one user's candidates, one for each score in `data`.

        Returns:
            Vectors or scores in the form in which they came, but dense if they are vectors. For a DataFrame of
            candidates, lists with the columns of `Run.recommend`.

        Raises:
            UserError: If the fix is not fitted, or the data does not fit it.
        """
        row = one_row(data)
        if items is not None or (
            row is not None and (getattr(data, "ndim", 1) == 1 or self._takes_as_vector(row, seen))
        ):
            return self._transform_one(data, row, items, seen)
        moves_vectors = self._ready().chain.acting_on(Target.VECTORS)
        lists_items = _is_table_of_candidates(data)
        if seen is not None and not lists_items:
            raise UserError(
                "seen goes with a DataFrame of candidates. In a matrix, mark seen items with minus infinity."
            )
        if moves_vectors and not lists_items:
            return self._transform_vectors(data, labels)
        return self._transform_candidates(data, labels, seen, self._options.list_length if k is None else k)

    def _takes_as_vector(self, row: np.ndarray, seen: Any) -> bool:
        """Whether a matrix of one row can go the quick way."""
        fitted = self._ready()
        return fitted.chain.is_blind and len(row) == fitted.facts.width and seen is None

    def _transform_one(self, data: Any, row: np.ndarray | None, items: Iterable[Any] | None, seen: Any) -> Any:
        if row is None or (items is None and seen is not None):
            raise UserError("One user's candidates are a flat array of scores, with their ids as `items`.")
        fitted = self._ready()
        request = self._one_request
        if request is None or request.fix is not fitted:
            request = self._one_request = OneRequest(fitted)
        result = request.vector(row) if items is None else request.scores(row, items, seen)
        self.protection_ = list(request.accounts[Target.VECTORS if items is None else Target.SCORES])
        return row_like(data, result)

    def _transform_vectors(self, data: Any, labels: Any) -> Any:
        vectors = vectors_of(data, "user")
        use = self._application(data, labels, vectors.ids, vectors.values, notes=[])
        moved = use.vectors(vectors)
        self.protection_ = use.finish("the vectors").conclude(use.fix, Target.VECTORS)
        return vectors_like(data, moved)

    def _transform_candidates(self, data: Any, labels: Any, seen: Any, k: int) -> Any:
        notes: list[str] = []
        ranked = pairs_in(data, "scores", notes).ranked(notes)
        _check_labels_of_candidates(data, labels)
        use = self._application(data, labels, ranked.ids, ranked.scores, notes)
        if isinstance(data, pd.DataFrame):
            seen_pairs = None if seen is None else pairs_in(seen, "seen items", notes)
            result = use.lists(ranked, seen_pairs, k)
        else:
            result = scores_like(data, ranked, use.scores(ranked))
        self.protection_ = use.finish("the candidates").conclude(use.fix, Target.SCORES)
        return result

    def _application(self, data: Any, labels: Any, ids: pd.Index, numbers: Tensor, notes: list[str]) -> Application:
        fitted = self._ready()
        if fitted.chain.is_blind:
            return Application(fix=fitted, users=None, notes=notes)
        users = user_table(labels, self._columns, data, ids, notes)
        has_ids = isinstance(data, pd.DataFrame) or digest(numbers) == fitted.facts.matrix
        return Application(fix=fitted, users=users, has_ids=has_ids, notes=notes)

    def fit_transform(self, data: Any, labels: Any, **options: Any) -> Any:
        """`fit` with these arguments, then `transform` of the same data."""
        self.fit(data, labels, **options)
        seen = options.get("seen") if _is_table_of_candidates(data) else None
        return self.transform(data, labels, seen=seen)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the folder that `recbole-fair fit` writes. It holds no pickle.

        Args:
            path: The folder.
            overwrite: Whether to replace an earlier fix.

        Raises:
            UserError: If the fix is not fitted, or something is in the way.
        """
        write_fix(Path(path), self._ready(), overwrite)

    def export_onnx(self, path: str | Path, *, overwrite: bool = False) -> list[str]:
        """Write the fix for any runtime of ONNX. A fix on vectors and candidates gives two files.

        Args:
            path: The file. That for candidates then has `.candidates` before its suffix.
            overwrite: Whether to replace files that are there.

        Returns:
            Notes on what was written.

        Raises:
            UserError: If the fix reads labels or has parameters for each user, or the extra `onnx` is missing.
        """
        return export_onnx(self._ready(), Path(path), overwrite)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Open the folder of a fix.

        Args:
            path: From `save`, `recbole-fair fit` or `recbole-fair export RUN --fix`.

        Returns:
            The fitted fix.

        Raises:
            UserError: If the folder is no fix, or is damaged or of a newer format.
        """
        return cls._of(replace(read_fix(Path(path)), findings=read_findings(Path(path))))

    @classmethod
    def _of(cls, fitted: FittedFix) -> Self:
        fix = cls.__new__(cls)  # the constructor refuses debiasers that only a run can fit
        fix._configure(fitted.options, list(fitted.facts.labellings))
        fix._params = {"attribute": list(fitted.facts.labellings), **fitted.options.for_files()}
        fix._fitted = fitted
        return fix


def _is_table_of_candidates(data: Any) -> bool:
    return isinstance(data, pd.DataFrame) and bool(matching([str(name) for name in data.columns], "item", None))


def _check_labels_of_candidates(data: Any, labels: Any) -> None:
    if isinstance(data, pd.DataFrame) and not isinstance(labels, pd.Series | pd.DataFrame | dict | None):
        raise UserError("A table of candidates has many rows for each user, so give the labels as a Series by id.")
