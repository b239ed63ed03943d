"""RecBole's trainers for protected models. The command and `run_recbole` both train through these."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from recbole.trainer import Trainer
from recbole.utils import get_model, get_trainer, init_seed
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from recbole_fairness.audit.cautions import about_fits
from recbole_fairness.audit.refusals import clear
from recbole_fairness.audit.results import Fit
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.population import Population
from recbole_fairness.errors import UserError, caution, own_filters
from recbole_fairness.files import whole_file
from recbole_fairness.fix.account import about_length
from recbole_fairness.fix.chain import OUTPUT_OF, Chain
from recbole_fairness.fix.decision import before_training, decide_without_audit
from recbole_fairness.fix.fitting import Fitter
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.stored_model import MODEL_ENTRY, Training, read_model, write_model
from recbole_fairness.methods.base import Debiaser, Task
from recbole_fairness.methods.critics import Critic, CriticSettings, register_critic
from recbole_fairness.methods.training import Callbacks, Figures, Learner
from recbole_fairness.plugin.backbones import frozen
from recbole_fairness.plugin.catalogue import model_tensors, restore_model
from recbole_fairness.plugin.checkpoints import load_as_base
from recbole_fairness.plugin.compat import no_stray_folders, replaced
from recbole_fairness.plugin.metrics import without_audit
from recbole_fairness.plugin.population import Split
from recbole_fairness.plugin.protected import Protected, base_config
from recbole_fairness.plugin.training import train_base, training_loader, validation_figures
from recbole_fairness.process import repeatable_torch
from recbole_fairness.progress import Progress
from recbole_fairness.settings import Settings
from recbole_fairness.store import Store
from recbole_fairness.tensors import under


class _Optimizers:
    """RecBole's loop steps one optimiser, and adversarial training has two."""

    def __init__(self, optimizers: Sequence[Optimizer]) -> None:
        self.optimizers = optimizers

    def zero_grad(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad()

    def step(self) -> None:
        for optimizer in self.optimizers:
            optimizer.step()


class DebiasTrainer(Trainer):
    """Trains the base with its own trainer, or loads the checkpoint `base`, and then fits each debiaser.

    Give it a configuration with `debias`, and the model that `get_model(config["model"])` makes.
    """

    training: Training
    """Of the base, once `fit` has been called."""

    def __init__(self, config: Any, model: Protected) -> None:
        if not isinstance(model, Protected):
            raise UserError("Set debias in the configuration, and make the model with get_model(config['model']).")
        super().__init__(config, model)
        self.progress = Progress(config["show_progress"])
        self._base: Recommender | None = None

    def _build_optimizer(self, **kwargs: Any) -> Optimizer:
        """RecBole stores one. The base's trainer and each stage have their own."""
        return torch.optim.SGD([torch.zeros(0)])

    def fit(
        self,
        train_data: Any,
        valid_data: Any = None,
        verbose: bool = True,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Callable[[int, float], object] | None = None,
    ) -> tuple[float, dict[str, float] | None]:
        """As RecBole's. Its figures, its checkpoint and its one call of `callback_fn` are the protected model's."""
        model, options = self.model, self.model.options
        if model.strict and not model.is_fitted:
            clear(list(before_training(options, model.population)), OUTPUT_OF.values(), strict=True)
        self.eval_collector.data_collect(train_data)
        save = partial(self._save_checkpoint, 0, verbose=False) if saved else None
        with (
            repeatable_torch(self.config["threads"], self.config["reproducibility"]),
            replaced(model.store, "on_write", save),
        ):
            if not model.is_fitted:
                self._protect(self._base or self.obtain_base(train_data, valid_data, verbose))
        if valid_data:
            self._validate(valid_data, show_progress, callback_fn)
        if saved:
            self._add_hparam_to_tensorboard(self.best_valid_score)
            self._save_checkpoint(0, verbose)
        return self.best_valid_score, self.best_valid_result

    def obtain_base(self, train_data: Any, valid_data: Any, verbose: bool = False) -> Recommender:
        """The frozen base: from the model's store, or else from the checkpoint `base`, or else by training it."""
        model, name = self.model, self.config.model_class.__name__
        with self.progress.step("train"):
            if not model.store.has(MODEL_ENTRY):
                self._make_base(train_data, valid_data, verbose)
            elif hasattr(model, "base"):  # the run is resumed from a checkpoint
                restore_model(
                    model.base.requires_grad_(False), under("model", model.store.read(MODEL_ENTRY)[0]), self.device
                )
            population = model.population.to(self.device)
            self._base, self.training = read_model(model.store, population, model.options.chunk_cells, lambda: model)
        for point in self.training.curve:
            self.plot(name, {key: value for key, value in point.items() if key != "epoch"}, int(point["epoch"]))
        return self._base

    def _make_base(self, train_data: Any, valid_data: Any, verbose: bool) -> None:
        model, config = self.model, without_audit(base_config(self.config))
        callbacks = Callbacks(config["seed"], "learning_rate", store=model.store, entry="unfinished/model")
        warnings, seconds, started = [], 0.0, time.process_time()
        if config["base"]:
            warnings = load_as_base(Path(config["base"]), model.base, config, model.population)
        else:
            with self.progress.task(f"Training {config['model']}") as callbacks.on_epoch:
                train_base(config, model.base, model.population, (train_data, valid_data), callbacks, verbose=verbose)
            seconds = time.process_time() - started
        base = frozen(model.base.requires_grad_(False), model.population, model.options.chunk_cells)
        training = Training(curve=callbacks.curve, warnings=warnings, seconds=seconds)
        write_model(model.store, model_tensors(model.base), base, training)

    @property
    def fitter(self) -> Fitter:
        """It fits the model's chain and, for an audit, the same chain on fewer users or for fewer attributes."""
        return Fitter(
            options=self.model.options, progress=self.progress, store=self.model.store, fit_stage=self.fit_stage
        )

    def _protect(self, base: Recommender) -> None:
        model, chain, fits = self.model, Chain(), list[Fit]()
        if model.options.chain:
            with self.progress.step("debias"):
                chain, fits = self.fitter.fit_chain(base, Hidden.of(model.options.attribute))
        for warning in [*self.training.warnings, *about_fits(chain.hidden, fits)]:
            caution(warning)
        model.protect(base.behind(chain), decide_without_audit(chain, fits, model.population))
        too_long = about_length(chain, max(self.config["topk"]))
        clear(model.concerns, OUTPUT_OF.values(), too_long, strict=model.strict)

    def fit_stage(self, title: str, debiaser: type[Debiaser], task: Task, settings: Settings) -> Debiaser:
        """One debiaser of the chain. Its epochs, if it has any, pass through `_train_epoch`."""
        task.callbacks.train_epoch = partial(self._train_stage, task.callbacks)
        if task.is_served:
            task.callbacks.plot = partial(self.plot, title)
        return debiaser.fit(task, settings)

    def _train_stage(self, callbacks: Callbacks, learner: Learner, batches: Iterable[Any], epoch: int) -> float:
        """For one epoch, the stage stands in the model's place. Clipping and mixed precision are for the base."""
        for_stage = {
            "model": learner,
            "optimizer": _Optimizers(learner.optimizers),
            "_check_nan": lambda loss: callbacks.check_loss(float(loss.detach()), epoch),
            **dict.fromkeys(["clip_grad_norm", "enable_amp", "enable_scaler"], False),
        }
        with ExitStack() as stack:
            stack.enter_context(own_filters(action="ignore", category=FutureWarning))  # of RecBole's scaler
            for name, value in for_stage.items():
                stack.enter_context(replaced(self, name, value))
            return float(self._train_epoch(batches, epoch))

    def plot(self, title: str, figures: Figures, step: int) -> None:
        """A point on a curve of TensorBoard for each figure."""
        for name, value in figures.items():
            self.tensorboard.add_scalar(f"{title}/{name}", value, step)
        self.wandblogger.log_metrics(figures, head=title)

    def _validate(
        self, valid_data: Any, show_progress: bool, callback_fn: Callable[[int, float], object] | None
    ) -> None:
        if isinstance(valid_data, DataLoader):
            self.best_valid_score, self.best_valid_result = self._valid_epoch(valid_data, show_progress)
        else:
            served = self.model.served.at_validation()
            self.best_valid_result = validation_figures(self.config, served.population, served.scores)
            self.best_valid_score = self.best_valid_result[self.valid_metric]
        self.tensorboard.add_scalar("Vaild_score", self.best_valid_score, 0)  # RecBole's spelling
        self.wandblogger.log_metrics({**self.best_valid_result, "valid_step": 0}, head="valid")
        if callback_fn:
            callback_fn(0, self.best_valid_score)

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **kwargs: Any) -> None:
        """It holds the model without protection too, so only its owner may read it."""
        with whole_file(Path(self.saved_model_file), private=True) as scratch:
            super()._save_checkpoint(epoch, verbose=False, saved_model_file=scratch)
        if verbose:
            self.logger.info(f"Saved the protected model: {self.saved_model_file}")

    def evaluate(self, eval_data: Any, *args: Any, **kwargs: Any) -> Any:
        """As RecBole's."""
        is_validating = bool(eval_data) and eval_data._sampler.phase == "valid"
        repeatable = repeatable_torch(self.config["threads"], self.config["reproducibility"])
        with repeatable, replaced(self.model, "is_validating", is_validating):
            return super().evaluate(eval_data, *args, **kwargs)


