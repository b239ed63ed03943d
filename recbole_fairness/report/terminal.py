"""Tables and answers for the terminal. Users' text is never read as markup."""

import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import rich.table
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from recbole_fairness.audit.results import Results
from recbole_fairness.errors import printable
from recbole_fairness.report.advice import next_steps
from recbole_fairness.report.answer import answer
from recbole_fairness.report.headline import (
    cost_sentence,
    in_focus,
    is_hidden,
    items_sentence,
    outputs_of,
    reservations,
    standing,
)
from recbole_fairness.report.summary import legend, opt_in_table, overview, title_of
from recbole_fairness.report.tables import Table
from recbole_fairness.report.wording import OUTPUTS, listed

_PIPED_WIDTH = 160
_COLUMNS, _LINES = 100, 25
_LONGEST_NAME = 20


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
        _print_everything(results)
    print_lines((f"Warning: {warning}" for warning in results.warnings), "yellow", stderr=True)
    print_lines(["", *short_answer(results, folder)])


def _print_everything(results: Results) -> None:
    console, found = _console(), answer(results)
    print_lines(filter(None, ["", " ".join(found.lead), found.departure]), "dim")
    for card in found.cards:
        console.print(printable(f"\n{card.heading}"), style="bold")
        for title, paragraphs in card.parts.items():
            console.print(Padding(title, (0, 0, 0, 2), style="italic", expand=False))
            for paragraph in paragraphs:
                console.print(Padding(Text(printable(paragraph)), (0, 0, 0, 4), expand=False))
    print_table(overview(results))
    if results.opt_in:
        print_table(opt_in_table(results.opt_in))
    print_lines(["", *legend(results)], "dim")
    print_lines((f"Not tested: {sentence}" for sentence in results.not_tested), "yellow")


def short_answer(results: Results, folder: Path | None) -> list[str]:
    def wrapped(sentences: Iterable[str]) -> list[str]:
        return [line for sentence in filter(None, sentences) for line in textwrap.wrap(sentence, _COLUMNS)]

    focus = in_focus(results)
    steps = next_steps(results, focus[0])
    head = wrapped([f"{title_of(results)}. How often an attacker guesses right:"])
    cost = cost_sentence(results).replace("quality", "quality (NDCG@10)")
    body = wrapped([*reservations(results), items_sentence(results), _about_opt_in(results), cost])
    untested = ", and what was not tested" if results.not_tested else ""
    end = wrapped([f"Next: {steps[0]}", f"--verbose prints all figures{untested}."])
    end += [f"Report: {folder / 'report.html'}"] if folder else []
    rows = _rows(results, [*focus, *(name for name in results.attributes if name not in focus)])
    room = _LINES - len(head) - len(end) - 1
    rows = rows[: max(room - len(body), room // 2)]
    return [*head, *rows, *body[: room - len(rows)], *end]


def _rows(results: Results, names: Sequence[str]) -> list[str]:
    width = min(max(map(len, names)), _LONGEST_NAME)
    rows = [f"  {'':{width}}  {'from':7}  by luck  before   after"]
    for name in names:
        for kind, leak in outputs_of(results, name).items():
            before = "" if leak.base_bacc is None else f"{leak.base_bacc:.1%}"
            is_left_alone = results.protocol.hides and not is_hidden(results, name) and len(results.variants) > 1
            verdict = standing(leak) + (" (not to be hidden)" if is_left_alone else "")
            figures = f"{leak.chance:7.1%}  {before:>6}  {leak.bacc:6.1%}"
            rows.append(f"  {name[:width]:{width}}  {kind:7}  {figures}  {verdict}")
    if all(leak.verdict is None for name in names for leak in outputs_of(results, name).values()):
        rows[0] = rows[0].replace("before   after", "           now")
    return rows


def _about_opt_in(results: Results) -> str:
    if results.opt_in is None:
        return ""
    told = [f"{leak.bacc:.1%} from {OUTPUTS[kind]}" for kind, leak in results.opt_in.who_hides.by_kind().items()]
    return "Only those who opted in are judged." + (f" Who did is guessed right {listed(told)}." if told else "")
