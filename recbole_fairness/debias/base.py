"""What every fitted debiaser is: a few frozen tensors and a map."""

from dataclasses import dataclass, fields
from typing import ClassVar, Literal

from torch import Tensor


@dataclass(frozen=True)
class Audience:
    """Whose rows a debiaser is given."""

    cells: Tensor
    """Each row's cell, or UNKNOWN."""
    users: Tensor | None = None
    """Each row's user; None for people who were not in training."""


@dataclass(frozen=True)
class Debiaser:
    acts_on: ClassVar[Literal["vectors", "scores"]] = "vectors"
    per_user: ClassVar[bool] = False
    """Whether it has parameters for each user, and so neither held-out users nor new ones."""

    @property
    def needs_label(self) -> bool:
        """Whether it leaves a user without a label as they are."""
        return False

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        raise NotImplementedError

    def tensors(self) -> dict[str, Tensor]:
        """The arguments that make this debiaser again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
