"""A fix on one user's vector or candidates, as a live service calls it: no labels, no ids of users, and no tables."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from recbole_fairness.data.arrays import pairs_in
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.errors import UserError, caution
from recbole_fairness.fix.account import account_of
from recbole_fairness.fix.fitted import UNMET_ITEM, FittedFix
from recbole_fairness.fix.rows import NEW_USER, Rows
from recbole_fairness.methods.base import Target


class OneRequest:
    """It changes nothing of its own in a call, so threads may share it."""

    def __init__(self, fix: FittedFix) -> None:
        fix.check_serves_anyone("One user's request")
        self.fix = fix

    @cached_property
    def accounts(self) -> dict[Target, list[str]]:
        anyone = Rows(segments=torch.tensor([UNKNOWN]), users=torch.tensor([NEW_USER]))
        return {target: account_of(self.fix.chain.outcomes(anyone, target).counts()) for target in Target}

    @cached_property
    def _numbers(self) -> dict[str | int, int]:
        """Ids are text. One that spells a whole number is also found as that number, which spares converting it."""
        by_text = {item: number for number, item in enumerate(self.fix.facts.item_ids)}
        by_value = {int(item): number for item, number in by_text.items() if _spells_its_number(item)}
        return {**by_text, **by_value}  # type: ignore[dict-item]

    def vector(self, vector: np.ndarray) -> np.ndarray:
        self.fix.check_takes_vectors(len(vector))
        if not np.isfinite(vector).all():
            raise UserError("The vector holds NaN or infinity.")
        self._warn(self.fix.facts.rises.get("vectors", []))
        with torch.inference_mode():
            return self.fix.move_anyone(torch.tensor(vector[None]))[0].numpy()

    def scores(self, scores: np.ndarray, items: Iterable[Any], seen: Iterable[Any] | None) -> np.ndarray:
        """New scores in the places of the old. Seen items get minus infinity."""
        fix = self.fix
        fix.check_takes_candidates()
        item_ids, seen_ids = _plain_ids(items), _seen_ids(seen)
        _check_candidates(scores, item_ids)
        if not item_ids:
            return scores
        numbers = [self._numbers.get(item, UNMET_ITEM) for item in item_ids]
        if UNMET_ITEM in numbers or len(set(numbers)) < len(numbers):
            scores = _checked_by_text(scores, item_ids, numbers, seen_ids)
        history = sorted({self._numbers[item] for item in seen_ids if item in self._numbers})
        self._warn(fix.facts.rises.get("lists", []) + self._shortfalls(len(scores), has_history=seen is not None))
        inputs = np.array(numbers), scores.astype(np.float32), np.array(history, dtype=np.int64)
        with torch.inference_mode():
            return fix.rescore_anyone(*(torch.from_numpy(own[None]) for own in inputs))[0].numpy()

    def _shortfalls(self, candidates: int, *, has_history: bool) -> list[str]:
        """Their wording is the same for every request, so that Python shows each once."""
        shortfalls = [] if has_history else self.fix.without_history()
        audited = self.fix.facts.candidates
        if self.fix.chain.hides and 2 * candidates < audited:
            shortfalls.append(f"A user has fewer than half of the {audited} candidates that the fit was audited with.")
        return shortfalls

    @staticmethod
    def _warn(warnings: list[str]) -> None:
        for warning in warnings:
            caution(warning)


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
    commonest, count = Counter(texts).most_common(1)[0]
    if count > 1:
        raise UserError(f"'{commonest}' is among the items twice.")
    if 2 * numbers.count(UNMET_ITEM) > len(numbers):
        raise UserError(
            f"Most of these items, such as '{texts[numbers.index(UNMET_ITEM)]}', are not in the fit. Ids are compared "
            "as text, so 007, 7 and 7.0 differ."
        )
    seen_texts = set(map(str, seen_ids))
    return np.where([text in seen_texts for text in texts], -np.inf, scores)


def _spells_its_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and str(int(text)) == text


def _plain_ids(ids: Any) -> list[str | int]:
    if isinstance(ids, str):
        return [ids]
    values = ids.tolist() if hasattr(ids, "tolist") else ids
    return [value if isinstance(value, str | int) else str(value) for value in values]


def _seen_ids(seen: Any) -> list[str | int]:
    """A list of ids or, as for many users, a table or a matrix."""
    if seen is None:
        return []
    if isinstance(seen, pd.DataFrame) or getattr(seen, "ndim", 1) == 2:
        pairs = pairs_in(seen, "seen items", [])
        if len(pairs.ids) > 1:
            raise UserError(f"The seen items are those of {len(pairs.ids):,} users, and the request is of one.")
        return _plain_ids(pairs.item_ids[pairs.items])
    ids = [seen] if isinstance(seen, str) else seen.tolist() if hasattr(seen, "tolist") else seen
    return _plain_ids([int(own) if isinstance(own, float) and own.is_integer() else own for own in ids])
