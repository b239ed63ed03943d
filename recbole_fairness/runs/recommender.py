"""A frozen model with a chain of debiasers behind it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from recbole_fairness.core.groups import Cells
from recbole_fairness.debias.base import Audience, Debiaser
from recbole_fairness.plugin.backbones import Backbone

BASE = "base"


@dataclass(frozen=True)
class Recommender:
    backbone: Backbone
    cells: Cells | None = None
    stages: tuple[Debiaser, ...] = ()
    strength: float = 1.0

    def followed_by(self, stage: Debiaser) -> Self:
        return replace(self, stages=(*self.stages, stage))

    def acting_on(self, kind: str) -> list[Debiaser]:
        return [stage for stage in self.stages if stage.acts_on == kind]

    def audience(self, users: Tensor) -> Audience:
        return Audience(users if self.cells is None else self.cells.members[users], users)

    def _apply(self, kind: str, values: Tensor, audience: Audience, strength: Tensor | None) -> Tensor:
        changed = values
        for stage in self.acting_on(kind):
            changed = stage(changed, audience)
        if changed is values or (strength is None and self.strength == 1):
            return changed
        return torch.lerp(values, changed, self.strength if strength is None else self.strength * strength[:, None])

    def vectors(self, users: Tensor, strength: Tensor | None = None) -> Tensor:
        """`strength` has an entry for each user, and multiplies the run's own."""
        assert self.backbone.vectors is not None
        return self._apply("vectors", self.backbone.vectors[users], self.audience(users), strength)

    @cached_property
    def all_vectors(self) -> Tensor | None:
        known = self.backbone.vectors
        return None if known is None else self.vectors(torch.arange(len(known), device=known.device))

    def scores(self, users: Tensor, strength: Tensor | None = None) -> Tensor:
        start = self.backbone.scores(users) if self.backbone.vectors is None else self.backbone.vectors[users]
        return self.scores_from(start, self.audience(users), strength)

    def scores_from(self, start: Tensor, audience: Audience, strength: Tensor | None = None) -> Tensor:
        """`start` holds base vectors or, for a model that has none, base scores."""
        if self.backbone.head is not None:
            start = self.backbone.head.scores(self._apply("vectors", start, audience, strength))
        return self._apply("scores", start, audience, strength)


@dataclass(frozen=True)
class Variant:
    """One choice of what to hide."""

    served: Recommender
    held_out: tuple[Recommender, ...] = ()
    """For each half of the users, the same chain fitted on the other half. Empty if nothing is shared."""

    @property
    def judged(self) -> tuple[Recommender, ...]:
        """What to measure on each half of the users."""
        return self.held_out or (self.served, self.served)

    @property
    def shares_vector_map(self) -> bool:
        return any(not stage.per_user for stage in self.served.acting_on("vectors"))
