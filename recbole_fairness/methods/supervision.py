"""What any training gains in a run: progress, resuming without pickle, and a plain word on divergence."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from recbole_fairness.errors import UserError
from recbole_fairness.tensors import prefixed, read_tensors, under, write_tensors

_ABSURD_LOSS = 1e15  # a bounded gradient can keep a diverged loss finite
SECONDS_BETWEEN_SAVES = 2.0

Curve = list[dict[str, float]]
"""For each epoch its number, its loss and, where there was one, its validation figure."""
Figures = dict[str, float]
Epoch = Callable[[], Figures]
"""Takes the steps of one epoch, and gives its losses by name."""


@dataclass
class Supervision:
    seed: int
    rate_setting: str
    """The setting to lower if the loss diverges."""
    on_epoch: Callable[[int, int], None] = lambda done, total: None
    train_epoch: Callable[[Epoch, int], Figures] = lambda epoch, index: epoch()
    """A trainer's way to take a debiaser's epoch."""
    state_file: Path | None = None
    curve: Curve = field(default_factory=list)
    saved_at: float = field(default_factory=time.monotonic)

    def diverged(self, symptom: str) -> UserError:
        return UserError(f"Training diverged: {symptom}. Lower --{self.rate_setting}.")

    def check_loss(self, loss: float, epoch: int) -> None:
        if not abs(loss) < _ABSURD_LOSS:
            raise self.diverged(f"the loss is {loss} in epoch {epoch + 1}")

    def check_parameters(self, model: nn.Module) -> None:
        if not all(parameter.detach().sum().isfinite() for parameter in model.parameters()):
            raise self.diverged("some parameters are no longer numbers")

    def record(self, loss: float, epoch: int, epochs: int) -> None:
        self.check_loss(loss, epoch)
        self.curve.append({"epoch": epoch + 1, "loss": loss})
        self.on_epoch(epoch + 1, epochs)

    @property
    def is_due(self) -> bool:
        return self.state_file is not None and time.monotonic() - self.saved_at >= SECONDS_BETWEEN_SAVES

    def save(self, state: dict[str, Tensor], optimizers: Sequence[Optimizer], counters: dict[str, float]) -> None:
        assert self.state_file is not None
        for number, optimizer in enumerate(optimizers):
            for index, entries in optimizer.state_dict()["state"].items():
                kept = {name: torch.as_tensor(value) for name, value in entries.items() if value is not None}
                state = state | prefixed(f"optimizer{number}/{index}", kept)
        write_tensors(self.state_file, state, [counters, self.curve])
        self.saved_at = time.monotonic()

    def restore(self, optimizers: Sequence[Optimizer]) -> tuple[dict[str, Tensor], dict[str, float]]:
        """What `save` was last given, or nothing. The optimisers and the curve are put back in place."""
        if self.state_file is None or not self.state_file.exists():
            return {}, {}
        state, (counters, self.curve[:]) = read_tensors(self.state_file)
        for number, optimizer in enumerate(optimizers):
            own = under(f"optimizer{number}", state)
            indices = {int(name.partition("/")[0]) for name in own}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": {i: under(str(i), own) for i in indices}})
        return state, counters
