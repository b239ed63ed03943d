"""The audited lists, kept so that the commonest request need not wait for torch and the model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_fairness.errors import caution
from recbole_fairness.files import MANIFEST
from recbole_fairness.run.manifest import LISTS, RunFiles

KEPT_LENGTH = 10
WARNINGS = "warnings"
"""Their key among the table's `attrs`, which Parquet keeps."""


class KeptLists:
    """All of them in memory, for a process that serves many requests."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._warnings: list[str] = table.attrs.pop(WARNINGS, [])
        self._table = table.copy()  # which joins the columns of one type, so that a slice is quick
        starts = np.flatnonzero(table["rank"] == 1).tolist()
        ends = [*starts[1:], len(table)]
        self._rows = dict(zip(table["user_id"].iloc[starts], map(slice, starts, ends), strict=True))

    @classmethod
    def read(cls, run: RunFiles) -> "KeptLists | None":
        is_sealed = LISTS in run.manifest().get("sha256", ())
        return cls(pd.read_parquet(run.path / LISTS)) if is_sealed else None

    def of(self, user: str) -> pd.DataFrame | None:
        if user not in self._rows:
            return None
        for warning in self._warnings:
            caution(warning)
        return self._table.iloc[self._rows[user]].reset_index(drop=True)


def kept_lists(path: Path, users: Sequence[str]) -> pd.DataFrame | None:
    """What `Run.recommend(users)` gives. None, if the run has not kept the list of each of them."""
    # A run without the file is checked when it is loaded, so its checksums are not worked out here too.
    if not RunFiles(path).has(LISTS) or LISTS not in RunFiles.finished(path).json(MANIFEST)["sha256"]:
        return None
    asked = pd.Index(users).unique()
    if not all(user.isprintable() for user in asked):  # a shell can pass bytes that Arrow refuses as text
        return None
    table = pd.read_parquet(path / LISTS, filters=[("user_id", "in", asked.tolist())])
    if not asked.isin(table["user_id"]).all():
        return None
    for warning in table.attrs.pop(WARNINGS, []):
        caution(warning)
    return table.set_index("user_id").loc[asked].reset_index(names="user_id")
