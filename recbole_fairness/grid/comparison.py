"""`compare`: run what is missing of a grid, then write its tables and its page."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recbole_fairness.audit.results import AUDIT_VERSION
from recbole_fairness.grid import budget
from recbole_fairness.grid.cells import Cell, CellMaker, Job, read_cells
from recbole_fairness.grid.execution import run_jobs
from recbole_fairness.grid.file import SEEDS, GridFile, value_text
from recbole_fairness.grid.sections import Section, notes_on
from recbole_fairness.grid.statistics import long_table, make_rows, results_of
from recbole_fairness.grid.tuning import tuned_cells
from recbole_fairness.report.grid_page import Comparison, grid_page
from recbole_fairness.report.paper_figure import write_trade_off
from recbole_fairness.report.tables import latex, markdown
from recbole_fairness.store.manifest import CONFIG
from recbole_fairness.support.cluster import Workers
from recbole_fairness.support.errors import UserError, unknown_name
from recbole_fairness.support.files import locked, write_json, write_text
from recbole_fairness.support.progress import Progress
from recbole_fairness.support.spreadsheets import write_csv


@dataclass(frozen=True)
class Request:
    grid: Path
    output: Path
    runs_dir: Path
    workers: Workers
    max_loss: float | None
    leakage: str
    against: dict[str, str]


@dataclass
class _Runner:
    request: Request
    errors: dict[str, str | None] = field(default_factory=dict)

    def __call__(self, cells: Sequence[Cell]) -> list[Cell]:
        jobs = {cell.job.path: cell.job for cell in cells if cell.job}
        names = {cell.job.path: cell.name for cell in reversed(cells) if cell.job}
        pending, progress, done = [job for job in jobs.values() if not job.is_done], Progress(True), itertools.count(1)
        progress.say(
            f"{len(cells)} cells in {len(jobs)} runs: {len(jobs) - len(pending)} finished, {len(pending)} to run."
        )

        def report(job: Job, error: str | None) -> None:
            self.errors[job.path] = error
            progress.say(f"[{next(done)}/{len(pending)}] {names[job.path]}: {f'failed: {error}' if error else 'done'}")

        if pending:
            run_jobs(pending, self.request.workers, report)
        return [cell for cell in cells if cell.job and not self.errors.get(cell.job.path)]


def _check_against(wanted: dict[str, str], cells: Sequence[Cell]) -> None:
    for key, value in wanted.items():
        if key not in cells[0].swept or key in SEEDS:
            raise unknown_name("swept setting in --against:", key, cells[0].swept.keys() - set(SEEDS))
        if value not in (values := {cell.swept[key] for cell in cells} | ({"none"} if key == "debias" else set())):
            raise unknown_name(f"value of {key} in --against:", value, sorted(values))


def _settings_text(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value_text(value)}" for key, value in settings.items()) or "as given"


def compare(request: Request) -> Comparison:
    output, file, run = request.output, GridFile.read(request.grid), _Runner(request)
    if (output / CONFIG).is_file():
        raise UserError(
            f"{output} is a run folder, whose report the grid's would replace. Choose another --output_dir."
        )
    cells = read_cells(request.grid, request.runs_dir)
    _check_against(request.against, cells)
    output.mkdir(parents=True, exist_ok=True)
    if file.tune:
        cells = tuned_cells(CellMaker(file, request.runs_dir), file.tune, run)
    finished, errors = run(cells), run.errors
    rows = make_rows(finished)
    choices = [] if request.max_loss is None else list(budget.choose(rows, request.max_loss, request.leakage))
    sections = Section.all_of(rows)
    tables = [section.table() for section in sections]
    against = [table for own in sections if request.against and (table := own.against(request.against))]
    tuned = {", ".join(f"{k}={v}" for k, v in c.swept.items() if k not in SEEDS): c.tuned for c in cells if c.job}
    comparison = Comparison(
        name=request.grid.stem,
        tables=tables,
        contrasts=against,
        points=[section.points() for section in sections],
        notes=notes_on(tables)
        + [
            f"Tuned in {file.tune.trials} trials, {name}: {_settings_text(own)}."
            for name, own in tuned.items()
            if file.tune
        ],
        choices=[choice.describe() for choice in choices],
        warnings=_warnings(finished) + ["Warning: no row fits --against."] * bool(request.against and not against),
        skipped=[f"Skipped {cell.name}: {cell.skipped}" for cell in cells if cell.job is None],
        failed=[f"Failed {cell.name}: {error}" for cell in cells if cell.job and (error := errors.get(cell.job.path))],
    )
    status = [
        {
            "cell": cell.swept,
            "run": cell.job and os.path.relpath(cell.job.path, output),
            "tuned": cell.tuned,
            "skipped": cell.skipped or None,
            "failed": cell.job and errors.get(cell.job.path),
            "warnings": results_of(cell).warnings if cell in finished else [],
        }
        for cell in cells
    ]
    troubles = comparison.warnings + comparison.failed
    with locked(output, wait=-1):
        write_csv(output / "results.csv", long_table(finished, list(cells[0].swept)))
        write_text(output / "table.md", markdown(tables + against, comparison.notes + troubles))
        write_text(output / "table.tex", latex(tables + against, comparison.notes, troubles))
        write_text(output / "report.html", grid_page(comparison))
        write_trade_off(output, [(table.title, own) for table, own in zip(tables, comparison.points, strict=True)])
        chosen = [choice.as_json() for choice in choices]
        write_json(output / "grid.json", {"audit_version": AUDIT_VERSION, "cells": status, "choices": chosen})
    return comparison


def _warnings(cells: Sequence[Cell]) -> list[str]:
    """Each text once, with the cells that gave it."""
    givers: dict[str, list[str]] = {}
    for cell in cells:
        for warning in results_of(cell).warnings:
            givers.setdefault(warning, []).append(cell.name)
    return [
        f"Warning ({'every cell' if len(names) == len(cells) > 1 else '; '.join(names)}): {warning}"
        for warning, names in givers.items()
    ]
