"""What happened in one use of a fix, or in one part of it, and what the user must be told."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import Field

from recbole_fairness.debias.base import Target
from recbole_fairness.debias.treatment import Outcome, Treatment
from recbole_fairness.fixes.fitted import FittedFix
from recbole_fairness.report.account import account_of, count_of, losses_in
from recbole_fairness.report.cautions import about_moving_by_label
from recbole_fairness.support.errors import ProtectionLostError, caution
from recbole_fairness.support.records import Record


class Summary(Record):
    counts: list[tuple[Outcome, int]] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    losses: list[str] = Field(default_factory=list)
    """Notes on protection that falls short of the audit."""
    mark_sums: list[float] = Field(default_factory=list)
    marked: int = 0
    """With `mark_sums`: how much the input resembles that of the fit."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        sums = [part.mark_sums for part in parts if part.marked]
        return cls(
            counts=[count for part in parts for count in part.counts],
            notes=_each_once(note for part in parts for note in part.notes),
            losses=_each_once(loss for part in parts for loss in part.losses),
            mark_sums=[sum(column) for column in zip(*sums, strict=True)],
            marked=sum(part.marked for part in parts),
        )

    @property
    def tally(self) -> Counter[Outcome]:
        tally: Counter[Outcome] = Counter()
        for outcome, count in self.counts:
            tally[outcome] += count
        return tally

    def conclude(self, fix: FittedFix, target: Target, *, strict: bool = False) -> list[str]:
        """Warn of what went amiss, and return the account. With `strict`, a loss of protection is raised."""
        tally = self.tally
        losses = self._losses(fix, target, tally)
        for note in [*self.notes, *_standing_notes(fix, target)]:
            caution(note)
        if strict and (all_losses := losses + _weaker_for(fix, tally)):
            raise ProtectionLostError(" ".join(all_losses))
        for loss in losses:
            caution(loss)
        return account_of(tally)

    def _losses(self, fix: FittedFix, target: Target, tally: Counter[Outcome]) -> list[str]:
        losses = list(self.losses)
        if not fix.chain.hides:
            return losses
        if self.marked and fix.resemblance and fix.resemblance.is_lost(self.mark_sums, self.marked):
            remedy = (
                "Carry the fix over with 'fit --previous', or fit again." if fix.chain.serves_anyone else "Fit again."
            )
            losses.append(
                "The input no longer resembles what the fix was fitted on, so its audit does not hold. The model may "
                f"have been retrained. {remedy}"
            )
        return losses + losses_in(tally) + fix.facts.rises.get("vectors" if target is Target.VECTORS else "lists", [])


def _standing_notes(fix: FittedFix, target: Target) -> list[str]:
    notes = [] if fix.facts.tried_with_known_items else about_moving_by_label(fix.chain.moving_by_label)
    later = fix.chain.acting_on(Target.SCORES)
    if target is Target.VECTORS and later and not fix.chain.is_blind:
        notes.append(
            f"{', '.join(later)} is not in the vectors. Fetch candidates with them, and apply the fix to those."
        )
    return notes


def _weaker_for(fix: FittedFix, tally: Counter[Outcome]) -> list[str]:
    """The account shows these users anyway, so they need no warning of their own."""
    weaker = {"users without a label": count_of(tally, Treatment.UNLABELLED)}
    if fix.chain.moving_by_label:
        weaker["new users"] = count_of(tally, Treatment.NEW)
    return [f"{count:,} {whom} got a weaker protection than the others." for whom, count in weaker.items() if count]


def _each_once(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
