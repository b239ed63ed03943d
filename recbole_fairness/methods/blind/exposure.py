"""`exposure` and `pco`: the program of Zhang et al., in which each user belongs to the groups as a guess says.

Its constraints say that no item's exposure goes with a lean. Its optimum is each item's bonus times the user's lean.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from recbole_fairness.data.scoring import ScoreStream, probabilities, top_k
from recbole_fairness.methods.base import Audience, Task
from recbole_fairness.methods.blind.bonuses import even_out, pulled
from recbole_fairness.methods.blind.candidates import Candidates
from recbole_fairness.methods.blind.leaning import Leaning, LearnedLeans
from recbole_fairness.methods.blind.network import Network
from recbole_fairness.methods.blind.tastes import DEPTH
from recbole_fairness.methods.scores.dual import MAX_OFFSET, Solution
from recbole_fairness.methods.scores.exposure import ProgramSettings
from recbole_fairness.methods.scores.pco import ProgressiveSettings, progressive_optimisation
from recbole_fairness.methods.scores.program import attempt_contrasts

_LEAST_STEPS = 96
"""Of a round of `pco`. With few users, its passes alone would stop far short of the solution."""
_GAIN = 4
"""A lean's bonuses reach a few logits, so the table learns this many times as fast as the network."""


class GuessedExposureSettings(ProgramSettings):
    exposure_sharpness: float = Field(gt=0, le=100)
    """The logits are multiplied by this in the program. Above 1 it attends more to the top, which lists show."""


class GuessedPcoSettings(ProgressiveSettings, GuessedExposureSettings):
    pass


@dataclass(frozen=True, kw_only=True)
class LeanProgram:
    """The program for some users' scores. `leans` has a row for every user of the stream."""

    stream: ScoreStream
    users: Tensor
    leans: Tensor
    temperature: float
    settings: GuessedExposureSettings

    @classmethod
    def of(cls, task: Task, settings: GuessedExposureSettings) -> tuple[Self, LearnedLeans]:
        users = task.users[task.seen.counts[task.users] < task.seen.n_items]
        learned = LearnedLeans.of(task, users, Candidates.of(*task.best(users, DEPTH)), tolerated=0)
        leans = _for_everyone(learned.leans, users, task)
        temperature = task.temperature / settings.exposure_sharpness
        return cls(stream=task.scores, users=users, leans=leans, temperature=temperature, settings=settings), learned

    def bonuses(self, offsets: Tensor, users: Tensor) -> Tensor:
        """Users x items, on the scale of the logits."""
        return self.leans[users].to(offsets.dtype) @ offsets

    def moments(self, table: Tensor) -> tuple[Tensor, Tensor]:
        """Under bonuses of items x leans: each item's exposure times each lean, and how fast that can grow."""
        totals = table.new_zeros(len(table), 2 * table.shape[1])
        for chunk, scores in self.stream.chunks(self.users):
            leans = self.leans[chunk].to(scores.dtype)
            logits = scores.addmm_(leans, table.T.to(scores.dtype), beta=1 / self.temperature)
            reach = leans.abs() * leans.abs().sum(dim=1, keepdim=True)
            totals += probabilities(logits).T @ torch.cat([leans, reach], dim=1)
        tilt, mass = (totals / len(self.users)).tensor_split(2, dim=1)
        return tilt, mass

    @property
    def _no_bonuses(self) -> Tensor:
        return self.leans.new_zeros(self.stream.seen.n_items, self.leans.shape[1], dtype=torch.float64)

    def tolerance(self) -> Tensor:
        return self.settings.exposure_tolerance * self.moments(self._no_bonuses)[0].abs()

    def solve_for(self, stream: ScoreStream, tolerance: Tensor) -> Solution:
        """The offsets are leans x items."""
        program, settings = replace(self, stream=stream), self.settings
        if not self.leans.shape[1]:
            return Solution(self._no_bonuses.T, 0, 0.0, True)
        if settings.exposure_solver == "cvxpy":
            return program._solve_with_cvxpy(tolerance)
        return even_out(
            self._no_bonuses,
            program.moments,
            tolerance=tolerance,
            most_rounds=settings.exposure_max_rounds,
            precision=settings.exposure_precision,
        )

    def _solve_with_cvxpy(self, tolerance: Tensor) -> Solution:
        scores = torch.cat([scores for _, scores in self.stream.chunks(self.users)])
        p = probabilities(scores.double() / self.temperature)
        contrasts = self.leans[self.users].T.double() / len(self.users)
        _, found, accurate = attempt_contrasts(*(part.cpu().numpy() for part in (p, contrasts, tolerance.T)))
        offsets = tolerance.new_tensor(found / len(self.users)).clamp(-MAX_OFFSET, MAX_OFFSET)
        violation = (self.moments(offsets.T)[0].abs() - tolerance).clamp(min=0).max()
        return Solution(offsets, 1, float(violation), accurate)


