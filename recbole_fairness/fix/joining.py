"""Joining the files of a system outside RecBole by id, into a `Source`."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.by_id import Gap, Pairs, Ranked, Vectors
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
class Given:
    """What was read, each part under its own ids. There are vectors, or `ranked`, or both."""

    name: str
    users: UserTable
    vectors: Vectors | None = None
    ranked: Ranked | None = None
    """Lists to audit, or candidates to reorder."""
    items: Vectors | None = None
    seen: Pairs | None = None
    test: Pairs | None = None
    item_table: UserTable | None = None
    """The items' groups."""

    @property
    def ids(self) -> pd.Index:
        rows = self.vectors or self.ranked
        assert rows is not None
        return rows.ids

    @property
    def item_ids(self) -> pd.Index:
        if self.items:
            return self.items.ids
        return self.ranked.item_ids if self.ranked else self.ids[:0]


def join(given: Given, options: Options, notes: list[str], *, is_audit: bool = False) -> Source:
    """The lists of an audit stay as they were served. Candidates lose their seen items."""
    _check_vectors(given, options)
    everyone = functools.reduce(pd.Index.union, [own.ids for own in (given.vectors, given.ranked) if own])
    given = _of_the_same_users(given, notes)
    labellings, attributes = _labels(given, everyone, options, notes)
    _check_pairs(given, notes, is_audit=is_audit)
    if given.seen and given.ranked and not is_audit:
        given = replace(given, ranked=given.ranked.without(given.seen))
    ids, item_ids, backbone = given.ids, given.item_ids, _backbone(given)
    seen, history, history_ids = Interactions.none(len(ids), len(item_ids) or 1), None, item_ids
    if given.seen:
        history_ids = given.seen.ids_after(item_ids)
        history = given.seen.among(ids, history_ids)
        seen = given.seen.among(ids, item_ids) if len(item_ids) else seen
    train, test = (len(pairs.users) if pairs else 0 for pairs in (given.seen, given.test))
    return Source(
        origin=Origin.FILES,
        sizes=DataSizes(name=given.name, users=len(ids), items=len(item_ids), train=train, valid=0, test=test),
        notes=notes,
        user_ids=ids.to_numpy(),
        item_ids=item_ids.to_numpy(),
        backbone=backbone,
        columns=given.vectors.columns if given.vectors else [],
        attributes=attributes,
        labellings=labellings,
        given=options.given(ids),
        train=seen,
        seen=seen,
        history=history,
        history_ids=history_ids.to_numpy(),
        seen_ids=given.seen.item_ids.to_numpy() if given.seen else None,
        test=given.test.among(ids, given.test.ids_after(item_ids)) if given.test else None,
        item_groups=_item_groups(given, options, notes),
        temperature=options.temperature or _temperature(given, backbone),
        chunk_cells=options.chunk_cells,
        candidate_count=options.candidate_count,
    )


def _check_vectors(given: Given, options: Options) -> None:
    vectors, items = given.vectors, given.items
    if items and not (vectors and items.values.shape[1] == vectors.values.shape[1]):
        raise UserError(f"The item vectors have {items.values.shape[1]} numbers, so they need user vectors of as many.")
    if vectors is None:
        return
    listed = given.users.values.index
    users_in_header = int(pd.Index(vectors.columns).isin(listed).sum())
    if users_in_header > len(vectors.ids) and 2 * users_in_header > len(listed):
        raise UserError(
            f"{given.name} seems to be transposed: {users_in_header:,} of its columns are named after users, and it "
            f"has only {len(vectors.ids):,} rows. It needs a row for each user."
        )
    vectors.check_holds_none_of(options.columns(list(given.users.values)).values(), given.name)
    if items:
        vectors.check_columns(items.columns, "the items'")


def _of_the_same_users(given: Given, notes: list[str]) -> Given:
    vectors, ranked = given.vectors, given.ranked
    if not (vectors and ranked):
        return given
    result = "The attack on both together leaves them out."
    notes += Gap.of(vectors.ids, ranked.ids, "users", "the vectors", "the lists").checked(result)
    notes += Gap.of(ranked.ids, vectors.ids, "users", "the lists", "the vectors").checked(result)
    vectors = vectors.of(np.flatnonzero(vectors.ids.isin(ranked.ids)))
    return replace(given, vectors=vectors, ranked=ranked.of(ranked.ids.get_indexer(vectors.ids)))


