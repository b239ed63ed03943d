"""The users and items of a recommender, with their labels and interactions. The model stands beside this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from recbole_fairness.data.features import Feature
from recbole_fairness.data.groups import Attribute
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.items import ItemGroups
from recbole_fairness.data.user_labels import Labelling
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


@dataclass(frozen=True, kw_only=True)
class Population:
    """Users and items are numbered from 0, in the order of their ids."""

    sizes: DataSizes
    """Of all users, also where this is a sample."""
    user_ids: np.ndarray
    item_ids: np.ndarray
    notes: list[str] = field(default_factory=list)
    """What the filters dropped."""
    warnings: list[str] = field(default_factory=list)
    mismatches: list[str] = field(default_factory=list)
    """Signs that ids and rows do not belong together. An attack would then fail whatever the rows reveal."""

    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    """Every label that is known. The audit has them all."""
    labellings: Mapping[str, Labelling] = field(default_factory=dict)
    """How each attribute's values became groups."""
    given: Tensor | None = None
    """A mask of the users whose labels the debiasers and a fair model get, where that is not everyone."""
    item_columns: Mapping[str, list[str]] = field(default_factory=dict)
    """Of the items' table, such as `title`, with a text for each item."""
    user_columns: Mapping[str, Attribute] = field(default_factory=dict)
    """Those of the users' table that `load_col` names. One of numbers has `values`, and no groups."""
    item_groups: ItemGroups | None = None
    features: Mapping[str, Feature] = field(default_factory=dict)
    """For a model that reads features: all its inputs, the ids too."""
    inputs_by_attribute: Mapping[str, str] = field(default_factory=dict)
    """For each attribute that the model itself reads, the name of that feature."""

    train: Interactions
    valid: Interactions
    test: Interactions
    seen: Interactions
    """The items that lists leave out."""
    repeatable: bool = False
    """Whether lists may hold items that the user has seen, as under RecBole's protocol for sequential models."""
    history: Interactions | None = None
    """Each user's items, of which an attacker may know some."""
    history_ids: np.ndarray
    """Of the items in `history`: `item_ids`, and then those that no list can hold."""
    seen_ids: np.ndarray | None = None
    """Where the histories were read apart from the items: those that anyone has seen, also outside a sample."""
    rows: Mapping[str, dict[str, Tensor]] = field(default_factory=dict)
    """To train on: each part's columns `user` and `item` in their order and, for train, any others loaded."""
    fingerprint: str = ""
    """Identifies the filtered interactions, whatever their order in the file."""

    numbers: Tensor | None = None
    """For a sample: each user's number in the population that it was drawn from."""
    sharing: Tensor | None = None
    """For a sample: a mask of the users whose input others have too, in that population."""

    @classmethod
    def of_split(
        cls,
        name: str,
        user_ids: Sequence[str],
        item_ids: Sequence[str],
        rows: Mapping[str, dict[str, Tensor]],
        *,
        repeatable: bool,
        **more: Any,
    ) -> Self:
        shape, items = (len(user_ids), len(item_ids)), np.array(item_ids, dtype=object)
        train, valid, test = (Interactions.of(rows[part]["user"], rows[part]["item"], *shape) for part in PARTS)
        counts = {part: len(rows[part]["user"]) for part in PARTS}
        return cls(
            sizes=DataSizes(name=name, users=shape[0], items=shape[1], **counts),
            user_ids=np.array(user_ids, dtype=object),
            item_ids=items,
            train=train,
            valid=valid,
            test=test,
            seen=Interactions.none(*shape) if repeatable else train | valid,
            repeatable=repeatable,
            history=train,
            history_ids=items,
            rows=rows,
            **more,
        )

    @property
    def n_users(self) -> int:
        return len(self.user_ids)

    @property
    def device(self) -> torch.device:
        return self.seen.starts.device

    @property
    def users(self) -> Tensor:
        return torch.arange(self.n_users, device=self.device)

    def item(self, index: int) -> Item:
        titles = self.item_columns.get("title")
        return Item(item_id=self.item_ids[index], title=titles[index] if titles else None)

    @cached_property
    def given_attributes(self) -> Mapping[str, Attribute]:
        """The labels as the debiasers get them."""
        if self.given is None:
            return self.attributes
        return {name: attribute.known_for(self.given) for name, attribute in self.attributes.items()}

    def at_validation(self) -> Self:
        """The same users, before their validation items."""
        return self if self.repeatable else replace(self, seen=self.train)

    def to(self, device: torch.device) -> Self:
        return self._with_interactions(lambda pairs: pairs.to(device))

    def sample(self, rows: np.ndarray) -> Self:
        """Only these users, who are in rising order."""
        users = torch.from_numpy(rows).to(self.device)
        return replace(
            self._with_interactions(lambda pairs: pairs.of_users(users)),
            user_ids=self.user_ids[rows],
            attributes={name: attribute.of(rows) for name, attribute in self.attributes.items()},
            given=None if self.given is None else self.given[rows],
            numbers=users if self.numbers is None else self.numbers[users],
        )

    def _with_interactions(self, change: Callable[[Interactions], Interactions]) -> Self:
        changed: dict[str, Any] = {
            name: change(own) for name, own in vars(self).items() if isinstance(own, Interactions)
        }
        return replace(self, **changed)


def sample_rows(n_users: int, most: int, seed: int = 0) -> np.ndarray:
    """The rows of at most this many users, in rising order. The same arguments always give the same rows."""
    return np.sort(np.random.default_rng(seed).permutation(n_users)[:most])
