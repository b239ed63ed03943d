"""`compare`: run what is missing of a grid, then write its tables and its page."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_fairness.audit.results import AUDIT_VERSION
from recbole_fairness.compare import budget
from recbole_fairness.compare.cells import Cell, CellMaker, check_cells, name_of
from recbole_fairness.compare.columns import columns_with
from recbole_fairness.compare.execution import run_jobs
from recbole_fairness.compare.file import DIAL, SEEDS, GridFile, settings_text
from recbole_fairness.compare.for_paper import check_choices, panels_of, paper_table
from recbole_fairness.compare.jobs import Job
from recbole_fairness.compare.section_tables import (
    LINE_FIELDS,
    lines_of,
    notes_on,
    refused_in,
    table_against,
    tables_of,
)
from recbole_fairness.compare.sections import Section
from recbole_fairness.compare.statistics import long_table, make_rows, results_of
from recbole_fairness.compare.tuning import Trial, tune
from recbole_fairness.data.writing import write_csv
from recbole_fairness.errors import UserError, listed, unknown_name
from recbole_fairness.files import locked, write_json, write_text
from recbole_fairness.fix.cluster import Workers
from recbole_fairness.progress import Progress
from recbole_fairness.report.latex import latex
from recbole_fairness.report.pages import grid_page
from recbole_fairness.report.panels import Comparison, Part
from recbole_fairness.report.paper_figure import write_trade_off
from recbole_fairness.report.tables import markdown
from recbole_fairness.run.folder import CONFIG
from recbole_fairness.settings import split_commas


@dataclass(frozen=True, kw_only=True)
class Request:
    grid: Path
    output: Path
    runs_dir: Path
    workers: Workers
    max_loss: float
    leakage: str
    against: dict[str, str]


@dataclass
class _Runner:
    workers: Workers
    errors: dict[str, str] = field(default_factory=dict)
    """By the jobs' paths."""

    def __call__(self, cells: Sequence[Cell]) -> dict[str, str]:
        jobs = {cell.job.path: cell.job for cell in cells if cell.job}
        names = {cell.job.path: cell.name for cell in reversed(cells) if cell.job}
        pending = [job for job in jobs.values() if not job.is_done]
        progress, done = Progress(True), itertools.count(1)
        kind = "trials" if any(job.aim for job in jobs.values()) else "runs"
        progress.say(
            f"{len(cells)} cells in {len(jobs)} {kind}: {len(jobs) - len(pending)} finished, {len(pending)} to run."
        )

        def report(job: Job, error: str | None) -> None:
            if error:
                self.errors[job.path] = error
            progress.say(f"[{next(done)}/{len(pending)}] {names[job.path]}: {f'failed: {error}' if error else 'done'}")

        if pending:
            run_jobs(pending, self.workers, report)
        return self.errors


@dataclass(frozen=True, kw_only=True)
class _Outcome:
    """What became of each cell."""

    cells: list[Cell]
    trials: list[Trial]
    errors: Mapping[str, str]

    def error_of(self, cell: Cell) -> str | None:
        return self.errors.get(cell.job.path) if cell.job else None

    @property
    def finished(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.job and not self.error_of(cell)]

    def warnings(self) -> list[str]:
        """Each kind once. Warnings are of one kind if they differ only in their figures."""
        kinds: dict[str, dict[str, str]] = {}
        for cell in self.finished:
            for warning in results_of(cell).warnings:
                kinds.setdefault(re.sub(r"[-+±]?\d[\d.,]*%?", "", warning), {}).setdefault(cell.name, warning)
        of_cells = []
        for by_cell in kinds.values():
            name, warning = next(iter(by_cell.items()))
            count = "every cell" if len(by_cell) == len(self.finished) else f"{len(by_cell)} cells"
            is_alike = len(set(by_cell.values())) == 1 and len(by_cell) == len(self.finished)
            where = name if len(by_cell) == 1 else count if is_alike else f"{count}, such as {name}"
            of_cells.append(f"Warning ({where}): {warning}")
        failed = [trial for trial in self.trials if trial.error]
        return of_cells + [f"Warning: a trial of {trial.cell.name} failed: {trial.error}" for trial in failed]

    def tuning_notes(self) -> list[str]:
        counts = Counter(trial.cell.name for trial in self.trials)
        tuned = {
            name_of({key: text for key, text in cell.swept.items() if key not in (*SEEDS, DIAL)}): cell.tuned
            for cell in self.cells
        }
        return [
            f"Tuned in {count} trials, {name}: {settings_text(tuned[name]) or 'as given'}."
            for name, count in counts.items()
        ]

    def as_json(self, output: Path) -> dict[str, Any]:
        finished = self.finished
        cells = [
            {
                "cell": cell.swept,
                "run": cell.job and os.path.relpath(cell.job.path, output),
                "tuned": cell.tuned,
                "skipped": cell.skipped or None,
                "failed": self.error_of(cell),
                "warnings": results_of(cell).warnings if cell in finished else [],
            }
            for cell in self.cells
        ]
        trials = [
            {
                "cell": trial.cell.swept,
                "settings": trial.cell.tuned,
                "figures": trial.figures and trial.figures.as_json(),
                "failed": trial.error,
            }
            for trial in self.trials
        ]
        return {"audit_version": AUDIT_VERSION, "cells": cells, "trials": trials}


