"""What the label-free debiasers of lists share: the guess, from a user's candidates and history."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, Literal, Self, TypeVar

import torch
from torch import Tensor

from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.methods.blind.candidates import Candidates
from recbole_fairness.methods.blind.guessing import Guess, learn_guess
from recbole_fairness.methods.blind.network import Network
from recbole_fairness.methods.blind.tastes import Tastes, summaries_of, summary_of_history

CONTEXT = 32
"""How many of a user's features a network reads beside their leans."""

_Part = TypeVar("_Part", Tastes, Guess, Network)


@dataclass(frozen=True, kw_only=True)
class Leaning(Debiaser):
    """A debiaser whose bonuses are in proportion to each user's standardised leans."""

    acts_on: ClassVar[Literal["features", "vectors", "scores"]] = "scores"
    label_use: ClassVar[LabelUse] = LabelUse.NONE

    candidate_factors: Tensor
    history_factors: Tensor
    stand_in: Tensor
    centre: Tensor
    whitener: Tensor
    """These five are the `Tastes`."""
    reader: Tensor
    slopes: Tensor
    bends: Tensor
    offset: Tensor
    """These four are the `Guess`."""
    lean_scales: Tensor
    """2 x leans: what standardises the leans of a user with a history, and of one without."""

    @property
    def reads_history(self) -> bool:
        return bool(self.history_factors.shape[1])

    def part(self, kind: type[_Part]) -> _Part:
        return kind(**{field.name: getattr(self, field.name) for field in fields(kind)})

    @cached_property
    def _guesser(self) -> tuple[Tastes, Guess]:
        return self.part(Tastes), self.part(Guess)

    def read(self, candidates: Candidates, audience: Audience) -> tuple[Tensor, Tensor]:
        """Each user's context and leans. The candidates come best first."""
        nothing = candidates.items.new_zeros(0)
        seen_rows, seen_items = audience.seen if audience.seen and self.reads_history else (nothing, nothing)
        n_users = candidates.items.shape[0]
        of_history, has_history = summary_of_history(seen_rows, seen_items, n_users, self.history_factors)
        tastes, guess = self._guesser
        features = tastes(candidates, of_history, has_history)
        return features[:, :CONTEXT], guess(features) * self.lean_scales[(~has_history).long()]


@dataclass(frozen=True, kw_only=True)
class LearnedLeans:
    """The guess, and what it makes of the users that it was learned on."""

    leaning: Leaning
    context: Tensor
    leans: Tensor
    """Standardised."""
    separations: Tensor
    """The same leans, in the scale of `Guess`."""

    @classmethod
    def of(cls, task: Task, users: Tensor, candidates: Candidates, tolerated: float) -> Self:
        history = (task.seen if task.history is None else task.history).of_users(users)
        tastes = Tastes.fit(candidates, history)
        of_history, has_history = summaries_of(history, tastes.history_factors)
        features = tastes.of_many(candidates, of_history, has_history)
        guess, separations = learn_guess(features, task.segments, users, tolerated=tolerated)
        without_history = guess(tastes.of_many(candidates, of_history, torch.zeros_like(has_history)))
        lean_scales = _lean_scales(separations, without_history, has_history)
        task.facts.update(users=len(users), leans=separations.shape[1])
        return cls(
            leaning=Leaning(**vars(tastes), **vars(guess), lean_scales=lean_scales),
            context=features[:, :CONTEXT].float(),
            leans=(separations * lean_scales[(~has_history).long()]).float(),
            separations=separations,
        )


def _lean_scales(leans: Tensor, without_history: Tensor, has_history: Tensor) -> Tensor:
    """A weaker guess must move the lists as far on average, so its bonuses are larger."""
    scale = 1 / leans.std(dim=0) if leans.shape[1] else leans.new_zeros(0)
    if not has_history.any():
        return torch.stack([scale, scale])
    explained = (leans * without_history).mean(dim=0) / leans.square().mean(dim=0)
    return torch.stack([scale, scale / explained.clamp(min=0.5, max=1)])
