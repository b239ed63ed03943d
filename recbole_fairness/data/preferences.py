"""A table of who hides what."""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.data.atomic import to_numbers
from recbole_fairness.data.by_id import Gap, id_index
from recbole_fairness.data.columns import matching, normal_name
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.tables import as_text, read_table
from recbole_fairness.data.values import number_texts
from recbole_fairness.errors import UserError, caution, list_names

_LAYOUT = "user_id, hide and, if wanted, strength"


@dataclass(frozen=True, kw_only=True)
class Preferences:
    """An entry for each user who is listed."""

    where: str
    ids: pd.Index
    variants: np.ndarray
    strengths: np.ndarray
    """NaN where the cell is empty."""

    @classmethod
    def read(
        cls, source: str | Path | pd.DataFrame, encoding: str | None, variant_of: Callable[[str | None], Hidden]
    ) -> Self:
        """`variant_of` takes a cell of the column `hide`, or None for an empty one."""
        if isinstance(source, pd.DataFrame):
            table, where = source.reset_index(drop=True).apply(as_text).rename(columns=str), "the preferences"
        else:
            table, where = read_table(Path(source), lambda cells: matching(cells, "user", None), encoding), str(source)
        table = _with_known_columns(table, where)
        variants = {text: variant_of(text or None) for text in table["hide"].unique()}
        strengths = np.full(len(table), np.nan)
        if "strength" in table:
            strengths = to_numbers(number_texts(table["strength"], f"{where}: strength"), where)
        if len(wrong := strengths[(strengths < 0) | (strengths > 1)]):
            raise UserError(f"{where}: the strength must be from 0 to 1, not {wrong[0]}.")
        choices = {"user": table["user"], "variant": table["hide"].map(variants), "strength": strengths}
        rows = pd.DataFrame(choices).drop_duplicates()
        if (twice := rows["user"][rows["user"].duplicated()]).size:
            raise UserError(
                f"{where} has differing rows for the same user: {list_names(twice.unique())}. Write gender,age in one."
            )
        chosen = np.empty(len(rows), dtype=object)  # `np.array` would make plain text of them
        chosen[:] = [variants[text] for text in table["hide"][rows.index]]
        return cls(where=where, ids=id_index(rows["user"]), variants=chosen, strengths=rows["strength"].to_numpy())

    def of(self, ids: pd.Index, variant: Hidden, strength: float = 1) -> "Choices":
        """Users who are not listed get this variant and this strength, as does every empty cell."""
        Gap.of(ids, self.ids, "users", "the input", self.where).check_spelling()
        places, choices = self.ids.get_indexer(ids), Choices.same(len(ids), variant, strength)
        is_listed = places >= 0
        choices.variants[is_listed] = self.variants[places[is_listed]]
        choices.strengths[is_listed] = torch.tensor(
            np.nan_to_num(self.strengths[places[is_listed]], nan=strength)
        ).float()
        return choices


@dataclass(frozen=True)
class Choices:
    """For each of some users, which variant they get and how strongly."""

    variants: np.ndarray
    strengths: Tensor

    @classmethod
    def same(cls, count: int, variant: Hidden, strength: float) -> Self:
        variants = np.empty(count, dtype=object)
        variants.fill(variant)
        return cls(variants, torch.full((count,), float(strength)))

    @property
    def in_effect(self) -> list[Hidden]:
        """A strength of 0 hides nothing."""
        return [
            name if is_on else BASE for name, is_on in zip(self.variants, (self.strengths > 0).tolist(), strict=True)
        ]

    @property
    def strengths_in_effect(self) -> Tensor:
        return self.strengths * torch.from_numpy(self.variants != BASE)

    def hiding(self, attribute: str | None = None) -> Tensor:
        """A mask of those who hide this attribute, or anything."""
        return torch.tensor([attribute in own.attributes if attribute else own != BASE for own in self.in_effect])


def _with_known_columns(table: pd.DataFrame, where: str) -> pd.DataFrame:
    found = list(table.columns)
    table = table.rename(columns=lambda name: "user" if matching([name], "user", None) else normal_name(name))
    # A misspelt strength must not pass for a column that is none of our business.
    unused = [name for name in table.columns if not get_close_matches(name, ["user", "hide", "strength"], cutoff=0.75)]
    if unused:
        caution(f"{where}: not using the columns {list_names(unused)}.")
        table = table.drop(columns=unused)
    if sorted(table.columns) not in (["hide", "user"], ["hide", "strength", "user"]):
        raise UserError(f"{where} must have the columns {_LAYOUT}, but has: {list_names(found)}.")
    return table
