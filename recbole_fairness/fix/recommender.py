"""A source behind a chain: the vectors, scores and lists that its users are served."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import torch
from torch import Tensor

from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.scoring import ScoreStream, best_first
from recbole_fairness.data.source import Origin, Source
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.rows import NEW_USER, Rows
from recbole_fairness.methods.base import Target


@dataclass(frozen=True)
class Recommender:
    """Its methods take the source's users. `strengths` has an entry for every one of those, or is None for all 1."""

    source: Source
    chain: Chain = field(default_factory=Chain)
    knows_users: bool = True
    """False serves everyone as someone who was not in the fit."""

    def on(self, source: Source) -> Self:
        return replace(self, source=source)

    @cached_property
    def segments(self) -> Tensor:
        """Every user's, by the labels that the debiasers are given."""
        codes = [self.source.given_attributes[name].codes for name in self.chain.hidden.attributes]
        if not codes:
            return torch.full_like(self.source.users, UNKNOWN)
        return self.chain.segments_of(torch.stack(codes, dim=1))

    def rows(self, users: Tensor, strengths: Tensor | None = None) -> Rows:
        numbers = users if self.source.numbers is None else self.source.numbers[users]
        rows = Rows(
            segments=self.segments[users],
            users=numbers if self.knows_users else torch.full_like(users, NEW_USER),
            strengths=None if strengths is None else strengths[users],
            seen=self.source.seen,
            seen_rows=users,
        )
        return rows.nameless(self.source.sharing[users]) if self.chain.may_follow_label else rows

    @cached_property
    def masked(self) -> Backbone | None:
        """The model with the hidden attributes masked, if the chain does that."""
        if not self.chain.acting_on(Target.FEATURES):
            return None
        assert self.source.backbone.inputs is not None
        features = frozenset(self.source.inputs_by_attribute[name] for name in self.chain.hidden.attributes)
        return self.source.backbone.inputs.masked(features)

    def _from_model(self, read: Callable[[Backbone], Tensor], users: Tensor, strengths: Tensor | None) -> Tensor:
        """`read` gives a row for each of these users."""
        if self.masked is None:
            return read(self.source.backbone)
        if strengths is None and self.chain.strength == 1:
            return read(self.masked)
        of_users = None if strengths is None else strengths[users]
        return self.chain.blend(read(self.source.backbone), read(self.masked), of_users)

    def vectors(self, users: Tensor, strengths: Tensor | None = None) -> Tensor:
        def read(backbone: Backbone) -> Tensor:
            assert backbone.vectors is not None
            return backbone.vectors[users]

        rows = replace(self.rows(users, strengths), seen=self.source.history)
        return self.chain.move(self._from_model(read, users, strengths), rows)

    @cached_property
    def all_vectors(self) -> Tensor | None:
        base_vectors = self.source.backbone.vectors
        if base_vectors is None or not self.chain.stages:
            return base_vectors
        return self.vectors(self.source.users)

    def scores(self, users: Tensor, strengths: Tensor | None = None) -> Tensor:
        """Users x items."""
        return self.chain.adjust(self._incoming_scores(users, strengths), self.rows(users, strengths))

    def _incoming_scores(self, users: Tensor, strengths: Tensor | None = None) -> Tensor:
        """The scores before any stage on scores."""
        backbone = self.source.backbone
        if backbone.head is None:
            return self._from_model(lambda model: model.scores(users), users, strengths)
        return backbone.head.scores(self.vectors(users, strengths).float())

    def stream(self, strengths: Tensor | None = None) -> ScoreStream:
        return ScoreStream(partial(self.scores, strengths=strengths), self.source.seen, self.source.chunk_cells)

    def lists(self, users: Tensor, k: int, strengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each user's `k` best unseen items, best first, and their scores. Candidates may be fewer."""
        if self.source.origin is Origin.RUN:
            return self.stream(strengths).top_k(users, k)
        items, scores = self.candidates(users, strengths)
        return items[:, :k], scores[:, :k]

    def candidates(self, users: Tensor, strengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """For files: all of each user's candidates in their served order, and their scores."""
        source = self.source
        if source.backbone.candidates is None:
            stream = ScoreStream(partial(self._incoming_scores, strengths=strengths), source.seen, source.chunk_cells)
            items, scores = stream.top_k(users, source.candidate_count)
        else:
            items, scores = (part[users] for part in source.backbone.candidates)
        if not self.chain.acting_on(Target.SCORES):
            return items, scores
        return best_first(items, self.rescored(items, scores, self.rows(users, strengths)))

    def rescored(self, items: Tensor, scores: Tensor, rows: Rows) -> Tensor:
        return self.chain.rescore(items, scores, rows, item_columns(self.source.origin, len(self.source.item_ids)))


def item_columns(origin: Origin, n_items: int) -> int:
    """How many items the stages on scores are fitted for. On files, one more stands for all that come later."""
    return n_items + 1 if origin is Origin.FILES else n_items
