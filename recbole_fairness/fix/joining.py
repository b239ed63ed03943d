"""Joining the files of a system outside RecBole by id, into a population and its model."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from recbole_fairness.audit.quality import LEAST_AGREEMENT, history_agreement
from recbole_fairness.data.backbone import Backbone, DotHead
from recbole_fairness.data.by_id import Gap, Pairs, Ranked, Vectors
from recbole_fairness.data.groups import Attribute
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.items import ItemGroups, ItemSettings, by_popularity, groups_within, item_groups
from recbole_fairness.data.population import DataSizes, Population, sample_rows
from recbole_fairness.data.temperature import temperature_for
from recbole_fairness.data.user_labels import Labelling, UserTable
from recbole_fairness.errors import UserError
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender

_USERS_FOR_TEMPERATURE = 64


def join(
    name: str,
    users: UserTable,
    options: Options,
    notes: list[str],
    *,
    vectors: Vectors | None = None,
    ranked: Ranked | None = None,
    items: Vectors | None = None,
    seen: Pairs | None = None,
    test: Pairs | None = None,
    item_table: UserTable | None = None,
) -> Recommender:
    """There are vectors, or `ranked`, or both.

    For a debiaser, `ranked` are candidates, which lose their seen items. Without one they are lists to audit.
    """
    _check_vectors(name, users, vectors, items, options)
    everyone = functools.reduce(pd.Index.union, [own.ids for own in (vectors, ranked) if own])
    if vectors and ranked:
        vectors, ranked = _of_the_same_users(vectors, ranked, notes)
    ids = vectors.ids if vectors else ranked.ids if ranked else everyone
    item_ids = items.ids if items else ranked.item_ids if ranked else ids[:0]
    notes += _about_labels(name, ids, everyone, users)
    labellings, attributes = _labels(users, ids, options, notes)
    if test and not len(item_ids):
        raise UserError(f"{test.where} can only be used with item vectors or candidates, since it takes lists.")
    for pairs in filter(None, (seen, test)):
        notes += _about_users_of(pairs, ids, name, are_seen=pairs is seen)
        notes += _about_items_of(pairs, item_ids, name, items) if len(item_ids) and options.chain else []
    if seen and ranked and options.chain:
        ranked = ranked.without(seen)

    nothing = Interactions.none(len(ids), len(item_ids) or 1)
    left_out = seen.among(ids, item_ids) if seen and len(item_ids) else nothing
    history_ids = seen.ids_after(item_ids) if seen else item_ids
    n_seen, n_test = (len(pairs.users) if pairs else 0 for pairs in (seen, test))
    population = Population(
        sizes=DataSizes(name=name, users=len(ids), items=len(item_ids), train=n_seen, valid=0, test=n_test),
        warnings=notes,
        mismatches=list(_mismatches(name, everyone, users, (vectors, items), left_out)),
        user_ids=ids.to_numpy(),
        item_ids=item_ids.to_numpy(),
        attributes=attributes,
        labellings=labellings,
        given=options.given(ids),
        train=left_out,
        valid=nothing,
        test=test.among(ids, test.ids_after(item_ids)) if test else nothing,
        seen=left_out,
        history=seen.among(ids, history_ids) if seen else None,
        history_ids=history_ids.to_numpy(),
        seen_ids=seen.item_ids.to_numpy() if seen else None,
        item_groups=_item_groups(options, item_ids, name, item_table, seen, notes),
    )
    model = _model(vectors, ranked, items)
    return Recommender(
        population=population,
        model=model,
        temperature=options.temperature or _temperature(model, len(ids)),
        chunk_cells=options.chunk_cells,
        candidate_count=options.candidate_count,
    )


def _check_vectors(
    name: str, users: UserTable, vectors: Vectors | None, items: Vectors | None, options: Options
) -> None:
    if items and not (vectors and items.values.shape[1] == vectors.values.shape[1]):
        raise UserError(f"The item vectors have {items.values.shape[1]} numbers, so they need user vectors of as many.")
    if vectors is None:
        return
    listed = users.values.index
    users_in_header = int(pd.Index(vectors.columns).isin(listed).sum())
    if users_in_header > len(vectors.ids) and 2 * users_in_header > len(listed):
        raise UserError(
            f"{name} seems to be transposed: {users_in_header:,} of its columns are named after users, and it "
            f"has only {len(vectors.ids):,} rows. It needs a row for each user."
        )
    vectors.check_holds_none_of(options.columns(list(users.values)).values(), name)
    if items:
        vectors.check_columns(items.columns, "the items'")


def _mismatches(
    name: str, ids: pd.Index, users: UserTable, model: tuple[Vectors | None, Vectors | None], seen: Interactions
) -> Iterator[str]:
    listed_ids, count = users.values.index, len(ids)
    if "0" not in listed_ids and str(count) in listed_ids and ids.isin(np.arange(count).astype(str)).all():
        yield (
            f"The ids of {name} run from 0 to {count - 1}, and those of {users.where} from 1. They seem to be row "
            "numbers, which would give each user another's label."
        )
    vectors, items = model
    agreement = history_agreement(vectors.values, items.values, seen) if vectors and items else None
    if agreement is not None and agreement < LEAST_AGREEMENT:
        yield (
            f"The model ranks the users' own seen items no better than chance ({agreement:.0%}, where chance is 50%). "
            "Either the ids do not belong to the rows, or the user and item vectors are of two models."
        )


def _of_the_same_users(vectors: Vectors, ranked: Ranked, notes: list[str]) -> tuple[Vectors, Ranked]:
    result = "The attack on both together leaves them out."
    notes += Gap.of(vectors.ids, ranked.ids, "users", "the vectors", "the lists").checked(result)
    notes += Gap.of(ranked.ids, vectors.ids, "users", "the lists", "the vectors").checked(result)
    vectors = vectors.of(np.flatnonzero(vectors.ids.isin(ranked.ids)))
    return vectors, ranked.of(ranked.ids.get_indexer(vectors.ids))


def _about_labels(name: str, ids: pd.Index, everyone: pd.Index, users: UserTable) -> list[str]:
    unlisted = Gap.of(ids, users.values.index, "users", name, users.where)
    absent = Gap.of(users.values.index, everyone, "users", users.where, name)
    remedy = "List users whose label you do not know with an empty cell."
    return unlisted.checked("They count as without a label.", remedy) + absent.notes("They are left out.")


def _labels(
    users: UserTable, ids: pd.Index, options: Options, notes: list[str]
) -> tuple[dict[str, Labelling], dict[str, Attribute]]:
    labellings, attributes = {}, {}
    for name in users.values:
        values, spec = users.column(name, ids), options.attributes.get(name)
        labellings[name], attributes[name] = Labelling.fit(name, values, spec, options.min_group_size, notes)
    return labellings, attributes


def _about_users_of(pairs: Pairs, ids: pd.Index, name: str, *, are_seen: bool) -> list[str]:
    notes = Gap.of(pairs.ids, ids, "users", pairs.where, name).checked("Their rows are not used.")
    if are_seen:
        notes += Gap.of(ids, pairs.ids, "users", name, pairs.where).notes("No attacker knows any of their items.")
    return notes


def _about_items_of(pairs: Pairs, item_ids: pd.Index, name: str, items: Vectors | None) -> list[str]:
    unknown = Gap.of(pairs.item_ids, item_ids, "items", pairs.where, "the item vectors" if items else name)
    # Candidates cover only part of a catalogue, so there it is the spelling that shows a failed join.
    looks_failed = len(unknown.missing) == unknown.total or 2 * len(unknown.respelt) > len(unknown.missing)
    result = "No list can hold them."
    return unknown.checked(result) if items or looks_failed else unknown.notes(result)


def _item_groups(
    settings: ItemSettings,
    item_ids: pd.Index,
    where: str,
    table: UserTable | None,
    seen: Pairs | None,
    notes: list[str],
) -> ItemGroups | None:
    name = settings.item_attribute
    if name is None:
        return None
    if not len(item_ids):
        raise UserError("Groups of items need lists, candidates or item vectors.")
    if table is not None:
        notes += Gap.of(item_ids, table.values.index, "items", where, table.where).checked("They are in no group.")
        column = table.column(name, item_ids).tolist()
        if settings.item_target == "catalogue":
            catalogue = table.column(name, table.values.index.union(item_ids)).tolist()
            return groups_within(settings, column, catalogue, notes)
    elif seen is None:
        raise UserError("Popularity is counted in the seen items. Give them, or a column of the items.")
    else:
        # The head is a fifth of all items that were seen, also where the candidates hold few of them.
        counts = seen.among(seen.ids, seen.ids_after(item_ids)).popularity
        column = by_popularity(counts)[: len(item_ids)]
    return item_groups(settings, column, torch.zeros(len(item_ids)))


def item_table(table: pd.DataFrame | None, settings: ItemSettings, where: str, notes: list[str]) -> UserTable | None:
    """The column that `item_attribute` names, by the items' ids."""
    if bool(settings.column) != (table is not None):
        raise UserError("A table of items goes with an item_attribute that names one of its columns.")
    name = str(settings.item_attribute)
    return None if table is None else UserTable.of(table, {name: name}, where, notes, "item")


def _model(vectors: Vectors | None, ranked: Ranked | None, items: Vectors | None) -> Backbone:
    """Vectors keep the precision in which they came."""
    values, columns = (vectors.values, vectors.columns) if vectors else (None, [])
    if ranked:
        of_candidates = Backbone.of_candidates(ranked.items, ranked.scores, len(ranked.item_ids))
        return replace(of_candidates, vectors=values, columns=columns)
    assert values is not None
    if items is None:
        return Backbone(values.__getitem__, values, columns=columns)
    head = DotHead(items.values.float())
    return Backbone(lambda users: head.scores(values[users].float()), values, head, columns=columns)


def _temperature(model: Backbone, n_users: int) -> float:
    few = torch.from_numpy(sample_rows(n_users, _USERS_FOR_TEMPERATURE))
    if model.head:
        return temperature_for(model.scores(few))
    return temperature_for(model.candidates[1][few]) if model.candidates else 1.0
