"""Training a base through its own RecBole trainer, and ranking with it."""

import math
from collections import Counter
from typing import Any

import torch
from recbole.data.utils import get_dataloader
from recbole.evaluator import Evaluator
from recbole.evaluator.collector import DataStruct
from recbole.sampler import RepeatableSampler
from recbole.trainer import Trainer
from recbole.utils import get_trainer
from torch import Tensor

from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.population import Population
from recbole_fairness.data.scoring import Scorer, ScoreStream
from recbole_fairness.errors import UserError
from recbole_fairness.methods.training import Callbacks
from recbole_fairness.plugin.backbones import validation_scores
from recbole_fairness.plugin.catalogue import explaining_refusals, model_tensors, restore_model
from recbole_fairness.plugin.compat import no_stray_folders
from recbole_fairness.plugin.config import changed, ranking_metrics
from recbole_fairness.plugin.population import Split
from recbole_fairness.plugin.sampling import QuickSampler
from recbole_fairness.process import generator_states, restore_generators
from recbole_fairness.settings import shipped_defaults
from recbole_fairness.tensors import prefixed, under

# Past this, evenly spaced users stand for all in choosing the epoch.
_SCORES_IN_A_VALIDATION, _LEAST_JUDGES = 200_000_000, 4000
_PAIRS_IN_A_VALIDATION, _LEAST_JUDGES_OF_PAIRS = 3_000_000, 500  # where each pair passes through the model


def recbole_metrics(config: Any, lists: Tensor, relevant: Interactions, train: Interactions) -> dict[str, float]:
    """The run's `metrics` at its `topk`, by RecBole's own code, over the users who have something to find."""
    users = relevant.counts.nonzero()[:, 0]
    depth = max(config["topk"])
    lists = torch.nn.functional.pad(lists[users, :depth], (0, max(0, depth - lists.shape[1])), value=-1)
    hits = torch.cat([relevant.contains(users, lists), relevant.counts[users, None]], dim=1)
    struct = DataStruct()
    struct.set("rec.topk", hits.cpu())
    struct.set("rec.items", lists.cpu() + 1)
    struct.set("data.num_items", train.n_items + 1)
    struct.set("data.count_items", Counter({i + 1: n for i, n in enumerate(train.popularity.tolist()) if n}))
    evaluator = Evaluator(config)
    for metric in evaluator.metric_class.values():
        metric.decimal_place = 12
    return {name: float(value) for name, value in evaluator.evaluate(struct).items()}


