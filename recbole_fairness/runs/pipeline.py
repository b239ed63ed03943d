"""One run: data, training, debiasing, audit and report. Each stage leaves files that a resumed run takes up."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_fairness import __version__
from recbole_fairness.audit.auditor import Auditor
from recbole_fairness.audit.leakage import AttackSettings
from recbole_fairness.core.errors import UserError
from recbole_fairness.core.files import replace_folder, write_json, write_text
from recbole_fairness.core.groups import UNKNOWN
from recbole_fairness.core.yaml_files import write_yaml
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.plugin.config import RECBOLE_VERSION
from recbole_fairness.report.spreadsheets import write_csv
from recbole_fairness.runs.base_model import BaseModel, obtain_base_model
from recbole_fairness.runs.cautions import warnings_about
from recbole_fairness.runs.debiasing import Fits, fit_variants
from recbole_fairness.runs.evaluation import Evaluation
from recbole_fairness.runs.folder import CONFIG, FORMAT, MODEL, PER_USER, REPORT, RESULTS, RunFolder
from recbole_fairness.runs.loading import read_corpus, uses_stock_split
from recbole_fairness.runs.measures import MeasureStore
from recbole_fairness.runs.plan import Plan, make_plan
from recbole_fairness.runs.progress import Progress
from recbole_fairness.runs.reporting import render_report
from recbole_fairness.runs.run import Run
from recbole_fairness.runs.workspace import (
    attack_pool,
    check_output,
    dated_folder,
    is_unused,
    keep_freed_memory,
    locked,
    logging_to,
    new_folder,
    repeatable_torch,
)

_PENDING_BASE = "unfinished/base.json"


def run_experiment(
    *,
    output_dir: str | Path | None = None,
    overwrite: bool = False,
    resume: str | Path | None = None,
    **settings: Any,
) -> Run:
    """Train or reuse a model, debias it, audit it, and write a run folder.

    `settings` are the command line's flags, such as `model="ProtoMF", dataset="ml-100k", debias="adv"`
    or `config_files=[...]`. Raises `UserError`, before any training, if one of them is wrong.
    """
    if resume is not None:
        if output_dir or overwrite or settings.keys() - {"show_progress"}:
            raise UserError("--resume goes on with the run's own settings and folder, so it takes no others.")
        return resume_run(Path(resume), settings)
    started = time.perf_counter()
    plan = make_plan(settings)
    target = None if output_dir is None else Path(output_dir)
    if target is not None:
        check_output(target, overwrite)
    progress = Progress(plan.values["show_progress"])
    with progress.stage("data"):
        corpus = read_corpus(plan)
    if target is None:
        path = dated_folder(plan.values["model"], plan.values["dataset"], *plan.values["debias"])
    else:
        # The run that is to be replaced stays whole until the new one is.
        path = target if is_unused(target) or not overwrite else new_folder(target.with_name(f"{target.name}.new"))
    with locked(path):
        check_output(path, overwrite=False)
        carry_out(plan, RunFolder(path), progress, corpus, started=started)
    if target is not None and path != target:
        replace_folder(path, target)
    return Run(target or path)


def resume_run(path: Path, changes: Mapping[str, Any]) -> Run:
    folder = RunFolder(path)
    folder.check_is_run()
    with locked(path):
        if not folder.is_finished:
            settings = folder.settings() | dict(changes)
            if folder.has(_PENDING_BASE):
                settings["base"] = folder.json(_PENDING_BASE)["base"]
            plan = make_plan(settings, open_base=not folder.has(MODEL))
            carry_out(plan, folder, Progress(plan.values["show_progress"]))
    return Run(RunFolder.finished(path).path)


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
    values = plan.values
    keep_freed_memory()
    if not folder.has(CONFIG):
        write_yaml(folder.path / CONFIG, plan.stored(folder.path))
    if plan.base_run is not None and not folder.has(MODEL):
        write_json(folder.path / _PENDING_BASE, {"base": str(plan.base_run.path.resolve())})
    with logging_to(folder.path), repeatable_torch(values["threads"], values["reproducibility"]):
        progress.console.print(f"Run folder: {folder.path}", soft_wrap=True)
        with progress.stage("data"):
            if not folder.has_corpus:
                folder.write_corpus(corpus or read_corpus(plan), uses_stock_split(plan))
            corpus = folder.corpus()
        sizes = "{name}: {users:,} users, {items:,} items; {train:,} train, {valid:,} valid, {test:,} test."
        for note in (*plan.notes, *corpus.notes, sizes.format(**corpus.sizes())):
            progress.say(note)
        with progress.stage("train"):
            base = obtain_base_model(plan, folder, corpus, progress)
        store = MeasureStore(folder, plan.base_run, shared_measures)
        auditor = Auditor(corpus.attributes, AttackSettings.pick(values), values["seed"], store)
        with progress.stage("debias"):
            variants, fits = fit_variants(plan, folder, corpus, base, auditor, progress)
        with progress.stage("audit"), attack_pool(len(corpus.user_ids)) as auditor.pool:
            evaluation = Evaluation(plan.config(), corpus, variants, base.temperature, auditor, progress)
            results = _results(plan, base, fits, evaluation)
            write_csv(folder.path / PER_USER, evaluation.per_user())
        with progress.stage("report"):
            write_text(folder.path / REPORT, render_report(plan.stored(folder.path), results, base, fits, evaluation))
        seconds = progress.seconds | {"total": time.perf_counter() - started}
        write_json(folder.path / RESULTS, results | {"seconds": {k: round(v, 2) for k, v in seconds.items()}})
        folder.finish()


def _results(plan: Plan, base: BaseModel, fits: Fits, evaluation: Evaluation) -> dict[str, Any]:
    corpus, values, backbone = evaluation.corpus, plan.values, base.backbone
    variants, references = evaluation.measure()
    for name, measures in variants.items():
        measures["fits"] = [{k: v for k, v in fit.items() if k != "curve"} for fit in fits.get(name, [])]
    width = 0 if backbone.vectors is None else backbone.vectors.shape[1]
    scaled = bool({"adv", "mmd"} & set(plan.chain)) and values["scaling_scope"] == "paper"
    results = {
        "format": FORMAT,
        "dataset": corpus.sizes(),
        "attributes": {
            name: {
                "groups": attribute.sizes,
                "unknown": int((attribute.codes == UNKNOWN).sum()),
                "chance": variants["base"]["attributes"][name]["list_leakage"]["chance"],
            }
            for name, attribute in corpus.attributes.items()
        },
        "variants": variants,
        "references": references,
        "protocol": {
            **{key: values[key] for key in ("model", "debias", "debias_strength", "seed", "list_length")},
            "vector_size": width,
            "probe_sees": backbone.paper_width,
            "scales_part_of_vector": scaled and backbone.paper_width < width,
            "temperature": base.temperature,
            "device": evaluation.config["device"].type,
            "versions": {"recbole-fairness": __version__, "recbole": RECBOLE_VERSION},
        },
    }
    needs_label = any(stage.needs_label for v in evaluation.variants.values() for stage in v.served.stages)
    return results | {"warnings": [*corpus.warnings, *base.warnings, *warnings_about(results, needs_label)]}
