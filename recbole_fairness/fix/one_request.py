"""A fix on one user's vector or candidates, as a live service calls it: no labels, no ids of users, and no tables."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.data.arrays import pairs_in
from recbole_fairness.data.by_id import Gap, id_index
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.errors import UserError, caution
from recbole_fairness.fix.account import account_of
from recbole_fairness.fix.chain import NEW_USER, Rows
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.serving import (
    UNMET_ITEM,
    check_history,
    check_serves_anyone,
    check_takes_candidates,
    check_takes_vectors,
    move_anyone,
    rescore_anyone,
)
from recbole_fairness.methods.base import Target

_PADDING = "-1"


class OneRequest:
    """It changes nothing of its own in a call, so threads may share it."""

    def __init__(self, fix: FittedFix) -> None:
        check_serves_anyone(fix, "One user's request")
        self.fix = fix

    @cached_property
    def accounts(self) -> dict[Target, list[str]]:
        anyone = Rows(segments=torch.tensor([UNKNOWN]), users=torch.tensor([NEW_USER]))
        return {target: account_of(self.fix.chain.outcomes(anyone, target).counts()) for target in Target}

    @cached_property
    def _item_numbers(self) -> dict[Any, int]:
        return _numbering(self.fix.facts.item_ids)

    @cached_property
    def _history_numbers(self) -> dict[Any, int]:
        return _numbering(self.fix.facts.history_ids)

    def vector(self, vector: np.ndarray, seen: Any) -> np.ndarray:
        fix = self.fix
        check_takes_vectors(fix, len(vector))
        check_history(fix, has_history=seen is not None)
        if not np.isfinite(vector).all():
            raise UserError("The vector holds NaN or infinity.")
        history = None if seen is None else _numbers_of(_seen_ids(seen), self._history_numbers)
        with torch.inference_mode():
            return move_anyone(fix, torch.tensor(vector[None]), history)[0].numpy()

    def scores(self, scores: np.ndarray, items: Iterable[Any], seen: Any) -> np.ndarray:
        """New scores in the places of the old. Seen items, and faiss's padding, get minus infinity."""
        fix = self.fix
        check_takes_candidates(fix)
        item_ids, seen_ids = _plain_ids(items), _seen_ids(seen)
        _check_candidates(scores, item_ids)
        if not item_ids:
            return scores
        numbers = [self._item_numbers.get(item, UNMET_ITEM) for item in item_ids]
        if UNMET_ITEM in numbers or len(set(numbers)) < len(numbers):
            scores = _checked_by_text(scores, item_ids, numbers, seen_ids)
        if fix.chain.hides and 2 * len(scores) < fix.facts.candidates:  # the same words each time, for filters
            caution(
                f"A user has fewer than half of the {fix.facts.candidates} candidates that the fit was audited with."
            )
        inputs = torch.tensor([numbers]), torch.from_numpy(scores.astype(np.float32)[None])
        with torch.inference_mode():
            return rescore_anyone(fix, *inputs, _numbers_of(seen_ids, self._item_numbers))[0].numpy()


def _numbering(ids: Sequence[str]) -> dict[Any, int]:
    """Ids are text. One that spells a whole number is also found as that number, which spares converting it."""
    by_text: dict[Any, int] = {item: number for number, item in enumerate(ids)}
    return by_text | {int(item): number for item, number in by_text.items() if _spells_its_number(item)}


def _numbers_of(seen_ids: Sequence[Any], numbering: dict[Any, int]) -> Tensor:
    """One row, with each known item once."""
    known = set(map(numbering.get, seen_ids))
    known.discard(None)
    if seen_ids and not known:
        Gap.of(
            id_index(seen_ids).unique(), id_index(numbering).unique(), "items", "the history", "the fit"
        ).check_spelling()
    return torch.from_numpy(np.sort(np.fromiter(known, np.int64, len(known)))[None])


def _check_candidates(scores: np.ndarray, item_ids: list[str | int]) -> None:
    if len(item_ids) != len(scores):
        raise UserError(f"There must be one item for each score, but there are {len(item_ids)} and {len(scores)}.")
    if not (scores < np.inf).all():
        raise UserError("The scores must be numbers or minus infinity.")


def _checked_by_text(
    scores: np.ndarray, item_ids: list[str | int], numbers: list[int], seen_ids: list[str | int]
) -> np.ndarray:
    """The slow way, for items that the fit's numbers do not tell apart. Seen ones get minus infinity."""
    texts = [str(item) for item in item_ids]
    left_out = set(map(str, seen_ids)) | {_PADDING}
    real = [(text, number) for text, number in zip(texts, numbers, strict=True) if text != _PADDING]
    for text, count in Counter(text for text, _ in real).most_common(1):
        if count > 1:
            raise UserError(f"'{text}' is among the items twice.")
    unmet = [text for text, number in real if number == UNMET_ITEM]
    if 2 * len(unmet) > len(real):
        raise UserError(
            f"Most of these items, such as '{unmet[0]}', are not in the fit. Ids are compared as text, so 007, 7 and "
            "7.0 differ."
        )
    return np.where([text in left_out for text in texts], -np.inf, scores)


def _spells_its_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and str(int(text)) == text


def _plain_ids(ids: Any) -> list[str | int]:
    if isinstance(ids, str):
        return [ids]
    values = ids.tolist() if hasattr(ids, "tolist") else ids
    values = list(values)
    if set(map(type, values)) <= {int, str}:
        return values
    return [int(own) if isinstance(own, float | np.floating) and own.is_integer() else str(own) for own in values]


def _seen_ids(seen: Any) -> list[str | int]:
    """A list of ids or, as for many users, a table or a matrix."""
    if seen is None:
        return []
    if isinstance(seen, pd.DataFrame) or getattr(seen, "ndim", 1) == 2:
        pairs = pairs_in(seen, "seen items", [])
        if len(pairs.ids) > 1:
            raise UserError(f"The seen items are those of {len(pairs.ids):,} users, and the request is of one.")
        return _plain_ids(pairs.item_ids[pairs.items])
    return _plain_ids(seen)
