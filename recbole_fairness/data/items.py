"""Groups of items with target shares, by a column or by popularity, and the exposure that they get."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import NonNegativeFloat, field_validator
from torch import Tensor

from recbole_fairness.data.atomic import to_numbers
from recbole_fairness.data.attributes import AttributeSpec, group_names, label_texts
from recbole_fairness.data.columns import normal_name
from recbole_fairness.data.tables import read_table
from recbole_fairness.data.values import number_texts
from recbole_fairness.errors import UserError, caution, check_limit, list_names, unknown_name
from recbole_fairness.settings import Effect, Settings

NEAR_ENOUGH = 0.01
"""A share that falls no further below its target counts as met."""


def rank_weights(k: int, device: torch.device) -> Tensor:
    return 1 / torch.arange(2, k + 2, device=device, dtype=torch.float64).log2()


def item_exposure(lists: Tensor, n_items: int) -> Tensor:
    """Each item's share of all rank-weighted exposure. Negative entries are empty places."""
    weights = rank_weights(lists.shape[1], lists.device) * (lists >= 0)
    totals = weights.new_zeros(n_items).index_add_(0, lists.clamp(min=0).flatten(), weights.flatten())
    return totals / totals.sum().clamp(min=1e-300)


@dataclass(frozen=True)
class ItemGroups:
    """An item of several groups divides its exposure evenly among them, so the groups' shares sum to 1."""

    name: str
    groups: tuple[str, ...]
    items: Tensor
    members: Tensor
    """With `items`: a pair for each group of each item."""
    n_items: int
    targets: Tensor

    def to(self, device: torch.device) -> Self:
        return replace(
            self, items=self.items.to(device), members=self.members.to(device), targets=self.targets.to(device)
        )

    @cached_property
    def _parts(self) -> Tensor:
        return 1 / self.items.bincount()[self.items].double()

    def by_group(self, of_items: Tensor) -> Tensor:
        return self.targets.new_zeros(len(self.groups)).index_add_(0, self.members, of_items[self.items] * self._parts)

    def by_item(self, of_groups: Tensor) -> Tensor:
        return self.targets.new_zeros(self.n_items).index_add_(0, self.items, of_groups[self.members] * self._parts)

    def check_reachable(self, k: int) -> None:
        """A group of few items cannot fill its share, even if they head every list."""
        weights = rank_weights(k, self.targets.device)
        for group in (self.targets > 0).nonzero()[:, 0].tolist():
            parts = self._parts[self.members == group].sort(descending=True).values[:k]
            if (most := float(parts @ weights[: len(parts)] / weights.sum())) < self.targets[group] - NEAR_ENOUGH:
                raise UserError(
                    f"The target {self.targets[group]:.3f} of {self.name} '{self.groups[group]}' cannot be met: "
                    f"its items can take at most {most:.3f} of the exposure in lists of {k}. See --item_target."
                )

    def shares(self, lists: Tensor) -> Tensor:
        return self.by_group(item_exposure(lists, self.n_items))


POPULARITY, NO_GROUP = "popularity", "(none)"
_HEAD = 0.2
_ROUNDING = 0.005


class ItemSettings(Settings):
    stage = Effect.AUDIT

    item_attribute: str | None
    """Groups of items, whose exposure is measured: `popularity`, or a column of the items' table."""
    item_target: Literal["equal", "catalogue"] | dict[str, NonNegativeFloat] | None
    """Each group's least share: `equal` (if empty), `catalogue` for its share of the items, or a file `group,share`."""

    @property
    def column(self) -> str:
        """The key of its texts among a population's columns of items, or nothing if it needs none."""
        return "" if self.item_attribute in (None, POPULARITY) else f"groups:{self.item_attribute}"

    def check_needed_by(self, names: Collection[str]) -> None:
        """`names` are the debiasers or metrics that work on groups of items."""
        needing = [*names, "--item_target"] if self.item_target else list(names)
        if self.item_attribute is None and needing:
            raise UserError(f"{needing[0]} needs --item_attribute: popularity, or a column of the items.")

    @field_validator("item_target", mode="before")
    @classmethod
    def _read(cls, value: Any) -> Any:
        """A file is read at once, so that a run stores the targets themselves."""
        if isinstance(value, dict):
            return {str(group): share for group, share in value.items()}
        return (
            _read_targets(Path(value).expanduser())
            if isinstance(value, str) and value not in ("equal", "catalogue")
            else value
        )


