"""The gates of `audit` for a team's CI. Each gives a line for every way in which the audited files fail it."""

from collections.abc import Iterator

from recbole_fairness.audit.refusals import sentence_for
from recbole_fairness.audit.results import OUTPUTS, Cause, Concern, Leak, Results, Situation
from recbole_fairness.data.groups import SMALLEST_GROUP
from recbole_fairness.data.hidden import BASE
from recbole_fairness.errors import listed

_NEAR_CERTAINTY = 0.9
_FROM_FILES_ALONE = (Situation.PLAIN, Situation.DEEP_LIST, Situation.TWO_RELEASES)
"""A user's known items tell something by themselves, so those attacks can only be held against the base."""


def _leaks(results: Results) -> Iterator[tuple[str, str, Leak]]:
    for name, figures in results.variants[BASE].attributes.items():
        for kind, leak in figures.by_kind().items():
            yield name, kind, leak


def _failure(name: str, kind: str, situation: Situation, leak: Leak) -> str:
    text = f"Failed: {name} reads {leak.readings()[situation].bacc:.3f} from {OUTPUTS[kind]}"
    return text if situation is Situation.PLAIN else f"{text} {situation.words}"


def _could_not_fail(results: Results) -> Iterator[str]:
    """A gate passes only on what it has seen."""
    yield from (f"Failed: {sign}" for sign in results.mismatches)
    for name, attribute in results.attributes.items():
        for group in (group for group, size in attribute.groups.items() if 0 < size < SMALLEST_GROUP):
            yield (
                f"Failed: the group {group} of {name} has only {attribute.groups[group]} users, too few to attack. "
                "Merge it with another, or leave their labels empty."
            )
    for name, kind, leak in _leaks(results):
        if kind != "both" and "+" not in name and not leak.plain.can_tell(leak.chance):
            few = Concern(output=kind, cause=Cause.TOO_FEW_LABELS, attribute=name, leak=leak.floor, against=leak.chance)
            yield f"Failed: {sentence_for(few)}"


def above_chance(results: Results, most: float) -> list[str]:
    failures = list(_could_not_fail(results))
    for name, kind, leak in _leaks(results):
        for situation, reading in leak.readings().items():
            if situation in _FROM_FILES_ALONE and reading.bacc - leak.chance > most:
                noise = f" With so few users, noise alone reaches {reading.floor:.3f}." if reading.at_chance else ""
                limit = f"more than {most:g} above chance ({leak.chance:.3f})"
                failures.append(f"{_failure(name, kind, situation, leak)}, {limit}.{noise}")
        few = leak.worst_slice
        if (
            few
            and few.is_exposed
            and few.bacc >= max(_NEAR_CERTAINTY, leak.chance + most)
            and leak.bacc - leak.chance <= most
        ):
            failures.append(
                f"Failed: in the {kind}, {name} is read with near certainty ({few.bacc:.3f}) among {few.name} "
                f"({few.users:,} users)."
            )
    return failures


def passed(results: Results, most: float, reference: str) -> str:
    """A gate may pass a small leak, and must not read as if there were none."""
    small = [
        f"{name} ({leak.bacc:.3f})" for name, kind, leak in _leaks(results) if kind != "both" and not leak.at_chance
    ]
    allowed = f" That lets the leak of {listed(small)} through." if small else ""
    return f"Passed: no leak lies more than {most:g} above {reference}.{allowed}"


def above_base(results: Results, most: float) -> list[str]:
    return list(_could_not_fail(results)) + [
        f"{_failure(name, kind, situation, leak)}, more than {most:g} above the base's {reading.base_bacc:.3f}."
        for name, kind, leak in _leaks(results)
        for situation, reading in leak.readings().items()
        if reading.base_bacc is not None and reading.bacc - reading.base_bacc > most
    ]
