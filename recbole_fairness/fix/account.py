"""Who got which protection, in words. All of it follows from the chain's outcomes."""

from collections import Counter
from collections.abc import Mapping

from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.treatment import Labels, Outcome, Treatment

_KNOWN, _NEW, _UNLABELLED = "known users", "new users", "users without a label"


def _whom(outcome: Outcome) -> str:
    if outcome.is_blind:
        return "users"
    if outcome.treatment is Treatment.SHARED:
        return "users whose input others have too"
    if outcome.labels is not Labels.ALL:
        return _UNLABELLED
    return _NEW if outcome.is_new else _KNOWN


def account_of(tally: Mapping[Outcome, int]) -> list[str]:
    """A line for each kind of user: how many there were, and what they got."""
    counts: Counter[tuple[str, str]] = Counter()
    for outcome, count in tally.items():
        counts[_whom(outcome), outcome.sentence] += count
    lines = [f"{count:,} {whom}: {sentence}" for (whom, sentence), count in sorted(counts.items())]
    if any(outcome.is_blind for outcome in tally):
        return lines
    met = {whom for whom, _ in counts}
    return lines + [f"0 {whom}" for whom in (_KNOWN, _NEW, _UNLABELLED) if whom not in met]


def count_of(tally: Mapping[Outcome, int], treatment: Treatment) -> int:
    return sum(count for outcome, count in tally.items() if outcome.treatment is treatment)


def losses_in(tally: Mapping[Outcome, int], chain: Chain) -> list[str]:
    """A sentence for each way in which users would get less than the audit measured."""
    if not chain.hides:
        return []
    losses = []
    if untouched := count_of(tally, Treatment.UNTOUCHED):
        losses.append(
            f"No protection reaches {untouched:,} of the users. blind serves anyone's vector, and blind_lists any list."
        )
    if stale := count_of(tally, Treatment.STALE):
        losses.append(
            f"{stale:,} known users have other input than in the fit. Its audit does not hold for them, "
            "and they may leak more than without the fix. Fit again on today's data."
        )
    weaker = {_UNLABELLED: count_of(tally, Treatment.UNLABELLED)}
    weaker[_NEW] = count_of(tally, Treatment.NEW) if chain.moving_by_label() else 0
    for whom, count in weaker.items():
        if count:
            losses.append(
                f"The {whom} ({count:,}) get a weaker protection than the others. The blind debiasers serve all alike."
            )
    if caveats := {outcome.caveats for outcome in tally} - {""}:
        losses.append(_too_long("".join(sorted(caveats))))
    return losses


def about_length(chain: Chain, k: int) -> list[str]:
    """The refusal, if lists this long reach past the protected rank."""
    caveats = "".join(stage.caveat(k) for stage in chain.stages.values() if stage.hides)
    return [_too_long(caveats)] if caveats else []


def _too_long(caveats: str) -> str:
    return f"The audit does not hold for lists this long{caveats}. Ask for shorter ones."
