"""The one gate that every output passes, and why it refuses. `fix/decision.py` has the rule."""

from collections.abc import Collection, Iterable, Sequence

from recbole_fairness.audit.results import Cause, Concern, Situation
from recbole_fairness.errors import ProtectionLostError, caution

_SENTENCES = {
    Cause.TOO_FEW_LABELS: (
        "There are too few labels of {attribute} to show that it is protected: an attack could read {leak:.1%} by "
        "luck, where chance is {against:.1%}. It takes some 500 labels, and more if a group is small."
    ),
    Cause.MISMATCH: "{detail}",
    Cause.WORSE: (
        "The {output} are worse than no protection: {when}an attacker reads {leak:.1%} of {attribute}, against "
        "{against:.1%} without it.{detail}"
    ),
    Cause.LEAK_LEFT: (
        "Too much of the leak is left in the {output}{detail}: {when}{attribute} reads {leak:.1%}, and the limit is "
        "{against:.1%}, half way from the base's leak to chance."
    ),
    Cause.NOTHING_REMOVED: "The fit removed nothing from the {output}, since its labels show no clear difference.",
    Cause.SCORES_LEAK: "The scores beside the lists give {attribute} away: an attacker reads {leak:.1%} from them.",
    Cause.MODEL_READS_LABEL: "The model reads {attribute} itself, and no mask keeps it from that.",
    Cause.UNCLEARED: (
        "Under {detail}, each user's move depends on their label, and no attacker who knows some of a user's items was "
        "tried on the {output}. That one may learn more than without protection."
    ),
    Cause.READS_LABELS: (
        "As a fix, {detail} would move each user by the label that it is given, and a wrong label leaks more than no "
        "protection."
    ),
    Cause.ABOVE_LIMIT: "In the {output}{detail}, {when}{attribute} reads {leak:.1%}, and your limit is {against:.1%}.",
    Cause.OVER_BUDGET: "The protection loses {leak:.1%} of NDCG@10, and your limit is {against:.1%}.",
    Cause.STORED: "{detail}",
    Cause.STORED_REMARK: "{detail}",
}


def sentence_for(concern: Concern) -> str:
    when = "" if concern.situation is Situation.PLAIN else f"{concern.situation.words}, "
    return _SENTENCES[concern.cause].format(**dict(concern), when=when)


def refusals_of(concerns: Iterable[Concern], outputs: Collection[str]) -> list[str]:
    refusing = (own for own in concerns if own.output in outputs and own.cause is not Cause.STORED_REMARK)
    return list(dict.fromkeys(map(sentence_for, refusing)))


def clear(concerns: Sequence[Concern], outputs: Collection[str], losses: Sequence[str] = (), *, strict: bool) -> None:
    """Refuse these outputs, or let them leave. `losses` are the ways in which this use falls short of the audit."""
    reasons = [*losses, *refusals_of(concerns, outputs)]
    if strict and reasons:
        raise ProtectionLostError(reasons)
    remarks = [own.detail for own in concerns if own.output in outputs and own.cause is Cause.STORED_REMARK]
    for warning in dict.fromkeys([*reasons, *remarks]):
        caution(warning)
