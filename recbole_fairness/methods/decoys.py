"""What both decoy stages share. docs/decoy.md has the method and its guarantee."""

import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.data.groups import UNKNOWN, Segments
from recbole_fairness.errors import UserError
from recbole_fairness.methods.base import Audience, Task
from recbole_fairness.settings import Settings


class DecoyGroupSettings(Settings):
    decoy_balance: float = Field(ge=0, le=1)
    """Who moves. At 0 the groups weigh by size, for the least total cost; at 1 alike, so the small pay no more."""
    decoy_key_path: str | None
    """A file with the secret key, such as an earlier run's `decoy.key`. Empty: made from the seed and the histories."""
    decoy_fit_users: int = Field(ge=100)
    """With more users than this, a keyed sample of this many is fitted, and the others are served as new users."""


def shuffled_users(task: Task, users: Tensor, most: int | None) -> Tensor:
    """The users in the order of their secret places. The order reads no label, and a refit keeps it."""
    assert task.places is not None
    return users[task.places[users].argsort(stable=True)][:most]


def deal(groups: Tensor) -> Tensor:
    """Each shuffled user's decoy group: the first go to group 0 until it is as large as the true one, and so on."""
    return groups.sort().values


def group_weights(sizes: Tensor, balance: float) -> Tensor:
    weights = sizes.double() ** (1 - balance) * (sizes > 0)
    return weights / weights.sum()


def whole_segments(segments: Segments, users: Tensor) -> Tensor:
    """Which segments have a label for every attribute, and users to fit on. Any other user counts as unlabelled."""
    present = segments.sizes(users) > 0
    whole = present & (segments.table != UNKNOWN).all(dim=1)
    if whole.sum() < 2:
        raise UserError("Decoy groups need two or more groups of users who have a label for all that is hidden.")
    return whole


def numbering(whole: Tensor) -> Tensor:
    """From a segment to its number among the whole ones, or UNKNOWN. The last entry serves UNKNOWN itself."""
    return torch.cat(
        [(whole.cumsum(0) - 1).masked_fill(~whole, UNKNOWN), whole.new_full((1,), UNKNOWN, dtype=torch.long)]
    )


def roll_of(task: Task, users: Tensor) -> Tensor:
    """The users who have a decoy, for `place_in`."""
    return (users if task.numbers is None else task.numbers[users]).sort().values


def place_in(roll: Tensor, audience: Audience) -> Tensor:
    """Each row's place in the roll, or UNKNOWN for a new user.

    A fit follows the chance differences of its own users and of their decoys. On anyone else those would mark the
    group, so new users get a smoother move, which follows only what the groups' populations differ in.
    """
    if audience.users is None:
        return torch.full_like(audience.segments, UNKNOWN)
    return _places(roll, audience.users)


def is_in(roll: Tensor, users: Tensor) -> Tensor:
    return _places(roll, users) != UNKNOWN


def _places(roll: Tensor, users: Tensor) -> Tensor:
    places = torch.searchsorted(roll, users.contiguous()).clamp(max=len(roll) - 1)
    return places.masked_fill(roll[places] != users, UNKNOWN)
