"""Users who come with the same input, as those without a history do.

Any difference in what they are served could only come from their labels, and would give those away exactly.
"""

import torch
from torch import Tensor

_ROWS_AT_ONCE = 20_000
_TOP = 10


def hashes_of_vectors(vectors: Tensor) -> Tensor:
    """A whole number for each row, the same for equal rows. That of a row of zeros is 0."""
    parts = [_mixed((part.float() + 0).contiguous().view(torch.int32)) for part in vectors.split(_ROWS_AT_ONCE)]
    return torch.cat(parts)


def hashes_of_candidates(items: Tensor, scores: Tensor) -> Tensor:
    """Likewise, from each user's best few."""
    return hashes_of_vectors(torch.cat([items[:, :_TOP] + 1, scores[:, :_TOP].float()], dim=1))


def _mixed(numbers: Tensor) -> Tensor:
    """Sums of whole numbers wrap around, and are exact in any order."""
    generator = torch.Generator().manual_seed(0)
    weights = torch.randint(2**62, (numbers.shape[1],), generator=generator).to(numbers.device)
    return (numbers.long() * (2 * weights + 1)).sum(dim=1)


def are_shared(row_hashes: Tensor) -> Tensor:
    """A mask of the rows that equal another. A row of zeros always counts, since tomorrow's newcomers will have it."""
    _, kind_of_row, counts = row_hashes.unique(return_inverse=True, return_counts=True)
    return (counts[kind_of_row] > 1) | (row_hashes == 0)