def _most_judges(population: Population) -> int:
    if population.features:
        return max(_LEAST_JUDGES_OF_PAIRS, _PAIRS_IN_A_VALIDATION // len(population.item_ids))
    return max(_LEAST_JUDGES, _SCORES_IN_A_VALIDATION // len(population.item_ids))


def validation_figures(config: Any, population: Population, scores: Scorer) -> dict[str, float]:
    """What RecBole's full ranking of the validation items gives, in chunks of many users."""
    population = population.at_validation().to(config["device"])
    judges = population.valid.counts.nonzero()[:, 0]
    judges = judges[:: math.ceil(len(judges) / _most_judges(population)) or 1]
    stream = ScoreStream(scores, population.seen, config["chunk_cells"] or shipped_defaults()["chunk_cells"])
    lists, best_scores = stream.top_k(judges, max(config["topk"]))
    if best_scores.isnan().any():
        raise UserError("Training diverged: the scores are no longer numbers. Lower --learning_rate.")
    figures = recbole_metrics(config, lists, population.valid.of_users(judges), population.train)
    return {name: round(value, config["metric_decimal_place"]) for name, value in figures.items()}


def training_loader(config: Any, dataset: Split) -> Any:
    """It draws what the one from RecBole's `data_preparation` draws."""
    sampling, sampler = config["train_neg_sample_args"], None
    if sampling["distribution"] != "none":
        kind = RepeatableSampler if config["repeatable"] else QuickSampler
        sampler = kind("train", dataset, sampling["distribution"], sampling["alpha"]).set_phase("train")
    return get_dataloader(config, "train")(config, dataset, sampler, shuffle=config["shuffle"])


def train_base(
    config: Any,
    model: Any,
    population: Population,
    loaders: tuple[Any, Any],
    callbacks: Callbacks,
    *,
    verbose: bool,
) -> None:
    """Run RecBole's `fit`, and leave `model` at its best validated epoch or, without validation, its last."""
    train_data, valid_data = loaders
    loader_class = get_dataloader(config, "train")  # RecBole goes by the model's name, which was the protected one's
    if not isinstance(train_data, loader_class):
        train_data = loader_class(config, train_data.dataset, train_data._sampler, shuffle=config["shuffle"])
    own_class = get_trainer(config["MODEL_TYPE"], config["model"])
    with explaining_refusals(config):
        with no_stray_folders():
            trainer = type(own_class.__name__, (_WithCallbacks, own_class), {})(changed(config, log_wandb=False), model)
        if own_class.fit is not Trainer.fit:  # a loop of its own has state that is unknown here, so it starts over
            callbacks.store = None
        trainer.take_up(callbacks, population, train_data)
        trainer.fit(train_data, valid_data or None, verbose=verbose, saved=bool(valid_data))
    if trainer.best:
        restore_model(model, trainer.best, config["device"])
    callbacks.check_parameters(model)


class _WithCallbacks(Trainer):
    """Any of RecBole's trainers, with progress and resuming. It keeps its best epoch in memory."""

    callbacks: Callbacks
    population: Population
    best: dict[str, Tensor]
    _epoch = -1

    def take_up(self, callbacks: Callbacks, population: Population, train_data: Any) -> None:
        """From where an earlier training was last saved, with the random numbers that it would have drawn."""
        state, counters = callbacks.restore([self.optimizer])
        self.__dict__.update(counters)
        self.callbacks, self.population, self.best = callbacks, population, under("best", state)
        if state:
            restore_model(self.model, under("model", state), self.device)
        if generators := under("generators", state):
            restore_generators(generators, self.device)
            train_data.generator.set_state(generators["loader"].cpu())

    def _train_epoch(self, train_data: Any, epoch_idx: int, *args: Any, **kwargs: Any) -> Any:
        if epoch_idx != self._epoch:  # RecVAE's trainer makes several passes in one epoch
            self._start_epoch(train_data, epoch_idx)
        losses = super()._train_epoch(train_data, epoch_idx, *args, **kwargs)
        loss = float(sum(losses) if isinstance(losses, tuple) else losses)
        self.callbacks.record({"loss": loss}, epoch_idx, self.epochs)
        return losses

    def _start_epoch(self, train_data: Any, epoch: int) -> None:
        self._epoch = epoch
        if epoch > self.start_epoch and self.callbacks.is_due:
            counters = {"start_epoch": epoch, "cur_step": self.cur_step, "best_valid_score": self.best_valid_score}
            generators = generator_states(self.device) | {"loader": train_data.generator.get_state()}
            state = prefixed("model", model_tensors(self.model)) | prefixed("best", self.best)
            self.callbacks.save(state | prefixed("generators", generators), [self.optimizer], counters)

    def _check_nan(self, loss: Tensor) -> None:
        self.callbacks.check_loss(float(loss.detach()), self._epoch)

    def _valid_epoch(self, valid_data: Any, show_progress: bool = False) -> tuple[float, dict[str, float]]:
        is_of_lists = all(name.lower() in ranking_metrics() for name in self.config["metrics"])
        if is_of_lists and self.config["eval_args"]["mode"]["valid"] == "full":
            with torch.no_grad():
                figures = validation_figures(
                    self.config, self.population, validation_scores(self.model, self.population)
                )
        else:
            _, figures = super()._valid_epoch(valid_data, show_progress)
        self.callbacks.curve[-1]["validation"] = figures[self.valid_metric]
        return figures[self.valid_metric], figures

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **kwargs: Any) -> None:
        self.best = model_tensors(self.model)

    def save_pretrained_model(self, epoch: int, saved_model_file: str) -> None:
        self._save_checkpoint(epoch)
