"""The one training loop of the debiasers that learn. The recommender itself stays frozen."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from recbole_fairness.methods.supervision import Figures, Supervision
from recbole_fairness.tensors import prefixed, seed_for, under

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


def learn(learner: Learner, supervision: Supervision) -> None:
    """Run the epochs that are left, and keep the last."""
    state, counters = supervision.restore(learner.optimizers) if learner.resumable else ({}, {})
    if state:
        learner.load_state_dict(under("model", state))
    first = int(counters.get("start_epoch", 0))
    for epoch in range(first, learner.epochs):
        if learner.resumable:
            if epoch > first and supervision.is_due:
                supervision.save(prefixed("model", learner.state_dict()), learner.optimizers, {"start_epoch": epoch})
            torch.manual_seed(seed_for(supervision.seed, epoch))
        loss = _mean_loss_of_epoch(learner, epoch, supervision)
        supervision.record({"loss": loss} | learner.figures(), epoch, learner.epochs)
    supervision.check_parameters(learner)


def _mean_loss_of_epoch(learner: Learner, epoch: int, supervision: Supervision) -> float:
    counter = itertools.count()
    counted = (batch for batch, _ in zip(learner.batches(epoch), counter, strict=False))
    if supervision.train_epoch:
        return supervision.train_epoch(learner, counted, epoch) / next(counter)
    return descend(counted, learner.calculate_loss, learner.optimizers) / next(counter)
