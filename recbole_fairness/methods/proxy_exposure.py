"""`exposure` and `pco`: the program of Zhang et al., in which each user belongs to the groups as a proxy says.

No item's exposure may go with the proxy. The optimum is each item's bonus times the user's proxy score.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from recbole_fairness.data.scoring import ScoreStream, falling_order, probabilities
from recbole_fairness.methods.base import Audience, Task
from recbole_fairness.methods.blind_lists import even_out, offsets_of
from recbole_fairness.methods.exposure import MAX_OFFSET, ProgramSettings, Solution
from recbole_fairness.methods.list_proxy import DEPTH, Candidates, LearnedProxy, ProxyDebiaser
from recbole_fairness.methods.network import Network
from recbole_fairness.methods.pco import ProgressiveSettings, progressive_optimisation
from recbole_fairness.methods.rank_scores import RankScores, best_unseen
from recbole_fairness.methods.solver import attempt_contrasts

_LEAST_STEPS = 96
"""Of a round of `pco`. With few users, its passes alone would stop far short of the solution."""
_RANKS = 200
_GAIN = 4
"""A proxy score's bonuses reach a few logits, so the table learns this many times as fast as the network."""


class ProxyExposureSettings(ProgramSettings):
    exposure_sharpness: float = Field(gt=0, le=100)
    """The logits are multiplied by this in the program. Above 1 it attends more to the top, which lists show."""


class ProxyPcoSettings(ProgressiveSettings, ProxyExposureSettings):
    pass


@dataclass(frozen=True, kw_only=True)
class ProxyProgram:
    """The program for some users' scores. `proxy_scores` has a row for every user of the stream."""

    stream: ScoreStream
    users: Tensor
    proxy_scores: Tensor
    temperature: float
    settings: ProxyExposureSettings
    rank_scores: Tensor | None = None

    @classmethod
    def of(cls, task: Task, settings: ProxyExposureSettings) -> tuple[Self, LearnedProxy]:
        users = task.users[task.seen.counts[task.users] < task.seen.n_items]
        items, scores = task.best(users, _RANKS)
        learned = LearnedProxy.of(task, users, Candidates.of(items[:, :DEPTH], scores[:, :DEPTH]), tolerated=0)
        program = cls(
            stream=task.scores,
            users=users,
            proxy_scores=_for_everyone(learned.proxy_scores, users, task),
            temperature=task.temperature / settings.exposure_sharpness,
            settings=settings,
            rank_scores=RankScores.of(functional.pad(scores, (0, _RANKS - scores.shape[1]), value=-torch.inf)).scores,
        )
        return program, learned

    def bonuses(self, offsets: Tensor, users: Tensor) -> Tensor:
        """Users x items, on the scale of the logits."""
        return self.proxy_scores[users].to(offsets.dtype) @ offsets

    def moments(self, table: Tensor) -> tuple[Tensor, Tensor]:
        """Under bonuses of items x proxies: each item's exposure times each proxy score, and how fast that can grow."""
        totals = table.new_zeros(len(table), 2 * table.shape[1])
        for chunk, scores in self.stream.chunks(self.users):
            proxy_scores = self.proxy_scores[chunk].to(scores.dtype)
            logits = scores.addmm_(proxy_scores, table.T.to(scores.dtype), beta=1 / self.temperature)
            reach = proxy_scores.abs() * proxy_scores.abs().sum(dim=1, keepdim=True)
            totals += probabilities(logits).T @ torch.cat([proxy_scores, reach], dim=1)
        tilt, mass = (totals / len(self.users)).tensor_split(2, dim=1)
        return tilt, mass

    @property
    def _no_bonuses(self) -> Tensor:
        return self.proxy_scores.new_zeros(self.stream.seen.n_items, self.proxy_scores.shape[1], dtype=torch.float64)

    def tolerance(self) -> Tensor:
        return self.settings.exposure_tolerance * self.moments(self._no_bonuses)[0].abs()

    def solve_for(self, stream: ScoreStream, tolerance: Tensor) -> Solution:
        """The offsets are proxy scores x items."""
        program, settings = replace(self, stream=stream), self.settings
        if not self.proxy_scores.shape[1]:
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
        contrasts = self.proxy_scores[self.users].T.double() / len(self.users)
        _, found, accurate = attempt_contrasts(*(part.cpu().numpy() for part in (p, contrasts, tolerance.T)))
        offsets = tolerance.new_tensor(found / len(self.users)).clamp(-MAX_OFFSET, MAX_OFFSET)
        violation = (self.moments(offsets.T)[0].abs() - tolerance).clamp(min=0).max()
        return Solution(offsets, 1, float(violation), accurate)


def _for_everyone(rows: Tensor, users: Tensor, task: Task) -> Tensor:
    """With zeros for the task's other users."""
    return rows.new_zeros(task.seen.n_users, rows.shape[1]).index_put_((users,), rows)


