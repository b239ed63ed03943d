"""What happened in one use of a fix, or in one part of it."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field

from recbole_fairness.errors import UserError, without_examples
from recbole_fairness.fix.account import losses_in
from recbole_fairness.fix.drift import DriftStatistics
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.treatment import Outcome
from recbole_fairness.settings import Record

_FEW_USERS = 20
"""So few may well be mostly new ones, without a history."""


class Summary(Record):
    counts: list[tuple[Outcome, int]] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    losses: list[str] = Field(default_factory=list)
    """Notes on protection that falls short of the audit."""
    drift: DriftStatistics = Field(default_factory=DriftStatistics)
    """How much the input resembles that of the fit."""
    with_preference: int = 0
    without_history: int = 0
    """How many users a table of preferences lists, and of how many the fix knows no seen item."""
    reports: list[str] = Field(default_factory=list)
    """Further lines of the account."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            counts=[count for part in parts for count in part.counts],
            notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
            losses=list(dict.fromkeys(loss for part in parts for loss in part.losses)),
            drift=DriftStatistics.joined([part.drift for part in parts]),
            with_preference=sum(part.with_preference for part in parts),
            without_history=sum(part.without_history for part in parts),
            reports=[line for part in parts for line in part.reports],
        )

    @classmethod
    def of_parts(cls, parts: Sequence[Self]) -> Self:
        """Messages that differ only in their figures are given once."""
        whole = cls.joined(parts)
        for messages in (whole.notes, whole.losses, whole.reports):
            kinds: dict[str, list[str]] = {}
            for message in messages:
                kinds.setdefault(re.sub(r"\S*\d\S*", "", without_examples(message)), []).append(message)
            messages[:] = [
                f"In one of {len(own)} such parts: {own[0]}" if own[1:] else own[0] for own in kinds.values()
            ]
        return whole

    @property
    def tally(self) -> Counter[Outcome]:
        tally: Counter[Outcome] = Counter()
        for outcome, count in self.counts:
            tally[outcome] += count
        return tally

    def all_losses(self, fix: FittedFix) -> list[str]:
        losses = self.losses + losses_in(self.tally, fix.chain)
        users = self.tally.total()
        if users > _FEW_USERS and 2 * self.without_history > users:
            losses.append(
                f"For {self.without_history:,} of the {users:,} users, the seen items hold none that the fix knows. "
                "Check that they are these users', and that the ids are spelt as in the fit."
            )
        return losses


def check_no_user_twice(row_hashes: np.ndarray, where: object) -> list[str]:
    """`row_hashes` are of each row's id and of its vector. Returns a note on rows that merely repeat another."""
    rows = pd.DataFrame(row_hashes)
    distinct = rows.drop_duplicates()
    if torn := distinct[0][distinct[0].duplicated()].nunique():
        raise UserError(f"{where} repeats {torn:,} ids with differing vectors. Keep one row for each user.")
    repeats = len(rows) - len(distinct)
    return [f"{repeats:,} rows of {where} repeat another, and are written as often."] if repeats else []
