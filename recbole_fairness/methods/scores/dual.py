"""The exposure program solved through its dual, in a few passes over the scores.

The optimum has the form y_ij proportional to p_ij exp(o_sj): one offset for each group and item.
A round holds the users' normalisers fixed and finds every item's offsets exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

MAX_OFFSET = 30.0
"""Stands for infinity: the offset that withdraws an item which another group cannot be shown."""

_BISECTIONS = 50
_TINY = 1e-300

GroupMeans = Callable[[Tensor], Tensor]
"""From groups x items offsets to the groups' mean probabilities under them."""


@dataclass(frozen=True)
class Solution:
    offsets: Tensor
    rounds: int
    violation: float
    """By how much the worst item's gap exceeds its tolerance."""
    converged: bool

    def facts(self) -> dict[str, float | bool]:
        return {"rounds": self.rounds, "violation": self.violation, "converged": self.converged}


def solve_dual(
    means_under: GroupMeans,
    start: Tensor,
    shares: Tensor,
    tolerance: Tensor,
    precision: float,
    max_rounds: int,
) -> Solution:
    """`start` holds the means without offsets, and `shares` each group's share of the users.

    It stops once a further round would move no group's exposure by more than `precision`, summed
    over the items. That bounds the violation, and also shows that no offset is larger than needed.
    """
    offsets, means, rounds = torch.zeros_like(start), start, 0
    while True:
        untouched = means * (-offsets).exp()
        proposal = _item_offsets(untouched, shares, tolerance)
        settled = float((untouched * proposal.exp() - means).abs().sum(dim=1).max()) <= precision
        if settled or rounds == max_rounds:
            violation = float((means.amax(dim=0) - means.amin(dim=0) - tolerance).clamp(min=0).max())
            # Constraints that cannot be met also come to rest, with the offsets at their bound.
            return Solution(offsets, rounds, violation, settled and violation <= 2 * precision)
        offsets, means, rounds = proposal, means_under(proposal), rounds + 1


def _item_offsets(means: Tensor, shares: Tensor, tolerance: Tensor) -> Tensor:
    """Clip each item's means to [c, c + C], with the c at which the offsets average to zero."""
    logs, log_tolerance = means.clamp(min=_TINY).log(), tolerance.log()

    def offsets_at(log_floor: Tensor) -> Tensor:
        return logs.clamp(log_floor, torch.logaddexp(log_floor, log_tolerance)) - logs

    low, high = logs.amin(dim=0), logs.amax(dim=0)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        above = shares @ offsets_at(middle) > 0
        low, high = torch.where(above, low, middle), torch.where(above, middle, high)
    # A group that has seen an item throughout stays at zero, so the others must come down to C.
    closed = means <= _TINY
    offsets = offsets_at(torch.where(closed.any(dim=0), logs.amin(dim=0), (low + high) / 2))
    settled = means.amax(dim=0) - means.amin(dim=0) <= tolerance
    return offsets.masked_fill(closed | settled, 0).clamp(-MAX_OFFSET, MAX_OFFSET)