def _read_targets(path: Path) -> dict[str, float]:
    if not path.is_file():
        raise UserError("it is equal, catalogue, or a file that exists")

    def is_share(name: str) -> bool:
        return normal_name(name) in ("share", "target", "targetshare")

    table = read_table(path, lambda cells: any(map(is_share, cells)))
    shares = [name for name in table if is_share(name)]
    named = [name for name in table if normal_name(name) == "group"]
    if len(shares) == len(named) == 1 and (unused := table.columns.difference(named + shares)).size:
        caution(f"{path}: not using the columns {list_names(unused)}.")
        table = table[named + shares]
    if len(shares) != 1 or table.shape[1] != 2:
        raise UserError(f"it must have the two columns group and share, but has: {list_names(table.columns)}")
    texts, groups = table.pop(shares[0]), table.iloc[:, 0]
    numbers = to_numbers(number_texts(texts.str.removesuffix("%").str.strip(), str(path)), str(path))
    if groups.duplicated().any() or not (np.isfinite(numbers) & (numbers >= 0)).all():
        raise UserError("it must name each group once, with a number from 0 to 1")
    return dict(zip(groups, (numbers / np.where(texts.str.endswith("%"), 100, 1)).tolist(), strict=True))


def by_popularity(counts: Tensor) -> list[str]:
    ranks = counts.cpu().argsort(descending=True, stable=True).argsort()
    return ["head" if rank < max(1, round(_HEAD * len(counts))) else "tail" for rank in ranks.tolist()]


def item_groups(settings: ItemSettings, column: Sequence[str] | None, popularity: Tensor) -> ItemGroups | None:
    """`column` has a text for each item, with `|` or `;` between its groups. Without it, they go by popularity."""
    name, count = settings.item_attribute, len(popularity)
    if name is None:
        return None
    column = by_popularity(popularity) if column is None else column
    parts = pd.Series([re.split("[|;]", text) for text in column]).explode()
    labels, order, _ = group_names(name, parts, AttributeSpec())
    pairs = pd.DataFrame({"item": parts.index, "group": labels.astype(object)}).dropna().drop_duplicates()
    bare = np.setdiff1d(np.arange(count), pairs["item"])
    groups = [*order, *[NO_GROUP] * bool(len(bare))]
    check_limit("groups", len(groups), f"The item attribute '{name}'")
    if len(groups) < 2:
        raise UserError(f"The item attribute '{name}' needs two groups to compare, but has: {list_names(groups)}.")
    items = torch.tensor(np.append(pairs["item"].to_numpy("int64"), bare))
    members = torch.tensor(np.append(pd.Index(groups).get_indexer(pairs["group"]), np.full(len(bare), len(order))))
    found = ItemGroups(name, tuple(groups), items, members, count, torch.zeros(len(groups), dtype=torch.float64))
    return replace(found, targets=_targets(found, settings.item_target))


def groups_within(
    settings: ItemSettings, column: Sequence[str], catalogue: Sequence[str], notes: list[str]
) -> ItemGroups:
    """The groups of the items that can be shown, with the shares that they have of a larger catalogue as targets."""
    shown, whole = (item_groups(settings, texts, torch.zeros(len(texts))) for texts in (column, catalogue))
    assert shown is not None and whole is not None
    targets = dict(zip(map(str.casefold, whole.groups), whole.targets.tolist(), strict=True))
    own = [targets.pop(name.casefold(), 0) for name in shown.groups]
    if absent := [name for name, target in targets.items() if target]:
        notes.append(f"No candidate is in these groups of {shown.name}, so they get nothing: {list_names(absent)}.")
    return replace(shown, targets=torch.tensor(own, dtype=torch.float64))


def _targets(groups: ItemGroups, target: str | dict[str, float] | None) -> Tensor:
    """Items without a group are owed nothing."""
    named = torch.tensor([name != NO_GROUP for name in groups.groups]).double()
    if not isinstance(target, dict):
        sizes = groups.by_group(torch.ones(groups.n_items)) if target == "catalogue" else named
        return named * sizes / sizes.sum()
    shares, folded = torch.zeros_like(named), [name.casefold() for name in groups.groups]
    names = pd.Series(label_texts(target), dtype=object)
    if (twice := names[names.str.casefold().duplicated()]).size:
        raise UserError(f"--item_target must name each group once, but has '{twice.iloc[0]}' twice, in some spelling.")
    for name, share in zip(names, target.values(), strict=True):
        if name.casefold() not in folded:
            raise unknown_name(f"group of {groups.name} in --item_target:", name, groups.groups)
        shares[folded.index(name.casefold())] = share
    if (total := float(shares.sum())) > 1 + _ROUNDING:
        raise UserError(
            f"The shares of --item_target sum to {total:.3g}, and at most 1 can be reached: {1 / total:.1%} of each. "
            "Write a share as 0.25 or 25%."
        )
    return shares / max(total, 1)
