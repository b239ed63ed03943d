"""What a debiaser is, and what it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum, StrEnum
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor

from recbole_fairness.audit.results import FitPath
from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.groups import Segments
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.items import ItemGroups
from recbole_fairness.data.scoring import ScoreStream, spread_out
from recbole_fairness.methods.training import Callbacks


class Target(StrEnum):
    """What a debiaser changes, in the order in which a chain does."""

    FEATURES = "features"
    VECTORS = "vectors"
    SCORES = "scores"


class LabelUse(Enum):
    """How a user's own label enters what they are served. Every debiaser may learn from all labels together."""

    NONE = "none"
    """Not at all: the output is a function of the input."""
    IN_PARAMETERS = "in parameters"
    """Serving reads no label, but the user's own parameters were trained on theirs."""
    NEEDED = "needed"
    """It reads the label, and leaves a user without one as they are."""
    OPTIONAL = "optional"
    """It reads the label, and protects a user without one less."""
    UNDECLARED = "undeclared"
    """A debiaser from outside has not said, so it is given the labels."""

    @property
    def is_read(self) -> bool:
        return self in (LabelUse.NEEDED, LabelUse.OPTIONAL)

    @property
    def is_free(self) -> bool:
        """Whether it is known to serve the same when no label is given."""
        return self in (LabelUse.NONE, LabelUse.IN_PARAMETERS)

    @property
    def moves_users(self) -> bool:
        """Whoever can tell where a user stood before the move then reads the label."""
        return self.is_read or self is LabelUse.IN_PARAMETERS


@dataclass(frozen=True)
class Audience:
    """Whose rows a debiaser is given."""

    segments: Tensor
    """Each row's segment (its group, or combination of groups, numbered from 0), or -1 if it has no label."""
    users: Tensor | None = None
    """Each row's user; None for people who were not in training."""
    seen: tuple[Tensor, Tensor] | None = None
    """For scores: the (row, item) pairs that the lists will leave out. For a tower: those of the histories."""


@dataclass(frozen=True)
class Task:
    """All that a fit may read. The test items are not in it."""

    backbone: Backbone
    """The model, as the chain's earlier stages have left it."""
    users: Tensor
    """The users that shared parameters may be fitted on."""
    segments: Segments
    """`members` has every user's segment, or -1, and `count` their number."""
    train: Interactions
    seen: Interactions
    temperature: float
    """Scores over this are logits."""
    chunk_size: int
    callbacks: Callbacks
    list_length: int = 10
    item_groups: ItemGroups | None = None
    """The groups of items whose shares the lists are to hold, if a stage has `needs_item_groups`."""
    is_served: bool = True
    """False for a fit that is only measured."""
    facts: dict[str, Any] = field(default_factory=dict)
    """What a fit enters here stands under `fits` in `results.json`."""
    history: Interactions | None = field(default=None, kw_only=True)
    """For candidates, whose `seen` is empty since they hold no seen item: the items that an `Audience` has seen.

    For vectors: the histories that the model learned from, if they are known.
    """
    validation_loss: Callable[["Debiaser"], float] | None = field(default=None, kw_only=True)
    """If there are validation items: the share of the base's NDCG@10 on them that the chain loses with this stage."""
    served_path: FitPath | None = field(default=None, kw_only=True)
    """For a fit that is only measured: where the fit that is served stopped, so that this one can stand for it."""

    @property
    def vectors(self) -> Tensor:
        """Every user's vector."""
        assert self.backbone.vectors is not None
        return self.backbone.vectors

    @property
    def scores(self) -> ScoreStream:
        """`chunks(users)` yields some users and their scores, with seen items at minus infinity."""
        return ScoreStream(self.backbone.scores, self.seen, self.chunk_size)

    def best(self, users: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """These users' `k` best unseen items, best first, and their scores."""
        known = self.backbone.candidates
        return self.scores.top_k(users, k) if known is None else (known[0][users, :k], known[1][users, :k])


@dataclass(frozen=True)
class Debiaser:
    """A fitted debiaser. Subclass it as a frozen dataclass whose fields are tensors: they are what a run stores."""

    acts_on: ClassVar[Literal["features", "vectors", "scores"]] = "vectors"
    per_user: ClassVar[bool] = False
    """Whether it has parameters for each user, and so neither held-out users nor new ones."""
    needs_training_data: ClassVar[bool] = False
    """Whether its fit reads `task.train`, which files of vectors or candidates do not have."""
    needs_item_groups: ClassVar[bool] = False
    """Whether its fit reads `task.item_groups`."""
    hides: ClassVar[bool] = True
    """Whether it is meant to hide the users' attribute."""

    needs_label: ClassVar[bool] = False
    """Set this if it reads each user's label when it serves, and leaves a user without one as they are."""
    without_label: ClassVar[str] = ""
    """Under `LabelUse.OPTIONAL`, what a user without a label gets."""

    @property
    def label_use(self) -> LabelUse:
        """A debiaser that never reads a label when it serves sets this to `LabelUse.NONE`."""
        return LabelUse.NEEDED if self.needs_label else LabelUse.UNDECLARED

    @property
    def numbers_a_candidate(self) -> int:
        """About how many `rescore` holds for each candidate, which bounds a batch."""
        return 1

    @property
    def reads_history(self) -> bool:
        """Whether it protects better if its `Audience` has the seen items."""
        return False

    @cached_property
    def precision(self) -> torch.dtype | None:
        """The type in which it is given vectors: that of its parameters, or the coarser if they differ."""
        types = {tensor.dtype for tensor in self.tensors().values() if tensor.is_floating_point()}
        if not types:
            return None
        return torch.float64 if types == {torch.float64} else torch.float32

    def was_fitted_on(self, users: Tensor) -> Tensor:
        """Which of these labelled users of the fit it serves as such. The others count as new."""
        return torch.ones_like(users, dtype=torch.bool)

    @classmethod
    def candidates_wanted(cls, settings: Any) -> int:
        """How many of each user's best items it reorders, or 0 if any number will do."""
        return 0

    @classmethod
    def check_place(cls, settings: Any, *, later: Sequence[str], list_length: int) -> None:
        """Raise `UserError` if it cannot work ahead of the stages `later`, or on lists of this length."""

    @classmethod
    def check(cls, settings: Any, n_users: int, n_items: int) -> None:
        """Raise `UserError` if these settings cannot work on data of this size. It is called before any training."""

    @classmethod
    def fit(cls, task: Task, settings: Any) -> Self:
        """The debiaser for `task`. `settings` is of the class that it was registered with; torch is seeded."""
        raise NotImplementedError

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        """New vectors or scores in place of `values`, which has a row for each of `audience` and must not change."""
        raise NotImplementedError

    def rescore(self, items: Tensor, scores: Tensor, audience: Audience, n_items: int) -> Tensor:
        """New scores where only each user's candidates are known. They come best first, and -1 is no item."""
        dense = spread_out(items, scores, n_items)
        return scores + (self(dense, audience) - dense).gather(1, items.clamp(min=0))

    def caveat(self, k: int) -> str:
        """What to add to `protection` for lists of `k` items."""
        return ""

    def tensors(self) -> dict[str, Tensor]:
        """The arguments that make this debiaser again."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: tensor for name, tensor in values.items() if tensor is not None}