@dataclass(frozen=True, kw_only=True)
class ProxyExposure(ProxyDebiaser):
    table: Tensor
    """Items x proxy scores, on the scale of the scores. A last row of zeros stands for any unknown item."""
    rank_scores: Tensor | None = None
    """These are the `RankScores`. A fit of release 0.4 has none, and serves each user's own scores."""

    @classmethod
    def check(cls, settings: ProxyExposureSettings, n_users: int, n_items: int) -> None:
        settings.check_size(n_users, n_items)

    @classmethod
    def fit(cls, task: Task, settings: ProxyExposureSettings) -> Self:
        program, learned = ProxyProgram.of(task, settings)
        solution = program.solve_for(program.stream, program.tolerance())
        task.facts.update(solution.facts())
        table = _with_spare_row(solution.offsets.T * program.temperature)
        return cls(**learned.debiaser.tensors(), table=table, rank_scores=program.rank_scores)

    def terms(self, context: Tensor, proxy_scores: Tensor) -> tuple[Tensor, Tensor]:
        """A row for each user and a row for each item, whose product is the bonus."""
        return proxy_scores, self.table

    def rescore(self, items: Tensor, scores: Tensor, audience: Audience, n_items: int) -> Tensor:
        candidates = Candidates.of(items, scores)
        of_users, of_items = self.terms(*self.read(candidates, audience))
        adjusted = scores + offsets_of(of_users, of_items, candidates.items).to(scores.dtype)
        if self.rank_scores is None:
            return adjusted
        return RankScores(self.rank_scores).of_candidates(items, scores, falling_order(adjusted))

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        of_users, of_items = self.terms(*self.read(Candidates.of(*best_unseen(values, audience, DEPTH)), audience))
        adjusted = torch.addmm(values, of_users.to(values.dtype), of_items[:-1].T.to(values.dtype))
        if self.rank_scores is None:
            return adjusted
        ranks = RankScores(self.rank_scores)
        return ranks.of_all_items(adjusted, audience, ranks.of_candidates)


@dataclass(frozen=True, kw_only=True)
class ProxyPco(ProxyExposure):
    """Beside the bonuses, a network moves each user along the main directions of the lists."""

    first: Tensor
    second: Tensor
    """These two are the `Network`."""
    offset_factors: Tensor

    @classmethod
    def fit(cls, task: Task, settings: ProxyPcoSettings) -> Self:  # type: ignore[override]
        program, learned = ProxyProgram.of(task, settings)
        student = _Student(program, learned, _for_everyone(learned.context, program.users, task), settings)
        batches = math.ceil(len(program.users) / settings.pco_batch_size)
        passes = max(settings.pco_epochs, _LEAST_STEPS // batches)
        schedule = settings.model_copy(update={"pco_epochs": passes})
        worst = progressive_optimisation(program, student, schedule, task.callbacks, rounds=settings.pco_rounds or 1)
        task.facts.update(worst.facts())
        return cls(
            **learned.debiaser.tensors(),
            **vars(student.network.frozen()),
            table=_with_spare_row(student.table.detach().double() * program.temperature),
            rank_scores=program.rank_scores,
            offset_factors=_with_spare_row(student.factors.double() * program.temperature),
        )

    @property
    def numbers_a_candidate(self) -> int:
        return self._of_items.shape[1]

    @cached_property
    def _of_items(self) -> Tensor:
        return torch.cat([self.table, self.offset_factors], dim=1)

    def terms(self, context: Tensor, proxy_scores: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([proxy_scores, self.part(Network)(context, proxy_scores)], dim=1), self._of_items


class _Student(nn.Module):
    """`ProxyPco` while it is learned, on the scale of the logits."""

    def __init__(
        self, program: ProxyProgram, learned: LearnedProxy, context: Tensor, settings: ProxyPcoSettings
    ) -> None:
        super().__init__()
        self.program, self.context = program, context
        factors = learned.debiaser.candidate_factors[:-1].float()
        self.factors = factors / factors.square().sum(dim=1).max().sqrt()
        start = Network.at_rest(context, program.proxy_scores, factors.shape[1], hidden=settings.pco_hidden_size)
        self.first, self.second = nn.Parameter(start.first), nn.Parameter(start.second)
        self.slow_table = nn.Parameter(factors.new_zeros(len(factors), program.proxy_scores.shape[1]))

    @property
    def table(self) -> Tensor:
        return _GAIN * self.slow_table

    @property
    def network(self) -> Network:
        return Network(first=self.first, second=self.second)

    def forward(self, scores: Tensor, users: Tensor) -> Tensor:
        proxy_scores = self.program.proxy_scores[users]
        of_users = torch.cat([proxy_scores, self.network(self.context[users], proxy_scores)], dim=1)
        of_items = torch.cat([self.table, self.factors], dim=1)
        return torch.addmm(scores, of_users, of_items.T, alpha=self.program.temperature)


def _with_spare_row(table: Tensor) -> Tensor:
    return torch.cat([table, table.new_zeros(1, table.shape[1])])
