"""A fitted fix: its chain, and what it takes to apply and check that by id."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pandas as pd
from pydantic import Field, InstanceOf

from recbole_fairness.audit.results import Decided, Results
from recbole_fairness.data.items import ItemGroups
from recbole_fairness.data.user_labels import Labelling
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.drift import DriftDetector, Fingerprint
from recbole_fairness.fix.known_users import KnownUsers
from recbole_fairness.fix.options import Options


class FixFacts(Decided):
    """What a fix was fitted on."""

    labellings: dict[str, Labelling]
    width: int
    """Of the vectors, or 0."""
    columns: list[str] = Field(default_factory=list)
    """The names of their dimensions, if they came as a table."""
    item_ids: list[str]
    has_spare_item: bool
    """Whether its stages were fitted on candidates, with one more item that stands for all that come later."""
    candidates: int
    """How many each user had, at the median."""
    used_seen: bool
    matrix: str = ""
    """A hash of the input, if that had no ids."""
    history_ids: list[str] = Field(default_factory=list)
    """The items that a tower has rows for."""
    fingerprint: Fingerprint | None = None
    must_know_model: bool = False
    """Whether `apply` refuses where it cannot tell that the vectors are of the fit's model. Earlier fixes did not."""
    release: int | None = None
    """Its number, in a series."""

    known_users: InstanceOf[KnownUsers] = Field(exclude=True)
    drift: InstanceOf[DriftDetector] | None = Field(None, exclude=True)
    item_groups: InstanceOf[ItemGroups] | None = Field(None, exclude=True)
    """For a chain that gives those their shares."""

    @property
    def n_items(self) -> int:
        return len(self.item_ids) + self.has_spare_item


@dataclass(frozen=True)
class FittedFix:
    """What the folder of a fix holds. The public `Fix` is a scikit-learn estimator around one."""

    options: Options
    chain: Chain
    facts: FixFacts
    results: Results | None = None

    @cached_property
    def item_ids(self) -> pd.Index:
        return pd.Index(self.facts.item_ids, dtype=object)

    @cached_property
    def history_ids(self) -> pd.Index:
        return pd.Index(self.facts.history_ids, dtype=object)

    def changed(self, *, chain: Chain | None = None, options: Options | None = None, **facts: Any) -> Self:
        """Without the audit, which was of another fix."""
        return type(self)(options or self.options, chain or self.chain, self.facts.model_copy(update=facts))

    def with_results(self, results: Results) -> Self:
        concerns = results.variants[self.chain.hidden].concerns
        return replace(self.changed(concerns=concerns), results=results)