def _for_everyone(rows: Tensor, users: Tensor, task: Task) -> Tensor:
    """With zeros for the task's other users."""
    return rows.new_zeros(task.seen.n_users, rows.shape[1]).index_put_((users,), rows)


@dataclass(frozen=True, kw_only=True)
class GuessedExposure(Leaning):
    table: Tensor
    """Items x leans, on the scale of the scores. A last row of zeros stands for any unknown item."""

    @classmethod
    def check(cls, settings: GuessedExposureSettings, n_users: int, n_items: int) -> None:
        settings.check_size(n_users, n_items)

    @classmethod
    def fit(cls, task: Task, settings: GuessedExposureSettings) -> Self:
        program, learned = LeanProgram.of(task, settings)
        solution = program.solve_for(program.stream, program.tolerance())
        task.facts.update(solution.facts())
        return cls(**learned.leaning.tensors(), table=_with_spare_row(solution.offsets.T * program.temperature))

    def terms(self, context: Tensor, leans: Tensor) -> tuple[Tensor, Tensor]:
        """A row for each user and a row for each item, whose product is the bonus."""
        return leans, self.table

    def rescore(self, items: Tensor, scores: Tensor, audience: Audience, n_items: int) -> Tensor:
        candidates = Candidates.of(items, scores)
        of_users, of_items = self.terms(*self.read(candidates, audience))
        return scores + pulled(of_users, of_items, candidates.items).to(scores.dtype)

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        unseen = values if audience.seen is None else values.index_put(audience.seen, values.new_tensor(-torch.inf))
        of_users, of_items = self.terms(*self.read(Candidates.of(*top_k(unseen, DEPTH)), audience))
        return torch.addmm(values, of_users.to(values.dtype), of_items[:-1].T.to(values.dtype))


@dataclass(frozen=True, kw_only=True)
class GuessedPco(GuessedExposure):
    """Beside the bonuses, a network moves each user along the main directions of the lists."""

    first: Tensor
    second: Tensor
    """These two are the `Network`."""
    pull_factors: Tensor

    @classmethod
    def fit(cls, task: Task, settings: GuessedPcoSettings) -> Self:  # type: ignore[override]
        program, learned = LeanProgram.of(task, settings)
        student = _Student(program, learned, _for_everyone(learned.context, program.users, task), settings)
        batches = math.ceil(len(program.users) / settings.pco_batch_size)
        passes = max(settings.pco_epochs, _LEAST_STEPS // batches)
        schedule = settings.model_copy(update={"pco_epochs": passes})
        worst = progressive_optimisation(program, student, schedule, task.supervision, rounds=settings.pco_rounds or 1)
        task.facts.update(worst.facts())
        return cls(
            **learned.leaning.tensors(),
            **vars(student.network.frozen()),
            table=_with_spare_row(student.table.detach().double() * program.temperature),
            pull_factors=_with_spare_row(student.factors.double() * program.temperature),
        )

    @property
    def numbers_a_candidate(self) -> int:
        return self._of_items.shape[1]

    @cached_property
    def _of_items(self) -> Tensor:
        return torch.cat([self.table, self.pull_factors], dim=1)

    def terms(self, context: Tensor, leans: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([leans, self.part(Network)(context, leans)], dim=1), self._of_items


class _Student(nn.Module):
    """`GuessedPco` while it is learned, on the scale of the logits."""

    def __init__(
        self, program: LeanProgram, learned: LearnedLeans, context: Tensor, settings: GuessedPcoSettings
    ) -> None:
        super().__init__()
        self.program, self.context = program, context
        factors = learned.leaning.candidate_factors[:-1].float()
        self.factors = factors / factors.square().sum(dim=1).max().sqrt()
        start = Network.at_rest(context, program.leans, factors.shape[1], hidden=settings.pco_hidden_size)
        self.first, self.second = nn.Parameter(start.first), nn.Parameter(start.second)
        self.slow_table = nn.Parameter(factors.new_zeros(len(factors), program.leans.shape[1]))

    @property
    def table(self) -> Tensor:
        return _GAIN * self.slow_table

    @property
    def network(self) -> Network:
        return Network(first=self.first, second=self.second)

    def forward(self, scores: Tensor, users: Tensor) -> Tensor:
        leans = self.program.leans[users]
        of_users = torch.cat([leans, self.network(self.context[users], leans)], dim=1)
        of_items = torch.cat([self.table, self.factors], dim=1)
        return torch.addmm(scores, of_users, of_items.T, alpha=self.program.temperature)


def _with_spare_row(table: Tensor) -> Tensor:
    return functional.pad(table, (0, 0, 0, 1))
