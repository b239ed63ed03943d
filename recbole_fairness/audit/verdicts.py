"""One word for each leak, which covers everyone who is served."""

from recbole_fairness.audit.results import Leak, Leaks, Reading, Verdict

TARGET = 0.035
"""A leak that lies no further above chance counts as hidden, unless the user's target is tighter."""


def is_hidden(reading: Reading, chance: float, target: float = TARGET) -> bool:
    return bool(reading.at_chance) or reading.bacc <= chance + target


def verdict_on(leak: Leak, target: float) -> Verdict:
    if any(reading.worse_than_base for reading in leak.readings().values()):
        return Verdict.WORSE
    if not leak.plain.can_tell(leak.chance):
        return Verdict.UNTESTED
    has_exposed_slice = leak.worst_slice is not None and leak.worst_slice.is_exposed
    if all(is_hidden(reading, leak.chance, target) for reading in leak.for_everyone) and not has_exposed_slice:
        return Verdict.AT_CHANCE
    return Verdict.REDUCED if leak.has_fallen else Verdict.UNCHANGED


def join_verdicts(leaks: Leaks) -> None:
    """Whoever sees vectors and lists sees each, so the joint leak can be judged no better than either.

    Its own floor is higher, as it is the best of more attackers. Without this, one figure could be a leak in the
    lists, and at chance in both.
    """
    joint = leaks.joint_leakage
    parts = [leak for leak in (leaks.vector_leakage, leaks.list_leakage) if leak]
    if joint is None:
        return
    for part in parts:
        if joint.at_chance and not part.at_chance:
            joint.floor, joint.at_chance = part.floor, False
    verdicts = [leak.verdict for leak in (joint, *parts) if leak.verdict]
    if joint.verdict and (joint.verdict is Verdict.AT_CHANCE or Verdict.WORSE in verdicts):
        joint.verdict = max(verdicts, key=list(Verdict).index)


def word_for(leak: Leak) -> str:
    """The verdict as every report gives it. The base has none, and is only said to leak or not."""
    if leak.verdict is Verdict.AT_CHANCE:
        return "hidden" if leak.new_users and leak.plain.base_leaks else "no leak found"
    if leak.verdict:
        return leak.verdict.value
    if not leak.at_chance:
        return "leaks"
    return "no leak found" if leak.plain.can_tell(leak.chance) else Verdict.UNTESTED.value
