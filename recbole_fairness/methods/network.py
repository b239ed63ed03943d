"""The small network with which the blind methods remove what a linear correction leaves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.methods.training import Callbacks, Descent, learn

_HIDDEN = 64
_RATE = 0.012


@dataclass(frozen=True, kw_only=True)
class Network:
    """A move in proportion to a user's proxy scores, in a direction that depends on the user."""

    first: Tensor
    """From the context, the proxy scores and a 1 to the hidden units."""
    second: Tensor
    """From those, the context and a 1 to a direction for each proxy score: inputs x proxy scores x outputs."""

    @classmethod
    def at_rest(cls, context: Tensor, proxy_scores: Tensor, outputs: int, hidden: int = _HIDDEN) -> Self:
        """For inputs of these widths, a network that does not move anyone yet."""
        inputs = context.shape[1] + proxy_scores.shape[1]
        first = torch.randn(inputs + 1, hidden) / (3 * max(inputs, 1)) ** 0.5
        second = torch.zeros(hidden + context.shape[1] + 1, proxy_scores.shape[1], outputs)
        return cls(first=first.to(context.device), second=second.to(context.device))

    @classmethod
    def none(cls, context: Tensor, proxy_scores: Tensor) -> Self:
        """The smallest one. It moves no one in the space of `context`."""
        first = context.new_zeros(context.shape[1] + proxy_scores.shape[1] + 1, 1)
        return cls(first=first, second=context.new_zeros(context.shape[1] + 2, proxy_scores.shape[1], context.shape[1]))

    def __call__(self, context: Tensor, proxy_scores: Tensor) -> Tensor:
        """Users x outputs."""
        before = torch.cat([context, proxy_scores], dim=1) @ self.first[:-1] + self.first[-1]
        hidden = torch.cat([before * before.sigmoid(), context], dim=1)
        directions = functional.linear(hidden, self.second[:-1].flatten(1).T) + self.second[-1].flatten()
        return (proxy_scores[:, :, None] * directions.unflatten(1, self.second.shape[1:])).sum(dim=1)

    def trained(
        self,
        loss: Callable[[Self, Tensor], Tensor],
        draw_users: Callable[[], Tensor],
        steps: int,
        callbacks: Callbacks,
    ) -> Self:
        """In double precision. `loss` takes the network and a batch of users."""
        network = type(self)(first=self.first.requires_grad_(), second=self.second.requires_grad_())
        optimizer = torch.optim.Adam([network.first, network.second], _RATE, eps=1e-10)
        if self.second.numel():
            learn(Descent(partial(loss, network), draw_users, [optimizer], steps), callbacks)
        return network.frozen()

    def frozen(self) -> Self:
        """A copy in double precision."""
        return type(self)(first=self.first.detach().double(), second=self.second.detach().double())
