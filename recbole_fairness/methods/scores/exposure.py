"""`exposure` as published: the program's solution, as offsets on the scores of each group."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from recbole_fairness.audit.exposure_gaps import item_gaps, membership
from recbole_fairness.data.groups import Segments
from recbole_fairness.data.scoring import ScoreStream, probabilities
from recbole_fairness.errors import UserError
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.methods.scores.directions import ScoreDirections, main_directions
from recbole_fairness.methods.scores.dual import MAX_OFFSET, Solution, solve_dual
from recbole_fairness.methods.scores.program import attempt_program, check_program_size
from recbole_fairness.settings import Settings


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
