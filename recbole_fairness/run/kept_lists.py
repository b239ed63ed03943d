"""The audited lists, kept so that the commonest request need not wait for torch and the model."""

from collections.abc import Sequence

import pandas as pd

from recbole_fairness.errors import caution
from recbole_fairness.run.manifest import LISTS, RunFiles

CLEARED = "cleared"
"""Among the table's `attrs`, which Parquet keeps: the warnings that go with the lists, if nothing refuses them."""


def kept_lists(run: RunFiles, users: Sequence[str]) -> pd.DataFrame | None:
    """What `Run.recommend(users)` gives. None, if the run has not kept the list of each of them."""
    asked = pd.Index(users).unique()
    # A shell can pass bytes that Arrow refuses as text.
    if LISTS not in run.manifest().get("sha256", ()) or not all(user.isprintable() for user in asked):
        return None
    table = pd.read_parquet(run.path / LISTS, filters=[("user_id", "in", asked.tolist())])
    if CLEARED not in table.attrs or not asked.isin(table["user_id"]).all():
        return None
    for warning in table.attrs.pop(CLEARED):
        caution(warning)
    return table.set_index("user_id").loc[asked].reset_index(names="user_id")
