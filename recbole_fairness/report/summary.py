"""A run's results in words and as tables, for the terminal and the report alike."""

from collections.abc import Callable, Sequence

from recbole_fairness.audit.results import (
    AUDIT_VERSION,
    KINDS,
    OUTSIDE,
    AttributeFigures,
    Cost,
    GroupCost,
    Guesses,
    ItemFigures,
    Leak,
    Leaks,
    OptIn,
    Reading,
    Results,
)
from recbole_fairness.core.hidden import BASE
from recbole_fairness.report.tables import Table

NOT_MEASURED = "n/a"
_ITEM_GROUPS_SHOWN = 20


def variant_label(name: str, results: Results) -> str:
    return "base" if name == BASE else f"hide {name}" if results.protocol.hides else "item exposure"


def figure(value: float | None, digits: int = 3) -> str:
    return NOT_MEASURED if value is None else f"{value:.{digits}f}"


def leakage_text(leak: Guesses | None) -> str:
    if leak is None:
        return NOT_MEASURED
    verdict = " at chance" if isinstance(leak, Leak) and leak.at_chance else ""
    return f"{leak.bacc:.3f} ±{(leak.ci[1] - leak.ci[0]) / 2:.3f}{verdict}"


def group_cost_text(cost: GroupCost | None) -> str:
    return NOT_MEASURED if cost is None else f"{-cost.share:+.1%} ±{cost.margin:.1%}"


def _reading_text(reading: Reading | None) -> str:
    if reading is None:
        return ""
    return f"{reading.bacc:.3f}{' at chance' * bool(reading.at_chance)} (base {figure(reading.base_bacc)})"


def _leak_rows(kind: str, found: list[Leak | None]) -> list[list[str]]:
    """The headline, then whichever of its companions were measured."""
    companions: dict[str, Callable[[Leak], str]] = {
        "noise floor": lambda leak: f"{leak.floor:.3f}" if leak.floor else "",
        "knowing 10% of labels": lambda leak: f"{f.bacc:.3f} (AUC {f.auc:.3f})" if (f := leak.few_labels) else "",
        "new users": lambda leak: _reading_text(leak.new_users),
        "after one more item": lambda leak: _reading_text(leak.next_item),
        "R² of the number itself": lambda leak: f"{leak.regression.r2:.3f}" if leak.regression else "",
        "users without a label": lambda leak: _reading_text(leak.unlabelled),
    }
    rows = [[f"    {name}", *(text(leak) if leak else "" for leak in found)] for name, text in companions.items()]
    headline = [f"  {KINDS[kind].replace('_', ' ')}", *map(leakage_text, found)]
    return [headline, *(row for row in rows if any(row[1:]))] if any(found) else []


def leak_rows(leaks: Sequence[Leaks]) -> list[list[str]]:
    return [row for kind in KINDS for row in _leak_rows(kind, [own.by_kind().get(kind) for own in leaks])]


def change_text(cost: Cost | None) -> str:
    if not cost or cost.relative is None or cost.relative_ci is None:
        return ""
    return f"{-cost.relative:+.1%} ±{cost.relative_ci[1] - cost.relative:.1%}"


def overview(results: Results) -> Table:
    """One row for each measure, with a column for each variant."""
    variants = list(results.variants.values())
    rows = []
    for key in variants[0].ranking:
        rows.append([key.replace("ndcg", "NDCG"), *(figure(variant.ranking[key], 4) for variant in variants)])
    if any(variant.cost for variant in variants):
        rows.append(["NDCG@10 change", *(change_text(variant.cost) for variant in variants)])
    for name, attribute in results.attributes.items():
        rows.append([f"{name} (chance {attribute.chance:.3f})"])
        rows += _attribute_rows([variant.attributes[name] for variant in variants])
    for name in variants[0].item_groups:
        rows.append([f"items by {name}"])
        rows += _item_rows([variant.item_groups[name] for variant in variants])
    protocol = results.protocol
    subject = results.dataset.name if protocol.model == OUTSIDE else f"{protocol.model} on {results.dataset.name}"
    title = f"{subject}, debias {','.join(protocol.debias)}"
    return Table(title, ["", *(variant_label(name, results) for name in results.variants)], rows)


def _attribute_rows(by_variant: list[AttributeFigures]) -> list[list[str]]:
    rows = leak_rows(by_variant)
    if probes := [figure(own.paper_probe.bacc) for own in by_variant if own.paper_probe]:
        rows.append(["  published probe", *probes])
    if gaps := [figure(own.exposure.mgd) for own in by_variant if own.exposure]:
        rows.append(["  exposure gap (MGD)", *gaps])
    if by_variant[0].ndcg_by_group:
        rows.append(["  NDCG gap of groups", *(figure(own.ndcg_gap, 4) for own in by_variant)])
    for group in by_variant[-1].cost_by_group or ():
        costs = [group_cost_text(own.cost_by_group[group]) if own.cost_by_group else "" for own in by_variant]
        rows.append([f"  NDCG@10 change for {group}", *costs])
    return rows


