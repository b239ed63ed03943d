"""Models score on different scales; the temperature puts each on that of probabilities."""

import torch
from torch import Tensor

from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.scoring import ScoreStream, probabilities

_USERS = 1000
_STEPS = 30
_WIDTH = 600  # as ProtoMF's fitted softmax does on ML-1M
_SHARPEST = 1000.0


def fit_temperature(stream: ScoreStream, valid: Interactions) -> float:
    """The T at which softmax(scores / T) makes the validation items most likely.

    The likelihood is concave in 1 / T, so Newton's method runs on evenly spaced users. T stays
    within a factor of 1,000 of the scores' spread, since a model no better than chance has no best T.
    """
    users = valid.counts.nonzero()[:, 0]
    users = users[:: max(1, len(users) // _USERS)]
    _, first = next(stream.chunks(users[:64]))
    spread = float(first[first.isfinite()].double().std())
    if not spread > 0:
        return 1.0
    low, high, sharpness = 1 / _SHARPEST, _SHARPEST, 1.0
    for _ in range(_STEPS):
        slope = curvature = 0.0
        for chunk, scores in stream.chunks(users):
            rows, items = valid.pairs(chunk)
            scores = (scores - scores.amax(dim=1, keepdim=True)) / spread
            chances, chosen = probabilities(scores * sharpness), scores[rows, items]
            rows, chosen = rows[chosen.isfinite()], chosen[chosen.isfinite()]
            weighted = chances.mul_(scores.nan_to_num_(neginf=0.0))
            mean = weighted.sum(dim=1)
            variance = torch.einsum("ui,ui->u", weighted, scores) - mean**2
            slope += float((chosen - mean[rows]).double().sum())
            curvature += float(variance[rows].double().sum())
        low, high = (sharpness, high) if slope > 0 else (low, sharpness)
        step = slope / max(curvature, 1e-12)
        if abs(step) < 1e-3 * sharpness:
            break
        sharpness = sharpness + step if low < sharpness + step < high else (low * high) ** 0.5
    return spread / sharpness


def temperature_for(scores: Tensor) -> float:
    """Without validation items: the T at which the users' softmax spreads over about `_WIDTH` items, or half of all."""
    scores = scores.double()
    scores = scores[scores.isfinite().any(dim=1)]
    scores = scores - scores.amax(dim=1, keepdim=True)
    spread = float(scores[scores.isfinite()].std())
    if not spread > 0:
        return 1.0
    wanted = (scores.isfinite().sum(dim=1) / 2).clamp(1, _WIDTH).log().mean()
    low, high = spread / _SHARPEST, spread * _SHARPEST
    for _ in range(_STEPS):
        middle = (low * high) ** 0.5
        too_flat = torch.special.entr((scores / middle).softmax(dim=1)).sum(dim=1).mean() > wanted
        low, high = (low, middle) if too_flat else (middle, high)
    return middle
