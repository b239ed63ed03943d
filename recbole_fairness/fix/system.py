"""What is known of a system outside RecBole, joined by id."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.by_id import Gap, Pairs, Ranked, Vectors
from recbole_fairness.data.columns import matching
from recbole_fairness.data.corpus import DataSizes
from recbole_fairness.data.groups import Attribute
from recbole_fairness.data.heads import DotHead
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.item_groups import ItemGroups
from recbole_fairness.data.item_settings import ItemSettings, by_popularity, groups_within, item_groups
from recbole_fairness.data.source import Origin, Source, sample_rows
from recbole_fairness.data.temperature import temperature_for
from recbole_fairness.data.user_labels import Labelling, UserTable
from recbole_fairness.errors import UserError
from recbole_fairness.fix.options import Options

_USERS_FOR_TEMPERATURE = 64


@dataclass(frozen=True, kw_only=True)
class System:
    """`vectors`, `ranked` and each attribute have a row for each of `ids`."""

    name: str
    ids: pd.Index
    attributes: dict[str, Attribute]
    labellings: dict[str, Labelling]
    vectors: Vectors | None = None
    ranked: Ranked | None = None
    """Lists to audit, or candidates to reorder."""
    items: Vectors | None = None
    seen: Pairs | None = None
    test: Pairs | None = None
    item_groups: ItemGroups | None = None
    has_left_users_out: bool = False
    """Whether some users have only vectors or only lists."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def join(
        cls,
        name: str,
        users: UserTable,
        options: Options,
        *,
        vectors: Vectors | None,
        ranked: Ranked | None,
        notes: list[str],
    ) -> Self:
        if vectors:
            _check_is_not_transposed(vectors, users.values.index, name)
            _check_holds_no_label(vectors, options.columns(list(users.values)).values(), name)
        everyone = functools.reduce(pd.Index.union, [own.ids for own in (vectors, ranked) if own])
        if vectors and ranked:
            vectors, ranked = _of_the_same_users(vectors, ranked, notes)
        rows = vectors or ranked
        assert rows is not None
        ids, listed = rows.ids, users.values.index
        remedy = "List users whose label you do not know with an empty cell."
        notes += Gap.of(ids, listed, "users", name, users.where).checked("They count as without a label.", remedy)
        notes += Gap.of(listed, everyone, "users", users.where, name).notes("They are left out.")
        labellings, attributes = {}, {}
        for key in users.values:
            spec = options.attributes.get(key)
            values = users.column(key, ids)
            labellings[key], attributes[key] = Labelling.fit(key, values, spec, options.min_group_size, notes)
        return cls(
            name=name,
            ids=ids,
            attributes=attributes,
            labellings=labellings,
            vectors=vectors,
            ranked=ranked,
            has_left_users_out=len(ids) < len(everyone),
            notes=notes,
        )

    @property
    def input(self) -> Vectors | Ranked:
        """What a fix is fitted on."""
        rows = self.vectors or self.ranked
        assert rows is not None
        return rows

    @property
    def numbers(self) -> Tensor:
        """That input's vectors or scores."""
        return self.input.values if isinstance(self.input, Vectors) else self.input.scores

    @property
    def item_ids(self) -> pd.Index:
        if self.items:
            return self.items.ids
        return self.ranked.item_ids if self.ranked else self.ids[:0]

    def with_items(self, *, items: Vectors | None, seen: Pairs | None, test: Pairs | None) -> Self:
        if items and not (self.vectors and items.values.shape[1] == self.vectors.values.shape[1]):
            raise UserError(
                f"The item vectors have {items.values.shape[1]} numbers, so they need user vectors of as many."
            )
        if items and self.vectors:
            self.vectors.check_columns(items.columns, "the items'")
        system = replace(self, items=items, seen=seen, test=test)
        if test and not len(system.item_ids):
            raise UserError(f"{test.where} can only be used with item vectors or candidates, since it takes lists.")
        for pairs in filter(None, (seen, test)):
            system._check_users_of(pairs)
            system._check_items_of(pairs)
        if seen and self.ranked:
            system = replace(system, ranked=self.ranked.without(seen))
        return system

    def with_history(self, seen: Pairs | None) -> Self:
        """For an audit, whose lists stay as they were served."""
        system = replace(self, seen=seen)
        if seen:
            system._check_users_of(seen)
        return system

    def _check_users_of(self, pairs: Pairs) -> None:
        users = Gap.of(pairs.ids, self.ids, "users", pairs.where, self.name)
        self.notes.extend(users.checked("Their rows are not used."))
        if pairs is self.seen:
            without = Gap.of(self.ids, pairs.ids, "users", self.name, pairs.where)
            self.notes.extend(without.notes("No attacker knows any of their items."))

    def _check_items_of(self, pairs: Pairs) -> None:
        if not len(self.item_ids):
            return
        catalogue = "the item vectors" if self.items else self.name
        items = Gap.of(pairs.item_ids, self.item_ids, "items", pairs.where, catalogue)
        # Candidates cover only part of a catalogue, so there it is the spelling that shows a failed join.
        looks_failed = len(items.missing) == items.total or 2 * len(items.respelt) > len(items.missing)
        result = "No list can hold them."
        self.notes.extend(items.checked(result) if self.items or looks_failed else items.notes(result))

    def with_item_groups(self, settings: ItemSettings, table: pd.DataFrame | None, where: str) -> Self:
        """`table` has the items' ids and attributes."""
        name = settings.item_attribute
        if bool(settings.column) != (table is not None):
            raise UserError("A table of items goes with an item_attribute that names one of its columns.")
        if name is None:
            return self
        if not len(self.item_ids):
            raise UserError("Groups of items need lists, candidates or item vectors.")
        if table is not None:
            values = UserTable.of(table, {name: name}, where, self.notes, "item")
            gap = Gap.of(self.item_ids, values.values.index, "items", self.name, where)
            self.notes.extend(gap.checked("They are in no group."))
            column = values.column(name, self.item_ids).tolist()
            if settings.item_target == "catalogue":
                catalogue = values.column(name, values.values.index.union(self.item_ids)).tolist()
                return replace(self, item_groups=groups_within(settings, column, catalogue, self.notes))
        elif self.seen is None:
            raise UserError("Popularity is counted in the seen items. Give them, or a column of the items.")
        else:
            # The head is a fifth of all items that were seen, also where the candidates hold few of them.
            counts = self.seen.among(self.seen.ids, self.item_ids, keep_strangers=True).popularity
            column = by_popularity(counts)[: len(self.item_ids)]
        return replace(self, item_groups=item_groups(settings, column, torch.zeros(len(self.item_ids))))

    def sizes(self) -> DataSizes:
        return DataSizes(
            name=self.name,
            users=len(self.ids),
            items=len(self.item_ids),
            train=len(self.seen.users) if self.seen else 0,
            valid=0,
            test=len(self.test.users) if self.test else 0,
        )

    def as_source(self, options: Options) -> Source:
        backbone = self._backbone()
        seen = Interactions.none(len(self.ids), len(self.item_ids) or 1)
        if self.seen and len(self.item_ids):
            seen = self.seen.among(self.ids, self.item_ids)
        return Source(
            origin=Origin.FILES,
            user_ids=self.ids.to_numpy(),
            item_ids=self.item_ids.to_numpy(),
            backbone=backbone,
            attributes=self.attributes,
            given=options.given(self.ids),
            train=seen,
            seen=seen,
            history=self.seen.among(self.ids, self.seen.item_ids) if self.seen else None,
            test=self.test.among(self.ids, self.item_ids, keep_strangers=True) if self.test else None,
            item_groups=self.item_groups,
            temperature=options.temperature or self._temperature(backbone),
            chunk_cells=options.chunk_cells,
            candidate_count=options.candidate_count,
        )

    def _backbone(self) -> Backbone:
        """Vectors keep the precision in which they came."""
        vectors = self.vectors.values if self.vectors else None
        if self.ranked:
            of_candidates = Backbone.of_candidates(self.ranked.items, self.ranked.scores, len(self.item_ids))
            return replace(of_candidates, vectors=vectors)
        assert vectors is not None
        if self.items is None:
            return Backbone(vectors.__getitem__, vectors)
        head = DotHead(self.items.values.float())
        return Backbone(lambda users: head.scores(vectors[users].float()), vectors, head)

    def _temperature(self, backbone: Backbone) -> float:
        few = torch.from_numpy(sample_rows(len(self.ids), _USERS_FOR_TEMPERATURE))
        if self.items:
            return temperature_for(backbone.scores(few))
        return temperature_for(self.ranked.scores[few]) if self.ranked else 1.0


