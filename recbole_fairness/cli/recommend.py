"""recbole-fair recommend : lists from a finished run."""

import argparse
import csv
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from recbole_fairness.cli.parsing import Parser, tell
from recbole_fairness.errors import UserError, list_names, printable

if TYPE_CHECKING:
    import pandas as pd


_ROWS_ON_SCREEN = 500


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser(prog="recbole-fair recommend", description="Recommend from a finished run, in your own ids.")
    parser.add_argument("run", type=Path)
    who = parser.add_mutually_exclusive_group(required=True)
    who.add_argument("--user", nargs="+", action="extend", metavar="ID", help="one or more users")
    who.add_argument("--all", action="store_true", help="every user of the run")
    who.add_argument("--history", metavar="ITEM,...", help="the items of someone new; quote an id that has a comma")
    parser.add_argument("--k", type=int, help="items in each list (default: as many as were audited)")
    parser.add_hiding()
    parser.add_preferences()
    parser.add_argument(
        "--group", nargs="+", action="extend", default=[], metavar="ATTRIBUTE=GROUP", help="with --history"
    )
    parser.add_switch("--exclude_test", "leave out test items too, as a live service would")
    parser.add_switch("--skip_audit", "with --all and --preferences: do not audit the partial opt-in")
    parser.add_argument("--output", type=Path, help="a CSV file (default: standard output)")
    parser.add_strict()
    options = parser.parse(arguments)
    if options.history is not None and options.preferences is not None:
        raise UserError("--preferences is for the run's users. With --history, use --hide and --strength.")
    if options.group and (options.history is None or not all("=" in pair for pair in options.group)):
        raise UserError("--group goes with --history, and is written like gender=F.")
    return options


def main(arguments: Sequence[str]) -> None:
    options = _parse(arguments)

    from recbole_fairness.api.run import load_run
    from recbole_fairness.files import check_writable

    if options.output:
        check_writable(options.output)
    run, hiding = load_run(options.run, strict=options.strict), {"hide": options.hide, "strength": options.strength}
    if options.history is not None:
        items = [
            item.strip() for row in csv.reader([options.history], skipinitialspace=True) for item in row if item.strip()
        ]
        groups = dict(pair.split("=", 1) for pair in options.group)
        table = run.recommend_for_history(items, k=options.k, groups=groups, **hiding)
    else:
        hiding |= {"preferences": options.preferences, "encoding": options.encoding}
        table = run.recommend(options.user, k=options.k, exclude_test=options.exclude_test, **hiding)
    _hand_over(table, options.output)
    if run.figures.protocol.hides and run.figures.protocol.outputs == ["vectors"]:
        tell("The debiasers act on the vectors alone, so these lists are not protected. blind_lists protects them.")
    if options.all and options.preferences and not options.skip_audit:
        from recbole_fairness.audit.results import OptIn
        from recbole_fairness.report.summary import opt_in_table
        from recbole_fairness.report.terminal import print_table

        print_table(opt_in_table(OptIn(**run.audit_preferences(**hiding))), stderr=True)


def _hand_over(table: "pd.DataFrame", output: Path | None) -> None:
    write_lists(table, output)
    counts = table.drop_duplicates("user_id")["protection"].value_counts()
    if len(counts):
        tell(f"Protection: {list_names(f'{name} for {count:,}' for name, count in counts.items())} of the users.")


def write_lists(table: "pd.DataFrame", output: Path | None) -> None:
    from recbole_fairness.data.writing import csv_text, write_table

    if output is None and sys.stdout.isatty() and len(table) <= _ROWS_ON_SCREEN:
        from recbole_fairness.report.tables import Table
        from recbole_fairness.report.terminal import print_table

        rows = table.assign(score=table["score"].map("{:.4f}".format)).to_numpy().tolist()
        print_table(Table("Recommendations", list(table.columns), rows))
        return
    if output is not None:
        write_table(output, table)
        tell(f"Wrote {len(table):,} rows to {output}.")
    else:
        text = csv_text(table, "the output")
        sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
