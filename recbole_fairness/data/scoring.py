"""Streaming over scores, so that memory follows the chunk size and not users times items."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from recbole_fairness.data.interactions import Interactions

Scorer = Callable[[Tensor], Tensor]
"""Users to a new users x items tensor of scores, which the caller may overwrite."""

_BELOW = 4
_BLOCK, _BLOCKS_FOR_EACH_PLACE = 128, 16
NO_ITEM = -1
"""Fills a list when a user has fewer unseen items than it has places."""


@dataclass(frozen=True)
class ScoreStream:
    """A model's scores with each user's seen items at minus infinity, chunk by chunk."""

    scorer: Scorer
    seen: Interactions
    chunk_size: int
    """The most scores held at once."""

    @property
    def users_at_once(self) -> int:
        return max(1, self.chunk_size // self.seen.n_items)

    def chunks(self, users: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for chunk in users.split(self.users_at_once):
            with torch.no_grad():
                scores = self.scorer(chunk)
            scores[self.seen.pairs(chunk)] = -torch.inf
            yield chunk, scores

    def top_k(self, users: Tensor, k: int) -> tuple[Tensor, Tensor]:
        items, scores = zip(*(top_k(scores, k) for _, scores in self.chunks(users)), strict=True)
        return torch.cat(items), torch.cat(scores)


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's best items and their scores. Ties go to the lower index, whatever k and the device."""
    values, items = _largest(scores, min(k + 1, scores.shape[1]))
    tied = (values[:, 1:] == values[:, :-1]).any(dim=1)
    if tied.any():
        items[tied] = scores[tied].argsort(dim=1, descending=True, stable=True)[:, : items.shape[1]]
    values, items = values[:, :k], items[:, :k]
    return items.masked_fill(values == -torch.inf, NO_ITEM), values


def _largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk`. In a long row, the k best lie in the k blocks with the highest maxima, which are far quicker to find."""
    blocks = scores.shape[1] // _BLOCK
    if blocks < _BLOCKS_FOR_EACH_PLACE * k:
        return scores.topk(k)
    best = scores.unfold(1, _BLOCK, _BLOCK).amax(dim=2).topk(k).indices
    inside = (best[..., None] * _BLOCK + torch.arange(_BLOCK, device=best.device)).flatten(1)
    rest = torch.arange(blocks * _BLOCK, scores.shape[1], device=best.device).expand(len(scores), -1)
    candidates = torch.cat([inside, rest], dim=1)
    values, places = scores.gather(1, candidates).topk(k)
    return values, candidates.gather(1, places)


def probabilities(logits: Tensor) -> Tensor:
    """Softmax, with a row of zeros for a user who has seen every item."""
    result = logits.softmax(dim=1)
    result[result[:, 0].isnan()] = 0
    return result


def spread_out(items: Tensor, scores: Tensor, n_items: int) -> Tensor:
    """Candidates as users x items scores, with every other item far below them."""
    known = scores.where(items != NO_ITEM, scores[:, :1]).nan_to_num(neginf=0)
    low, high = known.aminmax(dim=1, keepdim=True)
    dense = (low - _BELOW * (high - low)).repeat(1, n_items + 1)
    return dense.scatter_(1, items % (n_items + 1), known)[:, :n_items]


def falling_order(scores: Tensor) -> Tensor:
    """The places of each row's scores, best first. Equal ones stay as they were."""
    return scores.argsort(dim=1, descending=True, stable=True)


def best_first(items: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Each row of candidates in the order of its scores. Equal ones stay as they were."""
    scores, order = scores.sort(dim=1, descending=True, stable=True)
    return items.gather(1, order).masked_fill(scores == -torch.inf, NO_ITEM), scores
