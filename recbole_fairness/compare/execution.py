"""Running a grid's jobs in this process, on local Dask workers, or on a cluster."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from recbole_fairness.api.experiment import carry_out
from recbole_fairness.compare.jobs import TRIAL, Job
from recbole_fairness.compare.own_modules import load_modules
from recbole_fairness.compare.trial import measure_trial
from recbole_fairness.errors import UserError
from recbole_fairness.files import empty_folder, keep_private, locked, write_json
from recbole_fairness.fix.cluster import Workers, run_on_cluster
from recbole_fairness.progress import Progress
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.plan import make_plan

# A run sets torch's seed and threads for its whole process, so a worker with several threads takes turns.
_ONE_RUN_AT_A_TIME = threading.Lock()


Report = Callable[[Job, str | None], None]
"""Told of each finished job, with its error or None."""


def run_job(job: Job, base_error: str | None = None) -> str | None:
    """Fill the job's folder, going on from whatever a killed attempt left. Returns the error, if any."""
    if base_error:
        return f"its base model failed: {base_error}"
    path = Path(job.path)
    try:
        with _ONE_RUN_AT_A_TIME, locked(path, wait=-1):
            if job.is_done:
                return None
            path.mkdir(exist_ok=True)
            if RunFolder(path).is_finished:  # and damaged, so none of it can be trusted
                empty_folder(path)
            _fill(job, RunFolder(path))
    except Exception as error:  # one cell's fault must not stop the others
        return str(error) if isinstance(error, UserError) else repr(error)
    return None


def _fill(job: Job, folder: RunFolder) -> None:
    keep_private(folder.path)
    load_modules(job.modules)
    plan = make_plan(job.settings)
    if job.base is not None:  # its folder is named after the data, so its copy of that serves
        plan = replace(plan, base_run=RunFolder.finished(Path(job.base.path)), names_data=False)
    if job.aim is None:
        carry_out(plan, folder, Progress(False), shared_measures=folder.path.parent.parent / "measures")
        return
    figures = measure_trial(plan, folder, job.aim)
    empty_folder(folder.path)
    write_json(folder.path / TRIAL, figures.as_json())


def _attempt(task: tuple[Job, str | None]) -> str:
    """Empty, if the job succeeded."""
    return run_job(*task) or ""


def run_jobs(jobs: Sequence[Job], workers: Workers, report: Report) -> None:
    errors: dict[str, str | None] = {}
    if not workers.are_wanted:
        for job in jobs:
            if job.base and job.base.path not in errors:
                errors[job.base.path] = run_job(job.base)
            report(job, run_job(job, errors[job.base.path] if job.base else None))
        return
    threads = max(job.settings["threads"] or 1 for job in jobs)
    bases = {job.base.path: job.base for job in jobs if job.base}
    with workers.client(threads=threads, shared=Path(jobs[0].path).parent.parent) as client:
        for (base, _), outcome in run_on_cluster(client, _attempt, [(base, None) for base in bases.values()]):
            errors[base.path] = _error_of(outcome)
        cells = [(job, errors[job.base.path] if job.base else None) for job in jobs]
        for (job, _), outcome in run_on_cluster(client, _attempt, cells):
            report(job, _error_of(outcome))


def _error_of(outcome: str | None) -> str | None:
    return "its worker died" if outcome is None else outcome or None
