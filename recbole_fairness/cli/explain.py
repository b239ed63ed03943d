"""recbole-fair explain : why a user gets their list."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recbole_fairness.cli.parsing import Parser
from recbole_fairness.report.summary import item_names, leaning

_SHOWN = 4
_PARTS_SHOWN = 10


def main(arguments: Sequence[str]) -> None:
    parser = Parser(prog="recbole-fair explain", description="Explain a user's list, and what the debiaser changed.")
    parser.add_argument("run", type=Path)
    parser.add_argument("--user", required=True)
    parser.add_argument("--item", help="also split this item's score by prototype")
    parser.add_argument("--k", type=int, default=10, help="items in the list (default: 10)")
    parser.add_hiding()
    parser.add_switch("--json", "print everything as JSON")
    options = parser.parse(arguments)

    from recbole_fairness.report.terminal import print_table
    from recbole_fairness.runs.run import load_run

    run = load_run(options.run)
    found = run.explain(options.user, options.item, k=options.k, hide=options.hide, strength=options.strength)
    if options.json:
        print(json.dumps(found, indent=2))
        return
    rows = [[e["rank"] or "", e["item_id"], e["title"] or "", _movement(e)] for e in found["list"] + found["left"]]
    print_table(
        f"User {found['user_id']}; protection: {found['protection']}",
        ["rank", "item", "title", "change"],
        rows,
    )
    by_weight = sorted(found["prototypes"], key=lambda prototype: prototype["weight"])
    for title, prototypes in {
        "Closest prototypes": found["prototypes"],
        "Turned down most": [p for p in by_weight if p["weight"] < 1],
        "Turned up most": [p for p in reversed(by_weight) if p["weight"] > 1],
    }.items():
        rows = [
            [
                p["prototype"],
                f"{p['similarity']:.2f}",
                f"{p['weight']:.2f}",
                item_names(p["items"]),
                leaning(p["groups"], run.results),
            ]
            for p in prototypes[:_SHOWN]
        ]
        if rows:
            print_table(title, ["no.", "similarity", "weight", "nearest items", "its closest users"], rows)
    if item := found["item"]:
        title = f"Score of {item_names([item])}" + " (already seen, so never listed)" * item["already_seen"]
        print_table(title, ["part", "base", "debiased"], _score_rows(item))


def _movement(entry: dict[str, Any]) -> str:
    if entry["base_rank"] is None:
        return "entered"
    if entry["rank"] is None:
        return f"left (was {entry['base_rank']})"
    return "" if entry["rank"] == entry["base_rank"] else f"was {entry['base_rank']}"


def _score_rows(item: dict[str, Any]) -> list[list[str]]:
    parts, rest = item["parts"][:_PARTS_SHOWN], item["parts"][_PARTS_SHOWN:]
    if rest:
        parts.append(
            {"part": f"{len(rest)} others"} | {key: sum(part[key] for part in rest) for key in ("base", "debiased")}
        )
    parts.append({"part": "score", "base": item["base_score"], "debiased": item["score"]})
    return [[part["part"], f"{part['base']:+.4f}", f"{part['debiased']:+.4f}"] for part in parts]