class ScalingTrainer(DebiasTrainer):
    """For `adv`, `mmd` and `blind`, which train the weights omega against a critic.

    Attributes:
        critic: In a subclass, a `Critic` to train against, in place of the setting `critic`.
    """

    critic: type[Critic] | None = None

    def __init__(self, config: Any, model: Protected) -> None:
        super().__init__(config, model)
        if self.critic and not any(isinstance(own, CriticSettings) for own in model.options.chain.values()):
            raise UserError("A critic of your own needs debias: adv, mmd or blind.")

    def fit_stage(self, title: str, debiaser: type[Debiaser], task: Task, settings: Settings) -> Debiaser:
        if self.critic and isinstance(settings, CriticSettings):
            register_critic(self.critic.__qualname__, self.critic)
            settings = settings.model_copy(update={"critic": self.critic.__qualname__})
        return super().fit_stage(title, debiaser, task, settings)


class ExposureTrainer(DebiasTrainer):
    """For `exposure` and `pco`, which solve the exposure program. TensorBoard shows what violation is left."""

    def fit_stage(self, title: str, debiaser: type[Debiaser], task: Task, settings: Settings) -> Debiaser:
        stage = super().fit_stage(title, debiaser, task, settings)
        if task.is_served and "violation" in task.facts:
            self.plot(title, {"violation": task.facts["violation"]}, task.facts["rounds"])
        return stage


def trainer_for(chain: Iterable[str]) -> type[DebiasTrainer]:
    names = set(chain)
    if names & {"adv", "mmd", "blind"}:
        return ScalingTrainer
    return ExposureTrainer if names & {"exposure", "pco"} else DebiasTrainer


def set_up_training(
    config: Any, population: Population, store: Store, tensorboard: object
) -> tuple[DebiasTrainer, Any]:
    """The steps of `run_recbole` up to `fit`, for data that has been read. Gives the trainer and its training data."""
    of_base = base_config(config)
    train_data = training_loader(of_base, Split(of_base, population))
    init_seed(of_base["seed"], config["reproducibility"])
    model = get_model(config["model"])(config, train_data.dataset, store)
    with no_stray_folders(tensorboard):
        return get_trainer(config["MODEL_TYPE"], config["model"])(config, model), train_data
