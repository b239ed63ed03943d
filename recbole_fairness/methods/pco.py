"""Algorithm 1 of Zhang et al., and `pco` as published: a network that learns the program's solution."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal, Protocol

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from recbole_fairness.data.scoring import ScoreStream, probabilities
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.methods.exposure import ExposureProblem, ExposureSettings, ProgramSettings, Solution, offsets_of
from recbole_fairness.methods.training import Callbacks, Descent, learn


class ProgressiveSettings(ProgramSettings):
    pco_rounds: int | None = Field(ge=1)
    """Rounds of solving the program and fitting to it. Empty: 1, or 5 with `pco_uses_attribute` false."""
    pco_epochs: int = Field(ge=1)
    """Passes over the users in each round. With few users there are more, unless it is as published."""
    pco_batch_size: int = Field(ge=1)
    """Users in one step."""
    pco_learning_rate: float = Field(gt=0)
    """Adam's learning rate."""
    pco_hidden_size: int = Field(ge=1, le=65_536)
    """Units in the network's hidden layer."""


class PcoSettings(ProgressiveSettings, ExposureSettings):
    pco_uses_attribute: bool
    """Whether the network is told the user's group. If not, it needs no label at serving time."""

    @property
    def rounds(self) -> int:
        return self.pco_rounds or (1 if self.pco_uses_attribute else 5)


@dataclass(frozen=True)
class ScoreNetwork(Debiaser):
    """scores + a correction, computed from the scores' main directions, so any model will do."""

    acts_on: ClassVar[Literal["features", "vectors", "scores"]] = "scores"

    reader: Tensor
    """Items x rank: from scores to standardised coordinates, up to `centre`."""
    centre: Tensor
    writer: Tensor
    """Rank x items: from coordinates back to scores."""
    first: Tensor
    first_bias: Tensor
    second: Tensor
    second_bias: Tensor
    by_cell: Tensor
    """Segments x hidden units, or no rows if the network is not told the group. Stored runs know it by this name."""
    item_bias: Tensor
    """Segments x items, on the scale of the scores; likewise."""

    @property
    def label_use(self) -> LabelUse:
        return LabelUse.NEEDED if len(self.by_cell) else LabelUse.NONE

    @classmethod
    def check(cls, settings: PcoSettings, n_users: int, n_items: int) -> None:
        settings.check_size(n_users, n_items)

    @classmethod
    def fit(cls, task: Task, settings: PcoSettings) -> "ScoreNetwork":
        program = GroupProgram(ExposureProblem(task.scores, task.users, task.segments, task.temperature), settings)
        student = GroupStudent(program, settings)
        worst = progressive_optimisation(program, student, settings, task.callbacks, rounds=settings.rounds)
        task.facts.update(worst.facts())
        return student.network()

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        hidden = torch.addmm(self.first_bias, values @ self.reader - self.centre, self.first)
        if self.label_use is LabelUse.NONE:
            return torch.addmm(values, self._coordinates(hidden), self.writer)
        coordinates = self._coordinates(hidden + offsets_of(self.by_cell, audience.segments))
        shifted = values + offsets_of(self.item_bias, audience.segments)
        return torch.addmm(shifted, coordinates * (audience.segments >= 0)[:, None], self.writer)

    def _coordinates(self, hidden: Tensor) -> Tensor:
        return torch.addmm(self.second_bias, functional.gelu(hidden), self.second)


class GroupProgram:
    """The `Program` between the groups."""

    def __init__(self, problem: ExposureProblem, settings: PcoSettings) -> None:
        self.problem, self.settings = problem, settings
        self.stream, self.users, self.temperature = problem.stream, problem.users, problem.temperature
        self.directions = problem.directions(settings)

    def tolerance(self) -> Tensor:
        return self.problem.tolerance(self.settings)

    def solve_for(self, stream: ScoreStream, tolerance: Tensor) -> Solution:
        problem = self.problem
        if stream is not self.stream:
            problem = ExposureProblem(stream, self.users, problem.segments, self.temperature)
        return problem.solve(tolerance, self.settings, self.directions)

    def bonuses(self, offsets: Tensor, users: Tensor) -> Tensor:
        return offsets_of(offsets, self.problem.segments.members[users])


