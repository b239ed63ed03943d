"""`exposure` as published: the program of Zhang et al., solved through its dual, as offsets on each group's scores.

The optimum has the form y_ij proportional to p_ij exp(o_sj): one offset for each group and item.
A round holds the users' normalisers fixed and finds every item's offsets exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from recbole_fairness.audit.exposure import item_gaps, membership
from recbole_fairness.data.groups import Segments
from recbole_fairness.data.scoring import ScoreStream, probabilities
from recbole_fairness.errors import UserError
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.methods.solver import attempt_program, check_program_size
from recbole_fairness.settings import Settings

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


_SKETCH_USERS = 2000
_POWER_ROUNDS = 3
_ORDINARY_OFFSET = 3.0


@dataclass(frozen=True)
class ScoreDirections:
    reader: Tensor
    """Items x rank: `(scores - mean) @ reader` are standardised coordinates."""
    writer: Tensor
    """Rank x items: from coordinates back to scores."""
    mean: Tensor
    weights: Tensor
    """Each item's mean exposure."""

    def smooth_part(self, offsets: Tensor) -> Tensor:
        """What of each row of `offsets` follows these directions or popularity, by weighted least squares."""
        basis = torch.cat([self.writer, self.mean[None], torch.ones_like(self.mean)[None]]).double()
        weighted = basis * self.weights
        # The clamp keeps one withdrawn item from tilting the offsets of all others.
        moments = offsets.clamp(-_ORDINARY_OFFSET, _ORDINARY_OFFSET) @ weighted.T
        scale = (weighted[:-2] * basis[:-2]).sum(dim=1).max()
        ridge = torch.diag(torch.cat([(1e-3 * scale).expand(len(self.writer)), scale.new_zeros(2)]))
        return moments @ torch.linalg.pinv(weighted @ basis.T + ridge, hermitian=True) @ basis


