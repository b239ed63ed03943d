"""What the network on vectors is trained against. A critic's loss is high while the points go with the leans."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from recbole_fairness.methods.blind.network import dependence
from recbole_fairness.methods.vectors.critics import Adversary

_HEADS, _HIDDEN, _HEAD_RATE = 6, 32, 0.005
_BANDWIDTHS = (0.25, 0.5, 1)


class Critic(nn.Module):
    """It is made for points of `width` columns and for `leans` leans. Its constants say how to train against it."""

    first_weight: ClassVar[float]
    """Where a fit starts. It should be a little too light for most data."""
    step_share: ClassVar[float]
    """How many steps the network takes for each of `blind_steps`."""
    batch_size: ClassVar[int]
    rate: ClassVar[float]
    momenta: ClassVar[tuple[float, float]]

    def __init__(self, width: int, leans: int) -> None:
        super().__init__()

    def optimizers(self) -> list[Optimizer]:
        """For its own parameters, if it has any."""
        return []

    def forward(self, points: Tensor, leans: Tensor) -> Tensor:
        """Both have a row for each user. The points are whitened, and the strongest lean has a variance of 1."""
        raise NotImplementedError


class KernelCritic(Critic):
    """The squared MMD between the groups, to which each user belongs as far as the guess says."""

    first_weight = 30
    step_share = 0.3
    batch_size = 768
    rate = 0.015
    momenta = (0.9, 0.999)

    def forward(self, points: Tensor, leans: Tensor) -> Tensor:
        return dependence(points, leans, _BANDWIDTHS)


class AdversaryCritic(Critic):
    """Classifiers behind a gradient reversal, with the guess as a soft label. A lean's two ends are two classes."""

    first_weight = 1.5
    step_share = 1
    batch_size = 512
    rate = 0.003
    momenta = (0.5, 0.99)  # with more momentum, the game circles

    def __init__(self, width: int, leans: int) -> None:
        super().__init__(width, leans)
        self.adversary = Adversary(width, 2 * leans, _HEADS, _HIDDEN)

    def optimizers(self) -> list[Optimizer]:
        return [torch.optim.Adam(self.parameters(), _HEAD_RATE, betas=(0.0, 0.99), fused=True)]

    def forward(self, points: Tensor, leans: Tensor) -> Tensor:
        centred = leans - leans.mean(dim=0)
        return self.adversary.against(points, torch.cat([2 + centred, 2 - centred], dim=1).T / 4)
