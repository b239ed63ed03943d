"""Why an output is refused or warned of, and what to do about it."""

from collections.abc import Collection, Iterable, Sequence

from recbole_fairness.audit.results import Cause, Concern, Situation
from recbole_fairness.errors import ProtectionLostError, caution
from recbole_fairness.report.wording import SITUATIONS

REMEDIES = {"vectors": "blind", "lists": "blind_lists"}
"""For each output, a method that reads no label when it serves."""

_SENTENCES = {
    Cause.WORSE: (
        "The audit found the {output} worse than no protection: {when}{attribute} reads {leak:.3f}, against "
        "{against:.3f} without it. Use --debias={remedy} in the default form."
    ),
    Cause.UNCLEARED: (
        "Under {detail}, each user's move depends on their label, and no attacker who knows some of a user's items was "
        "tried on the {output}. That one may learn more than without protection. Use --debias={remedy}, or fit again "
        "with the audit in use, which on files needs --seen."
    ),
    Cause.READS_LABELS: (
        "As a fix, {detail} would move each user by the label that it is given, and a wrong label leaks more than no "
        "protection. Use --debias={remedy} in the default form."
    ),
    Cause.NOTHING_REMOVED: (
        "The fit removed nothing, and {attribute} still reads {leak:.3f} from the {output}. Fit with more labels."
    ),
    Cause.DRIFTED: (
        "A fresh fit is needed: the {output} now leak {leak:.3f} of {attribute}, against at most {against:.3f} when "
        "the fix was fitted. For a model that is retrained often, use 'recbole-fair release'."
    ),
    Cause.NO_ROTATION: (
        "A fresh fit is needed: the new model is no rotation of the first. The best one misses its items by "
        "{leak:.0%} of their length. 'recbole-fair release' takes any model."
    ),
    Cause.ABOVE_LIMIT: (
        "The release leaks too much: {when}{attribute} reads {leak:.3f} from the {output}, and the limit is "
        "{against:.3f}."
    ),
    Cause.STORED: "{detail}",
    Cause.LEAK_LEFT: (
        "The fix's own audit found a leak: {attribute} reads {leak:.3f} from the {output}, where chance is "
        "{against:.3f}."
    ),
    Cause.MODEL_READS_LABEL: (
        "The model reads {attribute} itself, so the other debiasers alone have no guarantee. Put mask first, as in "
        "--debias=mask,{remedy}."
    ),
    Cause.SCORES_LEAK: (
        "The scores beside the lists give {attribute} away: an attacker reads {leak:.3f} from them. Drop the column "
        "score before others see the lists, or use blind_lists."
    ),
    Cause.STORED_REMARK: "{detail}",
}


def sentence_for(concern: Concern) -> str:
    when = "" if concern.situation is Situation.PLAIN else f"{SITUATIONS[concern.situation]}, "
    return _SENTENCES[concern.cause].format(**dict(concern), when=when, remedy=REMEDIES[concern.output])


def sentences_for(concerns: Iterable[Concern], outputs: Collection[str], *, refusing: bool) -> list[str]:
    """Of those that refuse these outputs, or of the others."""
    own = (concern for concern in concerns if concern.output in outputs and concern.cause.refuses == refusing)
    return list(dict.fromkeys(map(sentence_for, own)))


def clear(concerns: Sequence[Concern], outputs: Collection[str], losses: Sequence[str] = (), *, strict: bool) -> None:
    """The one gate that every output passes. `losses` are the ways in which this use falls short of the audit."""
    reasons = [*losses, *sentences_for(concerns, outputs, refusing=True)]
    if strict and reasons:
        raise ProtectionLostError(reasons)
    for warning in [*reasons, *sentences_for(concerns, outputs, refusing=False)]:
        caution(warning)
