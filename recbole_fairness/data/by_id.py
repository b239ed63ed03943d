"""Another system's vectors and candidates under its own ids, and how well two sets of ids meet."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.data.atomic import natural_order
from recbole_fairness.data.columns import matching
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.scoring import NO_ITEM, best_first
from recbole_fairness.data.tables import TEXT, as_text
from recbole_fairness.errors import UserError, check_limit, for_example, list_names

Keep = Callable[[pd.Index], np.ndarray] | None
"""For a sample: from users' ids to a mask of those who are in it."""


def id_index(ids: Iterable[object]) -> pd.Index:
    """Ids as text. Whole numbers that a table has turned into floats come back as they were."""
    column = ids if isinstance(ids, pd.Series | pd.Index | np.ndarray) else list(ids)
    return pd.Index(as_text(pd.Series(column).infer_objects()).to_numpy(object), dtype=object)


def hashes_of(ids: pd.Index | pd.Series) -> np.ndarray:
    """64 bits of each id. They are no secret."""
    return pd.util.hash_array(ids.to_numpy(object), categorize=False)


def loosely(ids: pd.Index) -> pd.Series:
    texts = pd.Series(ids, dtype=TEXT).str.normalize("NFKC").str.lower()
    return texts.str.replace(r"^0*(\d+?)(\.0+)?$", r"\1", regex=True)


@dataclass(frozen=True)
class Gap:
    """The ids of one file that another lacks."""

    missing: pd.Index
    respelt: pd.Index
    """Those of them that the other has in another spelling, such as 7 for 007."""
    total: int
    words: tuple[str, str, str]

    @classmethod
    def of(cls, ids: pd.Index, others: pd.Index, whom: str, own: object, other: object) -> Self:
        missing = ids[others.get_indexer(ids) < 0]
        respelt = missing[loosely(missing).isin(loosely(others)).to_numpy(bool)] if len(missing) else missing
        return cls(missing, respelt, len(ids), (whom, str(own), str(other)))

    def said(self, result: str) -> str:
        whom, own, other = self.words
        sentences = [f"{len(self.missing):,} of the {self.total:,} {whom} of {own} are not in {other}."]
        if len(self.respelt):
            sentences.append(
                f"{len(self.respelt):,} of them are there in another spelling: ids are compared as text, so 007, 7 "
                "and 7.0 differ."
            )
        return " ".join([*sentences, result]).strip() + for_example(self.respelt if len(self.respelt) else self.missing)

    @property
    def is_most(self) -> bool:
        return 2 * len(self.missing) > self.total

    def check_spelling(self) -> None:
        """For files that need not cover each other. More near misses than matches show a failed join."""
        if len(self.respelt) > self.total - len(self.missing):
            raise UserError(self.said(""))

    def notes(self, result: str) -> list[str]:
        return [self.said(result)] if len(self.missing) else []

    def checked(self, result: str, remedy: str = "") -> list[str]:
        if self.is_most:
            raise UserError(self.said(f"A join that loses most {self.words[0]} is refused. {remedy}"))
        return self.notes(result)


@dataclass(frozen=True)
class Vectors:
    ids: pd.Index
    values: Tensor
    columns: list[str] = field(default_factory=list, kw_only=True)
    """From a table: one for each dimension, or a single one that holds them all."""

    def of(self, rows: np.ndarray) -> "Vectors":
        return Vectors(self.ids[rows], self.values[torch.from_numpy(rows)], columns=self.columns)

    def check_columns(self, others: list[str], whose: str) -> None:
        """Dimensions go by their place, so the same names in another order would be a silent mix-up."""
        if self.columns != others and sorted(self.columns) == sorted(others):
            raise UserError(
                f"The vectors' columns ({list_names(self.columns[:3])}, ...) are in another order than {whose} "
                f"({list_names(others[:3])}, ...)."
            )

    def check_holds_none_of(self, label_columns: Iterable[str], where: object) -> None:
        for column in label_columns:
            if found := matching(self.columns, "user", column):
                raise UserError(
                    f"The column '{found[0]}' of {where} would be a dimension. Keep only the id and the vector."
                )

    def about_odd_columns(self, where: object) -> list[str]:
        """A warning for the few columns, such as `age`, that are not numbered as the others are."""
        stems = pd.Series(self.columns, dtype=object).str.replace(r"\d+", "#", regex=True)
        usual = stems.mode().max()
        odd = [name for name, stem in zip(self.columns, stems, strict=True) if stem != usual]
        if not odd or "#" not in usual or 2 * len(odd) >= len(self.columns):
            return []
        return [f"These columns of {where} are taken as dimensions, though named unlike the rest: {list_names(odd)}."]

    def in_order(self, where: object, notes: list[str]) -> "Vectors":
        """Each id once, in an order that does not depend on the file's."""
        notes += self.about_odd_columns(where)
        repeated = np.flatnonzero(self.ids.duplicated())
        first = np.flatnonzero(~self.ids.duplicated())
        if len(repeated):
            originals = first[self.ids[first].get_indexer(self.ids[repeated])]
            differ = (self.values[repeated] != self.values[originals]).any(dim=1).numpy()
            if len(torn := self.ids[repeated[differ]].unique()):
                raise UserError(f"{where} repeats {len(torn):,} ids with differing vectors.{for_example(torn)}")
            notes.append(
                f"{len(repeated):,} rows of {where} repeat another, and count once.{for_example(self.ids[repeated])}"
            )
        return self.of(first[natural_order(self.ids[first].to_numpy())])


