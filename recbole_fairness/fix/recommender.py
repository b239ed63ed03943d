"""A model behind a chain: the vectors, scores and lists that its users are served."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.population import Population
from recbole_fairness.data.scoring import ScoreStream, best_first
from recbole_fairness.data.sharing import are_shared, hashes_of_candidates, hashes_of_vectors
from recbole_fairness.fix.chain import NEW_USER, Chain, Rows
from recbole_fairness.methods.base import Target

_ROUNDING = 0.005


@dataclass(frozen=True, kw_only=True)
class Recommender:
    """Without a chain it is the base. `strengths` has an entry for every user, or is None for all 1."""

    population: Population
    model: Backbone
    temperature: float
    """Scores over this are logits."""
    chunk_cells: int
    candidate_count: int = 0
    """Lists are made from this many of each user's best unseen items or, with 0, from all items."""
    chain: Chain = field(default_factory=Chain)
    knows_users: bool = True
    """False serves everyone as someone who was not in the fit."""

    def behind(self, chain: Chain) -> Self:
        return replace(self, chain=chain)

    @property
    def base(self) -> Self:
        return self.behind(Chain())

    def at_validation(self) -> Self:
        """For the same users, before their validation items."""
        return replace(self, population=self.population.at_validation(), model=self.model.at_validation)

    def with_population(self, **changes: Any) -> Self:
        return replace(self, population=replace(self.population, **changes))

    def sample(self, rows: np.ndarray) -> Self:
        """Only for these users, who are in rising order."""
        if len(rows) == self.population.n_users:
            return self
        users = torch.from_numpy(rows).to(self.population.device)
        population = replace(self.population.sample(rows), sharing=self.sharing[users])
        return replace(self, population=population, model=self.model.of_users(users))

    @property
    def users(self) -> Tensor:
        return self.population.users

    @property
    def has_lists(self) -> bool:
        return len(self.population.item_ids) > 0

    @property
    def ranks_all_items(self) -> bool:
        return not self.candidate_count

    @property
    def has_unit_vectors(self) -> bool:
        """Whether the model's vectors have a length of 1, but for those of zeros and for rounding."""
        if self.model.vectors is None:
            return False
        lengths = self.model.vectors.norm(dim=1)
        return bool(lengths.any() and ((lengths[lengths > 0] - 1).abs() < _ROUNDING).all())

    @cached_property
    def sharing(self) -> Tensor:
        """A mask of the users whose vector, or else whose candidates, others have too."""
        if self.population.sharing is not None:
            return self.population.sharing
        if self.model.vectors is not None:
            return are_shared(hashes_of_vectors(self.model.vectors))
        if self.model.candidates is not None:
            return are_shared(hashes_of_candidates(*self.model.candidates))
        return torch.zeros_like(self.users, dtype=torch.bool)

    @cached_property
    def segments(self) -> Tensor:
        """Every user's, by the labels that the debiasers are given."""
        codes = [self.population.given_attributes[name].codes for name in self.chain.hidden.attributes]
        if not codes:
            return torch.full_like(self.population.users, UNKNOWN)
        return self.chain.segments_of(torch.stack(codes, dim=1))

    def rows(self, users: Tensor, strengths: Tensor | None = None) -> Rows:
        numbers = users if self.population.numbers is None else self.population.numbers[users]
        rows = Rows(
            segments=self.segments[users],
            users=numbers if self.knows_users else torch.full_like(users, NEW_USER),
            strengths=None if strengths is None else strengths[users],
            seen=self.population.seen,
            seen_rows=users,
        )
        return rows.nameless(self.sharing[users]) if self.chain.may_follow_label else rows

    @cached_property
    def masked(self) -> Backbone | None:
        """The model with the hidden attributes masked, if the chain does that."""
        if not self.chain.acting_on(Target.FEATURES):
            return None
        assert self.model.inputs is not None
        features = frozenset(self.population.inputs_by_attribute[name] for name in self.chain.hidden.attributes)
        return self.model.inputs.masked(features)

    def _from_model(self, read: Callable[[Backbone], Tensor], users: Tensor, strengths: Tensor | None) -> Tensor:
        """`read` gives a row for each of these users."""
        if self.masked is None:
            return read(self.model)
        if strengths is None and self.chain.strength == 1:
            return read(self.masked)
        of_users = None if strengths is None else strengths[users]
        return self.chain.blend(read(self.model), read(self.masked), of_users)

    def vectors(self, users: Tensor, strengths: Tensor | None = None) -> Tensor:
        def read(backbone: Backbone) -> Tensor:
            assert backbone.vectors is not None
            return backbone.vectors[users]

        rows = replace(self.rows(users, strengths), seen=self.population.history)
        return self.chain.move(self._from_model(read, users, strengths), rows)

    @cached_property
    def all_vectors(self) -> Tensor | None:
        base_vectors = self.model.vectors
        if base_vectors is None or not self.chain.stages:
            return base_vectors
        return self.vectors(self.population.users)

    def scores(self, users: Tensor, strengths: Tensor | None = None) -> Tensor:
        """Users x items."""
        return self.chain.adjust(self._incoming_scores(users, strengths), self.rows(users, strengths))

    def _incoming_scores(self, users: Tensor, strengths: Tensor | None = None) -> Tensor:
        """The scores before any stage on scores."""
        backbone = self.model
        if backbone.head is None:
            return self._from_model(lambda model: model.scores(users), users, strengths)
        return backbone.head.scores(self.vectors(users, strengths).float())

    def stream(self, strengths: Tensor | None = None) -> ScoreStream:
        return ScoreStream(partial(self.scores, strengths=strengths), self.population.seen, self.chunk_cells)

    def lists(self, users: Tensor, k: int, strengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each user's `k` best unseen items, best first, and their scores. Candidates may be fewer."""
        if self.ranks_all_items:
            return self.stream(strengths).top_k(users, k)
        items, scores = self.candidates(users, strengths)
        return items[:, :k], scores[:, :k]

    def candidates(self, users: Tensor, strengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """All of each user's candidates in their served order, and their scores."""
        if self.model.candidates is None:
            stream = ScoreStream(
                partial(self._incoming_scores, strengths=strengths), self.population.seen, self.chunk_cells
            )
            items, scores = stream.top_k(users, self.candidate_count)
        else:
            items, scores = (part[users] for part in self.model.candidates)
        if not self.chain.acting_on(Target.SCORES):
            return items, scores
        return best_first(items, self.rescored(items, scores, self.rows(users, strengths)))

    def rescored(self, items: Tensor, scores: Tensor, rows: Rows) -> Tensor:
        return self.chain.rescore(items, scores, rows, self.n_scored_items)

    @property
    def n_scored_items(self) -> int:
        """What the stages on scores are fitted for. Among candidates, one more item stands for all later ones."""
        return len(self.population.item_ids) + (not self.ranks_all_items)

    def scores_from(self, encoded: Tensor, rows: Rows, history: Interactions | None) -> Tensor:
        """For other input than the stored users': the model's vectors of it or, if the model has none, its scores."""
        if self.model.head is not None:
            encoded = self.model.head.scores(self.chain.move(encoded, replace(rows, seen=history)))
        return self.chain.adjust(encoded, rows)
