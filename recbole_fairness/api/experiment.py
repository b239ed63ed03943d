"""One run: data, training, debiasing, audit and report. Each stage leaves files that a resumed run takes up."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from recbole_fairness.api.run import Run
from recbole_fairness.audit.cautions import about_learning, not_tested, warnings_about
from recbole_fairness.audit.pool import AttackPool
from recbole_fairness.audit.quality import CUTOFF, per_user_quality
from recbole_fairness.audit.results import Results
from recbole_fairness.data.hidden import BASE
from recbole_fairness.data.population import Population
from recbole_fairness.data.writing import write_csv
from recbole_fairness.errors import Caution, UserError, own_filters
from recbole_fairness.files import keep_private, locked, write_bytes, write_json, write_text
from recbole_fairness.fix.evaluation import Context, Evaluation
from recbole_fairness.fix.fitting import fit_variant, variants_of
from recbole_fairness.fix.outputs import popular_lists
from recbole_fairness.fix.stored_model import MASKED, Training
from recbole_fairness.plugin.catalogue import trains_on_labels
from recbole_fairness.plugin.config import RECBOLE_VERSION
from recbole_fairness.plugin.trainers import DebiasTrainer, set_up_training
from recbole_fairness.plugin.training import recbole_metrics
from recbole_fairness.process import repeatable_torch, undisturbed, usual_torch
from recbole_fairness.progress import Progress, logging_to
from recbole_fairness.report.prototypes import Prototypes
from recbole_fairness.run.claiming import (
    check_output,
    dated_folder,
    is_unused,
    stand_in_for,
    take_place,
    to_be_replaced,
    undone_if_refused,
)
from recbole_fairness.run.folder import CONFIG, LOG, MODEL, PER_USER, REPORT, TENSORBOARD, MeasureStore, RunFolder
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.per_user import per_user_table
from recbole_fairness.run.plan import Plan, make_plan
from recbole_fairness.yaml_files import write_yaml

_NOT_PERSONAL = ("MostPop", "Pop", "Random")
_PENDING_BASE = "unfinished/base.json"


@usual_torch()
def run_experiment(
    *,
    output_dir: str | Path | None = None,
    overwrite: bool = False,
    resume: str | Path | None = None,
    strict: bool = True,
    **settings: Any,
) -> Run:
    """Train or reuse a model, debias it, audit it, and write a run folder.

    Args:
        output_dir: The run folder. None makes a new one under `runs/`.
        overwrite: Whether to replace a run that is there, once the new one is finished.
        resume: An interrupted run to finish, with its own settings.
        strict: As for `load_run`. The run itself is finished in any case.
        **settings: The command line's flags, such as `model="ProtoMF"`, `debias="adv"` or `config_files=[...]`.

    Returns:
        The finished run.

    Raises:
        UserError: Before any training, if a setting, the data or the folder is wrong; or if training diverges.
    """
    if resume is not None:
        if output_dir or overwrite or settings.keys() - {"show_progress"}:
            raise UserError("--resume goes on with the run's own settings and folder, so it takes no others.")
        return Run(resume_run(Path(resume), settings), strict)
    plan = make_plan(settings)
    if output_dir is not None:
        check_output(Path(output_dir), overwrite)
    progress = Progress(plan.run.show_progress)
    with progress.step("data"), progress.task("Reading the data"):
        population = read_population(plan)
    was_there = output_dir is not None and Path(output_dir).exists()
    target = (
        dated_folder(plan.run.model, plan.run.dataset, *plan.options.debias) if output_dir is None else Path(output_dir)
    )
    with locked(target):
        check_output(target, overwrite)  # again, as another process may have come first
        target.mkdir(exist_ok=True)
        if is_unused(target):
            with undone_if_refused(target, keep_folder=was_there):
                carry_out(plan, RunFolder(target), progress, population)
        else:
            with locked(path := stand_in_for(target)), undone_if_refused(path, keep_folder=False):
                carry_out(plan, RunFolder(path), progress, population)
                take_place(path, target)
    return Run(target, strict)


def resume_run(path: Path, changes: Mapping[str, Any]) -> Path:
    folder = RunFolder(path)
    folder.check_is_run()
    with locked(path):
        if not folder.is_finished:
            settings = folder.settings() | dict(changes)
            if folder.has(_PENDING_BASE):
                settings["base"] = folder.json(_PENDING_BASE)["base"]
            plan = make_plan(settings, open_base=not folder.has(MODEL))
            carry_out(replace(plan, notes=()), folder, Progress(plan.run.show_progress))
        RunFolder.finished(path)
        if target := to_be_replaced(path):
            with locked(target):
                take_place(path, target)
    return target or path


@undisturbed()
def carry_out(
    plan: Plan,
    folder: RunFolder,
    progress: Progress,
    population: Population | None = None,
    shared_measures: Path | None = None,
) -> None:
    """Do the steps that `folder` does not have yet. The caller holds its lock."""
    options, finished = plan.options, MeasureStore(folder, plan.base_run, shared_measures)
    with working_in(folder, plan):
        population = _kept_population(plan, folder, population, progress)
        context = Context(hidden_by_model=options.attribute if trains_on_labels(plan.values) else ())
        with (
            trainer_in(folder, plan, population, progress) as (trainer, train_data),
            AttackPool(population.n_users, finished) as pool,
        ):
            base = trainer.obtain_base(train_data, population.valid)
            if pool.has_helpers:  # they attack the base during the fits
                pool.start(Evaluation.of(options, base, {}, context).plan().attacks)
            trainer.fit(train_data, population.valid, verbose=False, saved=False)
            with progress.step("debias"):
                variants = {hidden: fit_variant(trainer.fitter, base, hidden) for hidden in variants_of(options)}
            with progress.step("audit"):
                evaluation = Evaluation.of(options, base, variants, context, depth=max(plan.values["topk"]))
                metrics = partial(
                    recbole_metrics, trainer.config, relevant=base.population.test, train=population.train
                )
                results = evaluation.results(pool, progress, host_metrics=metrics)
        _describe(results, plan, evaluation, trainer.training)
        finished.save()
        with progress.step("report"):
            _write_report(folder, plan, population, evaluation, results)
        results.seconds = progress.timings()
        folder.finish(results)


def _write_report(
    folder: RunFolder, plan: Plan, population: Population, evaluation: Evaluation, results: Results
) -> None:
    from recbole_fairness.report.pages import run_page  # only now, when the helpers have given their memory back

    write_csv(folder.path / PER_USER, per_user_table(evaluation, results.variants))
    prototypes = Prototypes.of(population, evaluation.base.model, evaluation.served_vectors)
    write_text(folder.path / REPORT, run_page(results, plan.stored(folder.path), prototypes))


@contextmanager
def working_in(folder: RunFolder, plan: Plan) -> Iterator[None]:
    """First notes what a resumed run needs to know."""
    keep_private(folder.path)
    if not folder.has(CONFIG):
        write_yaml(folder.path / CONFIG, plan.stored(folder.path))
    if plan.base_run is not None and not folder.has(MODEL):
        write_json(folder.path / _PENDING_BASE, {"base": str(plan.base_run.path.resolve())})
    with logging_to(folder.path / LOG), repeatable_torch(plan.run.threads, plan.run.reproducibility):
        yield


def _kept_population(plan: Plan, folder: RunFolder, read: Population | None, progress: Progress) -> Population:
    """As the folder holds it, so that a resumed run has the same."""
    progress.console.print(f"Run folder: {folder.path}", soft_wrap=True)
    with progress.step("data"):
        if not folder.has_population:
            folder.write_population(read or read_population(plan), plan.has_stock_split)
        population = plan.options.applied_to(folder.population())
    sizes = "{name}: {users:,} users, {items:,} items; {train:,} train, {valid:,} valid, {test:,} test."
    for note in (*plan.notes, *population.notes, sizes.format(**dict(population.sizes))):
        progress.say(note)
    return population


@contextmanager
def trainer_in(
    folder: RunFolder, plan: Plan, population: Population, progress: Progress
) -> Iterator[tuple[DebiasTrainer, Any]]:
    """A protected model's trainer, which keeps its work in the folder, and its training data."""
    if plan.base_run is not None and not folder.has(MODEL):
        for path in [*plan.base_run.path.glob(f"{MASKED}/*.safetensors"), plan.base_run.path / MODEL]:
            write_bytes(folder.path / path.relative_to(plan.base_run.path), path.read_bytes())
    # The trainer's warnings are among the run's own.
    with SummaryWriter(folder.path / TENSORBOARD) as writer, own_filters(action="ignore", category=Caution):
        trainer, train_data = set_up_training(plan.protected_config(), population, folder.store, writer)
        trainer.progress = progress
        yield trainer, train_data


def _describe(results: Results, plan: Plan, evaluation: Evaluation, training: Training) -> None:
    """Add what only a run knows, and the warnings."""
    results.protocol.model, results.protocol.split = plan.run.model, plan.split
    results.protocol.versions["recbole"] = RECBOLE_VERSION
    fitting = {
        name: sum(f.seconds for f in own.fits if f.held_out_half is None) for name, own in results.variants.items()
    }
    results.processor_seconds = {
        name: round(taken, 2) for name, taken in (fitting | {BASE: training.seconds}).items() if taken
    }
    population, unlearned = evaluation.base.population, []
    if len(population.valid) and plan.run.model not in _NOT_PERSONAL:
        of_popularity = per_user_quality(popular_lists(evaluation.base.at_validation(), CUTOFF), population.valid)
        unlearned = about_learning(evaluation.outputs[BASE].validation["ndcg@10"], of_popularity["ndcg@10"])
    results.has_learnt_little = bool(unlearned)
    results.warnings = [
        *population.warnings,
        *training.warnings,
        *unlearned,
        *warnings_about(results, evaluation.needs_label),
    ]
    results.not_tested = not_tested(results, plan.options)
    for warning in results.warnings:
        logging.getLogger(__name__).info("Warning: %s", warning)
