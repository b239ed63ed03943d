"""The files that an audited output is set beside: the same users without protection, and earlier releases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.audit.observations import Release, Shown
from recbole_fairness.data.by_id import Gap, Ranked, Vectors
from recbole_fairness.errors import UserError
from recbole_fairness.fix.evaluation import Context


@dataclass(frozen=True, kw_only=True)
class OtherFiles:
    base: Mapping[str, Vectors | Ranked]
    """Both are by the file's name."""
    earlier: Mapping[str, Vectors | Ranked]

    def context(self, ids: pd.Index, where: str, list_length: int, notes: list[str]) -> Context:
        """With a row for each of `ids`, the users that are audited."""
        for name, rows in self.base.items():
            lacking = Gap.of(ids, rows.ids, "users", where, name)
            if len(lacking.missing):
                raise UserError(lacking.said("The base must have every user who is audited."))
            if isinstance(rows, Ranked) and rows.items.shape[1] < list_length:
                raise UserError(
                    f"The lists of {name} have {rows.items.shape[1]} items, and those audited {list_length}. "
                    "Give longer ones, or lower --list_length."
                )
        releases = []
        for name, rows in self.earlier.items():
            lacking = Gap.of(ids, rows.ids, "users", where, name)
            notes += lacking.checked("They are left out of the attack on several releases.")
            present = torch.from_numpy(ids.isin(rows.ids))
            releases.append(Release(shown=_shown([rows], ids).cut(list_length), present=present))
        return Context(base=_shown(list(self.base.values()), ids), releases=tuple(releases))


def _shown(files: Sequence[Vectors | Ranked], ids: pd.Index) -> Shown:
    """A user whom a file lacks gets another's row, and must be left out of the attack."""
    vectors: Tensor | None = None
    lists: Tensor | None = None
    for rows in files:
        places = torch.from_numpy(rows.ids.get_indexer(ids))
        if isinstance(rows, Vectors):
            vectors = rows.values[places]
        else:
            lists = rows.items[places]
    return Shown(vectors, lists)
