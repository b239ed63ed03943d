"""A finished run, for use from Python."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_fairness.data.hidden import Hide
from recbole_fairness.errors import UserError, own_filters
from recbole_fairness.formats.upgrades import upgraded_results
from recbole_fairness.run import explaining, exporting, fix_export, newcomers
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.manifest import RESULTS
from recbole_fairness.run.query import Query
from recbole_fairness.run.served import Served


def load_run(path: str | Path, *, strict: bool = True) -> "Run":
    """Open a run folder. It needs neither the original data nor the base run, and unpickles nothing.

    Args:
        path: The folder.
        strict: Whether lists and exports that have lost their protection raise `UserError`. If not, they warn.

    Returns:
        The run. Its model is read when it is first needed.

    Raises:
        UserError: If the folder is no run, or is unfinished, damaged or of a newer format.
    """
    return Run(RunFolder.finished(Path(path)).path, strict)


class Run:
    """A run folder. Get one from `run_experiment` or `load_run`.

    Its methods share these arguments, and raise `UserError` if one is unknown or out of range:

        k: Items in each list. None is the audited length, `list_length`.
        hide: A list of attributes, `"none"`, or None for all that the run was fitted for.
        strength: Blends from the base model (0) to the debiased one (1).
        preferences: A file or table of `user_id, hide, strength`, for users with a choice of their own.
        encoding: That file's, if it is not UTF-8.
    """

    def __init__(self, path: Path, strict: bool = True) -> None:
        self.path = path
        self.strict = strict
        self._folder = RunFolder(path.absolute())
        self._manifest = self._folder.manifest()
        self.results: dict[str, Any] = upgraded_results(self._folder.json(RESULTS))
        """The content of `results.json`."""

    def _unchanged_folder(self) -> RunFolder:
        """Parts of a run are read when first needed, and must be of the same run as `results`."""
        if self._manifest != self._folder.manifest():
            raise UserError(f"The run {self.path} has been replaced since it was loaded. Load it again.")
        return self._folder

    @cached_property
    def _served(self) -> Served:
        return Served.open(self._unchanged_folder())

    def _query(self, *asked: Any, k: int | None = None, **options: Any) -> Query:
        length = self.results["protocol"]["list_length"] if k is None else k
        return replace(Query(*asked, **options), k=length, strict=self.strict)

    def recommend(
        self,
        users: str | int | Iterable[str | int] | None = None,
        *,
        k: int | None = None,
        hide: Hide = None,
        strength: float = 1.0,
        preferences: str | Path | pd.DataFrame | None = None,
        exclude_test: bool = False,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Lists for the run's users, without their training and validation items.

        Args:
            users: One id, several, or None for all.
            exclude_test: Whether to leave out test items too, as a live service would.

        Returns:
            The columns `user_id, rank, item_id, score`, `title` if the data has titles, and `protection`.

        Raises:
            UserError: If a user is unknown, or a shared argument (see `Run`) is wrong.
        """
        asked = users if isinstance(users, Iterable) and not isinstance(users, str) else [users]
        query = self._query(None if users is None else dict.fromkeys(asked), k=k, hide=hide, strength=strength)
        query = replace(query, preferences=preferences, encoding=encoding, exclude_test=exclude_test)
        return self._served.recommend(query)

    def recommend_for_history(
        self,
        items: Sequence[str | int],
        *,
        k: int | None = None,
        hide: Hide = None,
        strength: float = 1.0,
        groups: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """A list for someone who was not in training.

        Args:
            items: The ids of their items, oldest first.
            groups: Their groups, such as `{"gender": "F"}`, for the debiasers that need them.

        Returns:
            The columns of `recommend`.

        Raises:
            UserError: If an item or group is unknown, or the model or the debiaser cannot serve someone new.
        """
        history = [items] if isinstance(items, str) else items
        query = self._query(history=history, groups=groups or {}, k=k, hide=hide, strength=strength)
        return newcomers.recommend_for_history(self._served, query)

    def explain(
        self,
        user: str | int,
        item: str | int | None = None,
        *,
        k: int | None = None,
        hide: Hide = None,
        strength: float = 1.0,
    ) -> dict[str, Any]:
        """Why a user gets their list.

        Args:
            user: The user's id.
            item: An item whose score to split into parts.

        Returns:
            The JSON of `explain --json`: the list, what entered and left it, the prototypes and the parts.

        Raises:
            UserError: If an id is unknown, or a shared argument (see `Run`) is wrong.
        """
        return explaining.explain(self._served, self._query([user], k=k, hide=hide, strength=strength), item).as_json()

    def export(
        self, folder: str | Path, *, hide: Hide = None, strength: float = 1.0, overwrite: bool = False
    ) -> list[str]:
        """Write `user_vectors.npz` and `item_vectors.npz`.

        Args:
            folder: Where to write them.
            overwrite: Whether to replace an earlier export.

        Returns:
            Notes on what the files do and do not reproduce.

        Raises:
            UserError: If the model has no user vectors, or an export is in the way.
        """
        return exporting.export(self._served, Path(folder), self._query(hide=hide, strength=strength), overwrite)

    def export_fix(
        self, folder: str | Path, *, hide: Hide = None, strength: float = 1.0, overwrite: bool = False
    ) -> list[str]:
        """Write one variant's debiasers as a fix, for `Fix.load` and `recbole-fair apply`.

        Args:
            folder: The folder of the fix.
            overwrite: Whether to replace an earlier fix.

        Returns:
            Notes on how to apply it.

        Raises:
            UserError: If nothing is hidden, or something is in the way.
        """
        query = self._query(hide=hide, strength=strength)
        return fix_export.export_fix(self._served, Path(folder), query, overwrite)

    def export_checkpoint(
        self, path: str | Path, *, hide: Hide = None, strength: float = 1.0, overwrite: bool = False
    ) -> list[str]:
        """Write one variant as a RecBole checkpoint, for `load_data_and_model`. That is a pickle.

        Args:
            path: The file.
            overwrite: Whether to replace a file that is there.

        Returns:
            Notes on how to open it.

        Raises:
            UserError: If the model is no general recommender, or a file is in the way.
        """
        with own_filters():  # it imports RecBole
            from recbole_fairness.run.checkpoint_export import export_checkpoint

        query = self._query(hide=hide, strength=strength)
        return export_checkpoint(self._served, self._unchanged_folder(), Path(path), query, overwrite)

    def audit_preferences(
        self,
        preferences: str | Path | pd.DataFrame,
        *,
        hide: Hide = None,
        strength: float = 1.0,
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """Attack what is served when each user chooses what to hide. See `Run` for the arguments.

        Returns:
            As JSON, how well attackers tell `who_hides`, `which_attributes`, and the `hidden_groups`; and the
            `ndcg` of those who opted in and of the others.

        Raises:
            UserError: If the table cannot be read, or names an unknown user or attribute.
        """
        with own_filters():  # the attackers are slow to import, and their libraries add filters
            from recbole_fairness.run.opt_in import audit_opt_in

        query = self._query(hide=hide, strength=strength, preferences=preferences, encoding=encoding)
        return audit_opt_in(self._served, self._served.choices(query)).as_json()
