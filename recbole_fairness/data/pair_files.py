"""Tables with a row for each user and item: lists, candidates, seen items and test items."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from recbole_fairness.data.atomic import natural_order, to_numbers
from recbole_fairness.data.by_id import Keep, Pairs, Ranked
from recbole_fairness.data.columns import USUAL_NAMES, matching, normal_name
from recbole_fairness.data.tables import as_text, read_chunks
from recbole_fairness.data.values import number_texts
from recbole_fairness.errors import UserError, check_limit, list_names

Number = Literal["rank", "score"] | None
"""The column that orders a user's items, if one does."""

_LARGEST_SCORE = 1e38
_MOSTLY = 3
_NAMES = {"rank": {"rank", "position", "pos"}, "score": {"score", "prediction", "relevance"}}


def pair_chunks(path: Path, encoding: str | None) -> Iterator[pd.DataFrame]:
    return read_chunks(path, lambda cells: matching(cells, "user", None), encoding)


def read_pairs(path: Path, number: Number, encoding: str | None, notes: list[str], keep: Keep = None) -> Pairs:
    return pairs_of(pair_chunks(path, encoding), number, str(path), notes, keep)


def _named(table: pd.DataFrame, role: str) -> list[str]:
    found = [str(name) for name in table.columns if normal_name(str(name)) in (USUAL_NAMES | _NAMES)[role]]
    return [name for name in found if normal_name(name) in (role, f"{role}id")] or found


def column_of(table: pd.DataFrame, role: str, where: str) -> pd.Series:
    names, found = [str(name) for name in table.columns], _named(table, role)
    if len(found) != 1:
        wanted = role if role in _NAMES else f"{role}_id"
        raise UserError(f"{where} needs exactly one column {wanted}, but has: {list_names(names)}.")
    return table.iloc[:, names.index(found[0])]


def numbers_in(column: pd.Series, where: str) -> np.ndarray:
    """Anything that is no number becomes NaN, for the caller to refuse by its row."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    texts = as_text(column).str.replace("\N{MINUS SIGN}", "-", regex=False)
    with contextlib.suppress(UserError):
        return to_numbers(texts, where)
    readable = pd.to_numeric(texts.str.replace(",", ".").astype(object), errors="coerce").notna()
    return to_numbers(number_texts(texts.where(readable, ""), where), where)


def pairs_of(chunks: Iterable[pd.DataFrame], number: Number, where: str, notes: list[str], keep: Keep = None) -> Pairs:
    """Also with `keep`, `item_ids` has the items of all users."""
    known: dict[str, dict[str, int]] = {"user": {}, "item": {}}
    parts, dropped, padding = list[list[np.ndarray]](), 0, 0
    for table in chunks:
        ids = {role: as_text(column_of(table, role, where)) for role in known}
        whole = ((ids["user"] != "") & (ids["item"] != "") & (ids["user"] != ids["user"].name)).to_numpy(bool)
        dropped += int((~whole).sum())
        table, ids = table[whole], {role: column[whole] for role, column in ids.items()}
        numbers = _standard_scores(table, ids["user"], number, where) if number else np.zeros(len(table), np.float32)
        is_real = ~_is_padding(ids["item"], numbers, number)
        padding += int((~is_real).sum())
        items, users, numbers = _numbered(ids["item"][is_real], known["item"]), ids["user"][is_real], numbers[is_real]
        kept = _kept(users, keep)
        parts.append([_numbered(users[kept], known["user"]), items[kept], numbers[kept]])
        for role, met in known.items():
            check_limit(f"{role}s", len(met), where)
    if padding:
        notes.append(f"{padding:,} rows of {where} only fill up a list, as faiss's item -1 does, and are left out.")
    if not known["user"]:
        raise UserError(f"{where} has no row with both a user and an item.")
    if dropped:
        notes.append(f"{dropped:,} rows of {where} lack a user or an item, or repeat the header, and are left out.")
    users, items, numbers = map(np.concatenate, zip(*parts, strict=True))
    names = [pd.Index(list(own), dtype=object) for own in known.values()]
    by_user, by_item = (natural_order(own.to_numpy()) for own in names)
    users, items = by_user.argsort().astype(np.int32)[users], by_item.argsort().astype(np.int32)[items]
    shown = numbers > -np.inf
    return Pairs(names[0][by_user], names[1][by_item], users[shown], items[shown], numbers[shown], where)


def _standard_scores(table: pd.DataFrame, users: pd.Series, number: Number, where: str) -> np.ndarray:
    """A number for each row, of which more is better. Lists without ranks go by their scores."""
    has_ranks = bool(_named(table, "rank"))
    role = "rank" if number == "rank" and (has_ranks or not _named(table, "score")) else "score"
    numbers = numbers_in(column_of(table, role, where), f"The {role} of {where}")
    if len(wrong := np.flatnonzero(~(np.isfinite(numbers) | np.isneginf(numbers) & (role == "score")))):
        row, user = table.index[wrong[0]] + 1, users.iloc[wrong[0]]
        raise UserError(f"{where}: the {role} in row {row} (user {user}) is no number.")
    if role == "score" and len(_named(table, "rank")) == 1:
        _check_scores_fall(pd.factorize(users)[0], numbers_in(column_of(table, "rank", where), where), numbers, where)
    return -numbers if role == "rank" else numbers


def _check_scores_fall(users: np.ndarray, ranks: np.ndarray, scores: np.ndarray, where: str) -> None:
    order = np.lexsort([ranks, users])
    users, ranks, scores = users[order], ranks[order], scores[order]
    follows = (users[1:] == users[:-1]) & (ranks[1:] > ranks[:-1])
    rises, falls = (scores[1:] > scores[:-1])[follows].sum(), (scores[1:] < scores[:-1])[follows].sum()
    if rises > _MOSTLY * falls + 1:
        raise UserError(
            f"{where}: rank and score disagree, since the score rises down the lists. A higher score must be better, "
            "so negate distances. If the scores are right, drop the column of ranks."
        )


def _is_padding(items: pd.Series, numbers: np.ndarray, number: Number) -> np.ndarray:
    """faiss fills a short list with the item -1, at the largest score or the smallest. A list shows only the item."""
    has_no_score = np.isfinite(numbers) & (np.abs(numbers) > _LARGEST_SCORE)
    return has_no_score | ((items == "-1").to_numpy(bool) & (number == "rank"))


def _kept(users: pd.Series, keep: Keep) -> np.ndarray:
    codes, distinct = pd.factorize(users)
    return keep(pd.Index(distinct, dtype=object))[codes] if keep else np.ones(len(users), bool)


def _numbered(ids: pd.Series, known: dict[str, int]) -> np.ndarray:
    codes, distinct = pd.factorize(ids)
    return np.array([known.setdefault(name, len(known)) for name in distinct], np.int32)[codes]


def read_lists(path: Path, encoding: str | None, notes: list[str], keep: Keep = None) -> Ranked:
    lists = read_pairs(path, "rank", encoding, notes, keep).ranked(notes)
    shared = ((lists.scores[:, 1:] == lists.scores[:, :-1]) & (lists.items[:, 1:] >= 0)).any(dim=1).numpy()
    if shared.any():
        notes.append(f"{shared.sum():,} users of {path} have two items at one rank; those go by their ids.")
    return lists
