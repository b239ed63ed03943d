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
    """What the network of `adv`, `mmd` or `blind` is trained against. Subclass it, and define `forward`.

    Args:
        width: The points' columns.
        leans: The guess's columns: one for two groups, and up to one less than there are groups.
    """

    first_weight: ClassVar[float] = 1.5
    """Where a fit starts to search for the critic's weight. It should be a little too light for most data."""
    step_share: ClassVar[float] = 1
    """How many steps the network takes for each of `blind_steps`."""
    batch_size: ClassVar[int] = 512
    rate: ClassVar[float] = 0.003
    """The network's learning rate."""
    momenta: ClassVar[tuple[float, float]] = (0.5, 0.99)
    """Adam's. With more momentum, a game against an adversary circles."""

    def __init__(self, width: int, leans: int) -> None:
        super().__init__()

    def optimizers(self) -> list[Optimizer]:
        """For its own parameters, if it has any. They descend the same loss."""
        return []

    def forward(self, points: Tensor, leans: Tensor) -> Tensor:
        """A loss that is high while the points go with the leans.

        Args:
            points: Users x width: the output, whitened.
            leans: Users x leans: the guess of their labels. The strongest column has a variance of 1.
        """
        raise NotImplementedError

    def figures(self, points: Tensor, leans: Tensor) -> dict[str, float]:
        """Further curves for TensorBoard, from an epoch's last batch."""
        return {}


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

    def __init__(self, width: int, leans: int) -> None:
        super().__init__(width, leans)
        self.adversary = Adversary(width, 2 * leans, _HEADS, _HIDDEN)

    def optimizers(self) -> list[Optimizer]:
        return [torch.optim.Adam(self.parameters(), _HEAD_RATE, betas=(0.0, 0.99), fused=True)]

    def forward(self, points: Tensor, leans: Tensor) -> Tensor:
        centred = leans - leans.mean(dim=0)
        return self.adversary.against(points, torch.cat([2 + centred, 2 - centred], dim=1).T / 4)

    def figures(self, points: Tensor, leans: Tensor) -> dict[str, float]:
        above, below = self.adversary.beliefs(points).tensor_split(2, dim=1)
        is_right = (above > below) == (leans > leans.mean(dim=0))
        return {"adversary accuracy": float(is_right.float().mean())}
