"""Critics: losses that are high while the groups can be told apart. Both forms of `adv` and `mmd` use them."""

import inspect
import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from recbole_fairness.errors import UserError, unknown_name
from recbole_fairness.settings import Settings

_BLOCK, _BLOCK_ON_A_GPU = 256, 4096  # the pairs of a block stay in the processor's cache
_FAINTEST = -40.0  # keeps exp() and its square out of the denormal range, where a CPU is many times slower


class _Known(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, gradients: Sequence[Tensor], *inputs: Tensor) -> Tensor:
        context.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * outer[0] for gradient in context.gradients)


def with_gradients(value: Tensor, inputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> Tensor:
    """`value`, as a function of `inputs` that has these gradients."""
    return _Known.apply(value, gradients, *inputs)


def kernel_distances(points: Tensor, contrasts: Tensor, bandwidths: Sequence[float]) -> Tensor:
    """The sum of c'Kc over the columns c of `contrasts`, under the kernel sum_b exp(-|x - y|^2 / b)."""
    with torch.no_grad():
        centred, widths = points - points.mean(dim=0), sorted(bandwidths, reverse=True)
        squares, ones = centred.square().sum(dim=1, keepdim=True), torch.ones_like(points[:, :1])
        left, right = torch.cat([2 * centred, -squares, ones], dim=1), torch.cat([centred, ones, -squares], dim=1)
        value, gradients = points.new_zeros(()), torch.zeros_like(right[:, :-1])
        size = _BLOCK_ON_A_GPU if points.is_cuda else _BLOCK
        blocks = [slice(start, start + size) for start in range(0, len(points), size)]
        for rows, columns in itertools.combinations_with_replacement(blocks, 2):  # the kernel is symmetric
            kernel, slope = _kernels(left[rows] @ right[columns].T, widths)
            signs = contrasts[rows] @ contrasts[columns].T
            value += (1 + (rows != columns)) * torch.dot(kernel.flatten(), signs.flatten())
            gradients[rows].addmm_(slope.mul_(signs), right[columns, :-1])
            if rows != columns:
                gradients[columns].addmm_(slope.T, right[rows, :-1])
    return with_gradients(value, [points], [4 * (gradients[:, :-1] - gradients[:, -1:] * centred)])


def _kernels(closeness: Tensor, widths: Sequence[float]) -> tuple[Tensor, Tensor]:
    """From minus the squared distances: the kernel, and its derivative by them."""
    term = (closeness / widths[0]).clamp_(min=_FAINTEST).exp_()
    kernel, slope = term.clone(), term / widths[0]
    for wider, width in itertools.pairwise(widths):
        if wider == 2 * width:
            term.clamp_(min=math.exp(_FAINTEST / 2)).square_()
        else:
            torch.div(closeness, width, out=term).clamp_(min=_FAINTEST).exp_()
        kernel.add_(term)
        slope.add_(term, alpha=1 / width)
    return kernel, slope


def mmd_loss(points: Tensor, members: Tensor, bandwidths: Sequence[float]) -> Tensor:
    """Equation 2 of Melchiorre et al.: the squared distance of a group's mean from the others', under Gaussian kernels.

    `members` is users x groups, with a 1 for a member. With several groups, their distances are summed.
    """
    lengths = points.square().sum(dim=1)
    distances = lengths[:, None] - 2 * points @ points.T + lengths
    kernel = torch.stack([(-distances / bandwidth).clamp(min=-40).exp() for bandwidth in bandwidths]).sum(dim=0)
    contrasts = members / members.sum(dim=0) - (1 - members) / (1 - members).sum(dim=0)
    return (contrasts * (kernel @ contrasts)).sum()


def adversarial_loss(adversary: nn.Module, points: Tensor, weights: Tensor) -> Tensor:
    """Equation 3 of Melchiorre et al.: the heads' mean cross-entropy, behind a gradient reversal.

    `weights` is users x classes: each user's weight in each class.
    """
    reversed_points = 2 * points.detach() - points
    log_probabilities = adversary(reversed_points).log_softmax(dim=1)
    return -(log_probabilities.mean(dim=0) * weights.T).sum() / len(points)


def proxy_mmd(points: Tensor, proxy: Tensor, bandwidths: Sequence[float]) -> Tensor:
    """Equation 2 where each user belongs to the groups as far as the proxy says. The points are whitened."""
    contrasts = (proxy - proxy.mean(dim=0)) / len(proxy)
    return kernel_distances(points / points.shape[1] ** 0.5, contrasts, bandwidths)


class Adversary(nn.Module):
    """Several classifiers with one hidden layer. It gives logits as heads x classes x users."""

    def __init__(self, width: int, classes: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, heads * hidden)
        self.second = nn.Parameter((torch.rand(heads, hidden, classes) * 2 - 1) / hidden**0.5)
        self.bias = nn.Parameter(torch.zeros(heads, 1, classes))

    def forward(self, points: Tensor) -> Tensor:
        heads, hidden, _ = self.second.shape
        active = torch.addmm(self.first.bias[:, None], self.first.weight, points.T).relu_()
        return torch.baddbmm(self.bias.mT, self.second.mT, active.view(heads, hidden, -1))


class Critic(nn.Module):
    """What `adv`, `mmd` and `blind` train against. Subclass it, define `forward`, and call `register_critic`.

    Args:
        width: The points' columns.
        columns: Those of the groups.
    """

    first_weight: ClassVar[float] = 1.5
    """Where a fit starts to search for the critic's weight. It should be a little too light for most data."""
    step_share: ClassVar[float] = 1
    """How many steps the network takes for each of `blind_steps`."""
    batch_size: ClassVar[int] = 512
    rate: ClassVar[float] = 0.003
    """The network's learning rate."""
    momenta: ClassVar[tuple[float, float]] = (0.5, 0.99)
    """Adam's. With more momentum, training against an adversary circles."""

    def __init__(self, width: int, columns: int) -> None:
        super().__init__()

    @classmethod
    def as_published(cls, width: int, columns: int, settings: Any) -> Self:
        """The critic for true groups. `settings` are those of `adv` or `mmd` as published."""
        return cls(width, columns)

    def optimizers(self) -> list[Optimizer]:
        """For its own parameters, if it has any. They descend the same loss."""
        return []

    def forward(self, points: Tensor, groups: Tensor) -> Tensor:
        """A loss that is high while the points go with the groups.

        Args:
            points: Users x width: what is served, centred, and with a mean variance of 1.
            groups: Users x columns. As published, a column for each group, with a 1 for its members. Otherwise the
                proxy: a column for each way in which the groups differ, the strongest with a variance of 1.
        """
        raise NotImplementedError

    def figures(self, points: Tensor, groups: Tensor) -> dict[str, float]:
        """Further curves for TensorBoard, from an epoch's last batch."""
        return {}


class KernelCritic(Critic):
    first_weight = 30
    step_share = 0.3
    batch_size = 768
    rate = 0.015
    momenta = (0.9, 0.999)

    def __init__(self, width: int, columns: int, published_bandwidths: Sequence[float] = ()) -> None:
        super().__init__(width, columns)
        self.published_bandwidths = published_bandwidths

    @classmethod
    def as_published(cls, width: int, columns: int, settings: Any) -> Self:
        return cls(width, columns, settings.mmd_bandwidths)

    def forward(self, points: Tensor, groups: Tensor) -> Tensor:
        if not self.published_bandwidths:
            return proxy_mmd(points, groups, (0.25, 0.5, 1))
        distinct = groups[:, :1] if groups.shape[1] == 2 else groups
        is_in_batch = distinct.any(dim=0) & ~distinct.all(dim=0)
        return mmd_loss(points / points.shape[1] ** 0.5, distinct[:, is_in_batch], self.published_bandwidths)


class AdversaryCritic(Critic):
    def __init__(self, width: int, columns: int, published: Any = None) -> None:
        super().__init__(width, columns)
        self.published = published
        if published:
            self.adversary = Adversary(width, columns, published.adv_heads, published.adv_hidden_size)
        else:
            self.adversary = Adversary(width, 2 * columns, heads=6, hidden=32)

    @classmethod
    def as_published(cls, width: int, columns: int, settings: Any) -> Self:
        return cls(width, columns, settings)

    def optimizers(self) -> list[Optimizer]:
        if self.published:
            rate, decay = self.published.adv_head_learning_rate, self.published.scaling_weight_decay
            return [torch.optim.AdamW(self.parameters(), rate, weight_decay=decay, fused=True)]
        return [torch.optim.Adam(self.parameters(), 0.005, betas=(0.0, 0.99), fused=True)]

    def _weights(self, groups: Tensor) -> Tensor:
        """True groups weigh alike. The two ends of each column of a proxy are two classes."""
        if self.published:
            return groups / (groups.mean(dim=0).clamp(min=1e-12) * groups.shape[1])
        centred = groups - groups.mean(dim=0)
        return torch.cat([2 + centred, 2 - centred], dim=1) / 4

    def forward(self, points: Tensor, groups: Tensor) -> Tensor:
        return adversarial_loss(self.adversary, points, self._weights(groups))

    @torch.no_grad()
    def figures(self, points: Tensor, groups: Tensor) -> dict[str, float]:
        weights, guesses = self._weights(groups), self.adversary(points).mean(dim=0).argmax(dim=0)
        return {"adversary accuracy": float(weights.gather(1, guesses[:, None]).sum() / weights.sum())}


CRITICS: dict[str, type[Critic]] = {}


def register_critic(name: str, critic: type[Critic]) -> None:
    """Make a critic available as `critic=NAME`, in runs, grids, `run_recbole` and `Fix`, and in both forms.

    Args:
        name: Registering your own name again replaces it.
        critic: A subclass of `Critic`.

    Raises:
        UserError: If it is no such subclass, or the name is that of a built-in critic.
    """
    if not (inspect.isclass(critic) and issubclass(critic, Critic)):
        raise UserError(f"{critic!r} is no subclass of Critic.")
    if name in CRITICS and name in ("adversary", "mmd"):
        raise UserError(f"'{name}' names a built-in critic. Choose another name.")
    CRITICS[name] = critic


def find_critic(name: str) -> type[Critic]:
    if name not in CRITICS:
        raise UserError(f"{unknown_name('critic', name, CRITICS)} Your own needs register_critic first.")
    return CRITICS[name]


class CriticSettings(Settings):
    critic: str | None
    """What to train against: `adversary`, `mmd`, or a name from `register_critic`. Empty: the debiaser's own."""


register_critic("adversary", AdversaryCritic)
register_critic("mmd", KernelCritic)
