"""recbole-fair audit : what an attacker learns when only some users opt in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recbole_fairness.cli.parsing import Parser
from recbole_fairness.report.summary import figure, leakage_text


def opt_in_table(result: dict[str, Any]) -> tuple[str, list[str], list[list[str]]]:
    questions = {
        "Who hides something?": result["who_hides"],
        "Which attributes do they hide?": result["which_attributes"],
    }
    questions |= {f"The {name} of those who hide it?": found for name, found in result["hidden_groups"].items()}
    rows = [
        [
            question,
            *map(leakage_text, found.values()),
            figure(found["list_leakage"] and found["list_leakage"]["chance"]),
        ]
        for question, found in questions.items()
    ]
    users = ", ".join(f"{count:,} hide {name}" for name, count in result["users"].items())
    return (
        f"Partial opt-in ({users}): balanced accuracy of the strongest attacker",
        ["", "vectors", "lists", "chance"],
        rows,
    )


def main(arguments: Sequence[str]) -> None:
    parser = Parser(prog="recbole-fair audit", description="Audit a run in which each user chooses what to hide.")
    parser.add_argument("run", type=Path)
    parser.add_preferences(required=True)
    parser.add_hiding()
    parser.add_argument("--output", type=Path, help="also write the figures to this JSON file")
    options = parser.parse(arguments)

    from recbole_fairness.core.files import write_json
    from recbole_fairness.report.terminal import print_table
    from recbole_fairness.runs.run import load_run

    result = load_run(options.run).audit_preferences(
        options.preferences, hide=options.hide, strength=options.strength, encoding=options.encoding
    )
    print_table(*opt_in_table(result))
    if options.output:
        write_json(options.output, result)