class GroupStudent(nn.Module):
    """A `ScoreNetwork` while it is learned."""

    def __init__(self, program: GroupProgram, settings: PcoSettings) -> None:
        super().__init__()
        found, segments = program.directions, program.problem.segments
        self.members, self.temperature = segments.members, program.temperature
        self.fixed = found.reader, found.mean @ found.reader, found.writer
        rank, hidden = len(found.writer), settings.pco_hidden_size
        told = segments.count if settings.pco_uses_attribute else 0
        self.learned = nn.ParameterDict(
            {
                "first": torch.randn(rank, hidden) / rank**0.5,
                "first_bias": torch.zeros(hidden),
                "second": torch.zeros(hidden, rank),
                "second_bias": torch.zeros(rank),
                "by_cell": torch.randn(told, hidden),
                "item_bias": torch.zeros(told, found.writer.shape[1]),
            }
        ).to(found.writer.device)

    def network(self) -> ScoreNetwork:
        # Held on the scale of the logits while learning, so that one learning rate suits every model.
        learned = dict(self.learned) | {"item_bias": self.learned["item_bias"] * self.temperature}
        return ScoreNetwork(*self.fixed, **learned)

    def forward(self, scores: Tensor, users: Tensor) -> Tensor:
        return self.network()(scores, Audience(self.members[users]))


class Program(Protocol):
    """The exposure program for some users, between their groups or their proxy scores."""

    @property
    def stream(self) -> ScoreStream: ...

    @property
    def users(self) -> Tensor: ...

    @property
    def temperature(self) -> float: ...

    def tolerance(self) -> Tensor:
        """The gaps that may remain."""

    def solve_for(self, stream: ScoreStream, tolerance: Tensor) -> Solution:
        """The optimum, from these scores of the same users."""

    def bonuses(self, offsets: Tensor, users: Tensor) -> Tensor:
        """Users x items: what a solution's offsets add to the logits."""


def progressive_optimisation(
    program: Program, student: nn.Module, settings: ProgressiveSettings, callbacks: Callbacks, *, rounds: int
) -> Solution:
    """Algorithm 1 of Zhang et al., once for each round. Returns the solution that keeps the constraints worst.

    The student takes scores and their users, and gives new scores. It starts as the base model (step 2).
    """
    base, tolerance, solutions = program.stream, program.tolerance(), list[Solution]()
    batch_count = math.ceil(len(program.users) / min(settings.pco_batch_size, base.users_at_once))
    for _ in range(rounds):
        teacher = partial(_frozen, student, {name: own.detach().clone() for name, own in student.named_parameters()})
        stream = replace(base, scorer=partial(teacher, base.scorer)) if solutions else base
        solutions.append(program.solve_for(stream, tolerance))  # step 3

        loss = partial(_pseudo_label_loss, program, student, stream, solutions[-1])
        optimizer = torch.optim.Adam(student.parameters(), settings.pco_learning_rate)
        batches = _shuffled_passes(program.users, batch_count)
        learn(Descent(loss, batches.__next__, [optimizer], settings.pco_epochs * batch_count), callbacks)  # step 4
    return max(solutions, key=lambda found: (not found.converged, found.violation))


def _frozen(
    student: nn.Module, parameters: dict[str, Tensor], base: Callable[[Tensor], Tensor], users: Tensor
) -> Tensor:
    return torch.func.functional_call(student, parameters, (base(users), users))


def _shuffled_passes(users: Tensor, batch_count: int) -> Iterator[Tensor]:
    while True:
        yield from users[torch.randperm(len(users), device=users.device)].tensor_split(batch_count)


def _pseudo_label_loss(
    program: Program, student: nn.Module, teacher: ScoreStream, solution: Solution, users: Tensor
) -> Tensor:
    """The cross-entropy of the student's softmax against the program's optimum."""
    scores = program.stream.scorer(users).detach()
    # A large finite penalty in place of minus infinity keeps 0 x infinity out of the loss.
    seen = torch.zeros_like(scores).index_put_(teacher.seen.pairs(users), scores.new_tensor(-1e4))
    is_training = scores if teacher is program.stream else teacher.scorer(users)
    bonuses = program.bonuses(solution.offsets.to(scores.dtype), users)
    pseudo_labels = probabilities(is_training / program.temperature + bonuses + seen)
    return functional.cross_entropy(student(scores, users) / program.temperature + seen, pseudo_labels)
