"""The one training loop of the debiasers that learn. The recommender itself stays frozen."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from recbole_fairness.methods.supervision import Figures, Supervision
from recbole_fairness.tensors import prefixed, seed_for, under


class Learner(nn.Module):
    """A debiaser's parameters while they are learned."""

    epochs: int
    resumable = True
    """Whether its `state_dict` and its optimisers' hold all that an epoch leaves behind."""

    def optimizers(self) -> list[Optimizer]:
        raise NotImplementedError

    def run_epoch(self, epoch: int, optimizers: list[Optimizer]) -> float:
        """Returns the mean loss."""
        raise NotImplementedError

    def figures(self) -> Figures:
        """The parts of the loss in the last step, by name."""
        return {}


def descend(
    steps: Iterable[Any],
    loss_of: Callable[[Any], Tensor],
    optimizers: Sequence[Optimizer],
    clip: Callable[[], object] = lambda: None,
) -> float:
    """One step of every optimiser for each of `steps`. Returns the mean loss."""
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
    return float(torch.stack(losses).mean())


def learn(learner: Learner, supervision: Supervision) -> None:
    """Run the epochs that are left, and keep the last."""
    optimizers = learner.optimizers()
    state, counters = supervision.restore(optimizers)
    if state:
        learner.load_state_dict(under("model", state))

    def run(epoch: int) -> Figures:
        return {"loss": learner.run_epoch(epoch, optimizers)} | learner.figures()

    first = int(counters.get("start_epoch", 0))
    for epoch in range(first, learner.epochs):
        if epoch > first and learner.resumable and supervision.is_due:
            supervision.save(prefixed("model", learner.state_dict()), optimizers, {"start_epoch": epoch})
        torch.manual_seed(seed_for(supervision.seed, epoch))
        figures = supervision.train_epoch(partial(run, epoch), epoch)
        supervision.record(figures["loss"], epoch, learner.epochs)
    supervision.check_parameters(learner)
