"""Losses that are high while the groups can be told apart."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_fairness.methods.written_out import with_gradients

_BLOCK, _BLOCK_ON_A_GPU = 256, 4096  # the pairs of a block stay in the processor's cache
_FAINTEST = -40.0  # keeps exp() and its square out of the denormal range, where a CPU is many times slower


class Adversary(nn.Module):
    """Several one-hidden-layer classifiers behind a gradient reversal, evaluated in one matmul."""

    def __init__(self, width: int, classes: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, heads * hidden)
        self.second = nn.Parameter((torch.rand(heads, hidden, classes) * 2 - 1) / hidden**0.5)
        self.bias = nn.Parameter(torch.zeros(heads, 1, classes))

    def forward(self, inputs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """The heads' mean weighted cross-entropy. A row without a label must have weight 0."""
        members = labels == torch.arange(self.second.shape[2], device=labels.device)[:, None]
        return self.against(inputs, members * weights)

    def against(self, inputs: Tensor, shares: Tensor) -> Tensor:
        """The same for soft labels. `shares` is classes x rows: each row's weight in each class."""
        (heads, hidden, _), first = self.second.shape, self.first.weight
        with torch.no_grad():
            targets, padded = shares / (heads * len(inputs)), functional.pad(inputs, (0, 1), value=1.0)
            active = (torch.cat([first, self.first.bias[:, None]], dim=1) @ padded.T).relu_().view(heads, hidden, -1)
            logs = torch.baddbmm(self.bias.mT, self.second.mT.contiguous(), active).log_softmax(dim=1)
            errors = logs.clamp(min=_FAINTEST).exp_() * targets.sum(dim=0) - targets
            of_second, of_bias = torch.bmm(errors, active.mT).mT.contiguous(), errors.sum(dim=2)[:, None]
            back = active.sign_().mul_(torch.bmm(self.second, errors)).flatten(0, 1)
            of_first, reversed_ = back @ padded, -(first.T @ back).T
        parts = inputs, first, self.first.bias, self.second, self.bias
        gradients = reversed_, of_first[:, :-1].contiguous(), of_first[:, -1].contiguous(), of_second, of_bias
        return with_gradients(-(logs * targets).sum(), parts, gradients)

    @torch.no_grad()
    def beliefs(self, inputs: Tensor) -> Tensor:
        """Rows x classes, as the mean of the heads."""
        heads, hidden, _ = self.second.shape
        active = self.first(inputs).relu().unflatten(1, (heads, hidden)).transpose(0, 1)
        return torch.baddbmm(self.bias, active, self.second).softmax(dim=2).mean(dim=0)


def kernel_distances(points: Tensor, contrasts: Tensor, bandwidths: Sequence[float]) -> Tensor:
    """The sum of c'Kc over the columns c of `contrasts`, under the kernel sum_b exp(-|x - y|^2 / b)."""
    with torch.no_grad():
        centred, widths = points - points.mean(dim=0), sorted(bandwidths, reverse=True)
        squares, ones = centred.square().sum(dim=1, keepdim=True), torch.ones_like(points[:, :1])
        left, right = torch.cat([2 * centred, -squares, ones], dim=1), torch.cat([centred, ones, -squares], dim=1)
        value, pulls = points.new_zeros(()), torch.zeros_like(right[:, :-1])
        size = _BLOCK_ON_A_GPU if points.is_cuda else _BLOCK
        blocks = [slice(start, start + size) for start in range(0, len(points), size)]
        for rows, columns in itertools.combinations_with_replacement(blocks, 2):  # the kernel is symmetric
            kernel, slope = _kernels(left[rows] @ right[columns].T, widths)
            signs = contrasts[rows] @ contrasts[columns].T
            value += (1 + (rows != columns)) * torch.dot(kernel.flatten(), signs.flatten())
            pulls[rows].addmm_(slope.mul_(signs), right[columns, :-1])
            if rows != columns:
                pulls[columns].addmm_(slope.T, right[rows, :-1])
    return with_gradients(value, [points], [4 * (pulls[:, :-1] - pulls[:, -1:] * centred)])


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


def group_shares(labels: Tensor, classes: int, weights: Tensor) -> Tensor:
    """Rows x classes: each row's share of its group's weight."""
    shares = (labels[:, None] == torch.arange(classes, device=labels.device)) * weights[:, None]
    return shares / shares.sum(dim=0).clamp(min=1e-12)


class MaximumMeanDiscrepancy(nn.Module):
    """Squared MMD under the kernel sum_b exp(-|x - y|^2 / b).

    With two groups it is the usual distance between their weighted kernel means. With more, it
    is four times the groups' mean squared distance from their centre, which is the same for two.
    """

    def __init__(self, classes: int, bandwidths: Sequence[float]) -> None:
        super().__init__()
        self.classes, self.bandwidths = classes, tuple(bandwidths)

    def forward(self, inputs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        shares = group_shares(labels, self.classes, weights)
        present = shares.any(dim=0)
        count = present.sum().clamp(min=1)
        contrasts = (shares - shares.sum(dim=1, keepdim=True) / count) * present
        return kernel_distances(inputs, contrasts.to(inputs.dtype), self.bandwidths) * 4 / count