@torch.no_grad()
def main_directions(stream: ScoreStream, users: Tensor, weights: Tensor, rank: int) -> ScoreDirections:
    """Principal axes of evenly spaced users' scores, each item weighted by its exposure."""
    users, weights = users[:: max(1, len(users) // _SKETCH_USERS)], weights.float()
    chunks = users.split(stream.users_at_once)
    mean = torch.zeros_like(weights)
    for chunk in chunks:
        mean += stream.scorer(chunk).sum(dim=0) / len(users)

    def centred(chunk: Tensor) -> Tensor:
        scores = stream.scorer(chunk).float().sub_(mean)
        return scores.sub_((scores @ weights)[:, None])

    def back(coordinates: Tensor) -> Tensor:
        total = mean.new_zeros(coordinates.shape[1], len(mean))
        for part, chunk in zip(coordinates.split(len(chunks[0])), chunks, strict=True):
            total.addmm_(part.T, centred(chunk))
        return total

    start = torch.Generator().manual_seed(0)
    coordinates = torch.randn(len(users), min(rank, len(users), len(mean)), generator=start).to(mean.device)
    for _ in range(_POWER_ROUNDS):
        axes = torch.linalg.qr((back(coordinates) * weights.sqrt()).T).Q * weights.sqrt()[:, None]
        coordinates = torch.cat([centred(chunk) @ axes for chunk in chunks])
    left, strengths, right = torch.linalg.svd(coordinates, full_matrices=False)
    spreads = strengths / len(users) ** 0.5
    # Directions that barely vary are damped, not blown up to unit size.
    reader = axes @ right.T / (spreads + 0.05 * spreads[0]).clamp(min=1e-6)
    reader -= weights[:, None] * reader.sum(dim=0)
    return ScoreDirections(reader, back(left) / len(users) ** 0.5, mean, weights)


class ProgramSettings(Settings):
    exposure_tolerance: float = Field(ge=0, le=1)
    """The share of an item's gap that may remain: 0 is equal exposure, 1 no change."""
    exposure_solver: Literal["dual", "cvxpy"]
    """`cvxpy` is the reference, for at most 20,000 users x items."""
    exposure_precision: float = Field(gt=0)
    """The dual solver stops when a round would move less than this much of any group's exposure."""
    exposure_max_rounds: int = Field(ge=1)
    """The dual solver gives up, with a warning, after this many passes over the scores."""

    def check_size(self, n_users: int, n_items: int) -> None:
        if self.exposure_solver == "cvxpy":
            check_program_size(n_users, n_items)


class ExposureSettings(ProgramSettings):
    exposure_gap: Literal["own", "largest"]
    """What the tolerance is a share of: each item's own gap or, as in Zhang et al., the largest of any item."""
    exposure_shrinkage: float = Field(ge=0)
    """A group of n users keeps n / (n + this) of the offsets that follow the scores' main directions."""
    exposure_item_shrinkage: float = Field(ge=0)
    """The same for the rest, which is mostly sampling noise. With both at 0, the optimum is exact."""
    exposure_rank: int = Field(ge=1, le=4096)
    """How many main directions there are. `pco` reads and corrects the same ones."""


@dataclass(frozen=True)
class ExposureOffsets(Debiaser):
    acts_on: ClassVar[Literal["features", "vectors", "scores"]] = "scores"
    label_use: ClassVar[LabelUse] = LabelUse.NEEDED

    offsets: Tensor
    """Segments x items, on the scale of the scores."""

    @classmethod
    def check(cls, settings: ExposureSettings, n_users: int, n_items: int) -> None:
        settings.check_size(n_users, n_items)

    @classmethod
    def fit(cls, task: Task, settings: ExposureSettings) -> Self:
        problem = ExposureProblem(task.scores, task.users, task.segments, task.temperature)
        solution = problem.solve(problem.tolerance(settings), settings)
        task.facts.update(solution.facts())
        return cls((solution.offsets * problem.temperature).float())

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        return values + offsets_of(self.offsets, audience.segments)


def offsets_of(offsets: Tensor, segments: Tensor) -> Tensor:
    """One row for each entry of `segments`; zeros for UNKNOWN, which indexes the added last row."""
    return functional.pad(offsets, (0, 0, 0, 1))[segments]


class ExposureProblem:
    """The program for some users' scores. Users without a label take no part in it."""

    def __init__(self, stream: ScoreStream, users: Tensor, segments: Segments, temperature: float) -> None:
        self.stream, self.segments, self.temperature = stream, segments, temperature
        users = segments.labelled(users)
        self.users = users[stream.seen.counts[users] < stream.seen.n_items]
        self.sizes = segments.sizes(self.users)
        self.present = self.sizes > 0
        if self.present.sum() < 2:
            raise UserError("Exposure can only be compared between two or more groups that have users.")
        # Segments without a user here are left out of the program, and the others renumbered.
        self.groups = (self.present.cumsum(0) - 1)[segments.members]
        shape = int(self.present.sum()), stream.seen.n_items
        self.start = self.means_under(torch.zeros(shape, dtype=torch.float64, device=users.device))

    def means_under(self, offsets: Tensor) -> Tensor:
        totals = torch.zeros_like(offsets)
        for chunk, scores in self.stream.chunks(self.users):
            groups = self.groups[chunk]
            logits = offsets.to(scores.dtype).index_select(0, groups).add_(scores, alpha=1 / self.temperature)
            totals += membership(groups, len(totals)).to(scores.dtype) @ probabilities(logits)
        return totals / self.sizes[self.present, None]

    def tolerance(self, settings: ExposureSettings) -> Tensor:
        gaps = item_gaps(self.start)
        return settings.exposure_tolerance * (gaps if settings.exposure_gap == "own" else gaps.max().expand_as(gaps))

    def directions(self, settings: ExposureSettings) -> ScoreDirections:
        return main_directions(self.stream, self.users, self.start.mean(dim=0), settings.exposure_rank)

    def solve(
        self, tolerance: Tensor, settings: ExposureSettings, directions: ScoreDirections | None = None
    ) -> Solution:
        """The offsets on the logits of every segment, shrunk. The violation is that before shrinking."""
        if settings.exposure_solver == "cvxpy":
            solution = self._solve_with_cvxpy(tolerance)
        else:
            shares = self.sizes[self.present].double() / len(self.users)
            limits = settings.exposure_precision, settings.exposure_max_rounds
            solution = solve_dual(self.means_under, self.start, shares, tolerance, *limits)
        offsets = self.start.new_zeros(self.segments.count, self.start.shape[1])
        offsets[self.present] = solution.offsets
        smooth = torch.zeros_like(offsets)
        if settings.exposure_shrinkage != settings.exposure_item_shrinkage:
            smooth = (directions or self.directions(settings)).smooth_part(offsets)
        shrunk = self.segments.shrink(smooth, self.sizes, settings.exposure_shrinkage)
        shrunk += self.segments.shrink(offsets - smooth, self.sizes, settings.exposure_item_shrinkage)
        return replace(solution, offsets=shrunk)

    def _solve_with_cvxpy(self, tolerance: Tensor) -> Solution:
        check_program_size(len(self.users), self.stream.seen.n_items)
        scores = torch.cat([scores for _, scores in self.stream.chunks(self.users)])
        p = probabilities(scores.double() / self.temperature)
        _, found, accurate = attempt_program(*(part.cpu().numpy() for part in (p, self.groups[self.users], tolerance)))
        offsets = self.start.new_tensor(found).clamp(-MAX_OFFSET, MAX_OFFSET)
        violation = (item_gaps(self.means_under(offsets)) - tolerance).clamp(min=0).max()
        return Solution(offsets, 1, float(violation), accurate)
