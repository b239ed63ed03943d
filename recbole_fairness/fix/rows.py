"""The users that a chain is applied to."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.methods.base import Audience

NEW_USER = -1


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Each tensor has an entry for each row of the vectors or scores."""

    segments: Tensor
    """The user's combination of groups, as the chain numbers them, or UNKNOWN."""
    users: Tensor
    """The user's number in the fit, or NEW_USER."""
    strengths: Tensor | None = None
    """The user's own choice from 0 to 1, which multiplies the chain's strength."""
    stale: Tensor | None = None
    """Whether a user of the fit now comes with other input."""
    shared: Tensor | None = None
    """Whether other users have the same input, so that the row's label and id were set aside."""
    seen: Interactions | None = None
    """The items that lists leave out, for these users and perhaps others."""
    seen_rows: Tensor | None = None
    """The user's row in `seen`."""

    def __len__(self) -> int:
        return len(self.users)

    def of(self, places: Tensor) -> Self:
        """Only the rows at these places."""
        chosen = {name: value[places] for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **chosen)  # type: ignore[arg-type]

    def nameless(self, shared: Tensor) -> Self:
        """The rows that the mask marks become those of new users without a label."""
        segments, users = self.segments.masked_fill(shared, UNKNOWN), self.users.masked_fill(shared, NEW_USER)
        return replace(self, segments=segments, users=users, shared=shared)

    def batches(self, most: int) -> list[Tensor]:
        """The rows' places, at most `most` at a time. A batch has users of the fit or new users, never both."""
        is_new = self.users == NEW_USER
        kinds = [torch.nonzero(~is_new)[:, 0], torch.nonzero(is_new)[:, 0]]
        return [batch for places in kinds if len(places) for batch in places.split(most)]

    def audience(self, with_seen: bool = False) -> Audience:
        """One batch, as a debiaser is given it."""
        are_new = bool(self.users[0] == NEW_USER)
        seen = None
        if with_seen and self.seen is not None and self.seen_rows is not None:
            seen = self.seen.pairs(self.seen_rows)
        return Audience(self.segments, None if are_new else self.users, seen)
