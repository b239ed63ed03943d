"""The part of a fix's report for whoever must sign it off. It has no word of statistics that it does not explain."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from recbole_fairness.audit.results import KnownItems, Leak, Results, Situation
from recbole_fairness.report.headline import in_focus, outputs_of, served_variant
from recbole_fairness.report.objections import REMEDIES, sentences_for
from recbole_fairness.report.wording import OUTPUTS, listed


@dataclass(frozen=True, kw_only=True)
class Decision:
    heading: str
    may_leave: bool
    findings: list[str]
    conditions: list[str]


def decisions(results: Results) -> list[Decision]:
    """One for each output that the system has."""
    kinds = outputs_of(results, in_focus(results)[0])
    return [_decision(results, kind, results.protocol.outputs) for kind in kinds]


def _decision(results: Results, kind: str, protected: Sequence[str]) -> Decision:
    concerns, subject = results.variants[served_variant(results)].concerns, OUTPUTS[kind].capitalize()
    leaks = {name: outputs_of(results, name)[kind] for name in in_focus(results)}
    findings = [_finding(name, leak) for name, leak in leaks.items()]
    reasons = sentences_for(concerns, [kind], refusing=True)
    if kind not in protected or not results.protocol.hides:
        reasons = [f"This fix does not protect them. A fix of {REMEDIES[kind]} does."]
    if reasons:
        return Decision(
            heading=f"{subject} may not leave as protected", may_leave=False, findings=findings, conditions=reasons
        )
    conditions = [*_on_leaks(leaks), *_on_use(results, kind), *sentences_for(concerns, [kind], refusing=False)]
    return Decision(
        heading=f"{subject} may leave, on these conditions", may_leave=True, findings=findings, conditions=conditions
    )


def _finding(name: str, leak: Leak) -> str:
    readings = leak.readings()
    sentence = f"{name}: guessed right for {leak.bacc:.0%}"
    if leak.base_bacc is not None:
        sentence += f", and for {leak.base_bacc:.0%} without the fix"
    sentence += f". Luck gives {leak.chance:.0%}, and now and then up to {leak.floor or 1:.0%}."
    if new := readings.get(Situation.NEW_USERS):
        sentence += f" For users who come later, expect about {new.bacc:.0%}."
    if together := readings.get(Situation.TWO_RELEASES):
        sentence += f" With another release in hand, it is {together.bacc:.0%}."
    if known := readings.get(Situation.MANY_ITEMS):
        alone = known.alone_bacc if isinstance(known, KnownItems) else known.bacc
        sentence += f" Knowing 20 of a user's items gives {alone:.0%}, and with this output {known.bacc:.0%}."
    return sentence


def _on_leaks(leaks: Mapping[str, Leak]) -> Iterator[str]:
    if leaking := [name for name, leak in leaks.items() if not leak.at_chance]:
        yield f"You accept that {listed(leaking)} can still be guessed better than by luck, and do not call it hidden."
    if for_new := [name for name, leak in leaks.items() if leak.new_users and not leak.new_users.at_chance]:
        yield f"You accept that new users are protected less: their {listed(for_new)} is guessed better than by luck."
    for name, leak in leaks.items():
        if (few := leak.worst_slice) and few.is_exposed:
            yield f"You accept that among {few.name}, {name} is guessed right for {few.bacc:.0%}."


def _on_use(results: Results, kind: str) -> Iterator[str]:
    protocol = results.protocol
    if protocol.release:
        yield "The receiver gets vectors from this series alone. Each night is attacked again, new users included."
    elif kind == "vectors":
        yield "The receiver never gets these users' vectors from another fit, since two together give the leak back."
        yield "The model stays as it is. After retraining, the fix is carried over and signed again."
    else:
        yield f"A list has at most {protocol.list_length} items, and is made with the user's history."
    if protocol.moves_by_label:
        yield "Only the users of this fit are served, with their labels. New users are refused."
    elif not protocol.release and not outputs_of(results, in_focus(results)[0])[kind].new_users:
        yield "New users were not tried, so their output is audited before it leaves."
