"""A split data set in the users' own ids: all that a run needs of the data."""

from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from recbole_fairness.data.features import Feature
from recbole_fairness.data.groups import Attribute
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.settings import Record

PARTS = ("train", "valid", "test")


class DataSizes(Record):
    name: str
    users: int
    items: int
    train: int
    valid: int
    test: int


class Item(Record):
    item_id: str
    title: str | None

    @property
    def name(self) -> str:
        return self.title or self.item_id


@dataclass(frozen=True)
class Corpus:
    name: str
    user_ids: list[str]
    item_ids: list[str]
    rows: dict[str, dict[str, Tensor]]
    """For each part, its columns: `user` and `item` (indices from 0) and, for train, any others loaded."""
    fingerprint: str
    """Identifies the filtered interactions, whatever their order in the file."""
    attributes: dict[str, Attribute] = field(default_factory=dict)
    item_attributes: dict[str, list[str]] = field(default_factory=dict)
    """Columns of the items' table, such as `title`, with a text for each item."""
    notes: list[str] = field(default_factory=list)
    """What the filters dropped."""
    warnings: list[str] = field(default_factory=list)
    repeatable: bool = False
    """Whether lists may hold items that the user has seen, as under RecBole's protocol for sequential models."""
    features: dict[str, Feature] = field(default_factory=dict)
    """For a model that reads features: all its inputs, the ids too."""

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
        return self.seen_at_validation if self.repeatable else self.train | self.valid

    @cached_property
    def seen_at_validation(self) -> Interactions:
        return Interactions.none(len(self.user_ids), len(self.item_ids)) if self.repeatable else self.train

    def sizes(self) -> DataSizes:
        counts = {part: len(self.rows[part]["user"]) for part in PARTS}
        return DataSizes(name=self.name, users=len(self.user_ids), items=len(self.item_ids), **counts)
