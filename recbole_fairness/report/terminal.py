"""Tables for the terminal. Users' text is never read as markup."""

from collections.abc import Iterable
from pathlib import Path

import rich.table
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from recbole_fairness.audit.results import Results
from recbole_fairness.errors import printable
from recbole_fairness.report.answer import Answer, answer
from recbole_fairness.report.summary import legend, opt_in_table, overview
from recbole_fairness.report.tables import Table

_PIPED_WIDTH = 160


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, _PIPED_WIDTH)
    return console


def print_table(table: Table, stderr: bool = False) -> None:
    drawn = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in table.header:
        drawn.add_column(printable(name), overflow="fold")
    for number, row in enumerate(table.rows):
        cells = (Text(printable(cell), "bold" * ((number, column) in table.best)) for column, cell in enumerate(row))
        drawn.add_row(*cells, style="bold" if len(row) == 1 else None)
    console = _console(stderr)
    console.print(f"\n{printable(table.title)}", style="bold")
    console.print(drawn)


def print_lines(lines: Iterable[str], style: str | None = None) -> None:
    for line in lines:
        _console().print(printable(line), style=style, soft_wrap=True)


def print_answer(found: Answer) -> None:
    console = _console()
    console.print()
    print_lines(found.missed, "bold yellow")
    console.print(printable(" ".join(found.lead)), style="dim")
    print_lines(filter(None, [found.departure]), "dim")
    for card in found.cards:
        console.print(printable(f"\n{card.heading}"), style="bold")
        for title, paragraphs in card.parts.items():
            console.print(Padding(title, (0, 0, 0, 2), style="italic", expand=False))
            for paragraph in paragraphs:
                console.print(Padding(Text(printable(paragraph)), (0, 0, 0, 4), expand=False))


def print_results(results: Results, folder: Path | None, *, verbose: bool) -> None:
    print_answer(answer(results))
    print_table(overview(results))
    if results.opt_in:
        print_table(opt_in_table(results.opt_in))
    print_lines(["", *legend(results)], "dim")
    print_lines((f"Not tested: {sentence}" for sentence in results.not_tested), "yellow")
    print_lines((f"Warning: {warning}" for warning in results.warnings), "yellow")
    print_lines([f"Report: {folder / 'report.html'}"] if folder else [])
