"""Tables, and their Markdown. Users' text stays text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from recbole_fairness.errors import printable


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    best: frozenset[tuple[int, int]] = frozenset()
    """The rows and columns of the entries to stress."""


def _text(text: str) -> str:
    return re.sub(r"([\\`*|<\[&]|(?<!\w)_|_(?!\w))", r"\\\1", printable(text)).replace("\n", " ")


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        lines = [_line(map(_text, table.header)), "|" + "---|" * len(table.header)]
        for number, row in enumerate(table.rows):
            cells = [_text(cell) for cell in row]
            lines.append(_line(f"**{cell}**" if (number, at) in table.best else cell for at, cell in enumerate(cells)))
        blocks += [f"### {_text(table.title)}", "\n".join(lines)]
    return "\n\n".join([*blocks, *map(_text, notes)]) + "\n"
