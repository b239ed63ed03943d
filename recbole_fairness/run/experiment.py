"""One run: data, training, debiasing, audit and report. Each stage leaves files that a resumed run takes up."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from recbole_fairness.audit.results import Results
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.data.hidden import BASE
from recbole_fairness.data.source import Source
from recbole_fairness.data.spreadsheets import write_csv
from recbole_fairness.errors import UserError
from recbole_fairness.files import keep_private, locked, write_json, write_text
from recbole_fairness.fix.fitting import Fitter
from recbole_fairness.fix.from_model import source_of
from recbole_fairness.fix.measuring import Evaluation, HostMetrics, evaluating
from recbole_fairness.fix.outputs import popularity_on_validation
from recbole_fairness.fix.variants import fit_variant, variants_of
from recbole_fairness.plugin.catalogue import trains_on_labels
from recbole_fairness.plugin.compat import no_stray_folders
from recbole_fairness.plugin.config import RECBOLE_VERSION
from recbole_fairness.plugin.trainers import trainer_for
from recbole_fairness.plugin.training import recbole_metrics
from recbole_fairness.process import undisturbed
from recbole_fairness.progress import Progress
from recbole_fairness.report.advice import not_tested
from recbole_fairness.report.cautions import about_learning, warnings_about
from recbole_fairness.report.details import Details
from recbole_fairness.report.run_page import run_page
from recbole_fairness.run.base_model import obtain_base_model
from recbole_fairness.run.claiming import (
    check_output,
    dated_folder,
    is_unused,
    stand_in_for,
    take_place,
    to_be_replaced,
    undone_if_refused,
)
from recbole_fairness.run.finished import Run
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.loading import read_corpus, uses_stock_split
from recbole_fairness.run.manifest import CONFIG, MODEL, PER_USER, REPORT, RESULTS, TENSORBOARD
from recbole_fairness.run.measures import MeasureStore
from recbole_fairness.run.per_user import per_user_table
from recbole_fairness.run.plan import Plan, make_plan
from recbole_fairness.run.process import logging_to, repeatable_torch
from recbole_fairness.run.stage_files import StageFiles
from recbole_fairness.run.stored_model import TrainedModel
from recbole_fairness.yaml_files import write_yaml

_NOT_PERSONAL = ("MostPop", "Pop", "Random")
_PENDING_BASE = "unfinished/base.json"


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
    started = time.perf_counter()
    plan = make_plan(settings)
    if output_dir is not None:
        check_output(Path(output_dir), overwrite)
    progress = Progress(plan.run.show_progress)
    with progress.step("data"), progress.task("Reading the data"):
        corpus = read_corpus(plan)
    was_there = output_dir is not None and Path(output_dir).exists()
    target = (
        dated_folder(plan.run.model, plan.run.dataset, *plan.options.debias) if output_dir is None else Path(output_dir)
    )
    with locked(target):
        check_output(target, overwrite)  # again, as another process may have come first
        if is_unused(target):
            with undone_if_refused(target, keep_folder=was_there):
                carry_out(plan, RunFolder(target), progress, corpus, started=started)
        else:
            with locked(path := stand_in_for(target)), undone_if_refused(path, keep_folder=False):
                carry_out(plan, RunFolder(path), progress, corpus, started=started)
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
    corpus: Corpus | None = None,
    shared_measures: Path | None = None,
    started: float | None = None,
) -> None:
    """Do the stages that `folder` does not have yet. The caller holds its lock."""
    started = started or time.perf_counter()
    run, config = plan.run, plan.config()
    keep_private(folder.path)
    if not folder.has(CONFIG):
        write_yaml(folder.path / CONFIG, plan.stored(folder.path))
    if plan.base_run is not None and not folder.has(MODEL):
        write_json(folder.path / _PENDING_BASE, {"base": str(plan.base_run.path.resolve())})
    with logging_to(folder.path), repeatable_torch(run.threads, run.reproducibility):
        progress.console.print(f"Run folder: {folder.path}", soft_wrap=True)
        with progress.step("data"):
            if not folder.has_corpus:
                folder.write_corpus(corpus or read_corpus(plan), uses_stock_split(plan))
            corpus = folder.corpus()
        sizes = "{name}: {users:,} users, {items:,} items; {train:,} train, {valid:,} valid, {test:,} test."
        for note in (*plan.notes, *corpus.notes, sizes.format(**dict(corpus.sizes()))):
            progress.say(note)
        with progress.step("train"):
            base = obtain_base_model(plan, folder, corpus, progress)
        source = source_of(plan.options, corpus, base.backbone, base.temperature, config["device"])
        metrics = HostMetrics(measure=partial(recbole_metrics, config), depth=max(config["topk"]))
        store = MeasureStore(folder, plan.base_run, shared_measures)
        with evaluating(source, plan.options, host_metrics=metrics, store=store) as evaluation:
            with progress.step("audit"):
                evaluation.order_base(plan.options.attribute, by_model=trains_on_labels(run.model))
            # The pool attacks the base meanwhile.
            with progress.step("debias"), fitting_in(folder, plan, base, source, progress) as fitter:
                fit = partial(fit_variant, fitter, source, before_halves=evaluation.order_served)
                variants = {hidden: fit(hidden) for hidden in variants_of(plan.options)}
            with progress.step("audit"):
                evaluation.order(variants)
                results = _results(plan, corpus, base, evaluation, progress)
                store.save()
                write_csv(folder.path / PER_USER, per_user_table(evaluation, results.variants))
        with progress.step("report"):
            _write_report(plan, folder, base, evaluation, results)
        seconds = progress.seconds | {"total": time.perf_counter() - started}
        results.seconds = {stage: round(taken, 2) for stage, taken in seconds.items()}
        for warning in results.warnings:
            logging.getLogger(__name__).info("Warning: %s", warning)
        write_json(folder.path / RESULTS, results.as_json())
        folder.finish()
        keep_private(folder.path)


@contextmanager
def fitting_in(
    folder: RunFolder, plan: Plan, base: TrainedModel, source: Source, progress: Progress
) -> Iterator[Fitter]:
    """Stages that the folder already has are read, and not fitted again."""
    store = StageFiles(folder=folder, options=plan.options, device=source.device)
    with SummaryWriter(folder.path / TENSORBOARD) as writer:
        with no_stray_folders(writer):  # the base is stored as tensors, so the trainer needs no model
            trainer = trainer_for(plan.options.chain)(plan.config(), None)
        for point in base.curve:
            figures = {name: value for name, value in point.items() if name != "epoch"}
            trainer.plot(plan.run.model, figures, int(point["epoch"]))
        yield Fitter(options=plan.options, progress=progress, store=store, trainer=trainer.fit_stage)


def _write_report(plan: Plan, folder: RunFolder, base: TrainedModel, evaluation: Evaluation, results: Results) -> None:
    variants = {hidden: output.variant for hidden, output in evaluation.outputs.items()}
    shown = {hidden: evaluation.shown(hidden) for hidden in variants}
    fits = [fit for variant in variants.values() for fit in variant.fits]
    page = run_page(results, Details(evaluation.source, shown, fits, base.curve), plan.stored(folder.path))
    write_text(folder.path / REPORT, page)


def _results(plan: Plan, corpus: Corpus, base: TrainedModel, evaluation: Evaluation, progress: Progress) -> Results:
    options, results = plan.options, evaluation.measure(progress, plan.run.model, corpus.attributes)
    results.protocol.split = plan.split
    results.protocol.versions["recbole"] = RECBOLE_VERSION
    variants = results.variants
    fitting = {name: sum(f.seconds for f in own.fits if f.held_out_half is None) for name, own in variants.items()}
    results.processor_seconds = {
        name: round(taken, 2) for name, taken in (fitting | {BASE: base.seconds}).items() if taken
    }
    unlearned = []
    if len(corpus.valid) and plan.run.model not in _NOT_PERSONAL:
        of_model = evaluation.outputs[BASE].validation["ndcg@10"]
        unlearned = about_learning(of_model, popularity_on_validation(evaluation.source))
    results.has_learnt_little = bool(unlearned)
    results.warnings = [*corpus.warnings, *base.warnings, *unlearned, *warnings_about(results, evaluation.needs_label)]
    results.not_tested = not_tested(results, options)
    return results
