"""What any training gains in a run: progress, resuming without pickle, and a plain word on divergence."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from recbole_fairness.errors import UserError
from recbole_fairness.store import Store
from recbole_fairness.tensors import prefixed, under

_ABSURD_LOSS = 1e15  # a bounded gradient can keep a diverged loss finite
SECONDS_BETWEEN_SAVES = 2.0

Curve = list[dict[str, float]]
"""For each epoch its number, its loss and, where there was one, its validation figure."""
Figures = dict[str, float]


@dataclass
class Supervision:
    seed: int
    rate_setting: str
    """The setting to lower if the loss diverges."""
    on_epoch: Callable[[int, int], None] = lambda done, total: None
    plot: Callable[[Figures, int], None] = lambda figures, epoch: None
    train_epoch: Callable[[Any, Iterable[Any], int], float] | None = None
    """A trainer's way to take a `Learner` through some batches. It gives the sum of their losses."""
    store: Store | None = None
    entry: str = ""
    """Of the store, for the last epoch."""
    curve: Curve = field(default_factory=list)
    saved_at: float = -math.inf

    def diverged(self, symptom: str) -> UserError:
        return UserError(f"Training diverged: {symptom}. Lower --{self.rate_setting}.")

    def check_loss(self, loss: float, epoch: int) -> None:
        if not abs(loss) < _ABSURD_LOSS:
            raise self.diverged(f"the loss is {loss} in epoch {epoch + 1}")

    def check_parameters(self, model: nn.Module) -> None:
        if not all(parameter.detach().sum().isfinite() for parameter in model.parameters()):
            raise self.diverged("some parameters are no longer numbers")

    def record(self, figures: Figures, epoch: int, epochs: int) -> None:
        self.check_loss(figures["loss"], epoch)
        self.curve.append({"epoch": len(self.curve) + 1, "loss": figures["loss"]})
        self.plot(figures, len(self.curve))
        self.on_epoch(epoch + 1, epochs)

    @property
    def is_due(self) -> bool:
        return self.store is not None and time.monotonic() - self.saved_at >= SECONDS_BETWEEN_SAVES

    def save(self, state: dict[str, Tensor], optimizers: Sequence[Optimizer], counters: dict[str, float]) -> None:
        assert self.store is not None
        for number, optimizer in enumerate(optimizers):
            for index, entries in optimizer.state_dict()["state"].items():
                kept = {name: torch.as_tensor(value) for name, value in entries.items() if value is not None}
                state = state | prefixed(f"optimizer{number}/{index}", kept)
        self.store.write(self.entry, state, [counters, self.curve])
        self.saved_at = time.monotonic()

    def restore(self, optimizers: Sequence[Optimizer]) -> tuple[dict[str, Tensor], dict[str, float]]:
        """What `save` was last given, or nothing. The optimisers and the curve are put back in place."""
        if self.store is None or not self.store.has(self.entry):
            return {}, {}
        state, (counters, self.curve[:]) = self.store.read(self.entry)
        for number, optimizer in enumerate(optimizers):
            own = under(f"optimizer{number}", state)
            indices = {int(name.partition("/")[0]) for name in own}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": {i: under(str(i), own) for i in indices}})
        return state, counters
