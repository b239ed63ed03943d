"""What a reader can do about a verdict, and which attacks the verdict does not cover."""

from collections.abc import Iterator

from recbole_fairness.audit.observations import DEEP_LIST
from recbole_fairness.audit.results import Leak, Results, Situation, Verdict
from recbole_fairness.audit.settings import InUseSettings
from recbole_fairness.data.hidden import BASE
from recbole_fairness.report.headline import is_hidden, outputs_of, served_variant
from recbole_fairness.report.objections import REMEDIES, sentences_for
from recbole_fairness.report.wording import OUTPUTS, listed


def next_steps(results: Results, name: str) -> list[str]:
    """The most pressing comes first."""
    served, leaks = served_variant(results), outputs_of(results, name)
    if results.has_learnt_little and all(leak.at_chance for leak in leaks.values()):
        masking = [_retraining(name)] if "mask" in results.protocol.debias else []
        return ["Train a better model first: try a higher --learning_rate, or more --epochs.", *masking]
    has_verdicts = any(leak.verdict for leak in leaks.values())
    if not (has_verdicts and (served == BASE or is_hidden(results, name))):
        leaking = [kind for kind, leak in leaks.items() if not leak.at_chance]
        return [_to_hide(results, name, leaking)] if leaking else [_if_nothing_was_found(results, "No step is needed")]
    joint = results.variants[served].attributes[name].joint_leakage
    worse = [kind for kind, leak in leaks.items() if leak.verdict is Verdict.WORSE]
    if worse or (joint and joint.verdict is Verdict.WORSE):
        return [_if_worse(results, name, worse or list(leaks))]
    refusals = sentences_for(results.variants[served].concerns, _protected(results), refusing=True)
    return refusals + list(_about_what_is_left(results, name, leaks)) or [
        _if_nothing_was_found(results, "You can serve this")
    ]


def _protected(results: Results) -> list[str]:
    """An audit of files does not know which outputs were meant to be."""
    return results.protocol.outputs or list(REMEDIES)


def _about_what_is_left(results: Results, name: str, leaks: dict[str, Leak]) -> Iterator[str]:
    leaking = {kind: leak for kind, leak in leaks.items() if leak.verdict is not Verdict.AT_CHANCE}
    unprotected = [
        kind for kind, leak in leaking.items() if leak.verdict is Verdict.UNCHANGED or kind not in _protected(results)
    ]
    if unprotected:
        outputs = listed([OUTPUTS[kind] for kind in unprotected])
        yield f"{outputs.capitalize()} still leak. If others can see them, {_command(results, name, list(leaks))}."
    for kind in (kind for kind in leaking if kind not in unprotected):
        whose = "some users, such as new ones" if leaking[kind].at_chance else "everyone"
        yield f"{OUTPUTS[kind].capitalize()} keep a leak for {whose}. Decide whether it is small enough for you."
    if any(_adds_up(leak) for leak in leaks.values()) and not results.protocol.release:
        yield "Publish the output of one fit only, since two give away more together. 'recbole-fair release' does that."
    if "mask" in results.protocol.debias:
        yield _retraining(name)


def _if_nothing_was_found(results: Results, advice: str) -> str:
    if results.protocol.attackers_left_out:
        return "Audit with the default attackers before you rely on this."
    return f"{advice} on this evidence. Audit again when the model changes, since a failed attack is no proof."


def _to_hide(results: Results, name: str, leaking: list[str]) -> str:
    """What is hidden must stay so, and in the same fit, since a second one would give it back."""
    hidden = served_variant(results).attributes if results.protocol.hides else []
    names = ",".join(dict.fromkeys([*hidden, *name.split("+")]))
    if results.protocol.release:
        return f"To hide it too, give the next release --attribute={names}."
    kinds = [kind for kind in REMEDIES if kind in leaking or (hidden and kind in _protected(results))]
    instead = f" That keeps {listed(hidden)} hidden. Publish it in place of this, and not beside it." if hidden else ""
    outputs = listed([OUTPUTS[kind] for kind in leaking])
    return f"To hide it in {outputs}, {_command(results, name, kinds)} --attribute={names}.{instead}"


