"""Tables as Markdown and as LaTeX. Users' text stays text in both."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_POINTS_A_LINE = 345
"""Of LaTeX's class `article`."""
_POINTS_A_CHARACTER, _POINTS_BETWEEN = 4.4, 6

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "\n": " ",
}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    best: frozenset[tuple[int, int]] = frozenset()
    """The rows and columns of the entries to stress."""

    def written(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        """The header and the rows. `bold` is a format for one entry."""
        return [
            [
                bold % escape(cell) if (number - 1, column) in self.best else escape(cell)
                for column, cell in enumerate(row)
            ]
            for number, row in enumerate((self.header, *self.rows))
        ]


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*|<\[&]|(?<!\w)_|_(?!\w))", r"\\\1", text).replace("\n", " ")


def markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        lines = [f"| {' | '.join(row)} |" for row in table.written(_markdown_text, "**%s**")]
        lines.insert(1, "|" + "---|" * len(table.header))
        blocks += [f"### {_markdown_text(table.title)}", "\n".join(lines)]
    return "\n\n".join([*blocks, *map(_markdown_text, notes)]) + "\n"


def _latex_text(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _column_sets(table: Table) -> list[list[int]]:
    """The columns of each part of a table that is too wide for a page. Each part begins with those that name a row."""
    cells = list(zip(table.header, *table.rows, strict=True))
    widths = [_POINTS_BETWEEN + _POINTS_A_CHARACTER * max(map(len, column)) for column in cells]
    naming = next(
        (count for count in range(1, len(cells)) if len({tuple(row[:count]) for row in table.rows}) == len(table.rows)),
        1,
    )
    parts = [list(range(naming))]
    for column in range(naming, len(cells)):
        is_full = sum(widths[own] for own in [*parts[-1], column]) > _POINTS_A_LINE
        if is_full and len(parts[-1]) > naming:
            parts.append(list(range(naming)))
        parts[-1].append(column)
    return parts


def _tabular(cells: list[list[str]], columns: list[int]) -> list[str]:
    header, *rows = (" & ".join(row[column] for column in columns) + r" \\" for row in cells)
    opening = rf"\begin{{tabular}}{{{'l' * len(columns)}}}"
    return [opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}\par\medskip"]


def latex(tables: Sequence[Table], notes: Sequence[str], warnings: Sequence[str] = ()) -> str:
    """`table` environments for `\\input`. They need no package. Warnings stand above them, as comments."""
    lines = [f"% {_latex_text(' '.join(warning.split()))}" for warning in warnings]
    for table in tables:
        cells = table.written(_latex_text, r"\textbf{%s}")
        caption = _latex_text(" ".join([f"{table.title}.", *notes]))
        lines += [r"\begin{table}", r"\centering\scriptsize\setlength{\tabcolsep}{3pt}", rf"\caption{{{caption}}}"]
        for columns in _column_sets(table):
            lines += _tabular(cells, columns)
        lines += [r"\end{table}", ""]
    return "\n".join(lines)
