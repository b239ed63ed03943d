"""From the raw values of a user column to groups."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
import pandas as pd
import torch
from pydantic import BeforeValidator, Field, model_validator

from recbole_fairness.data.atomic import natural_order
from recbole_fairness.data.groups import SMALLEST_GROUP, UNKNOWN, Attribute
from recbole_fairness.errors import UserError, check_limit, list_names
from recbole_fairness.settings import Effect, Names, Settings

_QUANTILES = 8
POOLED = "(other)"
NO_VALUE = ("", "nan", "null", "n/a", "#n/a", "?", "-", "unknown")
"""Spellings of an empty cell. `NA` and `none` are not among them: they name a country and an occupation."""


class AttributeSpec(Settings):
    column: str | None = None
    """The column of the `.user` file. Empty: the attribute's name."""
    bins: list[float] | None = None
    """Rising cut points that make a number into groups. A value on a cut point goes to the upper group."""
    labels: list[Annotated[str, BeforeValidator(str)]] | None = None
    """Names for the bins, one more than there are cut points."""
    range: tuple[float, float] | None = None
    """The least and the greatest valid number. Values outside are unknown."""
    unknown: list[str | int | float] = Field(default_factory=list)
    """Further values that mean unknown."""
    continuous: bool = False
    """Whether the number itself is audited, by regression, and erased by `leace`. All else takes eight quantiles."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.bins is not None and (not self.bins or self.bins != sorted(set(self.bins))):
            raise ValueError("bins must be one or more rising numbers")
        if self.labels is not None and not len(set(self.labels)) == len(self.labels) == len(self.bins or []) + 1:
            raise ValueError("labels must be distinct, and one more than the cut points in bins")
        if self.range is not None and self.range[0] > self.range[1]:
            raise ValueError("range must be [least, greatest]")
        return self


class AttributeSettings(Settings):
    stage = Effect.LABELS

    attribute: Annotated[Names, Effect.CHOICE] = Field(min_length=1, max_length=8)
    """The attributes to hide. With several, one debiaser is fitted for each and one for all together."""
    audit_attribute: Annotated[Names | None, Effect.CHOICE]
    """Attributes to audit besides the hidden ones. Empty: all that `attributes` lists, with fewer attacks."""
    attributes: dict[str, AttributeSpec | None]
    """How each attribute is made from the `.user` file."""
    min_group_size: int = Field(ge=0)
    """If several categories have fewer users than this, they are pooled as `(other)`. Bins never are."""
    title_column: str | None
    """The column of the `.item` file that holds titles. Empty: one with a usual name."""

    @model_validator(mode="after")
    def _usable_as_variants(self) -> Self:
        for name in self.attribute:
            if name in ("base", "none") or "+" in name:
                raise ValueError(f"'{name}' cannot name an attribute; give it another with attributes.NAME.column")
        return self

    def audited(self) -> list[str]:
        others = list(self.attributes) if self.audit_attribute is None else self.audit_attribute
        return list(dict.fromkeys([*self.attribute, *others]))

    @property
    def only_audited(self) -> list[str]:
        return [name for name in self.audited() if name not in self.attribute]

    @property
    def unasked(self) -> list[str]:
        """Those that are audited though no one named them."""
        return self.only_audited if self.audit_attribute is None else []

    def specs(self, names: Sequence[str]) -> dict[str, AttributeSpec]:
        return {name: self.attributes.get(name) or AttributeSpec() for name in names}


def label_texts(values: Iterable[object]) -> pd.Series:
    """One spelling for each label: single spaces, composed accents, and `1` for `1.0`. No value is empty text."""
    codes, distinct = pd.factorize(pd.Series(list(values), dtype=object).map(str, na_action="ignore"))
    texts = (unicodedata.normalize("NFC", " ".join(text.split())) for text in distinct)
    return pd.Series(np.array([*(re.sub(r"^(-?\d+)\.0+$", r"\1", text) for text in texts), ""], dtype=object)[codes])


def _numbers(texts: pd.Series) -> pd.Series:
    return pd.to_numeric(texts.str.replace(",", "."), errors="coerce")


def with_quantiles(name: str, values: Iterable[object], spec: AttributeSpec) -> AttributeSpec:
    """A continuous attribute's groups are its quantiles, whatever bins a data set gives it."""
    if not spec.continuous:
        return spec
    known = group_names(name, values, spec.model_copy(update={"bins": [0], "labels": None}))[0].notna()
    if not known.any():
        raise UserError(f"The attribute '{name}' is continuous, but holds no number.")
    cuts = np.quantile(_numbers(label_texts(values))[known], np.arange(1, _QUANTILES) / _QUANTILES, method="higher")
    return spec.model_copy(update={"bins": np.unique(cuts).astype(float).tolist(), "labels": None})


