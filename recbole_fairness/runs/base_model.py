"""The training stage, and the frozen model that it leaves in the run folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from recbole_fairness.core.errors import UserError
from recbole_fairness.core.files import write_bytes
from recbole_fairness.core.scoring import ScoreStream
from recbole_fairness.core.tensor_files import prefixed, read_tensors, under, write_tensors
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.exposure.temperature import fit_temperature
from recbole_fairness.plugin.backbones import Backbone, backbone_of
from recbole_fairness.plugin.corpus import TrainingSet
from recbole_fairness.plugin.models import make_model, model_tensors, rebuild_model
from recbole_fairness.plugin.supervision import Supervision
from recbole_fairness.plugin.training import recbole_metrics, train_model
from recbole_fairness.runs.folder import MODEL, RunFolder
from recbole_fairness.runs.plan import Plan
from recbole_fairness.runs.progress import Progress


@dataclass(frozen=True)
class BaseModel:
    backbone: Backbone
    temperature: float
    curve: list[dict[str, float]]
    warnings: list[str]


def load_base_model(folder: RunFolder, config: Any, corpus: Corpus) -> BaseModel:
    tensors, facts = read_tensors(folder.path / MODEL)
    model = rebuild_model(config, TrainingSet(config, corpus), facts["seed"], under("model", tensors))
    backbone = backbone_of(model)
    if backbone.head is not None and "user_vectors" in tensors:
        # The stored vectors are the audited ones, even if a library has since changed how they are drawn.
        backbone = backbone.with_vectors(tensors["user_vectors"].to(config["device"]))
    return BaseModel(backbone, facts["temperature"], facts["curve"], facts["warnings"])


def obtain_base_model(plan: Plan, folder: RunFolder, corpus: Corpus, progress: Progress) -> BaseModel:
    """Take the model from this folder, the base run or the checkpoint, or else train it."""
    config, path = plan.config(), folder.path / MODEL
    if not path.exists() and plan.base_run is not None:
        write_bytes(path, (plan.base_run.path / MODEL).read_bytes())
    if path.exists():
        return load_base_model(folder, config, corpus)

    supervision = Supervision(plan.model_seed, "learning_rate", state_file=folder.state_file(path))
    if plan.checkpoint is not None:
        model = make_model(config, TrainingSet(config, corpus), plan.model_seed)
        plan.checkpoint.load_into(model, Path(plan.values["base"]))
    else:
        with progress.task(f"Training {config['model']}") as supervision.on_epoch:
            model = train_model(config, corpus, supervision, config["chunk_cells"])
    backbone = backbone_of(model.requires_grad_(False))
    stream = ScoreStream(backbone.scores, corpus.train.to(config["device"]), config["chunk_cells"])
    warnings = _check_checkpoint(plan, config, corpus, stream)
    temperature = fit_temperature(stream, corpus.valid.to(config["device"])) if len(corpus.valid) else 1.0
    tensors = prefixed("model", model_tensors(model))
    if backbone.vectors is not None:
        tensors["user_vectors"] = backbone.vectors
    facts = {
        "seed": plan.model_seed,
        "temperature": temperature,
        "curve": supervision.curve,
        "warnings": warnings,
    }
    write_tensors(path, tensors, facts)
    return BaseModel(backbone, temperature, supervision.curve, warnings)


def _check_checkpoint(plan: Plan, config: Any, corpus: Corpus, stream: ScoreStream) -> list[str]:
    """A checkpoint holds no trace of its data, but on other data it would not reach its validation figure."""
    if plan.checkpoint is None:
        return []
    if plan.checkpoint.validated is None:
        return ["The checkpoint has no full-ranking validation figure, so only its sizes show that it saw this data."]
    metric, expected = plan.checkpoint.validated
    lists, _ = stream.top_k(torch.arange(len(corpus.user_ids), device=config["device"]), max(config["topk"]))
    found = recbole_metrics(config, lists, corpus.valid.to(config["device"]), stream.seen)[metric]
    difference = f"it recorded a validation {metric} of {expected:.4f}, and reaches {found:.4f} here"
    if abs(found - expected) > max(0.002, 0.1 * expected):
        raise UserError(f"The base {plan.values['base']} was trained on other data or another split: {difference}.")
    return [f"The checkpoint may have seen slightly other data: {difference}."] if abs(found - expected) > 5e-4 else []
