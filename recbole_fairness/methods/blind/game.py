"""Training the network on vectors against a critic, at one weight after another."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.optim import Optimizer

from recbole_fairness.data.linear_algebra import covariance, matrix_power, regression
from recbole_fairness.methods.blind.network import Network
from recbole_fairness.methods.blind.space import Space
from recbole_fairness.methods.critics import Critic
from recbole_fairness.methods.supervision import Figures, Supervision
from recbole_fairness.methods.training import Descent, learn

_LEAST_PRICE = 0.03
"""Faint coordinates are nearly free to move, and the network would use them to follow the sample's noise."""
_PRICE_OF_CURVES = 0.3
"""For the part of a move that is not linear. It fits the sample's noise most readily, which does new users no good."""
_MOST_PATIENCE = 6
_USERS_A_LENS, _LENS_FLOOR = 4096, 1e-4


class Game:
    """The network moves the users' `rest`, driven by their `gates`. It lowers the cost plus weight x critic."""

    def __init__(self, critic: type[Critic], space: Space, rest: Tensor, gates: Tensor, leans: Tensor) -> None:
        self.rest, self.gates = rest.float(), gates.float()
        self.leans = (leans / leans.std(dim=0).max()).float()
        self.points, self.prices = space.points.float(), space.prices.float()
        self.critic = critic(rest.shape[1], leans.shape[1]).to(rest.device)
        self.critic_optimizers = self.critic.optimizers()
        self.network = Network.at_rest(self.rest, self.gates, outputs=rest.shape[1])

    def play(self, weight: float, usual_steps: int, supervision: Supervision) -> Network:
        """One more round, which goes on from the last. Returns the network as it then is."""
        critic = self.critic
        # What a heavier critic finds is fainter, so it takes more and smaller steps.
        patience = min(max(weight / critic.first_weight, 1) ** 0.5, _MOST_PATIENCE)
        steps, rate = max(1, round(usual_steps * critic.step_share * patience)), critic.rate / patience
        parameters = [self.network.first.requires_grad_(), self.network.second.requires_grad_()]
        optimizer = torch.optim.Adam(parameters, rate, critic.momenta, eps=1e-10, fused=True)
        learn(_Round(self, weight, optimizer, steps), supervision)
        return self.network.frozen()

    def loss(self, batch: Tensor, weight: float) -> Tensor:
        rest = self.rest[batch]
        move = self.network(rest, self.gates[batch])
        code = rest + move
        missed = code @ self.to_points - self.points[batch]
        change = missed.var(dim=0) @ self.prices
        curved = move - self.gates[batch] @ self.network.second[-1]
        restraint = _LEAST_PRICE * move.square() + _PRICE_OF_CURVES * curved.square()
        shown, leans = code @ self.lens, self.leans[batch]
        criticism = self.critic(shown, leans)
        self._last = change.detach(), criticism.detach(), shown.detach(), leans
        return change + restraint.sum() / len(batch) + weight * criticism

    def figures(self) -> Figures:
        """The ranking loss is the share of the scores' variance that is changed."""
        change, criticism, shown, leans = self._last
        return {"ranking loss": float(change), "critic loss": float(criticism)} | self.critic.figures(shown, leans)

    def some(self, count: int) -> Tensor:
        n_users = len(self.rest)
        rows = torch.arange(n_users) if n_users <= count else torch.randint(n_users, (count,))
        return rows.to(self.rest.device)

    @torch.no_grad()
    def focus(self) -> None:
        """Renew the way back from the code, and the lens that whitens it for the critic.

        Without the lens, the network would only make a leak small, and not remove it.
        """
        rows = self.some(_USERS_A_LENS)
        code = (self.rest[rows] + self.network(self.rest[rows], self.gates[rows])).double()
        self.to_points = regression(code, self.points[rows].double()).float()
        spread = covariance(code)
        self.lens = matrix_power(spread + _LENS_FLOOR * torch.eye(len(spread)).to(spread), -0.5).float()


class _Round(Descent):
    def __init__(self, game: Game, weight: float, optimizer: Optimizer, steps: int) -> None:
        loss, draw_batch = partial(game.loss, weight=weight), partial(game.some, game.critic.batch_size)
        super().__init__(loss, draw_batch, [optimizer, *game.critic_optimizers], steps)
        self.game, self.weight = game, weight

    def batches(self, epoch: int) -> Iterator[Tensor]:
        self.game.focus()
        return super().batches(epoch)

    def figures(self) -> Figures:
        return self.game.figures() | {"critic weight": self.weight}
