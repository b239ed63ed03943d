"""How a report opens: one verdict for each attribute, in words. Who can learn what, at what cost, and what to do."""

from dataclasses import dataclass

from recbole_fairness.audit.results import ItemFigures, KnownItems, Leak, Reading, Results, Situation, Verdict
from recbole_fairness.data.groups import MANY_UNLABELLED
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.item_groups import NEAR_ENOUGH
from recbole_fairness.report.advice import next_steps
from recbole_fairness.report.headline import (
    in_focus,
    is_hidden,
    opening,
    outputs_of,
    reservations,
    served_variant,
    standing,
)
from recbole_fairness.report.summary import variant_label
from recbole_fairness.report.wording import METHODS, OUTPUTS, departure, listed, what_it_does

_WHO = {
    Situation.NEW_USERS: "For users who arrive after the fit",
    Situation.UNLABELLED: "For users whose label the fit did not have",
    Situation.NEXT_ITEM: "Once each user has chosen one more item",
    Situation.FEW_ITEMS: "For an attacker who also knows 5 of the user's items",
    Situation.MANY_ITEMS: "For an attacker who also knows 20 of the user's items",
    Situation.DEEP_LIST: "For an attacker who reads further down the list",
    Situation.TWO_RELEASES: "For an attacker who also has another release, such as that of a second fit",
}


@dataclass(frozen=True, kw_only=True)
class Card:
    heading: str
    verdict: Verdict | None = None
    parts: dict[str, list[str]]
    """Sentences, under their titles."""


@dataclass(frozen=True, kw_only=True)
class Answer:
    opening: list[str]
    reservations: list[str]
    lead: list[str]
    """What was done, and how to read the figures."""
    departure: str
    """How the methods differ from their papers', if they do."""
    cards: list[Card]


def answer(results: Results) -> Answer:
    served, focus = served_variant(results), in_focus(results)
    figures = results.variants[served]
    cards = [
        _attribute_card(results, served, name)
        for name in sorted(figures.attributes, key=lambda name: name not in focus)
    ]
    for name, items in figures.item_groups.items():
        parts = {"What items get": [_items_text(items)]}
        if served != BASE and not results.protocol.hides:
            parts["What it cost, and to whom"] = _cost(results, served, served.attributes[0])
        cards.append(Card(heading=f"Items by {name}", parts=parts))
    return Answer(
        opening=opening(results),
        reservations=reservations(results),
        lead=_lead(results, served),
        departure="" if results.protocol.as_published else departure(results.protocol.debias),
        cards=cards,
    )


def _lead(results: Results, served: Hidden) -> list[str]:
    protocol = results.protocol
    sentences = [what_it_does(name, protocol.as_published) for name in protocol.debias if name in METHODS]
    if len(results.variants) > 2:
        sentences.append(
            f"This answer is about the variant '{variant_label(served, results)}', which the run serves unless told "
            "otherwise. The table has the other variants."
        )
    seen = []
    if protocol.vector_size:
        seen.append("a user's vector (the numbers that the model has learned about them)")
    if protocol.list_length:
        seen.append(f"a user's list (their top {protocol.list_length} items)")
    return [
        *sentences,
        f"An attacker is a program that sees {' or '.join(seen)}, and guesses the user's group. Its accuracy is the "
        "share of each group that it gets right, averaged over the groups. The floor is the most that luck reaches, "
        "19 times in 20. An accuracy up to the floor is at chance, and one above it is a leak.",
    ]


def _attribute_card(results: Results, served: Hidden, name: str) -> Card:
    leaks = results.variants[served].attributes[name].by_kind()
    verdict = max((leak.verdict for leak in leaks.values() if leak.verdict), key=list(Verdict).index, default=None)
    is_left_alone = served != BASE and not is_hidden(results, name)
    subject = f"{name.replace('+', ' and ')} together" if "+" in name else name
    standings = "; ".join(f"in {OUTPUTS[kind]}, {standing(leak)}" for kind, leak in outputs_of(results, name).items())
    parts = {"Who can learn it": _who_learns(leaks) + _coverage(results, name) + _direct_use(results, served, name)}
    if is_hidden(results, name):
        parts["What it cost, and to whom"] = _cost(results, served, name)
    parts["What to do next"] = next_steps(results, name)
    heading = f"{subject}{' (not to be hidden)' if is_left_alone else ''}: {standings}"
    return Card(
        heading=heading, verdict=None if is_left_alone and verdict is not Verdict.WORSE else verdict, parts=parts
    )


def _direct_use(results: Results, served: Hidden, name: str) -> list[str]:
    before, now = (results.variants[variant].attributes[name].direct_use for variant in (BASE, served))
    if before is None or now is None:
        return []
    without = f" ({before.changed_share:.1%} without protection)" if served != BASE else ""
    return [
        f"The model was trained with {name} as an input. Changing nothing else about a user changes "
        f"{now.changed_share:.1%} of their top ten{without}."
    ]


