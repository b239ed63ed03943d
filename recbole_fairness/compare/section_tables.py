"""A section as the tables of the terminal, the page and `table.md`, and as lines of `table.csv`."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

from scipy import stats

from recbole_fairness.audit.statistics import LEVEL
from recbole_fairness.compare.columns import ALIKE, AT_CHANCE, CHANGE, NDCG, WORSE, refusals
from recbole_fairness.compare.contrasts import TESTED, Contrast, Contrasts
from recbole_fairness.compare.sections import Section
from recbole_fairness.compare.statistics import Row
from recbole_fairness.report.tables import Table

_SPREAD = (
    "Figures are means ± standard deviations over seeds. A leak is the balanced accuracy of the strongest attacker, "
    "and lower is better."
)
_P_VALUE = "p: paired t-test over users of the change in NDCG@10 against the row's base, Holm-corrected over the grid."
_MARKS = {
    AT_CHANCE: "At the floor with every seed: no more than the same attack reads on shuffled labels.",
    ALIKE: "The model's best, in bold, and what cannot be told from it (paired over users, Holm-corrected, 5% level).",
    WORSE: "Clearly above the same attack on the base, with at least one seed.",
}


def _with_p(p_value: float | None) -> str:
    """It stands in its figure's own cell, so that no layout can part them."""
    if p_value is None:
        return ""
    return " (p<0.001)" if p_value < 0.001 else f" (p={p_value:.3f})"


def _names(section: Section, row: Row) -> list[str]:
    return [*(row.swept[key] for key in section.keys), row.hides or "nothing"]


def _change_by_group(row: Row, attribute: str) -> str:
    """The groups that lose most and least, by their means over the seeds."""
    losses: dict[str, list[float]] = {}
    for results in row.results if row.reference in (None, row) or row in row.reference.debiased else ():
        costs = results.variants[row.variant].attributes[attribute].cost_by_group or {}
        for group, cost in costs.items():
            if cost:
                losses.setdefault(group, []).append(cost.share)
    order = sorted(losses, key=lambda group: -fmean(losses[group]))
    return ", ".join(f"{group} {-fmean(losses[group]):+z.1%}" for group in dict.fromkeys(order[:1] + order[-1:]))


def _cells(section: Section, row: Row, columns: Sequence[str]) -> dict[str, str]:
    cells = {}
    for column in columns:
        cells[column] = section.text(row, column)
        if column == CHANGE:
            cells[column] += _with_p(row.p_value)
            cells |= {"change by group": _change_by_group(row, section.attribute)}
    return cells


def _table(section: Section, title: str, body: list[dict[str, str]]) -> Table:
    used = [name for name in body[0] if any(cells[name] for cells in body)]
    header = [*section.keys, "hides", *used]
    rows = [
        [*_names(section, row), *map(cells.__getitem__, used)] for row, cells in zip(section.rows, body, strict=True)
    ]
    best = {
        (number, len(header) - len(used) + place)
        for number, row in enumerate(section.rows)
        for place, name in enumerate(used)
        if section.is_best(row, name)
    }
    return Table(title, header, rows, frozenset(best))


def refused_in(section: Section) -> Iterator[str]:
    for row in section.rows:
        if reasons := refusals(row):
            yield f"Refused for {section.title}: {row.name or row.model}. {reasons[0]}"


def tables_of(section: Section, headings: Mapping[str, str] | None) -> list[Table]:
    """With the columns that the grid's file chose. Else the main table, and one of any attacks in use."""
    if headings:
        table = _table(
            section, section.title, [{name: section.text(row, name) for name in headings} for row in section.rows]
        )
        return [replace(table, header=[headings.get(name, name) for name in table.header])]
    measured = [column for column in section.columns.values() if section.has(column.name) and not column.is_on_request]
    frozen = [column.name for column in measured if not column.is_in_use]
    in_use = [column.name for column in measured if column.is_in_use]
    main = [{"seeds": str(len(row.results))} | _cells(section, row, frozen) for row in section.rows]
    tables = [_table(section, section.title, main)]
    if in_use:
        tables.append(
            _table(section, f"{section.title}, in use", [_cells(section, row, in_use) for row in section.rows])
        )
    return tables


def table_against(section: Section, tests: Contrasts) -> Table:
    def cell(row: Row, column: str) -> str:
        contrast = tests.get((row, column))
        digits = 4 if column == NDCG else 3
        return f"{contrast.difference:+.{digits}f}{_with_p(contrast.p_value)}" if contrast else ""

    references = " or ".join(dict.fromkeys(contrast.reference.name for contrast in tests.values()))
    header = [*section.keys, "hides", *TESTED]
    rows = [
        [*_names(section, row), *(cell(row, column) for column in TESTED)]
        for row in section.rows
        if (row, NDCG) in tests
    ]
    return Table(f"{section.title}: each row less {references}, with paired, Holm-corrected p", header, rows)


def notes_on(sections: Sequence[Section], headers: Collection[str], cells: Iterable[str]) -> list[str]:
    """What a reader needs for tables with these columns and entries."""
    columns = sections[0].columns if sections else {}
    of_columns = [column.note for name, column in columns.items() if name in headers and column.note]
    cells = list(cells)
    has_p = any("(p" in cell for cell in cells)
    marks = {character for cell in cells for character in cell[-len(_MARKS) :]}
    of_marks = [f"{mark} {meaning}" for mark, meaning in _MARKS.items() if mark in marks]
    return [_SPREAD, *([_P_VALUE] if has_p else []), *dict.fromkeys(of_columns), *of_marks]


def key_to_marks(notes: Iterable[str]) -> list[str]:
    return [note for note in notes if note[0] in _MARKS]


def _interval(section: Section, row: Row, column: str) -> list[float | None]:
    """Of NDCG, a t interval over the users. Of the others, the mean of the seeds' intervals."""
    if column == NDCG:
        return list(stats.ttest_1samp(row.per_user["ndcg@10"].dropna(), 0).confidence_interval(1 - LEVEL))
    intervals = [entry.interval for entry in section.columns[column].entries(row, section.attribute) if entry.interval]
    return [*map(fmean, zip(*intervals, strict=True))] if intervals else [None, None]


def _test_fields(contrast: Contrast) -> dict[str, Any]:
    return {
        "against": contrast.reference.name,
        "difference": contrast.difference,
        "difference_low": contrast.difference - contrast.margin,
        "difference_high": contrast.difference + contrast.margin,
        "p_value": contrast.p_value,
    }


def lines_of(section: Section, chosen: Contrasts) -> Iterator[dict[str, Any]]:
    """A line for each entry of the tables, and one more for each of its tests under `--against`."""
    for row, column in itertools.product(section.rows, section.columns):
        values = section.values(row, column)
        if not values:
            continue
        low, high = _interval(section, row, column)
        line = {**row.swept, "table": section.title, "variant": row.variant, "measure": column, "seeds": len(values)}
        line |= {"mean": fmean(values), "sd": stdev(values) if values[1:] else None, "low": low, "high": high}
        if column == CHANGE:
            yield line | {"test": "base", "p_value": row.p_value}
        elif contrast := section.against_best.get((row, column)):
            yield line | {"test": "best", **_test_fields(contrast)}
        else:
            yield line
        if contrast := chosen.get((row, column)):
            yield line | {"test": "chosen", **_test_fields(contrast)}


LINE_FIELDS = (
    *("table", "variant", "measure", "seeds", "mean", "sd", "low", "high"),
    *("test", "against", "difference", "difference_low", "difference_high", "p_value"),
)