def _item_rows(by_variant: list[ItemFigures]) -> list[list[str]]:
    base = by_variant[0]
    shortest_first = sorted(base.shares, key=lambda group: base.shares[group] - base.targets[group])
    rows = []
    for group in shortest_first[:_ITEM_GROUPS_SHOWN]:
        shares = [figure(own.shares[group]) for own in by_variant]
        rows.append([f"  share of {group} (target {base.targets[group]:.3f})", *shares])
    if left_out := shortest_first[_ITEM_GROUPS_SHOWN:]:
        rows.append([f"  ({len(left_out)} more groups are in results.json)", *[""] * len(by_variant)])
    for title in ("MMF", "Gini", "coverage"):
        rows.append([f"  {title}", *(figure(getattr(own, title.lower())) for own in by_variant)])
    return rows


LEAKAGE_MEANS = (
    "Leakage is the balanced accuracy of the strongest attacker, on users that it did not learn from, with a 95% "
    "interval. It is at chance if it is no more than the noise floor, which shuffled labels pass one time in twenty."
)


def legend(results: Results) -> list[str]:
    protocol = results.protocol
    measures = [own for variant in results.variants.values() for own in variant.attributes.values()]
    lines = [LEAKAGE_MEANS]
    if protocol.split:
        lines.append(f"The protocol: {protocol.split}.")
    if protocol.list_length:
        joint = " The joint attacker sees it together with the whole user vector." * bool(protocol.vector_size)
        lines.append(f"A list is a user's top {protocol.list_length} items.{joint}")
    if results.variants[BASE].item_groups:
        lines.append(
            "An item group's share is of the lists' rank-weighted exposure. MMF is that of the worse-off half of the "
            "groups, Gini is 0 if all are equal, and coverage is the share of the items that are in any list."
        )
    if protocol.audit_version < AUDIT_VERSION:
        lines.append(f"Version {protocol.audit_version} of the audit made these figures. --base RUN measures anew.")
    if any(own.paper_probe for own in measures):
        part = f"only the {protocol.probe_sees} prototype similarities of the vector's {protocol.vector_size} numbers"
        seen = part if protocol.probe_sees < protocol.vector_size else "the user vector"
        lines.append(f"The published probe sees {seen}, and is scored on the users that it was trained on.")
    if any(leak.new_users for own in measures for leak in own.by_kind().values()):
        lines.append(
            "For new users, each half of the users is served by a fit on the other half. Attackers learn less from "
            "fewer users, so the base is attacked alike."
        )
    if any(leak.next_item for own in measures for leak in own.by_kind().values()):
        lines.append(
            "After one more item: the debiaser was fitted before each user's last item, and serves them with it."
        )
    return lines + [
        f"For reference, {name} leaks {found.history.bacc:.3f} from the raw history and "
        f"{found.popularity_lists.bacc:.3f} from plain popularity lists."
        for name, found in results.references.items()
    ]


def attackers(results: Results) -> Table:
    rows = [
        [
            variant_label(variant, results),
            name,
            kind,
            attacker + " (inverted)" * found.inverted,
            leakage_text(found),
            figure(found.auc),
        ]
        for variant, measures in results.variants.items()
        for name, figures in measures.attributes.items()
        for kind, leak in figures.by_kind().items()
        for attacker, found in leak.by_attacker.items()
        if ":" not in attacker  # those that look at one part of both stand under that part
    ]
    return Table("", ["Variant", "Attribute", "Sees", "Attacker", "Balanced accuracy", "AUC"], rows)


def opt_in_table(result: OptIn) -> Table:
    questions = {"Who hides something?": result.who_hides, "Which attributes do they hide?": result.which_attributes}
    questions |= {f"The {name} of those who hide it?": found for name, found in result.hidden_groups.items()}
    rows = [
        [
            question,
            *(leakage_text(found.by_kind().get(kind)) for kind in KINDS),
            figure(found.list_leakage.chance if found.list_leakage else None),
        ]
        for question, found in questions.items()
    ]
    users = ", ".join(f"{count:,} hide {name}" for name, count in result.users.items())
    title = f"Partial opt-in ({users}): balanced accuracy of the strongest attacker"
    return Table(title, ["", *KINDS, "chance"], rows)
