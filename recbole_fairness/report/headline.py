"""A report's answer in a few sentences: what leaks, from what, what hiding it cost, and to whom."""

from recbole_fairness.audit.results import Leak, Results, Verdict
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.report.target import all_missed_targets
from recbole_fairness.report.wording import OUTPUTS, listed

_MOST_ITEM_GROUPS = 4
_UNLEARNT = "The model has learnt little more than popularity, so a better one may leak more."


def served_variant(results: Results) -> Hidden:
    return list(results.variants)[-1]


def is_hidden(results: Results, name: str) -> bool:
    return results.protocol.hides and served_variant(results).covers(name)


def in_focus(results: Results) -> list[str]:
    """The hidden attributes or, where there are none, all."""
    return [name for name in results.attributes if is_hidden(results, name)] or list(results.attributes)


def outputs_of(results: Results, name: str) -> dict[str, Leak]:
    leaks = results.variants[served_variant(results)].attributes[name].by_kind()
    return {kind: leak for kind, leak in leaks.items() if kind != "both"}


def standing(leak: Leak) -> str:
    """The verdict in words that hold whichever command made it, since not all can try new users."""
    if leak.verdict is Verdict.WORSE:
        return "worse than no protection"
    if not leak.at_chance:
        return {Verdict.REDUCED: "reduced, not hidden", Verdict.UNCHANGED: "unchanged", None: "leaks"}[leak.verdict]
    hidden = "hidden" if leak.verdict and leak.base_bacc != leak.bacc else "no leak found"
    if leak.worst_slice and leak.worst_slice.is_exposed:
        return f"{hidden}, but not for all"
    if leak.verdict in (None, Verdict.AT_CHANCE):
        return hidden
    return (
        f"{hidden}, new users leak" if leak.new_users and not leak.new_users.at_chance else f"{hidden}, but not for all"
    )


def opening(results: Results) -> list[str]:
    sentences = [items_sentence(results), _about_leaks(results), cost_sentence(results)]
    if not sentences[0]:
        sentences.insert(2, _about_others(results))
    return list(filter(None, sentences))


def reservations(results: Results) -> list[str]:
    """What must stand beside the verdict, since it changes its meaning."""
    left_out = results.protocol.attackers_left_out
    weaker = [f"Not tested: {len(left_out)} of the default attackers, who may find more."] if left_out else []
    return [*([_UNLEARNT] if results.has_learnt_little else []), *all_missed_targets(results), *weaker]


def _about_leaks(results: Results) -> str:
    """Of the first attribute, unless another is worse than no protection."""
    name = _most_telling(results)
    parts = []
    for kind, leak in outputs_of(results, name).items():
        before = "" if leak.base_bacc in (None, leak.bacc) else f"{leak.base_bacc:.0%} before protection; "
        parts.append(f"{leak.bacc:.0%} of the time from {OUTPUTS[kind]} ({before}{standing(leak)})")
    chance = results.attributes[name].chance
    return f"An attacker guesses {name} right {listed(parts)}, where luck gives {chance:.0%}."


def _most_telling(results: Results) -> str:
    def is_worse(name: str) -> bool:
        return any(leak.verdict is Verdict.WORSE for leak in outputs_of(results, name).values())

    return next(filter(is_worse, results.attributes), in_focus(results)[0])


def _about_others(results: Results) -> str:
    others = [name for name in results.attributes if name != _most_telling(results) and "+" not in name]
    leaking = [name for name in others if not all(leak.at_chance for leak in outputs_of(results, name).values())]
    return f"There is also a leak of {listed(leaking)}." if leaking else ""


def cost_sentence(results: Results) -> str:
    figures = results.variants[served_variant(results)]
    if figures.cost is None or figures.cost.relative is None:
        return ""
    name, loss = in_focus(results)[0], figures.cost.relative
    aim = "The protection" if results.protocol.hides else "This"
    sentence = f"{aim} costs {loss:.1%} of" if loss >= 0 else f"{aim} gains {-loss:.1%} in"
    sentence += " the lists' quality"
    costs = {group: cost.share for group, cost in (figures.attributes[name].cost_by_group or {}).items() if cost}
    most = max(costs, key=costs.__getitem__, default=None)
    if most is None or len(costs) < 2 or costs[most] <= 0:
        return f"{sentence}."
    return f"{sentence}, and the {name} {most} loses most, at {costs[most]:.1%}."


def items_sentence(results: Results) -> str:
    for name, items in results.variants[served_variant(results)].item_groups.items():
        groups = sorted(items.shares, key=lambda group: items.shares[group] - items.targets[group])
        shares = [
            f"{own} {items.shares[own]:.1%} (target {items.targets[own]:.1%})" for own in groups[:_MOST_ITEM_GROUPS]
        ]
        which = "the items" if len(groups) <= _MOST_ITEM_GROUPS else "the groups furthest from their targets"
        return f"By {name}, {which} get these shares of the lists: {listed(shares)}."
    return ""
