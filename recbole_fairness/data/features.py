"""Columns of the users' and the items' tables, as the inputs of a model that reads features."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.data.attributes import NO_VALUE, label_texts
from recbole_fairness.errors import UserError
from recbole_fairness.settings import Effect, Names, Settings

MOST_VALUES_UNASKED = 100
_QUANTILES = 20
_BETWEEN_VALUES = "|"
ONLY_FOR_PAIRS = (
    "A list ranks items that the user has not met, and a column of the interactions has no value for those pairs. "
    "So only columns of the users and of the items can be inputs."
)


class FeatureSettings(Settings):
    stage = Effect.TRAINING

    user_features: Names | None
    """The users' columns that the model reads. Empty: `load_col.user`, or else all with at most 100 values."""
    item_features: Names | None
    """The same for the items. For a model that reads nothing but ids, write `[]`."""


class Side(StrEnum):
    USER = "user"
    ITEM = "item"


class Kind(StrEnum):
    """By RecBole's names."""

    CATEGORY = "token"
    CATEGORIES = "token_seq"
    NUMBER = "float"
    NUMBERS = "float_seq"


@dataclass(frozen=True, kw_only=True)
class Feature:
    """One input, in RecBole's form: categories count from 1, 0 is no value, and a number is paired with its bucket."""

    side: Side
    kind: Kind
    size: int
    """The number of its categories or buckets, with the 0."""
    values: Tensor
    """A row for each user or item, without the padding row."""

    @classmethod
    def of_ids(cls, side: Side, count: int) -> "Feature":
        return cls(side=side, kind=Kind.CATEGORY, size=count + 1, values=torch.arange(1, count + 1))


def _plain(cells: Sequence[str]) -> pd.Series:
    """One spelling for each value. No value is empty text."""
    texts = label_texts(cells).str.casefold()
    return texts.mask(texts.isin(NO_VALUE), "")


def _values_in(texts: pd.Series) -> pd.Series:
    """Every value of every cell, under its cell's index."""
    values = texts.str.split(_BETWEEN_VALUES, regex=False).explode().str.strip()
    return values[values != ""]


def has_few_values(cells: Sequence[str]) -> bool:
    return 1 < _values_in(_plain(cells)).nunique() <= MOST_VALUES_UNASKED


def make_feature(name: str, side: Side, cells: Sequence[str], *, is_number: bool) -> Feature:
    texts = _plain(cells)
    if not texts.any():
        raise UserError(f"The {side} feature '{name}' has no value for any {side} of the interactions.")
    numbers = pd.to_numeric(texts, errors="coerce").replace([np.inf, -np.inf], np.nan)
    are_numbers = numbers[texts != ""].notna().all()
    if is_number and not are_numbers:
        example = texts[numbers.isna() & (texts != "")].iloc[0]
        raise UserError(f"numerical_features: the column '{name}' holds '{example}', which is no number.")
    if is_number:
        return _as_number(side, numbers)
    if are_numbers and numbers.nunique() > MOST_VALUES_UNASKED:
        texts = pd.qcut(numbers, _QUANTILES, labels=False, duplicates="drop").astype(str).mask(numbers.isna(), "")
    return _as_categories(side, texts)


def _as_number(side: Side, numbers: pd.Series) -> Feature:
    """From 0 to 1, with the mean where there is none."""
    scaled = (numbers.fillna(numbers.mean()) - numbers.min()) / ((numbers.max() - numbers.min()) or 1)
    values = torch.tensor(scaled.to_numpy(np.float32))
    return Feature(side=side, kind=Kind.NUMBER, size=2, values=torch.stack([values, torch.ones_like(values)], dim=1))


def _as_categories(side: Side, texts: pd.Series) -> Feature:
    values = _values_in(texts)
    codes, categories = pd.factorize(values, sort=True)
    places = values.groupby(level=0).cumcount().to_numpy()
    table = np.zeros((len(texts), places.max(initial=0) + 1), dtype=np.int64)
    table[values.index, places] = codes + 1
    if table.shape[1] == 1:
        return Feature(side=side, kind=Kind.CATEGORY, size=len(categories) + 1, values=torch.tensor(table[:, 0]))
    return Feature(side=side, kind=Kind.CATEGORIES, size=len(categories) + 1, values=torch.tensor(table))
