"""Optimal transport between Gaussians. A map is a symmetric matrix, applied to centred rows."""

import torch
from torch import Tensor

from recbole_fairness.data.linear_algebra import matrix_power

_BARYCENTRE_ROUNDS = 20


def gaussian_maps(sources: Tensor, targets: Tensor) -> Tensor:
    """The shortest linear moves from each of the covariances `sources` to its target."""
    roots, inverse_roots = matrix_power(sources, 0.5), matrix_power(sources, -0.5)
    return inverse_roots @ matrix_power(roots @ targets @ roots, 0.5) @ inverse_roots


def maps_to_barycentre(covariances: Tensor, shares: Tensor, start: Tensor) -> Tensor:
    barycentre = start
    for _ in range(_BARYCENTRE_ROUNDS):
        # The barycentre is the covariance at which the maps to it, and so back from it, average to the identity.
        maps = gaussian_maps(covariances, barycentre)
        back = torch.einsum("g,gij->ij", shares, matrix_power(maps, -1.0))
        barycentre = back @ barycentre @ back
    return maps
