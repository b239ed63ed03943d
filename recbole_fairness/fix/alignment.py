"""Finding a retrained model's space in that of the first. The items serve for it, since a fix holds no users."""

from dataclasses import dataclass
from typing import Self

import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.data.by_id import Vectors
from recbole_fairness.errors import UserError

_MOST_ANCHORS = 2000
_ANCHORS_A_DIMENSION = 2


@dataclass(frozen=True, kw_only=True)
class Anchors:
    """Some items' vectors in the space in which the chain was fitted."""

    item_ids: list[str]
    vectors: Tensor

    @classmethod
    def of(cls, items: Vectors, popularity: Tensor) -> Self:
        """The most seen items, or without any seen the longest, since training places those most surely."""
        sureness = popularity if popularity.any() else items.values.norm(dim=1)
        chosen = sureness.argsort(descending=True, stable=True)[:_MOST_ANCHORS]
        return cls(item_ids=list(items.ids[chosen.numpy()]), vectors=items.values[chosen].float())

    def turn_from(self, items: Vectors) -> tuple[Tensor, float]:
        """The rotation that takes the new items nearest to these (orthogonal Procrustes), and how near.

        The second is the share of the anchors' length that it misses: 0 for a mere rotation, 1 for an unrelated model.
        """
        width = self.vectors.shape[1]
        places = torch.from_numpy(items.ids.get_indexer(pd.Index(self.item_ids)))
        shared = places >= 0
        if shared.sum() < _ANCHORS_A_DIMENSION * width:
            raise UserError(
                f"The item vectors hold only {int(shared.sum()):,} of the {len(places):,} items that the previous fix "
                f"knows, and aligning the two models takes {_ANCHORS_A_DIMENSION * width}. Fit afresh."
            )
        old, new = self.vectors[shared].double(), items.values[places[shared]].double()
        left, agreement, right = torch.linalg.svd(new.T @ old)
        matched = agreement.sum() / (old.norm() * new.norm())
        return left @ right, float((1 - matched.square()).clamp(min=0).sqrt())
