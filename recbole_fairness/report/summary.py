"""All of a run's figures as tables, for the terminal and the report alike."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from recbole_fairness.audit.cautions import change_text
from recbole_fairness.audit.results import (
    AUDIT_VERSION,
    KINDS,
    OUTPUTS,
    AttributeFigures,
    Cost,
    Guesses,
    ItemFigures,
    Leak,
    Leaks,
    OptIn,
    Protocol,
    Reading,
    Results,
    Situation,
)
from recbole_fairness.data.hidden import BASE
from recbole_fairness.errors import listed
from recbole_fairness.report.tables import Table

NOT_MEASURED = "n/a"
_ITEM_GROUPS_SHOWN = 20


def variant_label(name: str, results: Results) -> str:
    if name == BASE:
        return "audited" if len(results.variants) == 1 else "base"
    return f"hide {name}" if results.protocol.hides else "item exposure"


def figure(value: float | None, digits: int = 3) -> str:
    return NOT_MEASURED if value is None else f"{value:.{digits}f}"


def leakage_text(leak: Guesses | None) -> str:
    return NOT_MEASURED if leak is None else f"{leak.bacc:.3f} ±{(leak.ci[1] - leak.ci[0]) / 2:.3f}"


def _reading_text(reading: Reading) -> str:
    return f"{reading.bacc:.3f}" + ("" if reading.base_bacc is None else f" (base {reading.base_bacc:.3f})")


def _companions(leak: Leak) -> dict[str, str]:
    """The rows below a headline, as far as they were measured."""
    rows = {
        "floor": f"{leak.floor:.3f}" if leak.floor else "",
    }
    for situation, reading in leak.readings().items():
        if situation is not Situation.PLAIN:
            rows[situation.words] = _reading_text(reading)
    if few := leak.few_labels:
        rows["with 10% of the labels"] = f"{few.bacc:.3f} (AUC {few.auc:.3f})"
    if leak.tpr_at_1pct is not None:
        rows["found at 1% false alarms"] = f"{leak.tpr_at_1pct:.1%}"
    if worst := leak.worst_slice:
        rows["worst slice"] = f"{worst.bacc:.3f} (floor {worst.floor:.3f}): {worst.name}"
    if leak.regression:
        rows["R² of the number itself"] = f"{leak.regression.r2:.3f}"
    return rows


def _leak_rows(kind: str, by_variant: list[Leak | None]) -> list[list[str]]:
    if not any(by_variant):
        return []
    companions = [_companions(leak) if leak else {} for leak in by_variant]
    titles = dict.fromkeys(title for own in reversed(companions) for title, text in own.items() if text)
    headline = [f"  leak from {OUTPUTS[kind]}", *map(leakage_text, by_variant)]
    return [headline, *([f"    {title}", *(own.get(title, "") for own in companions)] for title in titles)]


def leak_rows(leaks: Sequence[Leaks]) -> list[list[str]]:
    return [row for kind in KINDS for row in _leak_rows(kind, [own.by_kind().get(kind) for own in leaks])]


def _cost_text(cost: Cost | None) -> str:
    if not cost or cost.relative is None or cost.relative_ci is None:
        return ""
    return change_text(cost.relative, cost.relative_ci[1] - cost.relative)


def overview(results: Results) -> Table:
    """One row for each measure, with a column for each variant."""
    variants = list(results.variants.values())
    rows = []
    for key in variants[0].ranking:
        rows.append([key.replace("ndcg", "NDCG"), *(figure(variant.ranking[key], 4) for variant in variants)])
    if any(variant.cost for variant in variants):
        rows.append(["NDCG@10 change", *(_cost_text(variant.cost) for variant in variants)])
    for name, attribute in results.attributes.items():
        rows.append([f"{name} (chance {attribute.chance:.3f})"])
        rows += _attribute_rows([variant.attributes[name] for variant in variants])
    for name in variants[0].item_groups:
        rows.append([f"items by {name}"])
        rows += _item_rows([variant.item_groups[name] for variant in variants])
    return Table(title_of(results), ["", *(variant_label(name, results) for name in results.variants)], rows)


def title_of(results: Results) -> str:
    protocol = results.protocol
    subject = protocol.system or " on ".join(filter(None, [protocol.model, results.dataset.name]))
    if protocol.release:
        return f"Release {protocol.release} of {subject}"
    return f"{subject}, debias {','.join(protocol.debias)}"


def _attribute_rows(by_variant: list[AttributeFigures]) -> list[list[str]]:
    rows = leak_rows(by_variant)
    if shares := [f"{own.direct_use.changed_share:.1%}" for own in by_variant if own.direct_use]:
        rows.append(["  direct use", *shares])
    for name in by_variant[0].measures:
        rows.append([f"  {name}", *(figure(own.measures[name]) for own in by_variant)])
    if probes := [figure(own.paper_probe.bacc) for own in by_variant if own.paper_probe]:
        rows.append(["  published probe", *probes])
    floors = [own.paper_probe and own.paper_probe.floor for own in by_variant]
    if any(floors):
        rows.append(["    on shuffled labels", *(figure(floor) if floor else "" for floor in floors)])
    if gaps := [figure(own.exposure.mgd) for own in by_variant if own.exposure]:
        rows.append(["  exposure gap (MGD)", *gaps])
    if by_variant[0].ndcg_by_group:
        rows.append(["  NDCG gap of groups", *(figure(own.ndcg_gap, 4) for own in by_variant)])
    for group in by_variant[-1].cost_by_group or ():
        costs = [(own.cost_by_group or {}).get(group) for own in by_variant]
        rows.append([f"  NDCG@10 change for {group}", *(change_text(c.share, c.margin) if c else "" for c in costs)])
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


_COMPANIONS_MEAN = (
    "'Found at 1% false alarms' is the largest share of one group that an attacker picks out while it wrongly picks 1% "
    "of the others. The worst slice is the most exposed set of users that was tried. AUC is the chance that a member "
    "of a group is rated above someone else."
)


def legend(results: Results) -> list[str]:
    protocol = results.protocol
    measures = [own for variant in results.variants.values() for own in variant.attributes.values()]
    lines = ["The base is the model without protection, and ± gives a 95% interval.", _COMPANIONS_MEAN]
    if protocol.split:
        lines.append(f"The protocol: {protocol.split}.")
    if protocol.list_length:
        joint = " An attacker may also see it together with the user's vector." * bool(protocol.vector_size)
        lines.append(f"A list is a user's top {protocol.list_length} items.{joint}")
    if any("+" in name for name in results.attributes):
        lines.append("A name with a plus is the conjunction: its groups are the combinations of those attributes'.")
    if results.variants[BASE].item_groups:
        lines.append(
            "An item group's share is of the lists' rank-weighted exposure. MMF is that of the worse-off half of the "
            "groups, Gini is 0 if all are equal, and coverage is the share of the items that are in any list."
        )
    lines += _about_measures(protocol, measures)
    return lines + [
        f"For reference, {name} leaks {found.history.bacc:.3f} from the raw history and "
        f"{found.popularity_lists.bacc:.3f} from plain popularity lists."
        for name, found in results.references.items()
    ]


def _about_measures(protocol: Protocol, measures: list[AttributeFigures]) -> Iterator[str]:
    leaks = [leak for own in measures for leak in own.by_kind().values()]
    if protocol.audit_version < AUDIT_VERSION:
        yield f"Version {protocol.audit_version} of the audit made these figures. --base RUN measures anew."
    if any(own.direct_use for own in measures):
        yield "Direct use is the share of a user's top ten that changes when nothing but their attribute is changed."
    ours = [name for name in protocol.debias if name in ("adv", "mmd", "exposure", "pco")]
    if ours and not protocol.as_published:
        yield (
            f"This is our form of {listed(ours)}, which works from a proxy of the label. For the authors' method, add "
            "--as_published=true."
        )
    if any(own.paper_probe for own in measures):
        part = f"only the {protocol.probe_sees} prototype similarities of the vector's {protocol.vector_size} numbers"
        seen = part if protocol.probe_sees < protocol.vector_size else "the user vector"
        yield (
            f"The published probe is a weaker test. It sees {seen}, and is scored on the users it was trained on. So "
            "it reads above chance even on shuffled labels."
        )
    if any(own.exposure for own in measures):
        yield "The exposure gap says how differently the groups are shown the items, from 0 for alike to 2."
    if any(leak.new_users for leak in leaks):
        yield (
            "For other users, and for another release, each half of the users is served by a fit on the other half. "
            "Attackers learn less from fewer users, so the base is attacked alike."
        )
    if any(leak.next_item for leak in leaks):
        yield "After one more item: the debiaser was fitted before each user's last item, and serves them with it."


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
            figure(next((leak.chance for leak in found.by_kind().values()), None)),
        ]
        for question, found in questions.items()
    ]
    for who, ndcg in result.ndcg.items():
        whose = "those who hide something" if who == "opted_in" else "the others"
        rows.append([f"NDCG@10 of {whose}: {ndcg.before:.4f} without protection, {ndcg.after:.4f} as served"])
    users = ", ".join(f"{count:,} hide {name}" for name, count in result.users.items())
    title = f"Partial opt-in ({users}): balanced accuracy of the strongest attacker"
    return Table(title, ["", *KINDS, "chance"], rows)


def in_sections(table: Table) -> list[Table]:
    """A table for each heading among the rows, so that every one of them has the header."""
    sections = [replace(table, title="", rows=[])]
    for row in table.rows:
        if len(row) == 1:
            sections.append(replace(table, title=row[0], rows=[]))
        else:
            sections[-1].rows.append(row)
    return [section for section in sections if section.rows]
