"""The training loop of the debiasers that learn, with progress, resuming without pickle, and a check of divergence."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from recbole_fairness.errors import UserError
from recbole_fairness.store import Store
from recbole_fairness.tensors import prefixed, seed_for, under

_ABSURD_LOSS = 1e15  # a bounded gradient can keep a diverged loss finite
SECONDS_BETWEEN_SAVES = 2.0

Curve = list[dict[str, float]]
"""For each epoch its number, its loss and, where there was one, its validation figure."""
Figures = dict[str, float]


@dataclass
class Callbacks:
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


_STEPS_AN_EPOCH = 20


class Learner(nn.Module):
    """A debiaser's parameters while they are learned. RecBole's `_train_epoch` takes it as it takes a model."""

    epochs: int
    optimizers: list[Optimizer]
    resumable = False
    """Whether its `state_dict` and its optimisers' hold all that an epoch leaves behind."""

    def batches(self, epoch: int) -> Iterable[Any]:
        """Each has a method `to`, as a tensor has. A generator may set the learning rate between two steps."""
        raise NotImplementedError

    def calculate_loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def figures(self) -> Figures:
        """The parts of the loss in the last step, by name."""
        return {}


class Descent(Learner):
    """A number of steps on any loss, with a first optimiser whose learning rate falls to zero, or stays."""

    def __init__(
        self,
        loss: Callable[[Tensor], Tensor],
        draw_batch: Callable[[], Tensor],
        optimizers: list[Optimizer],
        steps: int,
        *,
        decays: bool = True,
    ) -> None:
        super().__init__()
        self.loss, self.draw_batch, self.optimizers = loss, draw_batch, optimizers
        self.steps, self.decays = steps, decays
        self.epochs = math.ceil(steps / _STEPS_AN_EPOCH)
        self.first_rate = optimizers[0].param_groups[0]["lr"]

    def batches(self, epoch: int) -> Iterator[Tensor]:
        for step in range(self.steps)[epoch * _STEPS_AN_EPOCH : (epoch + 1) * _STEPS_AN_EPOCH]:
            self.optimizers[0].param_groups[0]["lr"] = self.first_rate * (1 - self.decays * step / self.steps)
            yield self.draw_batch()

    def calculate_loss(self, batch: Tensor) -> Tensor:
        return self.loss(batch)


def descend(
    steps: Iterable[Any],
    loss_of: Callable[[Any], Tensor],
    optimizers: Sequence[Optimizer],
    clip: Callable[[], object] = lambda: None,
) -> float:
    """One step of every optimiser for each of `steps`. Returns the sum of the losses, as RecBole does."""
    losses = []
    for step in steps:
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss = loss_of(step)
        loss.backward()
        clip()
        for optimizer in optimizers:
            optimizer.step()
        losses.append(loss.detach())
    return float(torch.stack(losses).sum())


def learn(learner: Learner, callbacks: Callbacks) -> None:
    """Run the epochs that are left, and keep the last."""
    state, counters = callbacks.restore(learner.optimizers) if learner.resumable else ({}, {})
    if state:
        learner.load_state_dict(under("model", state))
    first = int(counters.get("start_epoch", 0))
    for epoch in range(first, learner.epochs):
        if learner.resumable:
            if epoch > first and callbacks.is_due:
                callbacks.save(prefixed("model", learner.state_dict()), learner.optimizers, {"start_epoch": epoch})
            torch.manual_seed(seed_for(callbacks.seed, epoch))
        loss = _mean_loss_of_epoch(learner, epoch, callbacks)
        callbacks.record({"loss": loss} | learner.figures(), epoch, learner.epochs)
    callbacks.check_parameters(learner)


def _mean_loss_of_epoch(learner: Learner, epoch: int, callbacks: Callbacks) -> float:
    counter = itertools.count()
    counted = (batch for batch, _ in zip(learner.batches(epoch), counter, strict=False))
    if callbacks.train_epoch:
        return callbacks.train_epoch(learner, counted, epoch) / next(counter)
    return descend(counted, learner.calculate_loss, learner.optimizers) / next(counter)