def _adds_up(leak: Leak) -> bool:
    together = leak.readings().get(Situation.TWO_RELEASES)
    return together is not None and not together.at_chance and together.bacc > leak.ci[1]


def _if_worse(results: Results, name: str, kinds: list[str]) -> str:
    outputs = listed([OUTPUTS[kind] for kind in kinds])
    by_label = results.protocol.moves_by_label
    if "mask" in results.protocol.debias and not by_label:
        return f"Do not rely on this for {outputs}. {_retraining(name)}"
    cause = ""
    if by_label:
        cause = f" Under {listed(by_label)}, a user's move depends on their label, so the move gives the label away."
    return f"Do not rely on this for {outputs}.{cause} Instead, {_command(results, name, kinds)}."


def _retraining(name: str) -> str:
    return (
        f"What the model learned of each user was learned beside their {name}, and a mask does not undo that. Against "
        f"someone who knows some of a user's items, train without {name} (see --user_features), and then use a blind "
        "debiaser."
    )


def _command(results: Results, name: str, kinds: list[str]) -> str:
    masks = ["mask"] if results.variants[BASE].attributes[name].direct_use else []
    return f"use --debias={','.join([*masks, *(REMEDIES[kind] for kind in kinds)])}"


def not_tested(results: Results, settings: InUseSettings) -> list[str]:
    """A sentence for the usual attackers that were left out, and for each attack in use that could not be run."""
    left_out = results.protocol.attackers_left_out
    weaker = [f"These attackers of the default audit were left out, and may find more: {listed(left_out)}."]
    return (weaker if left_out else []) + _not_tested_in_use(results, settings.in_use)


def _not_tested_in_use(results: Results, in_use: bool) -> list[str]:
    is_audit = list(results.variants) == [BASE] and not results.references
    if not (is_audit or results.protocol.hides):
        return []
    if not in_use:
        return ["No attack in use was run, since in_use is false. The verdicts do not cover them."]
    served = list(results.variants)[-1]
    figures = results.variants[served].attributes
    leaks = figures[served.attributes[0] if served.attributes else next(iter(figures))].by_kind()
    leaks.pop("both", None)
    missing = {kind: set(Situation) - leak.readings().keys() for kind, leak in leaks.items()}
    sentences = ["Users who come later were not tried. A fit does that."] if is_audit else []
    if any(Situation.MANY_ITEMS in situations for situations in missing.values()):
        sentences.append("An attacker who knows some of a user's items was not tried. That needs --seen.")
    if "lists" not in leaks:
        needed = "--lists" if is_audit else "a fix of blind_lists" if results.protocol.release else "--item_vectors"
        sentences.append(f"The lists were not attacked, at any depth. That needs {needed}.")
    elif Situation.DEEP_LIST in missing["lists"] and results.protocol.list_length < DEEP_LIST:
        needed = "lists that go on below --list_length" if is_audit else "more items than a list holds"
        sentences.append(f"An attacker who reads down to rank {DEEP_LIST} was not tried. That needs {needed}.")
    lacking = [kind for kind, situations in missing.items() if Situation.TWO_RELEASES in situations]
    if lacking and not results.protocol.release:
        needed = "--earlier" if is_audit else "two fits, and 'recbole-fair audit --earlier' on their outputs"
        sentences.append(
            f"An attacker with another release of the {listed(lacking)} was not tried. That needs {needed}."
        )
    if without_base := [f"--base_{kind}" for kind, leak in leaks.items() if leak.base_bacc is None]:
        sentences.append(f"There is no verdict without a base to compare with. That needs {listed(without_base)}.")
    return sentences
