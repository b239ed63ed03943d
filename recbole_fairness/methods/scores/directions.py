"""The main directions in which users' scores differ, found without holding the scores."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recbole_fairness.data.scoring import ScoreStream

_SKETCH_USERS = 2000
_POWER_ROUNDS = 3
_ORDINARY_OFFSET = 3.0


@dataclass(frozen=True)
class ScoreDirections:
    reader: Tensor
    """Items x rank: `(scores - mean) @ reader` are standardised coordinates."""
    writer: Tensor
    """Rank x items: from coordinates back to scores."""
    mean: Tensor
    weights: Tensor
    """Each item's mean exposure."""

    def smooth_part(self, offsets: Tensor) -> Tensor:
        """What of each row of `offsets` follows these directions or popularity, by weighted least squares."""
        basis = torch.cat([self.writer, self.mean[None], torch.ones_like(self.mean)[None]]).double()
        weighted = basis * self.weights
        # The clamp keeps one withdrawn item from tilting the offsets of all others.
        moments = offsets.clamp(-_ORDINARY_OFFSET, _ORDINARY_OFFSET) @ weighted.T
        scale = (weighted[:-2] * basis[:-2]).sum(dim=1).max()
        ridge = torch.diag(torch.cat([(1e-3 * scale).expand(len(self.writer)), scale.new_zeros(2)]))
        return moments @ torch.linalg.pinv(weighted @ basis.T + ridge, hermitian=True) @ basis


@torch.no_grad()
def main_directions(stream: ScoreStream, users: Tensor, weights: Tensor, rank: int) -> ScoreDirections:
    """Principal axes of evenly spaced users' scores, each item weighted by its exposure."""
    users, weights = users[:: max(1, len(users) // _SKETCH_USERS)], weights.float()
    chunks = users.split(stream.users_at_once)
    mean = torch.zeros_like(weights)
    for chunk in chunks:
        mean += stream.scorer(chunk).sum(dim=0) / len(users)

    def centred(chunk: Tensor) -> Tensor:
        scores = stream.scorer(chunk).float().sub_(mean)
        return scores.sub_((scores @ weights)[:, None])

    def back(coordinates: Tensor) -> Tensor:
        total = mean.new_zeros(coordinates.shape[1], len(mean))
        for part, chunk in zip(coordinates.split(len(chunks[0])), chunks, strict=True):
            total.addmm_(part.T, centred(chunk))
        return total

    start = torch.Generator().manual_seed(0)
    coordinates = torch.randn(len(users), min(rank, len(users), len(mean)), generator=start).to(mean.device)
    for _ in range(_POWER_ROUNDS):
        axes = torch.linalg.qr((back(coordinates) * weights.sqrt()).T).Q * weights.sqrt()[:, None]
        coordinates = torch.cat([centred(chunk) @ axes for chunk in chunks])
    left, strengths, right = torch.linalg.svd(coordinates, full_matrices=False)
    spreads = strengths / len(users) ** 0.5
    # Directions that barely vary are damped, not blown up to unit size.
    reader = axes @ right.T / (spreads + 0.05 * spreads[0]).clamp(min=1e-6)
    reader -= weights[:, None] * reader.sum(dim=0)
    return ScoreDirections(reader, back(left) / len(users) ** 0.5, mean, weights)
