"""One word for each leak, which covers everyone who is served."""

from recbole_fairness.audit.results import Leak, Leaks, Verdict


def verdict_on(leak: Leak, *, has_fallen: bool) -> Verdict:
    """`has_fallen` says whether the headline lies clearly below the base's."""
    if any(reading.worse_than_base for reading in leak.readings().values()):
        return Verdict.WORSE
    for_others = [reading for reading in (leak.new_users, leak.unlabelled, leak.next_item) if reading]
    has_exposed_slice = leak.worst_slice is not None and leak.worst_slice.is_exposed
    if leak.at_chance and all(reading.at_chance for reading in for_others) and not has_exposed_slice:
        return Verdict.AT_CHANCE
    return Verdict.REDUCED if has_fallen else Verdict.UNCHANGED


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
