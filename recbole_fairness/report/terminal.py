"""Tables for the terminal. Users' text is never read as markup."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from recbole_fairness.core.errors import printable
from recbole_fairness.report.summary import legend, overview

_PIPED_WIDTH = 160


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, _PIPED_WIDTH)
    return console


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], stderr: bool = False) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in header:
        table.add_column(printable(name), overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row), style="bold" if len(row) == 1 else None)
    console = _console(stderr)
    console.print(f"\n{printable(title)}", style="bold")
    console.print(table)


def print_lines(lines: Iterable[str], style: str | None = None) -> None:
    for line in lines:
        _console().print(printable(line), style=style, soft_wrap=True)


def print_results(results: dict[str, Any], folder: Path) -> None:
    protocol = results["protocol"]
    print_table(
        f"{protocol['model']} on {results['dataset']['name']}, debias {','.join(protocol['debias'])}",
        *overview(results),
    )
    print_lines(["", *legend(results)], "dim")
    print_lines((f"Warning: {warning}" for warning in results["warnings"]), "yellow")
    print_lines([f"Report: {folder / 'report.html'}"])
