"""What attackers may be shown."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from torch import Tensor

from recbole_fairness.audit.results import Leaks
from recbole_fairness.audit.settings import ProbeSettings
from recbole_fairness.audit.verdicts import TARGET
from recbole_fairness.data.interactions import Interactions

DEEP_LIST = 50
"""How far down a list the attack `deep_list` looks."""


@dataclass(frozen=True)
class AttackInput:
    """The input of one attack: tensors with a row for each user, in the order that `Features` takes for this kind."""

    kind: str
    parts: tuple[Tensor, ...]


@dataclass(frozen=True)
class ServedOutputs:
    """A row for each user, of each thing that is served."""

    vectors: Tensor | None = None
    lists: Tensor | None = None
    deep_lists: Tensor | None = None
    """The same lists, where they go on below the length that is audited."""
    scores: Tensor | None = None
    """Those that are written beside the lists."""

    def cut(self, k: int) -> Self:
        if self.lists is None:
            return self
        deep_lists = self.lists[:, :DEEP_LIST]
        scores = None if self.scores is None else self.scores[:, :k]
        return type(self)(self.vectors, self.lists[:, :k], deep_lists if deep_lists.shape[1] > k else None, scores)

    def view(self, kind: str) -> AttackInput | None:
        """What an attacker of this kind sees, or None if a part of it is missing."""
        parts = [self.vectors, self.lists] if kind == "both" else [getattr(self, kind)]
        present = tuple(part.cpu() for part in parts if part is not None)
        return AttackInput(kind, present) if len(present) == len(parts) else None


@dataclass(frozen=True, kw_only=True)
class Release:
    """What the same users were served at another time."""

    shown: ServedOutputs
    present: Tensor | None = None
    """A mask of the users who are in it, where that is not everyone."""
    hides: Collection[str] | None = None
    """The attributes that it was meant to hide, where that is not all."""


@dataclass(frozen=True, kw_only=True)
class Observations:
    served: ServedOutputs
    base: ServedOutputs = ServedOutputs()
    """The same users without protection. It is attacked alike, and a verdict needs it."""
    held_out: ServedOutputs = ServedOutputs()
    """Where a debiaser shares parameters: each half of the users under a fit on the other half."""
    under_each_fit: tuple[ServedOutputs, ...] = ()
    """Where the labels are few: all users under each of those two fits."""
    not_held_out: Collection[str] = ()
    """The attributes for which neither that nor the probe is tried."""
    brief: Collection[str] = ()
    """Those that need only be shown not to have become worse. They get the few attackers of the attacks in use."""
    probed: tuple[Tensor, Tensor, ProbeSettings] | None = None
    """For the published probe: the part of the vectors that it sees, each user's interactions, and its settings."""
    protected: Collection[str] = ()
    """The attributes that are meant to be hidden."""
    without_labels: ServedOutputs = ServedOutputs()
    """Where many users have no label, and so cannot be attacked: each half of all users, served as those are."""
    given: Tensor | None = None
    """Whose labels the debiaser was given, where that is not everyone's."""
    next_item: ServedOutputs = ServedOutputs()
    """For a sequential model: the same users, under a fit from before their last item."""
    in_use: Collection[str] = ()
    """The attributes for which the attacks in use are run."""
    history: Interactions | None = None
    """The users' items, of which an attacker may know some."""
    releases: tuple[Release, ...] | None = None
    """The oldest first. With None, `held_out` stands for a second release."""
    newcomers: tuple[Tensor, ...] = ()
    """In a series, masks of the users who came after the last fit, and of those who came tonight."""
    is_training: Mapping[str, Tensor] = field(default_factory=dict)
    """In a series, for each attribute: a mask of those whose labels an earlier fit had. They are no other users."""
    last_leaks: Mapping[str, Leaks] = field(default_factory=dict)
    """In a series, those of the last release. Its figures for other users stand until they can be measured again."""
    target: float = TARGET
    treated: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Masks of the users who were treated otherwise than the rest, by name."""
