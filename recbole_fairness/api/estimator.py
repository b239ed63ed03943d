"""A fix from Python, in the manner of scikit-learn."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags
from torch import Tensor

from recbole_fairness.audit.refusals import clear, refusals_of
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
from recbole_fairness.data.by_id import Ranked, Vectors
from recbole_fairness.data.columns import matching
from recbole_fairness.data.user_labels import UserTable
from recbole_fairness.errors import UserError, caution
from recbole_fairness.fix.applying import Application
from recbole_fairness.fix.chain import OUTPUT_OF, Chain
from recbole_fairness.fix.drift import WINDOW, Traffic
from recbole_fairness.fix.fitted import FittedFix, FixFacts
from recbole_fairness.fix.from_recommender import check_inputs, fit_recommender, numbers_in_input
from recbole_fairness.fix.joining import item_table, join
from recbole_fairness.fix.one_request import OneRequest
from recbole_fairness.fix.onnx_files import export_onnx
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.serving import about_another_model, about_item_vectors, about_missing_history
from recbole_fairness.fix.storing import read_fix, write_fix
from recbole_fairness.methods.base import Target
from recbole_fairness.process import usual_torch
from recbole_fairness.progress import Progress
from recbole_fairness.settings import split_commas
from recbole_fairness.tensors import digest


class _NotFittedError(UserError, NotFittedError):
    pass


@dataclass(kw_only=True)
class _State:
    """scikit-learn wants an estimator's own attributes to be its parameters, and to stay as they are in `transform`."""

    fix: FittedFix
    traffic: Traffic
    one_request: OneRequest | None = None
    protection: list[str] = field(default_factory=list)