@dataclass(frozen=True)
class Ranked:
    """For each user, their items best first; NO_ITEM fills the rest of the row."""

    ids: pd.Index
    item_ids: pd.Index
    items: Tensor
    scores: Tensor

    def of(self, rows: np.ndarray) -> Self:
        return replace(self, ids=self.ids[rows], items=self.items[rows], scores=self.scores[rows])

    def without(self, seen: "Pairs") -> Self:
        Gap.of(self.ids, seen.ids, "users", "the candidates", seen.where).check_spelling()
        Gap.of(self.item_ids, seen.item_ids, "items", "the candidates", seen.where).check_spelling()
        own = seen.among(self.ids, self.item_ids)
        chunks = torch.arange(len(self.ids)).split(1 + 4_000_000 // self.items.shape[1])
        dropped = torch.cat([own.contains(users, self.items[users]) for users in chunks])
        items, scores = best_first(self.items, self.scores.masked_fill(dropped, -torch.inf))
        return replace(self, items=items, scores=scores)


@dataclass(frozen=True)
class Pairs:
    """Rows of a user, an item and perhaps a number, with users and items numbered in natural order."""

    ids: pd.Index
    item_ids: pd.Index
    users: np.ndarray
    items: np.ndarray
    numbers: np.ndarray
    where: str

    @classmethod
    def none(cls) -> Self:
        no_ids, nothing = id_index([]), np.zeros(0, np.int32)
        return cls(no_ids, no_ids, nothing, nothing, nothing, "")

    def ids_after(self, item_ids: pd.Index) -> pd.Index:
        """These ids, and then those of its own items that they lack."""
        return item_ids.append(self.item_ids.difference(item_ids, sort=False))

    def among(self, ids: pd.Index, item_ids: pd.Index) -> Interactions:
        """In another numbering. Users and items that it lacks are left out."""
        users, items = ids.get_indexer(self.ids)[self.users], item_ids.get_indexer(self.item_ids)[self.items]
        kept = (users >= 0) & (items >= 0)
        return Interactions.of(torch.from_numpy(users[kept]), torch.from_numpy(items[kept]), len(ids), len(item_ids))

    def ranked(self, notes: list[str]) -> Ranked:
        """By falling number, and then by item."""
        order = np.lexsort([self.items, -self.numbers, self.users])
        users, items, numbers = self.users[order], self.items[order], self.numbers[order]
        again = pd.Index(users.astype(np.int64) * len(self.item_ids) + items).duplicated()
        if again.any():
            whose = for_example(self.ids[np.unique(users[again])])
            notes.append(f"{again.sum():,} rows of {self.where} repeat a user's item, and the best counts.{whose}")
            users, items, numbers = users[~again], items[~again], numbers[~again]
        counts = np.bincount(users, minlength=len(self.ids))
        check_limit("rows", len(counts) * int(counts.max()), f"With every list as long as its longest, {self.where}")
        filled = torch.arange(counts.max()) < torch.from_numpy(counts)[:, None]
        return Ranked(
            self.ids,
            self.item_ids,
            torch.full(filled.shape, NO_ITEM).masked_scatter_(filled, torch.from_numpy(items).long()),
            torch.full(filled.shape, -torch.inf).masked_scatter_(filled, torch.from_numpy(numbers).float()),
        )
