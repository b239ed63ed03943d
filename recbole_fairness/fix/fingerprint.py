"""Telling the model of a fix from any other, by a few of its item vectors."""

from typing import Self

import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.data.by_id import Vectors
from recbole_fairness.errors import list_names
from recbole_fairness.fix.alignment import Anchors
from recbole_fairness.settings import Record

_ITEMS = 16


class Fingerprint(Record):
    item_ids: list[str]
    vectors: list[list[float]]
    tolerance: float = 0.01
    """How far all the vectors together may lie from these, as a share of their length. Half precision passes."""

    @classmethod
    def of(cls, items: Vectors, popularity: Tensor) -> Self:
        anchors = Anchors.of(items, popularity)
        return cls(item_ids=anchors.item_ids[:_ITEMS], vectors=anchors.vectors[:_ITEMS].tolist())

    def mismatch(self, items: Vectors) -> str | None:
        """How these item vectors differ from the model's, if they do. Some items may have left the catalogue."""
        places, own = torch.from_numpy(items.ids.get_indexer(pd.Index(self.item_ids))), torch.tensor(self.vectors)
        if items.values.shape[1] != own.shape[1]:
            return f"they have {items.values.shape[1]} numbers, not {own.shape[1]}"
        if (places < 0).all():
            return f"they lack its main items, such as {list_names(self.item_ids[:3])}"
        own, given = own[places >= 0], items.values[places[places >= 0]]
        distance = float((given - own).norm() / own.norm())
        return f"they differ by {distance:.0%} of their length" if distance > self.tolerance else None
