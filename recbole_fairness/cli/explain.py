"""recbole-fair explain : why a user gets their list."""

import json
from collections.abc import Sequence
from pathlib import Path

from recbole_fairness.cli.parsing import Parser


def main(arguments: Sequence[str]) -> None:
    parser = Parser(prog="recbole-fair explain", description="Explain a user's list, and what the debiaser changed.")
    parser.add_argument("run", type=Path)
    parser.add_argument("--user", required=True)
    parser.add_argument("--item", help="also split this item's score by prototype")
    parser.add_argument("--k", type=int, help="items in the list (default: as many as were audited)")
    parser.add_hiding()
    parser.add_switch("--json", "print everything as JSON")
    options = parser.parse(arguments)

    from recbole_fairness.api.run import load_run
    from recbole_fairness.audit.results import Results
    from recbole_fairness.report.explanation import Explanation
    from recbole_fairness.report.terminal import print_table

    run = load_run(options.run)
    found = run.explain(options.user, options.item, k=options.k, hide=options.hide, strength=options.strength)
    if options.json:
        print(json.dumps(found, indent=2))
        return
    for table in Explanation(**found).tables(Results(**run.results).attributes):
        print_table(table)