def compare(request: Request) -> Comparison:
    file = GridFile.read(request.grid)
    if (request.output / CONFIG).is_file():
        raise UserError(
            f"{request.output} is a run folder, whose report the grid's would replace. Choose another --output_dir."
        )
    maker = CellMaker(file, request.runs_dir)
    cells = maker.cells()
    check_cells(cells, file, request.grid)
    check_choices(file, columns_with(_measures_in(cells), file))
    _check_against(request.against, cells)
    request.output.mkdir(parents=True, exist_ok=True)
    run, trials = _Runner(request.workers), list[Trial]()
    if file.tune:
        cells, trials = tune(maker, file.tune, run)
    return _write_up(request, file, _Outcome(cells=cells, trials=trials, errors=run(cells)))


def _measures_in(cells: Sequence[Cell]) -> list[str]:
    named = (split_commas(cell.job.settings.get("measures", [])) for cell in cells if cell.job)
    return list(dict.fromkeys(name for names in named for name in names))


def _check_against(wanted: dict[str, str], cells: Sequence[Cell]) -> None:
    for key, value in wanted.items():
        if key not in cells[0].swept or key in SEEDS:
            raise unknown_name("swept setting in --against:", key, cells[0].swept.keys() - set(SEEDS))
        values = {cell.swept[key] for cell in cells} | ({"none"} if key == "debias" else set())
        if value not in values:
            raise unknown_name(f"value of {key} in --against:", value, sorted(values))


def _write_up(request: Request, file: GridFile, outcome: _Outcome) -> Comparison:
    output, measures = request.output, _measures_in(outcome.cells)
    rows = make_rows(outcome.finished, file.base)
    sections = Section.all_of(rows, columns_with(measures, file))
    choices = list(budget.choose(rows, request.max_loss, request.leakage))
    tests = [(section, section.against(request.against) if request.against else {}) for section in sections]
    parts = [
        Part(title=own.title, tables=tables_of(own, file.table.headings), panels=panels_of(own, file))
        for own in sections
    ]
    contrasts = [table_against(section, found) for section, found in tests if found]
    tables = [table for part in parts for table in part.tables]
    headers = {name for table in tables for name in table.header}
    notes = notes_on(sections, headers, (cell for table in tables for row in table.rows for cell in row))
    left_out = sorted({name for row in rows for name in row.results[0].protocol.attackers_left_out})
    comparison = Comparison(
        name=request.grid.stem,
        parts=parts,
        contrasts=contrasts,
        notes=notes + outcome.tuning_notes(),
        choices=[choice.describe() for choice in choices],
        refused=[line for section in sections for line in refused_in(section)],
        reservations=[f"Not tested: the attackers {listed(left_out)}, who may find more."] if left_out else [],
        warnings=outcome.warnings()
        + (["Warning: no row fits --against."] if request.against and not contrasts else []),
        skipped=[f"Skipped {cell.name}: {cell.skipped}" for cell in outcome.cells if cell.job is None],
        failed=[f"Failed {cell.name}: {error}" for cell in outcome.cells if (error := outcome.error_of(cell))],
    )
    swept = list(outcome.cells[0].swept)
    lines = [line for section, found in tests for line in lines_of(section, found)]
    troubles = comparison.reservations + comparison.warnings + comparison.failed
    for_paper = [paper_table(section, file.table, measures) for section in sections]
    with locked(output / "tables", wait=-1):
        write_csv(output / "results.csv", long_table(outcome.finished, swept))
        write_csv(
            output / "table.csv",
            pd.DataFrame(lines, columns=[*(key for key in swept if key not in SEEDS), *LINE_FIELDS]),
        )
        write_text(output / "table.md", markdown(comparison.tables, comparison.notes + troubles))
        write_text(output / "table.tex", latex(for_paper, comparison.name, comparison.notes + troubles))
        write_text(output / "report.html", grid_page(comparison))
        write_trade_off(output, parts)
        write_json(output / "grid.json", outcome.as_json(output) | {"choices": [own.as_json() for own in choices]})
    return comparison
