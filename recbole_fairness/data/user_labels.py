"""A table of users' labels, joined by id, and read alike when a fix is fitted and when it is applied."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.data.attributes import POOLED, AttributeSpec, group_names, make_attribute, with_quantiles
from recbole_fairness.data.by_id import Keep, hashes_of, id_index
from recbole_fairness.data.columns import id_columns, matching
from recbole_fairness.data.groups import ENOUGH_TO_JUDGE, UNKNOWN, Attribute
from recbole_fairness.data.known import usual_spec
from recbole_fairness.data.parquet_folders import parts_of
from recbole_fairness.data.table_import import constant_columns
from recbole_fairness.data.tables import as_text, read_table
from recbole_fairness.errors import LIMITS, UserError, check_limit, list_names, unknown_name
from recbole_fairness.settings import Record


@dataclass(frozen=True)
class UserTable:
    values: pd.DataFrame
    """By id, with a column of text for each attribute."""
    where: str

    @classmethod
    def read(cls, path: Path, columns: dict[str, str], encoding: str | None, notes: list[str]) -> Self:
        table = read_table(path, partial(id_columns, "user"), encoding)
        return cls.of(table, columns, str(path), notes)

    @classmethod
    def of(cls, table: pd.DataFrame, columns: dict[str, str], where: str, notes: list[str], role: str = "user") -> Self:
        """`columns` has the column of each attribute. A user with two different labels has none."""
        names = list((table := table.rename(columns=str)).columns)
        keys = id_columns(role, names)
        if len(keys) != 1:
            raise UserError(f"{where} needs exactly one column {role}_id, but has: {list_names(names)}.")
        for column in columns.values():
            if len(matching(names, "user", column)) != 1:
                raise UserError(f"{where}: {unknown_name('attribute', column, names)}")
        ids = as_text(table[keys[0]]).rename(":id")
        values = pd.DataFrame({name: as_text(table[matching(names, "user", own)[0]]) for name, own in columns.items()})
        if nameless := int((~(named := (ids != "") & (ids != keys[0]))).sum()):
            notes.append(f"{nameless:,} rows of {where} have no id or repeat the header, and are left out.")
        values, ids = values[named], ids[named]
        check_limit(f"{role}s", ids.nunique(), where)
        if ids.is_unique:
            return cls(values.set_axis(id_index(ids)), where)
        notes.append(f"{ids.duplicated().sum():,} rows of {where} repeat an id.")
        single = constant_columns(values, ids, notes, f"{role}s", all_of_them=True)
        return cls(single.set_axis(id_index(single.pop(":id"))), where)

    def sample(self, most: int) -> Keep:
        """About this many of the listed users, and some of every value. Unlisted users get the same chance."""
        hashes = pd.Series(hashes_of(self.values.index), self.values.index).sort_values()
        if len(hashes) <= most:
            return None
        firsts = [
            hashes.groupby(column).head(ENOUGH_TO_JUDGE)
            for _, column in self.values.items()
            if column.nunique() <= LIMITS["groups"]
        ]
        of_rare_values, last = np.concatenate([hashes[:0], *firsts]), hashes.iloc[most - 1]

        def keep(ids: pd.Index) -> np.ndarray:
            own = hashes_of(ids)
            return (own <= last) | np.isin(own, of_rare_values)

        return keep

    def column(self, name: str, ids: pd.Index) -> pd.Series:
        return self.values[name].reindex(ids, fill_value="")


class Labelling(Record):
    """How one attribute's values became groups."""

    spec: AttributeSpec
    groups: list[str]
    codes: dict[str, int]
    """By the group's name before any pooling, in lower case."""
    others: int | None = None
    """The group of every name that `codes` lacks, where the pooled names are not known."""

    @classmethod
    def of_run(cls, attribute: Attribute, spec: AttributeSpec) -> Self:
        """A run keeps each user's group, and not the value that it was made from."""
        if attribute.values is not None:
            spec = with_quantiles(attribute.name, attribute.values.tolist(), spec)
        groups = list(attribute.groups)
        codes = {group.casefold(): code for code, group in enumerate(groups)}
        return cls(spec=spec, groups=groups, codes=codes, others=codes.get(POOLED))

    @classmethod
    def fit(
        cls, name: str, values: pd.Series, spec: AttributeSpec | None, least: int, notes: list[str]
    ) -> tuple[Self, Attribute]:
        spec = with_quantiles(name, values, spec or AttributeSpec.pick(usual_spec(name, values)))
        attribute, remarks = make_attribute(name, values, spec, least)
        notes += remarks
        names = group_names(name, values, spec)[0].dropna()
        codes = dict(zip(names.str.casefold(), attribute.codes[names.index.to_numpy()].tolist(), strict=True))
        return cls(spec=spec, groups=list(attribute.groups), codes=codes), attribute

    def apply(self, values: Iterable[object]) -> tuple[Tensor, set[str]]:
        """Each value's group or UNKNOWN, and the names that the fit never met."""
        names = group_names("", values, self.spec)[0].astype(object)
        codes = names.map(lambda name: self.codes.get(name.casefold(), self.others), na_action="ignore").astype(float)
        return torch.tensor(codes.fillna(UNKNOWN).to_numpy("int64")), set(names[names.notna() & codes.isna()])


def about_labels_in_paths(folder: Path | None, labellings: Mapping[str, Labelling]) -> list[str]:
    """A sentence for each attribute by which a folder's parts are sorted, going by their names."""
    paths = (
        [part.relative_to(folder).with_suffix("") for part in parts_of(folder)] if folder and folder.is_dir() else []
    )
    words = {unquote(word).casefold() for path in paths for level in path.parts for word in level.split("=")}
    sorted_by = []
    for name, labelling in labellings.items():
        groups = {group.casefold() for group in labelling.groups if not group.isdigit()}
        if words & {name.casefold(), (labelling.spec.column or name).casefold()} or len(words & groups) > 1:
            sorted_by.append(name)
    return [
        f"{folder} is partitioned by {name}, so its names give every label away. Mix the groups." for name in sorted_by
    ]
