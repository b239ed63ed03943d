"""Any RecBole trainer under a run's `Supervision`."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from recbole.trainer import Trainer
from recbole.utils import get_trainer, init_seed
from torch import Tensor

from recbole_fairness.methods.supervision import Supervision
from recbole_fairness.plugin.catalogue import model_tensors, restore_model
from recbole_fairness.plugin.compat import no_stray_folders
from recbole_fairness.tensors import prefixed, seed_for, under

Validation = Callable[[], dict[str, float]]


class KeepsBest(Trainer):
    """In memory, where RecBole would write a checkpoint."""

    best: Mapping[str, Tensor] = MappingProxyType({})

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **kwargs: Any) -> None:
        self.best = model_tensors(self.model)

    def save_pretrained_model(self, epoch: int, saved_model_file: str) -> None:
        self._save_checkpoint(epoch)

    def restore_best(self) -> None:
        if self.best:
            restore_model(self.model, dict(self.best), self.device)


class _Supervised(KeepsBest):
    supervision: Supervision
    validate: Validation
    _epoch = -1

    def _train_epoch(self, train_data: Any, epoch_idx: int, *args: Any, **kwargs: Any) -> Any:
        if epoch_idx != self._epoch:  # RecVAE's trainer makes several passes in one epoch
            self._start_epoch(train_data, epoch_idx)
        losses = super()._train_epoch(train_data, epoch_idx, *args, **kwargs)
        self.supervision.record(float(sum(losses) if isinstance(losses, tuple) else losses), epoch_idx, self.epochs)
        return losses

    def _start_epoch(self, train_data: Any, epoch: int) -> None:
        self._epoch = epoch
        if epoch > self.start_epoch and self.supervision.is_due:
            counters = {"start_epoch": epoch, "cur_step": self.cur_step, "best_valid_score": self.best_valid_score}
            state = prefixed("model", model_tensors(self.model)) | prefixed("best", self.best)
            self.supervision.save(state, [self.optimizer], counters)
        seed = seed_for(self.supervision.seed, epoch)
        init_seed(seed, self.config["reproducibility"])
        if hasattr(train_data, "generator"):
            train_data.generator.manual_seed(seed)

    def _check_nan(self, loss: Tensor) -> None:
        self.supervision.check_loss(float(loss.detach()), self._epoch)

    def _valid_epoch(self, valid_data: Any, show_progress: bool = False) -> tuple[float, dict[str, float]]:
        result = self.validate()
        self.supervision.curve[-1]["validation"] = result[self.valid_metric]
        return result[self.valid_metric], result


def fit_supervised(config: Any, model: Any, loader: Any, supervision: Supervision, validate: Validation | None) -> None:
    """Run RecBole's `fit`, and leave `model` at its best validated epoch or, without validation, its last."""
    trainer_class = get_trainer(config["MODEL_TYPE"], config["model"])
    with no_stray_folders():
        trainer = type(trainer_class.__name__, (_Supervised, trainer_class), {})(config, model)
    if trainer_class.fit is not Trainer.fit:  # a loop of its own has state that is unknown here, so it starts over
        supervision.state_file = None
    state, counters = supervision.restore([trainer.optimizer])
    vars(trainer).update(counters, supervision=supervision, validate=validate, best=under("best", state))
    if state:
        restore_model(model, under("model", state), config["device"])
    trainer.eval_step = min(trainer.eval_step, trainer.epochs)
    trainer.fit(loader, bool(validate), verbose=False, saved=bool(validate), show_progress=False)
    trainer.restore_best()
    supervision.check_parameters(model)
