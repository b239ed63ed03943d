"""The training stage, and the frozen model that it leaves in the run folder."""

import time
from dataclasses import replace
from pathlib import Path

from recbole_fairness.data.corpus import Corpus
from recbole_fairness.data.kept_scores import KeptScores
from recbole_fairness.data.scoring import ScoreStream
from recbole_fairness.data.temperature import fit_temperature
from recbole_fairness.files import write_bytes
from recbole_fairness.fix.from_model import given_labels
from recbole_fairness.methods.supervision import Supervision
from recbole_fairness.plugin.backbones import backbone_of, validation_scores
from recbole_fairness.plugin.catalogue import make_model, model_tensors
from recbole_fairness.plugin.checkpoint_check import check_checkpoint
from recbole_fairness.plugin.context import FedModel
from recbole_fairness.plugin.corpus import TrainingSet
from recbole_fairness.plugin.training import train_model
from recbole_fairness.progress import Progress
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.manifest import MODEL
from recbole_fairness.run.masked import MASKED
from recbole_fairness.run.plan import Plan
from recbole_fairness.run.stored_model import TrainedModel, read_model, write_model


def obtain_base_model(plan: Plan, folder: RunFolder, corpus: Corpus, progress: Progress) -> TrainedModel:
    """Take the model from this folder, the base run or the checkpoint, or else train it."""
    config, path, seed = plan.config(), folder.path / MODEL, plan.options.training_seed
    if not path.exists() and plan.base_run is not None:
        for masked in plan.base_run.path.glob(f"{MASKED}/*.safetensors"):
            write_bytes(folder.path / MASKED / masked.name, masked.read_bytes())
        write_bytes(path, (plan.base_run.path / MODEL).read_bytes())
    if path.exists():
        return read_model(folder, corpus, config["device"], lambda: config)

    supervision = Supervision(seed, "learning_rate", state_file=folder.state_file(path))
    started = time.process_time()
    if plan.checkpoint is not None:
        model = make_model(config, TrainingSet(config, corpus), seed)
        plan.checkpoint.load_into(model, Path(str(plan.run.base)))
    else:
        with progress.task(f"Training {config['model']}") as supervision.on_epoch:
            model = train_model(
                config,
                replace(corpus, attributes=dict(given_labels(plan.options, corpus))),
                supervision,
                plan.options.chunk_cells,
            )
    seconds = 0 if plan.checkpoint else time.process_time() - started
    backbone = backbone_of(model.requires_grad_(False), corpus)
    keeps_scores = isinstance(backbone.scores, KeptScores)
    all_scores = validation_scores(model, corpus) if keeps_scores else backbone.at_validation.scores
    stream = ScoreStream(all_scores, corpus.seen_at_validation.to(config["device"]), plan.options.chunk_cells)
    warnings = check_checkpoint(plan.checkpoint, str(plan.run.base), config, corpus, stream) if plan.checkpoint else []
    temperature = 1.0
    if len(corpus.valid) and keeps_scores:
        temperature = FedModel.of(model, corpus).temperature()
    elif len(corpus.valid):
        temperature = fit_temperature(stream, corpus.valid.to(config["device"]))
    trained = TrainedModel(backbone, temperature, supervision.curve, warnings, seconds)
    write_model(folder, model_tensors(model), seed, trained)
    if backbone.inputs:  # read back, so that its masked scores are kept too
        return read_model(folder, corpus, config["device"], lambda: config)
    return trained
