"""A fitted fix: a chain, with what it takes to apply it by id."""

from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.audit.results import Results
from recbole_fairness.core.scoring import NO_ITEM, spread_out
from recbole_fairness.core.source import Origin
from recbole_fairness.data.by_id import Ranked, Vectors
from recbole_fairness.data.user_labels import Labelling
from recbole_fairness.debias.base import Target
from recbole_fairness.debias.chain import Chain
from recbole_fairness.debias.recommender import item_columns
from recbole_fairness.debias.rows import Rows
from recbole_fairness.fixes.known_users import KnownUsers
from recbole_fairness.fixes.options import FileOptions
from recbole_fairness.support.errors import UserError
from recbole_fairness.support.records import Record

UNMET_ITEM = -2
"""Stands for an item that the fit never met."""


@dataclass(frozen=True, kw_only=True)
class Findings:
    """An audit, and its report."""

    results: Results
    page: str | None


class FixFacts(Record):
    """What a fix was fitted on."""

    origin: Origin = Origin.FILES
    labellings: dict[str, Labelling]
    width: int
    """Of the vectors, or 0."""
    columns: list[str] = Field(default_factory=list)
    """The names of their dimensions, if they came as a table."""
    item_ids: list[str]
    candidates: int
    """How many each user had, at the median."""
    used_seen: bool
    matrix: str = ""
    """A hash of the input, if that had no ids."""
    rises: dict[str, list[str]] = Field(default_factory=dict)
    """For vectors and for lists, the audit's warnings that are repeated at every use."""
    tried_with_known_items: bool = False
    """Whether the audit had an attacker who knows some of each user's items."""


@dataclass(frozen=True, kw_only=True)
class FittedFix:
    options: FileOptions
    chain: Chain
    facts: FixFacts
    known_users: KnownUsers
    key: str | None = None
    findings: Findings | None = None

    @cached_property
    def item_ids(self) -> pd.Index:
        return pd.Index(self.facts.item_ids, dtype=object)

    def with_facts(self, **facts: object) -> "FittedFix":
        return replace(self, facts=self.facts.model_copy(update=facts))

    @property
    def n_items(self) -> int:
        return item_columns(self.facts.origin, len(self.item_ids))

    def check_takes_vectors(self, vectors: Vectors) -> None:
        if not self.chain.acting_on(Target.VECTORS):
            raise UserError(f"This fix ({', '.join(self.chain.stages)}) changes no vectors. Give it candidates.")
        width = vectors.values.shape[1]
        if width != self.facts.width:
            raise UserError(f"The debiaser was fitted on {self.facts.width} columns, not {width}.")
        vectors.check_columns(self.facts.columns, "in the fit")

    def check_takes_candidates(self) -> None:
        if not self.chain.acting_on(Target.SCORES):
            raise UserError(f"This fix ({', '.join(self.chain.stages)}) changes no candidates. Give it vectors.")

    def item_numbers(self, ranked: Ranked) -> Tensor:
        """The candidates in the fit's numbering, with NO_ITEM and UNMET_ITEM."""
        numbers = torch.from_numpy(self.item_ids.get_indexer(ranked.item_ids))
        numbers[numbers < 0] = UNMET_ITEM
        return numbers[ranked.items].masked_fill(ranked.items == NO_ITEM, NO_ITEM)

    def rescore(self, items: Tensor, scores: Tensor, rows: Rows) -> Tensor:
        """New scores for candidates in the fit's numbering."""
        is_unmet = items == UNMET_ITEM
        if self.facts.origin is Origin.FILES:
            return self.chain.rescore(items.masked_fill(is_unmet, self.n_items - 1), scores, rows, self.n_items)
        if all(stage.is_blind for stage in self.chain.acting_on(Target.SCORES).values()):  # these have a spare row
            return self.chain.rescore(items.masked_fill(is_unmet, self.n_items), scores, rows, self.n_items)
        # A run's other stages have no place for new items, so those keep their scores.
        met_items = items.masked_fill(is_unmet, NO_ITEM)
        met_scores = scores.masked_fill(is_unmet, -torch.inf)
        return self.chain.rescore(met_items, met_scores, rows, self.n_items).where(~is_unmet, scores)

    @property
    def reads_seen_scores(self) -> bool:
        """In a run, a stage that reads all scores has read those of the seen items too."""
        return self.facts.origin is Origin.RUN and self.chain.reads_all_scores

    def rescore_among_all(self, items: Tensor, scores: Tensor, rows: Rows) -> Tensor:
        """As `rescore`, by way of a score for every item. The candidates may still hold seen items."""
        is_met = items >= 0
        met_items = items.masked_fill(~is_met, NO_ITEM)
        result = scores.clone()
        for places in rows.batches(self.options.shared.chunk_cells // self.n_items + 1):
            incoming = spread_out(met_items[places], scores[places], self.n_items)
            served = self.chain.adjust(incoming, rows.of(places))
            result[places] = served.gather(1, met_items[places].clamp(min=0))
        return result.where(is_met, scores)