def group_names(name: str, values: Iterable[object], spec: AttributeSpec) -> tuple[pd.Series, list[str], list[str]]:
    """Each value's group or NaN, the groups in order, and notes on what was unreadable."""
    texts = label_texts(values)
    texts = texts.mask(texts.str.casefold().isin([*NO_VALUE, *map(str.casefold, label_texts(spec.unknown))]))
    if texts.isna().all():
        return texts, [], []
    notes = []
    if spec.bins is not None or spec.range is not None:
        numbers = _numbers(texts)
        valid = numbers.between(*spec.range) if spec.range else np.isfinite(numbers)
        if (rejected := texts.notna() & ~valid).any():
            notes.append(
                f"{name}: {rejected.sum():,} values are no numbers or out of range, and count as unknown "
                f"({list_names(texts[rejected].unique()[:5])})."
            )
        texts = texts.where(valid)
    if spec.bins is not None:
        order = spec.labels or _bin_names(spec.bins)
        labels = pd.Series(np.array(order, dtype=object)[np.digitize(numbers, spec.bins)]).where(valid)
    else:
        # Each group takes its commonest spelling.
        spellings = texts.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
        labels = texts.str.casefold().map({str(s).casefold(): s for s in reversed(spellings)})
        distinct = labels.dropna().unique()
        order = list(distinct[natural_order(distinct)])
    return labels, order, notes


def make_attribute(
    name: str, values: Iterable[object], spec: AttributeSpec, min_group_size: int
) -> tuple[Attribute, list[str]]:
    """Group `values`, one for each user. Also returns notes on what was pooled or unreadable."""
    labels, order, notes = group_names(name, values, spec := with_quantiles(name, values, spec))
    sizes = labels.value_counts()
    if len(sizes) > 1 and sizes.max() == 1:
        raise UserError(
            f"The attribute '{name}' has as many groups as users, so there is nothing for a group to share. "
            f"If it is a number, set attributes.{name}.continuous or attributes.{name}.bins."
        )
    rare = [group for group in order if 0 < sizes.get(group, 0) < min_group_size]
    if (
        1 < len(rare) < len(sizes) and spec.bins is None
    ):  # bins are the user's own choice, and the ends of a scale are no group
        labels = labels.mask(labels.isin(rare), POOLED)
        order = [group for group in order if group != POOLED] + [POOLED]
        notes.append(
            f"{name}: {len(rare)} groups of fewer than {min_group_size} users are pooled as '{POOLED}': "
            f"{list_names(rare)}."
        )
    sizes = labels.value_counts()
    if (sizes >= SMALLEST_GROUP).sum() < 2:
        raise UserError(
            f"The attribute '{name}' needs two groups of at least {SMALLEST_GROUP} users to compare, but has: "
            f"{list_names(f'{group} ({size})' for group, size in sizes.items())}. "
            f"See attributes.{name}.bins and min_group_size."
        )
    check_limit("groups", len(sizes), f"The attribute '{name}'")
    groups = tuple(group for group in order if group in sizes)
    codes = labels.map({group: code for code, group in enumerate(groups)}).astype(float).fillna(UNKNOWN)
    numbers = (
        torch.tensor(_numbers(label_texts(values)).where(labels.notna()).to_numpy(float)) if spec.continuous else None
    )
    return Attribute(name, groups, torch.tensor(codes.to_numpy(np.int64)), numbers), notes


def _bin_names(cuts: list[float]) -> list[str]:
    return [f"<{cuts[0]:g}", *(f"{low:g} to <{high:g}" for low, high in pairwise(cuts)), f"{cuts[-1]:g}+"]
