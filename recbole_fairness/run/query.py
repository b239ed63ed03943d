"""What a caller asks of a run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path

import pandas as pd

from recbole_fairness.data.hidden import Hide
from recbole_fairness.errors import UserError


@dataclass(frozen=True)
class Query:
    users: Iterable[object] | None = None
    """Ids of the run's users; None for all of them."""
    history: Sequence[object] = ()
    """Instead of users, the items of someone new, oldest first."""
    groups: Mapping[str, str] = field(default_factory=dict)
    """That person's groups."""
    k: int = 10
    hide: Hide = None
    strength: float = 1.0
    preferences: str | Path | pd.DataFrame | None = None
    encoding: str | None = None
    exclude_test: bool = False
    strict: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.strength, bool) or not (isinstance(self.strength, Real) and 0 <= self.strength <= 1):
            raise UserError(f"The strength must be from 0 to 1, not {self.strength}.")
        if not (isinstance(self.k, Integral) and self.k >= 1):
            raise UserError(f"k must be a whole number of at least 1, not {self.k}.")
