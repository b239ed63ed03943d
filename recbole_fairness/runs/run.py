"""A finished run, for use from Python."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from recbole_fairness.runs import explaining, exporting, newcomers
from recbole_fairness.runs.folder import RESULTS, RunFolder
from recbole_fairness.runs.preferences import Preferences, audit_choices, read_preferences
from recbole_fairness.runs.serving import Choices, Hide, Served


def load_run(path: str | Path) -> "Run":
    """Open a run folder. It needs neither the original data nor the base run, and unpickles nothing."""
    return Run(RunFolder.finished(Path(path)).path)


class Run:
    """A run folder. Get one from `run_experiment` or `load_run`.

    In every method, ids are your own, as text. `hide` is a list of attributes, `"none"`, or None
    for all that the run was fitted for. `strength` blends from the base model (0) to debiased (1).
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._folder = RunFolder(path.absolute())
        self.results: dict[str, Any] = self._folder.json(RESULTS)
        """The content of `results.json`."""

    @cached_property
    def _served(self) -> Served:
        return Served.open(self._folder)

    def _choices(self, hide: Hide, strength: float, preferences: Preferences | None, encoding: str | None) -> Choices:
        choices = self._served.same_for_all(hide, strength)
        return choices if preferences is None else read_preferences(self._served, preferences, choices, encoding)

    def recommend(
        self,
        users: str | int | Iterable[str | int] | None = None,
        *,
        k: int = 10,
        hide: Hide = None,
        strength: float = 1.0,
        preferences: Preferences | None = None,
        exclude_test: bool = False,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Lists for one user, several, or all: `user_id, rank, item_id, score`, `title` and `protection`.

        `preferences` is a file or table of `user_id, hide, strength`; it overrides `hide` and `strength`
        for the users that it lists. Training and validation items are left out, test items on request.
        """
        served = self._served
        if users is None:
            indices = torch.arange(len(served.corpus.user_ids))
        else:
            asked = users if isinstance(users, Iterable) and not isinstance(users, str) else [users]
            indices = served.indices("user", dict.fromkeys(asked))
        return served.recommend(indices, self._choices(hide, strength, preferences, encoding), k, exclude_test)

    def recommend_for_history(
        self,
        items: Sequence[str | int],
        *,
        k: int = 10,
        hide: Hide = None,
        strength: float = 1.0,
        groups: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """A list for someone who was not in training. Some debiasers need `groups`, such as `{"gender": "F"}`."""
        history = [items] if isinstance(items, str) else items
        return newcomers.recommend_for_history(self._served, history, k, hide, strength, groups or {})

    def explain(
        self,
        user: str | int,
        item: str | int | None = None,
        *,
        k: int = 10,
        hide: Hide = None,
        strength: float = 1.0,
    ) -> dict[str, Any]:
        """The user's list, what entered and left it, their prototypes, and one item's score in parts."""
        return explaining.explain(self._served, user, item, k, hide, strength)

    def export(
        self, folder: str | Path, *, hide: Hide = None, strength: float = 1.0, overwrite: bool = False
    ) -> list[str]:
        """Write `user_vectors.npz` and `item_vectors.npz`. Returns notes on what they do and do not reproduce."""
        return exporting.export(self._served, Path(folder), hide, strength, overwrite)

    def audit_preferences(
        self,
        preferences: Preferences,
        *,
        hide: Hide = None,
        strength: float = 1.0,
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """When only some users opt in: how well attackers tell who hides, what they hide, and the hidden groups."""
        return audit_choices(self._served, self._choices(hide, strength, preferences, encoding))
