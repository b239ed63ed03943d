"""A run's results in words and as one table, for the terminal and the report alike."""

from typing import Any

NOT_MEASURED = "n/a"


def variant_label(name: str) -> str:
    return "base" if name == "base" else f"hide {name}"


def figure(value: float | None, digits: int = 3) -> str:
    return NOT_MEASURED if value is None else f"{value:.{digits}f}"


def leakage_text(leakage: dict[str, Any] | None) -> str:
    if leakage is None:
        return NOT_MEASURED
    return f"{leakage['bacc']:.3f} ±{(leakage['ci'][1] - leakage['ci'][0]) / 2:.3f}"


def change_text(cost: dict[str, Any] | None) -> str:
    if not cost or cost["relative"] is None:
        return ""
    return f"{-cost['relative']:+.1%} ±{cost['relative_ci'][1] - cost['relative']:.1%}"


def overview(results: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """A header, and one row for each measure, with a column for each variant."""
    variants = list(results["variants"].values())
    rows = [
        [name.replace("ndcg", "NDCG"), *(figure(v["ranking"][name], 4) for v in variants)]
        for name in variants[0]["ranking"]
    ]
    if len(variants) > 1:
        rows.append(["NDCG@10 change", *(change_text(v["cost"]) for v in variants)])
    for name, attribute in results["attributes"].items():
        measures = [variant["attributes"][name] for variant in variants]
        rows += [
            [f"{name} (chance {attribute['chance']:.3f})"],
            ["  published probe", *(figure(m["paper_probe"] and m["paper_probe"]["bacc"]) for m in measures)],
        ]
        for kind in ("vector", "list"):
            found = [m[f"{kind}_leakage"] for m in measures]
            rows.append([f"  {kind} leakage", *map(leakage_text, found)])
            if any(leakage and leakage["held_out"] for leakage in found):
                rows.append(
                    [
                        "    base, attacked alike",
                        *(figure(f["base_bacc"]) if f["held_out"] else "" for f in found),
                    ]
                )
        rows += [
            ["  exposure gap (MGD)", *(figure(m["exposure"]["mgd"]) for m in measures)],
            ["  NDCG gap of groups", *(figure(m["ndcg_gap"], 4) for m in measures)],
        ]
    return ["", *map(variant_label, results["variants"])], rows


def legend(results: dict[str, Any]) -> list[str]:
    protocol = results["protocol"]
    lines = [
        "Leakage is the balanced accuracy of the strongest attacker, on users that it did not learn from, with a "
        f"95% interval. It sees the whole user vector, or only the top-{protocol['list_length']} list."
    ]
    if protocol["vector_size"]:
        part = "only the {probe_sees} prototype similarities of the vector's {vector_size} numbers".format(**protocol)
        seen = part if protocol["probe_sees"] < protocol["vector_size"] else "the user vector"
        lines.append(f"The published probe sees {seen}, and is scored on the users that it was trained on.")
    if any(variant["held_out"] for variant in results["variants"].values()):
        lines.append(
            "This debiaser is judged on each half of the users after a fit on the other half. Attackers learn less "
            "from half, so compare it with the base attacked alike."
        )
    lines += [
        f"For reference, {name} leaks {found['history']['bacc']:.3f} from the raw history and "
        f"{found['popularity_lists']['bacc']:.3f} from plain popularity lists."
        for name, found in results["references"].items()
    ]
    return lines


def answer(results: dict[str, Any]) -> list[tuple[str, list[str]]]:
    """Headings with sentences: what leaked, what leaks now, and what it cost."""
    variants = results["variants"]

    def leaks(variant: str, name: str) -> str:
        measures, parts = variants[variant]["attributes"][name], []
        for kind, source in (("vector", "vectors"), ("list", "lists")):
            if leakage := measures[f"{kind}_leakage"]:
                before = f" (was {leakage['base_bacc']:.1%})" if variant != "base" else ""
                parts.append(f"{leakage['bacc']:.1%} from the {source}{before}")
        return " and ".join(parts)

    leaked = [
        f"An attacker recovers {name} with a balanced accuracy of {leaks('base', name)}. "
        f"Guessing gives {attribute['chance']:.1%}."
        for name, attribute in results["attributes"].items()
    ]
    sections = [("What leaked", leaked)]
    debiased = [name for name in variants if name != "base"]
    if not debiased:
        return [*sections, ("What leaks now", ["The same: no debiaser was applied."])]
    now = [
        f"With {variant} hidden, {name} is at {leaks(variant, name)}."
        for variant in debiased
        for name in variant.split("+")
    ]
    costs = [
        f"Hiding {name} takes NDCG@10 from {variants['base']['ranking']['ndcg@10']:.4f} to "
        f"{variants[name]['ranking']['ndcg@10']:.4f} ({change_text(variants[name]['cost']) or 'from zero'})."
        for name in debiased
    ]
    return [*sections, ("What leaks now", now), ("What it cost", costs)]


def attackers(results: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    rows = [
        [variant_label(variant), name, f"{kind}s", attacker, leakage_text(found), figure(found["auc"])]
        for variant, measures in results["variants"].items()
        for name, figures in measures["attributes"].items()
        for kind in ("vector", "list")
        for attacker, found in (figures[f"{kind}_leakage"] or {"by_attacker": {}})["by_attacker"].items()
    ]
    return ["Variant", "Attribute", "Sees", "Attacker", "Balanced accuracy", "AUC"], rows


def item_names(items: list[dict[str, Any]]) -> str:
    return "; ".join(item["title"] or item["item_id"] for item in items)


def leaning(shares: dict[str, dict[str, float]], results: dict[str, Any]) -> str:
    """For each attribute, the group whose share most exceeds its share of all users."""
    parts = []
    for name, own in shares.items():
        sizes = results["attributes"][name]["groups"]
        overall = {group: size / sum(sizes.values()) for group, size in sizes.items()}
        _, group = max((own[group] - overall[group], group) for group in own)
        parts.append(f"{name} {group}: {own[group]:.0%} (all: {overall[group]:.0%})")
    return "; ".join(parts)
