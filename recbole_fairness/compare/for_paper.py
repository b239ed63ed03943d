"""A section under the user's own names: the table for LaTeX, and the panels of the figure."""

import itertools
import math
from collections.abc import Mapping, Sequence

from recbole_fairness.compare.cells import name_of
from recbole_fairness.compare.columns import CHANGE, NDCG, Column, refusals
from recbole_fairness.compare.file import DIAL, GridFile, PaperTable
from recbole_fairness.compare.section_tables import key_to_marks, notes_on
from recbole_fairness.compare.sections import Section
from recbole_fairness.compare.statistics import Row
from recbole_fairness.data.hidden import BASE
from recbole_fairness.errors import unknown_name
from recbole_fairness.report.latex import Latex, with_details
from recbole_fairness.report.panels import Panel, Point
from recbole_fairness.report.tables import Table
from recbole_fairness.run.folder import RunFolder

_USUAL_COLUMNS = (
    *(NDCG, CHANGE, "vectors", "vectors, new users", "lists", "lists, new users"),
    *("vectors, 20 items", "lists, 20 items", "top 50", "direct use", "MMF"),
)


def check_choices(file: GridFile, columns: Mapping[str, Column]) -> None:
    for name in file.table.headings or ():
        if name not in columns:
            raise unknown_name("column under table:", name, columns)
    for name in file.figure:
        if name not in columns:
            raise unknown_name("column under figure:", name, columns)


def _name_parts(section: Section, row: Row, choices: PaperTable) -> tuple[str, str]:
    """The name of the row's method, and the settings that tell it from that method's other rows."""
    protocol = row.results[0].protocol
    method = ",".join(protocol.debias) if row.variant != BASE else row.model if row.hides else "base"
    if row.reference and not (row.variant == BASE and row.hides):  # all models share a plot
        method = row.model if row.variant == BASE else f"{row.model} + {method}"
    if row.swept.get("as_published") and protocol.as_published:
        method += " as published"  # another method, so no curve may join it to the default
    said = {"model", "debias", "as_published"}
    for entry in choices.rows:
        if entry.matches(row.swept):
            method, said = Latex(entry.name) if entry.latex else entry.name, {"model", "debias", *entry.match}
    peers = section.by_model[row.model]
    telling = [key for key in section.keys if key not in said and len({peer.swept[key] for peer in peers}) > 1]
    differing = [key for key in telling if key == DIAL or len({peer.swept[key] for peer in peers} - {""}) > 1]
    details = name_of({key: row.swept[key] for key in differing})
    if len(row.variant.attributes) > 1:
        details = ", ".join(filter(None, [details, f"hides {row.variant}"]))
    return method, details


def paper_table(section: Section, choices: PaperTable, measures: Sequence[str]) -> Table:
    """Its title is the caption, and each model heads its rows."""
    headings = choices.headings or {name: name for name in (*_USUAL_COLUMNS, *measures) if section.has(name)}
    rows: list[list[str]] = []
    best = set()
    for model, of_model in section.by_model.items():
        rows.append([model])
        for row in of_model:
            method, details = _name_parts(section, row, choices)
            best |= {(len(rows), place) for place, name in enumerate(headings, 1) if section.is_best(row, name)}
            rows.append([with_details(method, details), *(section.text(row, column) for column in headings)])
    notes = notes_on([section], headings, (cell for row in rows for cell in row[1:]))
    caption = " ".join(
        [choices.caption, *key_to_marks(notes)] if choices.caption else [f"Hiding {section.title}.", *notes]
    )
    return Table(caption, ["", *headings.values()], rows, frozenset(best))


def _turn_of(row: Row, section: Section, file: GridFile) -> tuple[float, ...]:
    """How far the row's numeric settings are turned up. One that is left to the fit counts as the highest."""
    turned = [key for dial in file.dials for point in dial.at for key in point]
    settings = RunFolder(row.folders[0]).settings()
    values = [settings.get(key) for key in dict.fromkeys([*section.keys, *turned])]
    return tuple(value if isinstance(value, int | float) else math.inf for value in values)


def panels_of(section: Section, file: GridFile) -> list[Panel]:
    """One for each column that the figure is to show, and for each model unless the grid names a base."""
    panels, by_model = [], {"": section.rows} if file.base else section.by_model
    for column, (model, rows) in itertools.product(file.figure, by_model.items()):
        points = []
        for row in rows:
            method, details = _name_parts(section, row, file.table)
            if heights := section.values(row, column):
                turn = _turn_of(row, section, file)
                points.append(
                    Point(
                        method=method,
                        details=details,
                        ndcg=section.values(row, NDCG),
                        heights=heights,
                        turn=turn,
                        is_refused=bool(refusals(row)),
                    )
                )
        chance = section.chance if section.columns[column].is_leak else None
        heading = (file.table.headings or {}).get(column, column)
        panels += [Panel(model=model, measure=heading, chance=chance, points=points)] if points else []
    return panels