def _labels(
    given: Given, everyone: pd.Index, options: Options, notes: list[str]
) -> tuple[dict[str, Labelling], dict[str, Attribute]]:
    users, listed = given.users, given.users.values.index
    remedy = "List users whose label you do not know with an empty cell."
    notes += Gap.of(given.ids, listed, "users", given.name, users.where).checked(
        "They count as without a label.", remedy
    )
    notes += Gap.of(listed, everyone, "users", users.where, given.name).notes("They are left out.")
    labellings, attributes = {}, {}
    for name in users.values:
        values, spec = users.column(name, given.ids), options.attributes.get(name)
        labellings[name], attributes[name] = Labelling.fit(name, values, spec, options.min_group_size, notes)
    return labellings, attributes


def _check_pairs(given: Given, notes: list[str], *, is_audit: bool) -> None:
    if given.test and not len(given.item_ids):
        raise UserError(f"{given.test.where} can only be used with item vectors or candidates, since it takes lists.")
    for pairs in filter(None, (given.seen, given.test)):
        notes += Gap.of(pairs.ids, given.ids, "users", pairs.where, given.name).checked("Their rows are not used.")
        if pairs is given.seen:
            without = Gap.of(given.ids, pairs.ids, "users", given.name, pairs.where)
            notes += without.notes("No attacker knows any of their items.")
        if len(given.item_ids) and not is_audit:
            notes += _about_unknown_items(pairs, given)


def _about_unknown_items(pairs: Pairs, given: Given) -> list[str]:
    catalogue = "the item vectors" if given.items else given.name
    items = Gap.of(pairs.item_ids, given.item_ids, "items", pairs.where, catalogue)
    # Candidates cover only part of a catalogue, so there it is the spelling that shows a failed join.
    looks_failed = len(items.missing) == items.total or 2 * len(items.respelt) > len(items.missing)
    result = "No list can hold them."
    return items.checked(result) if given.items or looks_failed else items.notes(result)


def _item_groups(given: Given, settings: ItemSettings, notes: list[str]) -> ItemGroups | None:
    name, item_ids, table = settings.item_attribute, given.item_ids, given.item_table
    if name is None:
        return None
    if not len(item_ids):
        raise UserError("Groups of items need lists, candidates or item vectors.")
    if table is not None:
        notes += Gap.of(item_ids, table.values.index, "items", given.name, table.where).checked("They are in no group.")
        column = table.column(name, item_ids).tolist()
        if settings.item_target == "catalogue":
            catalogue = table.column(name, table.values.index.union(item_ids)).tolist()
            return groups_within(settings, column, catalogue, notes)
    elif given.seen is None:
        raise UserError("Popularity is counted in the seen items. Give them, or a column of the items.")
    else:
        # The head is a fifth of all items that were seen, also where the candidates hold few of them.
        counts = given.seen.among(given.seen.ids, given.seen.ids_after(item_ids)).popularity
        column = by_popularity(counts)[: len(item_ids)]
    return item_groups(settings, column, torch.zeros(len(item_ids)))


def item_table(table: pd.DataFrame | None, settings: ItemSettings, where: str, notes: list[str]) -> UserTable | None:
    """The column that `item_attribute` names, by the items' ids."""
    if bool(settings.column) != (table is not None):
        raise UserError("A table of items goes with an item_attribute that names one of its columns.")
    name = str(settings.item_attribute)
    return None if table is None else UserTable.of(table, {name: name}, where, notes, "item")


def _backbone(given: Given) -> Backbone:
    """Vectors keep the precision in which they came."""
    vectors = given.vectors.values if given.vectors else None
    if given.ranked:
        of_candidates = Backbone.of_candidates(given.ranked.items, given.ranked.scores, len(given.item_ids))
        return replace(of_candidates, vectors=vectors)
    assert vectors is not None
    if given.items is None:
        return Backbone(vectors.__getitem__, vectors)
    head = DotHead(given.items.values.float())
    return Backbone(lambda users: head.scores(vectors[users].float()), vectors, head)


def _temperature(given: Given, backbone: Backbone) -> float:
    few = torch.from_numpy(sample_rows(len(given.ids), _USERS_FOR_TEMPERATURE))
    if given.items:
        return temperature_for(backbone.scores(few))
    return temperature_for(given.ranked.scores[few]) if given.ranked else 1.0