def _coverage(results: Results, name: str) -> list[str]:
    attribute = results.attributes[name]
    labelled = sum(attribute.groups.values())
    if "+" in name or attribute.unknown < MANY_UNLABELLED * (labelled + attribute.unknown):
        return []
    return [
        f"These figures cover the {labelled:,} users with a label. The other {attribute.unknown:,} cannot be attacked, "
        "so a figure for users without a label is an estimate."
    ]


def _who_learns(leaks: dict[str, Leak]) -> list[str]:
    chance = next(iter(leaks.values())).chance
    alone = max(leak.bacc for kind, leak in leaks.items() if kind != "both")
    paragraphs = [f"Guessing at random reaches {chance:.1%}."]
    for kind, leak in leaks.items():
        adds_nothing = kind == "both" and (leak.bacc <= alone + 0.005 or leak.at_chance)
        if not adds_nothing:
            paragraphs += _about_output(kind, leak)
    return paragraphs


def _about_output(kind: str, leak: Leak) -> list[str]:
    readings = leak.readings()
    sentences = [f"From {OUTPUTS[kind]}, an attacker reaches {_accuracy(readings.pop(Situation.PLAIN))}."]
    if kind == "both":
        return sentences
    for situation in _worth_telling(readings):
        sentences.append(f"{_WHO[situation]}, {OUTPUTS[kind]} give {_accuracy(readings[situation], situation)}.")
    few = leak.worst_slice
    if few and few.is_exposed and leak.at_chance:
        sentences.append(f"But among {few.name} ({few.users:,} users) they give {few.bacc:.1%}, which is a leak.")
    return sentences


def _worth_telling(readings: dict[Situation, Reading]) -> list[Situation]:
    """Whatever leaks or is worse than the base. Of those who know some items, the attacker who knows most."""
    told = []
    for situation, reading in readings.items():
        leaks = not reading.at_chance and situation is not Situation.FEW_ITEMS
        if reading.worse_than_base or leaks or situation is Situation.MANY_ITEMS:
            told.append(situation)
    return told


def _accuracy(reading: Reading, situation: Situation = Situation.PLAIN) -> str:
    text = f"{reading.bacc:.1%}"
    if reading.base_bacc is not None and (reading.base_bacc != reading.bacc or situation is not Situation.PLAIN):
        text += f" ({reading.base_bacc:.1%} without protection)"
    if reading.worse_than_base:
        return f"{text}, which is worse than no protection"
    if isinstance(reading, KnownItems):
        return f"{text}; those items alone give {reading.alone_bacc:.1%}"
    if reading.floor is None:
        return text
    if not reading.at_chance and f"{reading.bacc:.1%}" == f"{reading.floor:.1%}":
        return f"{text}, which is a leak: it lies just above the floor"
    return f"{text}, which is {'at chance' if reading.at_chance else 'a leak'}: the floor is {reading.floor:.1%}"


def _cost(results: Results, served: Hidden, name: str) -> list[str]:
    base, variant = results.variants[BASE], results.variants[served]
    if not variant.ranking:
        return ["The cost was not measured. That takes --test, and --item_vectors or --candidates."]
    aims = [f"Hiding {listed(served.attributes)}"] if results.protocol.hides else []
    if "item_exposure" in results.protocol.debias:
        aims.append("giving items their shares" if aims else "Giving items their shares")
    sentences = [
        "NDCG@10 measures how high the items that users went on to choose stand in their top ten.",
        f"{listed(aims)} {'together take' if len(aims) > 1 else 'takes'} it from {base.ranking['ndcg@10']:.4f} to "
        f"{variant.ranking['ndcg@10']:.4f}.",
    ]
    if variant.cost and variant.cost.relative is not None and variant.cost.relative_ci:
        sentences.append(f"That is {_change(variant.cost.relative, variant.cost.relative_ci[1])}.")
    if len(aims) > 1:
        sentences.append("To see what hiding alone costs, run it without item_exposure.")
    costs = [(group, cost) for group, cost in (variant.attributes[name].cost_by_group or {}).items() if cost]
    if len(costs) < 2:
        return [" ".join(sentences)]
    least, *_, most = sorted(costs, key=lambda pair: pair[1].share)
    ends = [f"{group} has {_change(cost.share, cost.ci[1])}" for group, cost in (most, least)]
    which = f"By {name}" if len(costs) == 2 else f"Of the groups by {name} that fare worst and best"
    return [" ".join(sentences), f"{which}, {ends[0]}, and {ends[1]}."]


def _change(loss: float, upper_end: float) -> str:
    return f"a {'loss' if loss >= 0 else 'gain'} of {abs(loss):.1%} (give or take {upper_end - loss:.1%})"


def _items_text(figures: ItemFigures) -> str:
    shortfall, group = figures.worst_shortfall
    if shortfall <= NEAR_ENOUGH:
        return f"Every group is within {NEAR_ENOUGH} of its target share of the exposure, or above it."
    share, target = figures.shares[group], figures.targets[group]
    return f"{group} is furthest short: {share:.1%} of the exposure, for a target of {target:.1%}."
