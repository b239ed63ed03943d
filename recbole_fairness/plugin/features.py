"""The features of a context-aware model: read from the data's tables, or taken from a stock data set."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType

from recbole_fairness.data.atomic import read_atomic, read_header
from recbole_fairness.data.features import (
    MOST_VALUES_UNASKED,
    ONLY_FOR_PAIRS,
    Feature,
    FeatureSettings,
    Kind,
    Side,
    has_few_values,
    make_feature,
)
from recbole_fairness.data.population import Population
from recbole_fairness.errors import UserError, list_names, unknown_name


def read_side_table(
    config: Any, suffix: str, key: str, ids: np.ndarray, names: list[str] | None, as_groups: bool = False
) -> pd.DataFrame:
    """The `.user` or `.item` file, one row for each of `ids`; empty cells where an id is missing.

    `names` are the columns that will be read, or None for all. `as_groups` puts `|` between a cell's several values.
    """
    path = Path(config["data_path"], f"{config['dataset']}.{suffix}")
    table, types = read_atomic(path, config["field_separator"], config["encoding"], [key, *(names or ())])
    if key not in table:
        raise UserError(f"{path} has no column '{key}', but: {list_names(table.columns)}.")
    table = table[table[key].isin(ids)]
    read = [name for name in table.columns if name != key and (names is None or name in names)]
    stated = table[[key, *read]].drop_duplicates()
    if (twice := stated[key][stated[key].duplicated()]).size:
        raise UserError(f"{path} has differing rows for the same id: {list_names(twice.unique()[:5])}.")
    for name in (name for name in read if types[name] == "token_seq" and as_groups):
        table = table.assign(**{name: table[name].str.replace(config["seq_separator"], "|", regex=False)})
    return table.drop_duplicates(key).set_index(key).reindex(ids).fillna("")


_ID_FIELDS = {Side.USER: "USER_ID_FIELD", Side.ITEM: "ITEM_ID_FIELD"}
_SOURCES = {Side.USER: FeatureSource.USER, Side.ITEM: FeatureSource.ITEM}
_ID_SOURCES = {Side.USER: FeatureSource.USER_ID, Side.ITEM: FeatureSource.ITEM_ID}
_SIDES = {source: side for sources in (_SOURCES, _ID_SOURCES) for side, source in sources.items()}


def with_features(population: Population, config: Any) -> Population:
    ids = {Side.USER: population.user_ids, Side.ITEM: population.item_ids}
    features = {config[_ID_FIELDS[side]]: Feature.of_ids(side, len(ids[side])) for side in Side}
    notes = []
    for side in Side:
        of_side = dict(_read(config, side, ids[side]))
        for name in of_side.keys() & features.keys():
            raise UserError(f"'{name}' cannot be a feature of the {side}s: it is an id, or a feature of the users too.")
        features |= of_side
        notes.append(
            f"{config['model']} reads of each {side}: {list_names(['the id', *of_side])} (see --{side}_features)."
        )
        notes += [
            f"'{name}' is not all plain numbers such as 1234.5, so each of its {own.size - 1:,} values is a category."
            for name, own in of_side.items()
            if own.size - 1 > MOST_VALUES_UNASKED
        ]
    for name in set(config["numerical_features"]) - features.keys():
        raise UserError(f"numerical_features: '{name}' is no feature of the users or the items. {ONLY_FOR_PAIRS}")
    return replace(population, features=features, notes=[*population.notes, *notes])


def _named(config: Any, side: Side) -> list[str] | None:
    """None, where the user has left the choice open."""
    named = getattr(FeatureSettings.pick(config.final_config_dict), f"{side}_features")
    loaded = (config["load_col"] or {}).get(side)
    if named is None and isinstance(loaded, list):
        named = loaded
    return None if named is None else [name for name in named if name != config[_ID_FIELDS[side]]]


def _read(config: Any, side: Side, ids: np.ndarray) -> Iterator[tuple[str, Feature]]:
    named = _named(config, side)
    has_table = Path(config["data_path"], f"{config['dataset']}.{side}").is_file()
    table = read_side_table(config, side, config[_ID_FIELDS[side]], ids, named, as_groups=True) if has_table else {}
    if named is None:
        named = [name for name in table if has_few_values(table[name]) or name in config["numerical_features"]]
    for name in named:
        if name not in table:
            raise UserError(f"{side}_features: {_why_missing(config, name, list(table))} {ONLY_FOR_PAIRS}")
        yield name, make_feature(name, side, table[name].tolist(), is_number=name in config["numerical_features"])


def _why_missing(config: Any, name: str, columns: list[str]) -> str:
    for path in Path(config["data_path"]).glob("*.inter"):
        if name in read_header(path, config["field_separator"], config["encoding"])[0]:
            return f"'{name}' is a column of the interactions."
    return str(unknown_name("column", name, columns))


def stock_features(dataset: Any) -> dict[str, Feature]:
    """In the data set's order, since a model's embedding table holds them one after another."""
    tables = {Side.USER: dataset.get_user_feature(), Side.ITEM: dataset.get_item_feature()}
    ids = {dataset.uid_field: Side.USER, dataset.iid_field: Side.ITEM}
    features = {}
    for name, source in dataset.field2source.items():
        kind = Kind(dataset.field2type[name].value)
        is_read = kind in (Kind.CATEGORY, Kind.CATEGORIES) or name in dataset.config["numerical_features"]
        side = ids.get(name) or _SIDES.get(source)
        if is_read and side:
            features[name] = Feature(side=side, kind=kind, size=int(dataset.num(name)), values=tables[side][name][1:])
        elif is_read and source is FeatureSource.INTERACTION and name != dataset.label_field:
            raise UserError(f"The model reads '{name}', a column of the interactions. {ONLY_FOR_PAIRS}")
    return features


def add_features(dataset: Any, features: Mapping[str, Feature]) -> None:
    """Give a training set the features, in their order."""
    dataset.field2bucketnum = {}
    for name, feature in features.items():
        is_id = name in (dataset.uid_field, dataset.iid_field)
        source = (_ID_SOURCES if is_id else _SOURCES)[feature.side]
        length = feature.values.shape[1] if feature.kind in (Kind.CATEGORIES, Kind.NUMBERS) else 1
        dataset.field2type.pop(name, None)
        dataset.set_field_property(name, FeatureType(feature.kind), source, length)
        dataset.field2bucketnum[name] = feature.size
        dataset.field2id_token.setdefault(name, range(feature.size))
    dataset.user_feat, dataset.item_feat = (Interaction(padded_columns(features, side)) for side in Side)
    dataset.feat_name_list = ["inter_feat", "user_feat", "item_feat"]


def padded_columns(features: Mapping[str, Feature], side: Side) -> dict[str, torch.Tensor]:
    """One side's values, under RecBole's padding row."""
    columns = {name: feature.values for name, feature in features.items() if feature.side is side}
    return {name: torch.cat([torch.zeros_like(values[:1]), values]) for name, values in columns.items()}
