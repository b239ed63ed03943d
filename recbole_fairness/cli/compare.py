"""recbole-fair compare : a grid of runs, with tables and a trade-off plot."""

from collections.abc import Sequence
from pathlib import Path

from recbole_fairness.cli.parsing import Parser
from recbole_fairness.errors import UserError


def main(arguments: Sequence[str]) -> int:
    parser = Parser(prog="recbole-fair compare", description="Run every cell of a grid, and compare them.")
    parser.add_argument("grid", type=Path, help="a YAML file with settings: and grid:")
    parser.add_argument(
        "--output_dir", type=Path, help="for the tables and the page (default: runs/ and the grid's name)"
    )
    parser.add_argument(
        "--runs_dir",
        type=Path,
        help="for the cells' run folders; grids can share one (default: in --output_dir)",
    )
    parser.add_workers()
    parser.add_argument(
        "--max_loss",
        type=float,
        default=0.1,
        help="the best choice leaks least within this loss of NDCG (default: 0.1)",
    )
    parser.add_argument(
        "--leakage", choices=["worst", "vectors", "lists", "both"], default="worst", help="what --max_loss minimises"
    )
    parser.add_argument(
        "--against", nargs="+", default=[], metavar="SETTING=VALUE", help="the row to test every other against"
    )
    options = parser.parse(arguments)
    if not 0 <= options.max_loss < 1:
        raise UserError("--max_loss is a share of NDCG from 0 to below 1: 0.02 means 2%.")

    from recbole_fairness.compare.comparison import Request, compare
    from recbole_fairness.fix.cluster import Workers
    from recbole_fairness.report.terminal import print_lines, print_table

    output = options.output_dir or Path("runs", options.grid.stem)
    request = Request(
        grid=options.grid,
        output=output,
        runs_dir=options.runs_dir or output,
        workers=Workers(count=options.workers, scheduler=options.scheduler),
        max_loss=options.max_loss,
        leakage=options.leakage,
        against={key: value for key, _, value in (pair.partition("=") for pair in options.against)},
    )
    comparison = compare(request)
    for table in comparison.tables:
        print_table(table)
    print_lines(["", *comparison.notes], "dim")
    print_lines(
        comparison.warnings + comparison.skipped + comparison.failed + comparison.reservations + comparison.refused,
        "yellow",
    )
    print_lines(comparison.choices)
    print_lines(
        [f"Wrote report.html, results.csv, table.csv, table.md, table.tex and the figure tradeoff.pdf to {output}."]
    )
    return 1 if comparison.failed else 0
