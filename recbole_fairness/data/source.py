"""A recommender with its users, wherever it came from. Fitting, serving and auditing read nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.corpus import DataSizes, Item
from recbole_fairness.data.groups import Attribute, labels_of
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.item_groups import ItemGroups
from recbole_fairness.data.sharing import are_shared, prints_of_candidates, prints_of_vectors
from recbole_fairness.data.user_labels import Labelling

_ROUNDING = 0.005


class Origin(StrEnum):
    RUN = "run"
    """A RecBole model. It scores every item, and its training data is at hand."""
    FILES = "files"
    """Another system. Its lists are made from each user's candidates, and tomorrow's file may hold new items."""


@dataclass(frozen=True, kw_only=True)
class Source:
    """Users and items are numbered from 0, in the order of their ids."""

    origin: Origin
    sizes: DataSizes
    """Of all users, also where this is a sample."""
    notes: list[str] = field(default_factory=list)
    """What reading the data left out."""
    user_ids: np.ndarray
    item_ids: np.ndarray
    titles: Sequence[str] | None = None
    backbone: Backbone
    columns: list[str] = field(default_factory=list)
    """The names of the vectors' dimensions, if they came as a table."""
    attributes: Mapping[str, Attribute]
    """Every label that is known. The audit has them all."""
    labellings: Mapping[str, Labelling] = field(default_factory=dict)
    """How each attribute's values became groups."""
    inputs_by_attribute: Mapping[str, str] = field(default_factory=dict)
    """For each attribute that the model itself reads, the name of that feature."""
    given: Tensor | None = None
    """A mask of the users whose labels the debiasers get, where that is not everyone."""
    train: Interactions
    seen: Interactions
    """The items that lists leave out."""
    history: Interactions | None = None
    """Each user's items, of which an attacker may know some."""
    history_ids: np.ndarray
    """Of the items in `history`: `item_ids`, and then those that no list can hold."""
    seen_ids: np.ndarray | None = None
    """On files: the items that anyone has seen, also outside a sample."""
    seen_at_validation: Interactions | None = None
    valid: Interactions | None = None
    test: Interactions | None = None
    item_groups: ItemGroups | None = None
    temperature: float
    chunk_cells: int
    candidate_count: int = 0
    """For files with item vectors: how many of each user's best unseen items are their candidates."""
    numbers: Tensor | None = None
    """For a sample: each user's number in the source that it was drawn from."""
    sharing_in_whole: Tensor | None = None
    """For a sample: `sharing`, as it is in that source."""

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
        return Item(item_id=self.item_ids[index], title=self.titles[index] if self.titles else None)

    @property
    def has_lists(self) -> bool:
        can_rank = self.backbone.head is not None or self.backbone.candidates is not None
        return self.origin is Origin.RUN or can_rank

    @cached_property
    def given_attributes(self) -> Mapping[str, Attribute]:
        """The labels as the debiasers get them."""
        return labels_of(self.attributes, self.given)

    @property
    def has_unit_vectors(self) -> bool:
        """Whether another system's vectors have a length of 1, but for those of zeros and for rounding."""
        if self.origin is Origin.RUN or self.backbone.vectors is None:
            return False
        lengths = self.backbone.vectors.norm(dim=1)
        return bool(lengths.any() and ((lengths[lengths > 0] - 1).abs() < _ROUNDING).all())

    @cached_property
    def sharing(self) -> Tensor:
        """A mask of the users whose vector, or else whose candidates, others have too."""
        if self.sharing_in_whole is not None:
            return self.sharing_in_whole
        if self.backbone.vectors is not None:
            return are_shared(prints_of_vectors(self.backbone.vectors))
        if self.backbone.candidates is not None:
            return are_shared(prints_of_candidates(*self.backbone.candidates))
        return torch.zeros_like(self.users, dtype=torch.bool)

    def at_validation(self) -> Self:
        """The same users, before their validation items."""
        assert self.seen_at_validation is not None
        return replace(self, backbone=self.backbone.at_validation, seen=self.seen_at_validation)

    def sample(self, rows: np.ndarray) -> Self:
        """Only these users, who are in rising order. Validation items are left behind."""
        if len(rows) == self.n_users:
            return self
        users = torch.from_numpy(rows).to(self.device)
        return replace(
            self,
            user_ids=self.user_ids[rows],
            backbone=self.backbone.of_users(users),
            attributes={name: attribute.of(rows) for name, attribute in self.attributes.items()},
            given=None if self.given is None else self.given[rows],
            train=self.train.of_users(users),
            seen=self.seen.of_users(users),
            history=None if self.history is None else self.history.of_users(users),
            seen_at_validation=None,
            valid=None,
            test=None if self.test is None else self.test.of_users(users),
            numbers=users if self.numbers is None else self.numbers[users],
            sharing_in_whole=self.sharing[users],
        )


def sample_rows(n_users: int, most: int, seed: int = 0) -> np.ndarray:
    """The rows of at most this many users, in rising order. The same arguments always give the same rows."""
    return np.sort(np.random.default_rng(seed).permutation(n_users)[:most])
