"""Losses whose gradients are written out, where autograd would pass over a large matrix many times."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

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
