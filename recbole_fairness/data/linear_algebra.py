"""Matrix functions and coordinates that the closed-form erasers share."""

import numpy as np
import scipy
import torch
from torch import Tensor

RELATIVE_FLOOR = 1e-10
"""Directions with less than this share of the largest variance hold only rounding error."""
_KERNEL_FLOOR = 1e-4


def covariance(rows: Tensor) -> Tensor:
    centred = rows - rows.mean(dim=0)
    return centred.T @ centred / len(rows)


def matrix_power(matrix: Tensor, power: float) -> Tensor:
    """For symmetric positive semi-definite matrices; negative powers are taken on their range."""
    values, axes = torch.linalg.eigh(matrix)
    kept = values > RELATIVE_FLOOR * values[..., -1:]
    return (axes * torch.where(kept, values.clamp(min=1e-300) ** power, 0).unsqueeze(-2)) @ axes.mT


def regression(rows: Tensor, targets: Tensor) -> Tensor:
    """The slopes of least squares, with an intercept."""
    centred = rows - rows.mean(dim=0)
    return matrix_power(covariance(rows), -1) @ (centred.T @ targets) / len(rows)


def main_coordinates(vectors: Tensor, metric: Tensor, keep: float) -> tuple[Tensor, Tensor]:
    """Into and out of the fewest coordinates that hold `keep` of the variance, as `metric` measures it.

    Euclidean distance in these coordinates is distance under `metric`.
    """
    spread = covariance(vectors)
    root = matrix_power(spread, 0.5)
    values, axes = (part.flip(-1) for part in torch.linalg.eigh(root @ metric @ root))
    # Whitening divides by these variances, so they need more headroom than rounding error alone asks for.
    needed = (values.cumsum(0) - values < keep * values.sum()) & (values > RELATIVE_FLOOR**0.5 * values[0])
    lengths, axes = values[needed].sqrt(), axes[:, needed]
    return matrix_power(spread, -0.5) @ axes * lengths, (axes / lengths).T @ root


def kernel_features(points: Tensor, landmarks: Tensor) -> Tensor:
    """Columns whose products are a Gaussian kernel's, as far as the landmarks span it (Nyström), the main ones first.

    The kernel is exp(-|x - y|^2 / v), for the points' total variance v.
    """
    width = points.var(dim=0).sum().clamp(min=1e-12)

    def kernel(rows: Tensor) -> Tensor:
        return torch.cdist(rows, landmarks).square_().div_(-width).clamp_(min=-30).exp_()

    sizes, axes = (part.flip(-1) for part in torch.linalg.eigh(kernel(landmarks).double()))
    is_clear = sizes > _KERNEL_FLOOR
    return kernel(points) @ (axes[:, is_clear] / sizes[is_clear].sqrt()).to(points.dtype)


def main_factors(matrix: "scipy.sparse.csr_matrix", count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The leading part of its singular value decomposition."""
    from sklearn.utils.extmath import randomized_svd  # slow to import, and serving never needs it

    return randomized_svd(matrix, min(count, *matrix.shape), random_state=0)