def _check_is_not_transposed(vectors: Vectors, listed: pd.Index, name: str) -> None:
    users_in_header = int(pd.Index(vectors.columns).isin(listed).sum())
    if users_in_header > len(vectors.ids) and 2 * users_in_header > len(listed):
        raise UserError(
            f"{name} seems to be transposed: {users_in_header:,} of its columns are named after users, and it has only "
            f"{len(vectors.ids):,} rows. It needs a row for each user."
        )


def _check_holds_no_label(vectors: Vectors, label_columns: Iterable[str], name: str) -> None:
    for column in label_columns:
        if found := matching(vectors.columns, "user", column):
            raise UserError(f"The column '{found[0]}' of {name} would be a dimension. Keep only the id and the vector.")


def _of_the_same_users(vectors: Vectors, ranked: Ranked, notes: list[str]) -> tuple[Vectors, Ranked]:
    result = "The attack on both together leaves them out."
    notes += Gap.of(vectors.ids, ranked.ids, "users", "the vectors", "the lists").checked(result)
    notes += Gap.of(ranked.ids, vectors.ids, "users", "the lists", "the vectors").checked(result)
    vectors = vectors.of(np.flatnonzero(vectors.ids.isin(ranked.ids)))
    return vectors, ranked.of(ranked.ids.get_indexer(vectors.ids))
