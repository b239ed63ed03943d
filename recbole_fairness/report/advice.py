"""What a reader can do about a verdict, and which attacks the verdict does not cover."""

from recbole_fairness.audit.observations import DEEP_LIST
from recbole_fairness.audit.results import OUTSIDE, Leak, Results, Situation, Verdict
from recbole_fairness.audit.settings import AttackSettings, InUseSettings
from recbole_fairness.data.hidden import BASE
from recbole_fairness.report.objections import REMEDIES
from recbole_fairness.report.wording import OUTPUTS, listed


def next_steps(results: Results, name: str, leaks: dict[str, Leak], *, is_judged: bool) -> list[str]:
    """`is_judged` says whether the output was meant to hide this attribute, and has a base to compare with."""
    alone = {kind: leak for kind, leak in leaks.items() if kind != "both"}
    if not is_judged:
        leaking = [kind for kind, leak in alone.items() if not leak.at_chance]
        if not leaking:
            return ["No step is needed on this evidence. A stronger attacker, or one with more labels, may find more."]
        return [f"To hide it, {_command(results, name, leaking)} with --attribute={name}."]
    worse = [kind for kind, leak in alone.items() if leak.verdict is Verdict.WORSE]
    if worse or any(leak.verdict is Verdict.WORSE for leak in leaks.values()):
        return [_if_worse(results, name, worse or list(alone))]
    unprotected = [kind for kind, leak in alone.items() if leak.verdict is Verdict.UNCHANGED]
    steps = []
    if unprotected:
        outputs = listed([OUTPUTS[kind] for kind in unprotected])
        steps.append(f"Treat {outputs} as unprotected. If others can see them, {_command(results, name, list(alone))}.")
    if any(leak.verdict is Verdict.REDUCED for leak in leaks.values()):
        steps.append("Decide whether the leak that remains is small enough for you, and do not call it hidden.")
    if any(_adds_up(leak) for leak in alone.values()) and not results.protocol.release:
        steps.append("Publish the output of one fit only, since the outputs of two fits give away more together.")
    if "mask" in results.protocol.debias:
        steps.append(_retraining(name))
    return steps or ["You can serve this. Audit again when the model changes, since a failed attack is no proof."]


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
    verb = "fit a fix with" if results.protocol.model == OUTSIDE else "run"
    masks = ["mask"] if results.variants[BASE].attributes[name].direct_use else []
    return f"{verb} --debias={','.join([*masks, *(REMEDIES[kind] for kind in kinds)])}"


def not_tested(results: Results, settings: InUseSettings) -> list[str]:
    """A sentence for the usual attackers that were left out, and for each attack in use that could not be run."""
    left_out = [name for name in AttackSettings.defaults().attackers if name not in settings.attackers]
    weaker = [f"These attackers of the default audit were left out, and may find more: {listed(left_out)}."]
    return (weaker if left_out else []) + _not_tested_in_use(results, settings.in_use)


def _not_tested_in_use(results: Results, in_use: bool) -> list[str]:
    is_audit = results.protocol.model == OUTSIDE and list(results.variants) == [BASE]
    if not (is_audit or results.protocol.hides):
        return []
    if not in_use:
        return ["No attack in use was run, since in_use is false. The verdicts do not cover them."]
    served = list(results.variants)[-1]
    figures = results.variants[served].attributes
    leaks = figures[served.attributes[0] if served.attributes else next(iter(figures))].by_kind()
    leaks.pop("both", None)
    missing = {kind: set(Situation) - leak.readings().keys() for kind, leak in leaks.items()}
    sentences = []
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
