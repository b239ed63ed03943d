"""RecBole's trainers for debiasers. The command line fits its stages through the same ones."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from recbole.data.utils import get_dataloader
from recbole.trainer import Trainer
from recbole.utils import get_trainer

from recbole_fairness.data.hidden import Hidden
from recbole_fairness.errors import UserError, caution
from recbole_fairness.fix.fitting import Fitter, Slot
from recbole_fairness.methods.base import Debiaser, Task
from recbole_fairness.methods.blind.critics import Critic
from recbole_fairness.methods.blind.vectors import Blind
from recbole_fairness.methods.supervision import Epoch, Figures
from recbole_fairness.plugin.checkpoint_check import load_as_base
from recbole_fairness.plugin.compat import replaced
from recbole_fairness.plugin.metrics import without_audit
from recbole_fairness.plugin.protected import Protected, base_config
from recbole_fairness.plugin.supervision import KeepsBest
from recbole_fairness.progress import Progress
from recbole_fairness.report.cautions import about_fits, about_moving_by_label
from recbole_fairness.settings import Settings


class DebiasTrainer(Trainer):
    """Trains the base with its own trainer, or loads the checkpoint `base`, and then fits each debiaser.

    Give it a configuration with `debias`, and the model that `get_model(config["model"])` makes.
    """

    def _build_optimizer(self, **kwargs: Any) -> torch.optim.Optimizer:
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
        """As RecBole's. The figures that it returns, and the checkpoint that it saves, are the protected model's."""
        if not isinstance(self.model, Protected):
            raise UserError("Set debias in the configuration, and make the model with get_model(config['model']).")
        self._check(self.model.options.debiasers.values())
        self.eval_collector.data_collect(train_data)
        if self.config["base"]:
            load_as_base(Path(self.config["base"]), self.model.base, base_config(self.config), self.model.corpus)
        else:
            options = {"verbose": verbose, "saved": saved, "show_progress": show_progress, "callback_fn": callback_fn}
            self._train_base(train_data, valid_data, options)
        self._protect(Progress(verbose and show_progress))
        if valid_data:
            self.best_valid_score, self.best_valid_result = self._valid_epoch(valid_data, show_progress)
        if saved:
            self._save_checkpoint(0, verbose)
        return self.best_valid_score, self.best_valid_result

    def _check(self, debiasers: Iterable[type[Debiaser]]) -> None:
        """Refuse a chain on which this trainer's own settings would have no effect."""

    def _train_base(self, train_data: Any, valid_data: Any, options: dict[str, Any]) -> None:
        config = without_audit(base_config(self.config))
        loader_class = get_dataloader(config, "train")  # RecBole goes by the model's name
        if not isinstance(train_data, loader_class):
            train_data = loader_class(config, train_data.dataset, train_data._sampler, shuffle=config["shuffle"])
        own_class = get_trainer(config["MODEL_TYPE"], config["model"])
        trainer = type(own_class.__name__, (KeepsBest, own_class), {})(config, self.model.base)
        trainer.fit(train_data, valid_data, **options)
        trainer.restore_best()

    def _protect(self, progress: Progress) -> None:
        options, source = self.model.options, self.model.frozen_source()
        fitter = Fitter(options=options, progress=progress, trainer=self.fit_stage)
        chain, fits = fitter.fit_chain(source, Hidden.of(options.attribute))
        self.model.protect(source, chain)
        for warning in [*about_fits(chain.hidden, fits), *about_moving_by_label(chain.moving_by_label())]:
            caution(warning)

    def fit_stage(self, slot: Slot, debiaser: type[Debiaser], task: Task, settings: Settings) -> Debiaser:
        """One debiaser of the chain. Its epochs, if it has any, pass through `_train_epoch`."""

        def take(epoch: Epoch, index: int) -> Figures:
            figures = self._train_epoch(epoch, index)
            if task.is_served:
                self.plot(f"{slot.name} for {slot.hidden}", figures, index)
            return figures

        task.supervision.train_epoch = take
        return debiaser.fit(task, settings)

    def _train_epoch(self, train_data: Epoch, epoch_idx: int, *args: Any, **kwargs: Any) -> Figures:
        """Calling `train_data` takes the epoch's steps, and gives its losses by name."""
        return train_data()

    def plot(self, title: str, figures: Figures, step: int) -> None:
        """A point on a curve of TensorBoard for each figure."""
        for name, value in figures.items():
            self.tensorboard.add_scalar(f"{title}/{name}", value, step)

    def evaluate(self, eval_data: Any, *args: Any, **kwargs: Any) -> Any:
        """As RecBole's."""
        is_validating = bool(eval_data) and eval_data._sampler.phase == "valid"
        if not is_validating:
            return super().evaluate(eval_data, *args, **kwargs)
        with replaced(self.model, "is_validating", True):
            return super().evaluate(eval_data, *args, **kwargs)


class ScalingTrainer(DebiasTrainer):
    """For `adv`, `mmd` and `blind`, which train the weights omega against a critic.

    Attributes:
        critic: In a subclass, your own `Critic` to train against.
    """

    critic: type[Critic] | None = None

    def _check(self, debiasers: Iterable[type[Debiaser]]) -> None:
        if self.critic and not any(issubclass(debiaser, Blind) for debiaser in debiasers):
            raise UserError("A critic of your own needs debias: adv, mmd or blind, without as_published.")

    def fit_stage(self, slot: Slot, debiaser: type[Debiaser], task: Task, settings: Settings) -> Debiaser:
        if self.critic and issubclass(debiaser, Blind):
            debiaser = type(debiaser.__name__, (debiaser,), {"critic": self.critic})
        return super().fit_stage(slot, debiaser, task, settings)


class ExposureTrainer(DebiasTrainer):
    """For `exposure` and `pco`, which solve the exposure program. TensorBoard shows what violation is left."""

    def fit_stage(self, slot: Slot, debiaser: type[Debiaser], task: Task, settings: Settings) -> Debiaser:
        stage = super().fit_stage(slot, debiaser, task, settings)
        if task.is_served and "violation" in task.facts:
            self.plot(f"{slot.name} for {slot.hidden}", {"violation": task.facts["violation"]}, task.facts["rounds"])
        return stage


def trainer_for(chain: Iterable[str]) -> type[DebiasTrainer]:
    names = set(chain)
    if names & {"adv", "mmd", "blind"}:
        return ScalingTrainer
    return ExposureTrainer if names & {"exposure", "pco"} else DebiasTrainer