class Fix(BaseEstimator):
    """Debiasers for the vectors or candidates of any recommender. None of it imports RecBole.

    A DataFrame is matched to its labels by id: its `user_id` column or else its index. NumPy arrays, torch tensors
    and SciPy's sparse matrices go by position. Threads may share a fitted fix.

    Args:
        debias: A debiaser or a chain, as for `--debias`.
        attribute: The name of what to hide, or several. For a DataFrame of labels, its columns.
        strict: Whether output that has lost its protection raises `UserError`. If not, it comes with a warning.
        **settings: Those of `recbole-fair fit`, such as `seed` or `max_above_chance`.

    Attributes:
        results_: After `fit`, its audit, as in `results.json`; None without one.
        protection_: After `transform`, a line for each kind of user: how many there were, and what they got.

    Raises:
        UserError: If a setting is unknown or out of range.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"labels": True}
    __metadata_request__transform: ClassVar[dict[str, bool]] = {"labels": True}

    def __init__(
        self,
        debias: str | Sequence[str] = "blind",
        attribute: str | Sequence[str] = "label",
        *,
        strict: bool = True,
        **settings: Any,
    ) -> None:
        self.strict = strict
        self._set_up(debias, attribute, **settings)

    def _set_up(self, debias: str | Sequence[str], attribute: str | Sequence[str], **settings: Any) -> None:
        options = Options.of_files({"debias": debias, **settings})
        options.check_needs_no_model()
        self._columns = options.columns(split_commas(attribute))
        self._params = {"debias": debias, "attribute": attribute, **settings}
        self._options = options
        self._state: _State | None = None

    def _take(self, fix: FittedFix) -> None:
        self._options = fix.options
        self._state = _State(fix=fix, traffic=Traffic(fix.facts.drift if fix.chain.hides else None))

    @property
    def _fitted(self) -> _State:
        if self._state is None:
            raise _NotFittedError("This fix is not fitted yet. Call fit first.")
        return self._state

    @property
    def _fix(self) -> FittedFix:
        return self._fitted.fix

    @property
    def chain(self) -> Chain:
        return self._fix.chain

    @property
    def facts(self) -> FixFacts:
        return self._fix.facts

    @property
    def protection_(self) -> list[str]:
        return self._state.protection if self._state else []

    @classmethod
    def of(cls, fitted: FittedFix, *, strict: bool = True) -> Self:
        fix = cls.__new__(cls)  # the constructor refuses debiasers that only a run can fit
        attributes = list(fitted.facts.labellings)
        fix.strict, fix._columns = strict, fitted.options.columns(attributes)
        fix._params = {"attribute": attributes, **fitted.options.for_files()}
        fix._take(fitted)
        return fix

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments that make this fix again, unfitted, as scikit-learn's `clone` asks for them."""
        return self._params | {"strict": self.strict}

    def set_params(self, **params: Any) -> Self:
        """Change these arguments. Unless that is `strict` alone, the fix must then be fitted again."""
        self.strict = params.pop("strict", self.strict)
        if params:
            self._set_up(**self._params | params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    @property
    def results_(self) -> dict[str, Any] | None:
        results = self._state.fix.results if self._state else None
        return results.as_json() if results else None

    @usual_torch()
    def fit(
        self,
        data: Any,
        y: Any = None,
        *,
        labels: Any = None,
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
            y: The labels, unless `labels` is given. Then it is a pipeline's target, and is ignored.
            labels: A Series, a DataFrame or one value for each row. None, NaN and empty text mean unknown.
            item_vectors: With these, users are moved by what matters to their dot products.
            seen: The histories, which lists leave out and a tower reads: a DataFrame of `user_id, item_id`, or a
                users x items matrix.
            test: Likewise, the items on which the cost is measured. `max_loss` needs them.
            items: A table of `item_id` and the column that the setting `item_attribute` names.
            audit: Whether to attack the output, which takes most of the time.

        Returns:
            This fix.

        Raises:
            UserError: If a vector is not finite, a join loses most users, or the chain cannot work on these inputs.
        """
        labels = self._labels_in(y, labels)
        if test is not None and not (audit or self._options.has_budget):
            raise UserError("Test items are only used by the audit.")
        options, notes = self._options, list[str]()
        has_vectors = bool(options.acting_on(Target.VECTORS)) or item_vectors is not None
        check_inputs(
            options, has_vectors=has_vectors, has_item_vectors=item_vectors is not None, has_seen=seen is not None
        )
        of_items = None if item_vectors is None else vectors_of(item_vectors, "item")
        name, users, rows = self._vectors(data, labels, notes) if has_vectors else self._candidates(data, labels, notes)
        of_items_table = None if items is None else with_id_column(items, "item")
        base = join(
            name,
            users,
            options,
            notes,
            vectors=rows if isinstance(rows, Vectors) else None,
            ranked=rows if isinstance(rows, Ranked) else None,
            items=of_items.in_order("the item vectors", notes) if of_items else None,
            seen=None if seen is None else pairs_in(seen, "seen items", notes),
            test=None if test is None else pairs_in(test, "test items", notes),
            item_table=item_table(of_items_table, options, "the items", notes),
        )
        self._take(fit_recommender(options, base, Progress(False), audit=audit))
        if not (isinstance(data, pd.DataFrame) or self.chain.is_blind):
            self.facts.matrix = digest(numbers_in_input(base))  # it knows these rows by their places
        refusals = refusals_of(self.facts.concerns, self.chain.outputs) if self.strict else []
        for note in notes + refusals:
            caution(note)
        return self

    def _labels_in(self, y: Any, labels: Any) -> Any:
        """A pipeline hands its target to every step, and hiding that would leave the named attribute as it is."""
        callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
        if labels is None and (y is None or (list(self._columns) != ["label"] and "sklearn.pipeline" in callers)):
            raise UserError(
                f"The fix needs the labels of {', '.join(self._columns)}: y should be a 1d array of them. In a "
                "pipeline, y is the target, so give them as STEP__labels or, with metadata routing, as labels."
            )
        return y if labels is None else labels

    def _vectors(self, data: Any, labels: Any, notes: list[str]) -> tuple[str, UserTable, Vectors]:
        vectors = vectors_of(data, "user")
        n_users, width = vectors.values.shape
        if min(n_users, width) < 2:
            raise UserError(f"A fit needs more users and dimensions than {n_users} sample(s) of {width} feature(s).")
        users = user_table(labels, self._columns, data, vectors.ids, notes)
        return "the vectors", users, vectors.in_order("the vectors", notes)

    def _candidates(self, data: Any, labels: Any, notes: list[str]) -> tuple[str, UserTable, Ranked]:
        ranked = pairs_in(data, "scores", notes).ranked(notes)
        _check_labels_of_candidates(data, labels)
        return "the candidates", user_table(labels, self._columns, data, ranked.ids, notes), ranked

    def transform(
        self,
        data: Any = None,
        labels: Any = None,
        *,
        seen: Any = None,
        k: int | None = None,
        items: Iterable[Any] | None = None,
        preferences: pd.DataFrame | str | Path | None = None,
    ) -> Any:
        """Apply the fix to known users, new users and users without a label.

        Args:
            data: Vectors or candidates, as for `fit`. A matrix has no ids, so unless it is the very matrix of the
                fit, its rows are served as new users. A flat array is one user's vector or, with `items`, their
                candidates' scores. That takes a fix that reads no labels, and is the quick way for a live service.
                With a tower, one user's `seen` is enough.
            labels: As for `fit`. None means that no label is known, which protects less unless the fix reads none.
            seen: The histories, as for `fit`, for a DataFrame of candidates or for a tower. For one user, their ids.
            k: For a DataFrame of candidates, the lists' length. None is that of the fit.
            items: The ids of one user's candidates, one for each score in `data`.
            preferences: A table of `user_id, hide, strength`. Users whom it does not list are protected.

        Returns:
            Vectors or scores in the form in which they came, but dense if they are vectors. For a DataFrame of
            candidates, lists with the columns of `Run.recommend`.

        Raises:
            UserError: If the fix is not fitted, or the data does not fit it. Unless `strict` is off, also if the
                output has lost its protection, as when the last few hundred requests are from another model.
        """
        moves_vectors = bool(self.chain.acting_on(Target.VECTORS))
        row = one_row(data)
        is_flat = row is not None and (getattr(data, "ndim", 1) == 1 or self._takes_as_vector(row, seen))
        if data is None or items is not None or is_flat:
            if preferences is not None:
                raise UserError("preferences go with a table of users. For one user who opts out, skip the fix.")
            return self._transform_one(data, row, items, seen)
        listed = Application.preferences_for(self._fix, preferences, None)
        use = partial(Application, fix=self._fix, strict=self.strict, preferences=listed)
        if moves_vectors and not _is_table_of_candidates(data):
            return self._transform_vectors(use, data, labels, seen)
        if seen is not None and not _is_table_of_candidates(data):
            raise UserError(
                "seen goes with a DataFrame of candidates. In a matrix, mark seen items with minus infinity."
            )
        return self._transform_candidates(use, data, labels, seen, k)

    def _takes_as_vector(self, row: np.ndarray, seen: Any) -> bool:
        """Whether a matrix of one row can go the quick way."""
        return self.chain.is_blind and len(row) == self.facts.width and seen is None

    def _transform_one(self, data: Any, row: np.ndarray | None, items: Iterable[Any] | None, seen: Any) -> Any:
        request = self._fitted.one_request = self._fitted.one_request or OneRequest(self._fix)
        target = Target.VECTORS if items is None else Target.SCORES
        if data is None and items is None and self.chain.tower:
            result, losses = request.vector(np.zeros(self.facts.width, np.float32), seen), []
        elif row is None:
            raise UserError("One user's request is a flat array: their vector, or scores with their ids as `items`.")
        elif items is None:
            result, losses = request.vector(row, seen), self._about_traffic(row[None])
        else:
            result = request.scores(row, items, seen)
            losses = about_missing_history(self._fix) if seen is None else []
        if losses or self.facts.concerns:
            clear(self.facts.concerns, [OUTPUT_OF[target]], losses, strict=self.strict)
        self._fitted.protection = list(request.accounts[target])
        return result if data is None else row_like(data, result)

    def _about_traffic(self, vectors: np.ndarray) -> list[str]:
        symptom = "The last requests no longer resemble what the fix was fitted on"
        return [about_another_model(self._fix, symptom)] if self._fitted.traffic.is_strange_after(vectors) else []

    def _transform_vectors(self, make: Callable[..., Application], data: Any, labels: Any, seen: Any) -> Any:
        vectors, notes = vectors_of(data, "user"), list[str]()
        width, expected = vectors.values.shape[1], self.n_features_in_
        if width != expected and isinstance(data, np.ndarray):  # in the words that scikit-learn's tools look for
            raise UserError(
                f"X has {width} features, but Fix is expecting {expected} features as input, "
                f"since it was fitted on {expected} columns."
            )
        use = make(**self._who(data, labels, vectors.ids, vectors.values, notes))
        moved = use.vectors(vectors, None if seen is None else pairs_in(seen, "seen items", notes))
        summary = use.finish("the vectors")
        if len(vectors.ids) < WINDOW:  # too few to judge by themselves
            summary.losses += self._about_traffic(vectors.values.numpy())
        self._fitted.protection = use.conclude(summary, Target.VECTORS)
        served = vectors_like(data, moved)
        wants_table = getattr(self, "_sklearn_output_config", {}).get("transform") == "pandas"
        return (
            pd.DataFrame(served, columns=self.get_feature_names_out())
            if wants_table and isinstance(served, np.ndarray)
            else served
        )

    def _transform_candidates(
        self, make: Callable[..., Application], data: Any, labels: Any, seen: Any, k: int | None
    ) -> Any:
        notes: list[str] = []
        ranked = pairs_in(data, "scores", notes).ranked(notes)
        _check_labels_of_candidates(data, labels)
        use = make(**self._who(data, labels, ranked.ids, ranked.scores, notes))
        if isinstance(data, pd.DataFrame):
            result = use.lists(ranked, None if seen is None else pairs_in(seen, "seen items", notes), k)
        else:
            result = scores_like(data, ranked, use.scores(ranked))
        self._fitted.protection = use.conclude(use.finish("the candidates"), Target.SCORES)
        return result

    def _who(self, data: Any, labels: Any, ids: pd.Index, numbers: Tensor, notes: list[str]) -> dict[str, Any]:
        """What an `Application` is told of the users."""
        if self.chain.is_blind and not len(self.facts.known_users.hashes):
            return {"users": None, "notes": notes}
        has_ids = isinstance(data, pd.DataFrame) or digest(numbers) == self.facts.matrix
        return {"users": user_table(labels, self._columns, data, ids, notes), "has_ids": has_ids, "notes": notes}

    def check_model(self, item_vectors: Any) -> None:
        """Check that a model is the one that the fix was fitted on, as a service should when it starts.

        Args:
            item_vectors: The model's, as for `fit`.

        Raises:
            UserError: If they are another model's, or the fix was fitted without item vectors.
        """
        items = vectors_of(item_vectors, "item").in_order("the item vectors", [])
        losses = about_item_vectors(self._fix, items, have_ids=isinstance(item_vectors, pd.DataFrame))
        clear([], [], losses, strict=self.strict)

    def fit_transform(self, data: Any, y: Any = None, *, labels: Any = None, **options: Any) -> Any:
        """`fit` with these arguments, then `transform` of the same data."""
        labels = self._labels_in(y, labels)
        self.fit(data, labels=labels, **options)
        seen = options.get("seen") if _is_table_of_candidates(data) or self._options.has_tower else None
        return self.transform(data, labels, seen=seen)

    @property
    def n_features_in_(self) -> int:
        return self.facts.width

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The names of the vectors' dimensions, which a fix keeps."""
        own = self.facts.columns if len(self.facts.columns) == self.facts.width else None
        numbered = [f"x{number}" for number in range(self.facts.width)]
        return np.array(own or numbered if input_features is None else input_features, dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """With `"pandas"`, a matrix of vectors comes back as a DataFrame."""
        if transform not in (None, "default", "pandas"):
            raise UserError("set_output takes 'default' or 'pandas'.")
        if transform:
            self._sklearn_output_config = {"transform": transform}  # under this name, scikit-learn's clone keeps it
        return self

    def __sklearn_tags__(self) -> Tags:
        return replace(
            super().__sklearn_tags__(),
            input_tags=InputTags(sparse=True),
            target_tags=TargetTags(required=True),
            transformer_tags=TransformerTags(),
        )

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the folder that `recbole-fair fit` writes. It holds no pickle.

        Args:
            path: The folder.
            overwrite: Whether to replace an earlier fix.

        Raises:
            UserError: If the fix is not fitted, or something is in the way, such as another fix that reads no labels.
        """
        from recbole_fairness.report.pages import run_page  # slow to import, and serving never needs it

        write_fix(Path(path), self._fix, overwrite, run_page, strict=self.strict)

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
        return export_onnx(self._fix, Path(path), overwrite, strict=self.strict)

    @classmethod
    def load(cls, path: str | Path, *, strict: bool = True) -> Self:
        """Open the folder of a fix.

        Args:
            path: From `save`, `recbole-fair fit`, `recbole-fair release` or `recbole-fair export RUN --fix`.
            strict: As for a new fix.

        Returns:
            The fitted fix.

        Raises:
            UserError: If the folder is no fix, or is damaged or of a newer format.
        """
        return cls.of(read_fix(Path(path)), strict=strict)


def _is_table_of_candidates(data: Any) -> bool:
    return isinstance(data, pd.DataFrame) and bool(matching([str(name) for name in data.columns], "item", None))


def _check_labels_of_candidates(data: Any, labels: Any) -> None:
    if isinstance(data, pd.DataFrame) and not isinstance(labels, pd.Series | pd.DataFrame | dict | None):
        raise UserError("A table of candidates has many rows for each user, so give the labels as a Series by id.")
