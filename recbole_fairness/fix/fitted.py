"""A fitted fix: a chain, with what it takes to apply it by id."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.audit.results import Concern, Results
from recbole_fairness.data.by_id import Ranked
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.item_groups import ItemGroups
from recbole_fairness.data.scoring import NO_ITEM, spread_out
from recbole_fairness.data.source import Origin
from recbole_fairness.data.user_labels import Labelling
from recbole_fairness.errors import UserError
from recbole_fairness.fix.alignment import Anchors
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.fingerprint import Fingerprint
from recbole_fairness.fix.known_users import KnownUsers
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import item_columns
from recbole_fairness.fix.resemblance import Resemblance
from recbole_fairness.fix.rows import Rows
from recbole_fairness.methods.base import Audience, Target
from recbole_fairness.settings import Record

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
    history_ids: list[str] = Field(default_factory=list)
    """The items that a tower has rows for."""
    fingerprint: Fingerprint | None = None
    concerns: list[Concern] = Field(default_factory=list)
    """They are raised or warned of at every use."""
    first_leaks: dict[str, dict[str, float]] = Field(default_factory=dict)
    """For vectors and for lists, each hidden attribute's leak when the chain was fitted, or its floor if higher."""


@dataclass(frozen=True, kw_only=True)
class FittedFix:
    options: Options
    chain: Chain
    facts: FixFacts
    known_users: KnownUsers
    resemblance: Resemblance | None = None
    anchors: Anchors | None = None
    item_groups: ItemGroups | None = None
    """For a chain that gives those their shares."""
    findings: Findings | None = None

    @cached_property
    def item_ids(self) -> pd.Index:
        return pd.Index(self.facts.item_ids, dtype=object)

    @cached_property
    def history_ids(self) -> pd.Index:
        return pd.Index(self.facts.history_ids, dtype=object)

    def with_findings(self, findings: Findings) -> "FittedFix":
        concerns = findings.results.variants[self.chain.hidden].concerns
        return replace(self, findings=findings).with_facts(concerns=concerns)

    def with_facts(self, **facts: object) -> "FittedFix":
        return replace(self, facts=self.facts.model_copy(update=facts))

    @property
    def n_items(self) -> int:
        return item_columns(self.facts.origin, len(self.item_ids))

    def check_takes_vectors(self, width: int) -> None:
        if not self.chain.acting_on(Target.VECTORS):
            raise UserError(f"This fix ({', '.join(self.chain.stages)}) changes no vectors. Give it candidates.")
        if width != self.facts.width:
            raise UserError(f"The debiaser was fitted on {self.facts.width} columns, not {width}.")

    def check_history(self, *, has_history: bool) -> None:
        """For a use on vectors."""
        if self.chain.tower and not has_history:
            raise UserError("This fix makes each vector from the user's history, so give their seen items too.")
        if has_history and not self.chain.tower:
            raise UserError("Seen items go with candidates, or with the vectors of a fix that has a tower.")

    def check_takes_candidates(self) -> None:
        if not self.chain.acting_on(Target.SCORES):
            raise UserError(f"This fix ({', '.join(self.chain.stages)}) changes no candidates. Give it vectors.")

    def item_numbers(self, ranked: Ranked) -> Tensor:
        """The candidates in the fit's numbering, with NO_ITEM and UNMET_ITEM."""
        numbers = torch.from_numpy(self.item_ids.get_indexer(ranked.item_ids))
        numbers[numbers < 0] = UNMET_ITEM
        return numbers[ranked.items].masked_fill(ranked.items == NO_ITEM, NO_ITEM)

    def check_serves_anyone(self, purpose: str) -> None:
        for name, stage in self.chain.stages.items():
            if stage.per_user:
                raise UserError(f"{purpose} takes a fix that serves anyone, and {name} has parameters for each user.")
            if not stage.is_label_free:
                raise UserError(
                    f"{purpose} takes a fix that reads no labels, and {name} reads them. Use blind or blind_lists."
                )

    def about_another_model(self, symptom: str) -> str:
        remedy = "Fit again."
        if self.chain.serves_anyone:
            remedy = "Carry the fix over with 'fit --previous' or, if it is a series, with 'release'."
        return f"{symptom}, so its audit does not hold. The model may have been retrained. {remedy}"

    def without_history(self) -> list[str]:
        """The warning, if there is one, for candidates that come without the users' seen items."""
        if not self.chain.lists_read_history:
            return []
        return ["The fit and its audit read the users' histories. Without their seen items, the lists hide less."]

    def with_few_candidates(self, count: int) -> list[str]:
        if count >= self.facts.candidates:
            return []
        return [f"Users have {count} candidates. The audit was for {self.facts.candidates}, so fetch that many."]

    def rescore(self, items: Tensor, scores: Tensor, rows: Rows) -> Tensor:
        """New scores for candidates in the fit's numbering."""
        return self._around_unmet(items, scores, partial(self.chain.rescore, rows=rows, n_items=self.n_items))

    def move_anyone(self, vectors: Tensor, seen: Tensor | None = None) -> Tensor:
        """For a chain that serves anyone. One request and an ONNX file both go through this.

        For a tower, `seen` has a row of distinct item numbers for each user, in which negative ones are padding.
        """
        pairs = None if seen is None else _pairs(seen, len(self.facts.history_ids))
        return self.chain.move_batch(vectors, _anyone(vectors, pairs))

    def rescore_anyone(self, items: Tensor, scores: Tensor, seen: Tensor) -> Tensor:
        """Likewise."""
        times_seen = (items[:, :, None] == seen[:, None]).float().sum(dim=2)  # ONNX sums floats fastest
        scores = scores.where(((times_seen == 0) | (items == UNMET_ITEM)) & (items != NO_ITEM), -torch.inf)
        audience = _anyone(scores, _pairs(seen, self.n_items))
        return self._around_unmet(
            items, scores, partial(self.chain.rescore_batch, audience=audience, n_items=self.n_items)
        )

    def _around_unmet(self, items: Tensor, scores: Tensor, rescore: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        is_unmet = items == UNMET_ITEM
        if self.facts.origin is Origin.FILES:
            return rescore(items.masked_fill(is_unmet, self.n_items - 1), scores)
        if all(stage.is_blind for stage in self.chain.acting_on(Target.SCORES).values()):  # these have a spare row
            return rescore(items.masked_fill(is_unmet, self.n_items), scores)
        # A run's other stages have no place for new items, so those keep their scores.
        return rescore(items, scores.masked_fill(is_unmet, -torch.inf)).where(~is_unmet, scores)

    @property
    def reads_seen_scores(self) -> bool:
        """In a run, a stage that reads all scores has read those of the seen items too."""
        return self.facts.origin is Origin.RUN and self.chain.reads_all_scores

    def rescore_among_all(self, items: Tensor, scores: Tensor, rows: Rows) -> Tensor:
        """As `rescore`, by way of a score for every item. The candidates may still hold seen items."""
        is_met = items >= 0
        met_items = items.masked_fill(~is_met, NO_ITEM)
        result = scores.clone()
        for places in rows.batches(self.options.chunk_cells // self.n_items + 1):
            incoming = spread_out(met_items[places], scores[places], self.n_items)
            served = self.chain.adjust(incoming, rows.of(places))
            result[places] = served.gather(1, met_items[places].clamp(min=0))
        return result.where(is_met, scores)


def _pairs(seen: Tensor, spare_item: int) -> tuple[Tensor, Tensor]:
    rows = torch.arange(seen.shape[0])[:, None].expand_as(seen)
    return rows.flatten(), seen.where(seen >= 0, spare_item).flatten()


def _anyone(rows: Tensor, seen: tuple[Tensor, Tensor] | None) -> Audience:
    return Audience(torch.full((rows.shape[0],), UNKNOWN), None, seen)
