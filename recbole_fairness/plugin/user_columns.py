"""Columns of the users' table, as RecBole gives them to a model: in `get_user_feature()` and in each batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType
from torch.nn import functional

from recbole_fairness.data.groups import UNKNOWN, Attribute


def columns_in_table(table: pd.DataFrame, key: str, ids: np.ndarray) -> dict[str, Attribute]:
    """For these users. Tokens are numbered in the file's order, as stock RecBole numbers them."""
    of_users = table.drop_duplicates(key).set_index(key).reindex(ids)
    columns = {}
    for name, values in of_users.items():
        if values.dtype.kind == "f":
            numbers = torch.tensor(values.fillna(table[name].mean()).to_numpy("float32"))
            columns[name] = Attribute(name, (), torch.full((len(ids),), UNKNOWN), numbers)
        else:
            tokens = pd.Index(table[name][table[name] != ""].unique())
            columns[name] = Attribute(name, tuple(tokens), torch.from_numpy(tokens.get_indexer(values)))
    return columns


def columns_of(dataset: Any) -> dict[str, Attribute]:
    """Of a data set that has been built. Sequences are left out."""
    columns = {}
    for name, values in (dataset.user_feat.interaction if dataset.user_feat is not None else {}).items():
        if name != dataset.uid_field and dataset.field2type[name] == FeatureType.TOKEN:
            columns[name] = Attribute(name, tuple(map(str, dataset.field2id_token[name][1:])), values[1:].cpu() - 1)
        elif dataset.field2type[name] == FeatureType.FLOAT and values.ndim == 1:
            columns[name] = Attribute(name, (), torch.full((len(values) - 1,), UNKNOWN), values[1:].cpu())
    return columns


def add_user_columns(dataset: Any, columns: Mapping[str, Attribute]) -> None:
    """RecBole's user 0 and token 0 are padding, and stand for an unknown value too."""
    if not columns:
        return
    features = {dataset.uid_field: torch.arange(dataset.user_num)}
    for name, column in columns.items():
        if column.groups:
            dataset.field2id_token[name] = np.array(["[PAD]", *column.groups], dtype=object)
            dataset.field2token_id[name] = {token: code for code, token in enumerate(dataset.field2id_token[name])}
        values = column.codes + 1 if column.groups or column.values is None else column.values.float()
        features[name] = functional.pad(values.cpu(), (1, 0))
        dataset.set_field_property(
            name, FeatureType.TOKEN if column.groups else FeatureType.FLOAT, FeatureSource.USER, 1
        )
    if isinstance(dataset.user_feat, pd.DataFrame):  # stock RecBole has read some, and converts them in `build`
        dataset.user_feat = dataset.user_feat.assign(**{name: own.numpy() for name, own in features.items()})
    else:
        dataset.user_feat = Interaction({**(dataset.user_feat.interaction if dataset.user_feat else {}), **features})
