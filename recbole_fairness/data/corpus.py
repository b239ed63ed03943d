"""A split data set in the users' own ids: all that a run needs of the data."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import Tensor

from recbole_fairness.core.groups import Attribute
from recbole_fairness.core.interactions import Interactions

PARTS = ("train", "valid", "test")


@dataclass(frozen=True)
class Corpus:
    name: str
    user_ids: list[str]
    item_ids: list[str]
    rows: dict[str, dict[str, Tensor]]
    """For each part, its columns: `user` and `item` (indices from 0) and, for train, any others loaded."""
    fingerprint: str
    """Identifies the filtered interactions, whatever their order in the file."""
    titles: list[str] | None = None
    attributes: dict[str, Attribute] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What the filters dropped."""
    warnings: list[str] = field(default_factory=list)

    def _part(self, name: str) -> Interactions:
        rows = self.rows[name]
        return Interactions.of(rows["user"], rows["item"], len(self.user_ids), len(self.item_ids))

    @cached_property
    def train(self) -> Interactions:
        return self._part("train")

    @cached_property
    def valid(self) -> Interactions:
        return self._part("valid")

    @cached_property
    def test(self) -> Interactions:
        return self._part("test")

    @cached_property
    def seen(self) -> Interactions:
        """What lists leave out: training and validation items."""
        return self.train | self.valid

    def item_record(self, item: int) -> dict[str, Any]:
        return {"item_id": self.item_ids[item], "title": None if self.titles is None else self.titles[item]}

    def sizes(self) -> dict[str, Any]:
        counts = {part: len(self.rows[part]["user"]) for part in PARTS}
        return {"name": self.name, "users": len(self.user_ids), "items": len(self.item_ids), **counts}
