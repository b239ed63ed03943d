"""How a retrained model's vectors pass through stages that were fitted to the first model."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recbole_fairness.data.linear_algebra import covariance

CARRY_NOISE = 0.3
_TURNS_A_DEVIATION = 1000


@dataclass(frozen=True, kw_only=True)
class Carry:
    """A rotation into the first model's space and back, with noise in between.

    Two retrained models give a user nearly the same vector, and the small difference of the two releases shows what
    the stages took out. The noise covers it. It is worked out from the stages' output, so it is the same for the same
    input, and can tell nothing that this output does not.
    """

    turn: Tensor
    scrambler: Tensor
    """To phases that any small change of a vector makes unrecognisable."""
    to_noise: Tensor
    """From their sines to the noise of a vector of length 1."""

    @classmethod
    def of(cls, turn: Tensor, served: Tensor, noise: float) -> Self:
        """`served` has some of the stages' outputs, in their space. `noise` is a share of the spread of those."""
        width = len(turn)
        generator = torch.Generator().manual_seed(0)
        directions, mixing = torch.randn(2, width, width, generator=generator, dtype=torch.float64).to(served.device)
        variances, axes = torch.linalg.eigh(covariance(served))
        root = (axes * variances.clamp(min=0).sqrt()).T
        usual_length = served.square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
        sines_to_unit_spread = 2**0.5 * torch.linalg.qr(mixing).Q
        return cls(
            turn=turn,
            scrambler=_TURNS_A_DEVIATION * directions / variances.sum().sqrt().clamp(min=1e-12),
            to_noise=noise * sines_to_unit_spread @ root / usual_length,
        )

    def there(self, vectors: Tensor) -> Tensor:
        return vectors.double() @ self.turn

    def back(self, served: Tensor) -> Tensor:
        lengths = served.square().sum(dim=1, keepdim=True).sqrt()
        noise = lengths * ((served @ self.scrambler).sin() @ self.to_noise)
        return (served + noise) @ self.turn.T
