"""Telling the model of a fix from any other, by a few of its item vectors."""

from typing import Self

import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.data.by_id import Vectors
from recbole_fairness.errors import list_names
from recbole_fairness.settings import Record

_ITEMS = 16


class Fingerprint(Record):
    item_ids: list[str]
    vectors: list[list[float]]
    tolerance: float = 0.01
    """How far all the vectors together may lie from these, as a share of their length. Half precision passes."""

    @classmethod
    def of(cls, items: Vectors, popularity: Tensor) -> Self:
        """The most seen items, or without any seen the longest, since those are the last to leave a catalogue."""
        standing = popularity if popularity.any() else items.values.norm(dim=1)
        chosen = standing.argsort(descending=True, stable=True)[:_ITEMS]
        return cls(item_ids=list(items.ids[chosen.numpy()]), vectors=items.values[chosen].float().tolist())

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

    def is_among(self, items: Vectors) -> bool:
        """Whether most of the model's vectors are there, under whatever ids."""
        own = torch.tensor(self.vectors)
        if items.values.shape[1] != own.shape[1]:
            return False
        nearest = torch.cdist(own.double(), items.values.double()).amin(dim=1)
        return bool((nearest / own.norm(dim=1)).median() <= self.tolerance)
