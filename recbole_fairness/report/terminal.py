"""Tables and answers for the terminal. Users' text is never read as markup."""

import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from recbole_fairness.audit.results import Results
from recbole_fairness.errors import printable
from recbole_fairness.report.findings import Findings, Topic
from recbole_fairness.report.summary import legend, opt_in_table, overview, title_of
from recbole_fairness.report.tables import Table

_PIPED_WIDTH = 160
_COLUMNS, _LONGEST_NAME = 100, 20
_BRIEF = (Topic.DECISION, Topic.RESERVATION, Topic.LEAK, Topic.COST)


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


def print_lines(lines: Iterable[str], style: str | None = None, stderr: bool = False) -> None:
    for line in lines:
        _console(stderr).print(printable(line), style=style, soft_wrap=True)


def print_results(results: Results, folder: Path | None, *, verbose: bool) -> None:
    """The answer comes last, so that it does not scroll away."""
    if verbose:
        print_table(overview(results))
        if results.opt_in:
            print_table(opt_in_table(results.opt_in))
        print_lines(["", *legend(results)], "dim")
        print_lines((f"Not tested: {sentence}" for sentence in results.not_tested), "yellow")
    print_lines((f"Warning: {warning}" for warning in results.warnings), "yellow", stderr=True)
    print_lines(["", *_answer(results, verbose), *([f"Report: {folder / 'report.html'}"] if folder else [])])


def _answer(results: Results, verbose: bool) -> list[str]:
    findings = Findings(results, results.served)
    topics = [topic for topic in Topic if topic in _BRIEF or (verbose and topic is not Topic.ADVICE)]
    sentences = [" ".join(findings.sentences[topic]) for topic in topics]
    for other in (Findings(results, variant) for variant in list(results.variants)[1:-1]):
        sentences.append(f"With --hide={other.variant} alone: {' '.join(other.sentences[Topic.DECISION])}")
    sentences += [f"Next: {step}" for step in findings.sentences[Topic.ADVICE][:1]]
    lines = [line for sentence in sentences for line in textwrap.wrap(sentence, _COLUMNS, break_on_hyphens=False)]
    return [f"{title_of(results)}. How often an attacker guesses right:", *_aligned(findings.table()), *lines]


def _aligned(table: Table) -> Iterator[str]:
    """Words to the left, and figures to the right."""
    rows = [[row[0][:_LONGEST_NAME], *row[1:]] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, output, *figures, verdict in rows:
        cells = [name.ljust(widths[0]), output.ljust(widths[1]), *map(str.rjust, figures, widths[2:]), verdict]
        yield "  " + "  ".join(cells)
