"""What happened in one use of a fix, or in one part of it, and what the user must be told."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import Field

from recbole_fairness.errors import ProtectionLostError, caution
from recbole_fairness.fix.account import account_of, count_of, losses_in
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.resemblance import Marks
from recbole_fairness.fix.treatment import Outcome, Treatment
from recbole_fairness.methods.base import Target
from recbole_fairness.report.cautions import about_moving_by_label
from recbole_fairness.settings import Record

_KINDS = {Target.VECTORS: "vectors", Target.SCORES: "lists"}


class Summary(Record):
    counts: list[tuple[Outcome, int]] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    losses: list[str] = Field(default_factory=list)
    """Notes on protection that falls short of the audit."""
    resemblance: Marks = Field(default_factory=Marks)
    agreement: Marks = Field(default_factory=Marks)
    """How much the input resembles that of the fit, and how well the labels go with it."""
    reports: list[str] = Field(default_factory=list)
    """Further lines of the account."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            counts=[count for part in parts for count in part.counts],
            notes=_each_once(note for part in parts for note in part.notes),
            losses=_each_once(loss for part in parts for loss in part.losses),
            resemblance=Marks.joined([part.resemblance for part in parts]),
            agreement=Marks.joined([part.agreement for part in parts]),
            reports=[line for part in parts for line in part.reports],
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
        return account_of(tally) + self.reports

    def _losses(self, fix: FittedFix, target: Target, tally: Counter[Outcome]) -> list[str]:
        losses = list(self.losses)
        if not fix.chain.hides:
            return losses
        if fix.resemblance and fix.resemblance.expectation.is_missed_by(self.resemblance):
            remedy = (
                "Carry the fix over with 'fit --previous', or fit again." if fix.chain.serves_anyone else "Fit again."
            )
            losses.append(
                "The input no longer resembles what the fix was fitted on, so its audit does not hold. The model may "
                f"have been retrained. {remedy}"
            )
        elif fix.agreement and fix.agreement.expectation.is_missed_by(self.agreement):
            losses.append(
                "The labels do not go with the input as they did in the fit. If they are exchanged or shuffled, the "
                "output leaks more than the input."
            )
        return losses + losses_in(tally) + fix.facts.rises.get(_KINDS[target], [])


def _standing_notes(fix: FittedFix, target: Target) -> list[str]:
    notes = [] if fix.facts.tried_with_known_items else about_moving_by_label(fix.chain.moving_by_label)
    notes += fix.facts.leaks_found.get(_KINDS[target], [])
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
