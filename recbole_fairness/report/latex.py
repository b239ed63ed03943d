"""Tables for a paper. Users' text stays text."""

import re
from collections.abc import Iterator, Sequence

from recbole_fairness.errors import printable
from recbole_fairness.report.tables import Table

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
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
        "▲": r"$^\triangle$",
        "\n": " ",
    }
)
_FIGURE = re.compile(r"(?P<mean>[-+]?\d+\.\d+%?)(?: ± (?P<spread>\d+\.\d+))?(?P<marks>[*†▲]*)")
_MOST_COLUMNS, _MOST_ROWS = 10, 48
"""What a page of the ACM's template holds in a size that can be read. More are set in further tables."""

# Each part of the preamble works in a bare document too, which lacks booktabs and graphicx.
_OPENING = r"""\begin{table*}
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}
\caption{%s}
\label{%s}
\centering\footnotesize\setlength{\tabcolsep}{3pt}
\setbox0=\hbox{\begin{tabular}{@{}%s@{}}
\toprule"""
_CLOSING = r"""\bottomrule
\end{tabular}}
\ifdim\wd0>\linewidth\ifdefined\resizebox\setbox0=\hbox{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0
\end{table*}
"""


class Latex(str):
    """Text that the user wrote as LaTeX, and asked to be typeset."""


def with_details(name: str, details: str) -> str:
    if not details:
        return name
    return Latex(f"{name} ({_text(details)})") if isinstance(name, Latex) else f"{name} ({details})"


def _text(text: str) -> str:
    return str(text) if isinstance(text, Latex) else printable(text).translate(_ESCAPES)


def _entry(text: str, is_best: bool) -> str:
    found = _FIGURE.fullmatch(text)
    if found is None:
        return _text(text)
    mean, spread = (re.sub(r"^0\.(?!\d+%)", ".", found[part] or "") for part in ("mean", "spread"))
    mean = _text(mean).replace("-", "$-$")
    written = rf"\textbf{{{mean}}}" if is_best else mean
    if spread:
        written += rf"{{\tiny$\pm${spread}}}"
    return written + _text(found["marks"])


def _heading(text: str) -> str:
    """A comma starts a second line."""
    lines = r"\\".join(_text(line) for line in text.split(", ", 1))
    return rf"\begin{{tabular}}[b]{{@{{}}l@{{}}}}{lines}\end{{tabular}}" if ", " in text else lines


def _lines(table: Table, rows: range, columns: list[int]) -> Iterator[str]:
    yield " & ".join(_heading(table.header[column]) for column in columns) + r" \\"
    for number in rows:
        name, *entries = table.rows[number]
        if number == rows[0] or not entries:
            yield r"\midrule"
        if entries:
            written = [_entry(table.rows[number][column], (number, column) in table.best) for column in columns[1:]]
            yield " & ".join([rf"\enspace {_text(name)}", *written]) + r" \\"
        else:
            yield rf"\multicolumn{{{len(columns)}}}{{@{{}}l}}{{\textit{{{_text(name)}}}}} \\"


def _pages(table: Table) -> Iterator[tuple[range, list[int]]]:
    """The rows and columns of each part. All begin with the rows' names."""
    for first_column in range(1, len(table.header), _MOST_COLUMNS):
        columns = range(first_column, len(table.header))[:_MOST_COLUMNS]
        for first_row in range(0, len(table.rows), _MOST_ROWS):
            yield range(first_row, len(table.rows))[:_MOST_ROWS], [0, *columns]


def latex(tables: Sequence[Table], name: str, remarks: Sequence[str] = ()) -> str:
    """`table*` environments for `\\input`, labelled `tab:NAME`. The remarks stand above them, as comments."""
    lines = [f"% {' '.join(printable(remark).split())}" for remark in remarks]
    label = "tab:" + re.sub(r"[^A-Za-z0-9]+", "-", name)
    parts = [(table, number, *page) for table in tables for number, page in enumerate(_pages(table))]
    for count, (table, number, rows, columns) in enumerate(parts, 1):
        caption = _text(table.title) + (" (Continued.)" if number else "")
        lines.append(_OPENING % (caption, label if count == 1 else f"{label}-{count}", "l" * len(columns)))
        lines += [*_lines(table, rows, columns), _CLOSING]
    return "\n".join(lines)
