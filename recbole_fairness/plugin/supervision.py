"""What any RecBole trainer gains in a run: progress, resuming, no pickle, and a plain word on divergence."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from recbole.trainer import Trainer
from recbole.utils import init_seed
from torch import Tensor

from recbole_fairness.core.digest import digest
from recbole_fairness.core.errors import UserError
from recbole_fairness.core.tensor_files import prefixed, read_tensors, under, write_tensors
from recbole_fairness.plugin.compat import no_stray_folders
from recbole_fairness.plugin.models import model_tensors, restore_model

SECONDS_BETWEEN_SAVES = 2.0
_ABSURD_LOSS = 1e15  # a bounded gradient can keep a diverged loss finite


def seed_for(*purpose: object) -> int:
    """Each stage and epoch has its own seed, so that resuming or skipping one changes no other."""
    return int(digest(*purpose)[:7], 16)


@dataclass
class Supervision:
    seed: int
    rate_setting: str
    """The setting to lower if the loss diverges."""
    on_epoch: Callable[[int, int], None] = lambda done, total: None
    state_file: Path | None = None
    validate: Callable[[], dict[str, float]] | None = None
    curve: list[dict[str, float]] = field(default_factory=list)


class _Supervised(Trainer):
    supervision: Supervision
    best: dict[str, Tensor]
    _saved_at = 0.0
    _epoch = -1

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return getattr(self.optimizer, "parts", [self.optimizer])

    def _train_epoch(self, train_data: Any, epoch_idx: int, *args: Any, **kwargs: Any) -> Any:
        if epoch_idx != self._epoch:  # RecVAE's trainer makes several passes in one epoch
            self._start_epoch(train_data, epoch_idx)
        losses = super()._train_epoch(train_data, epoch_idx, *args, **kwargs)
        loss = float(sum(losses) if isinstance(losses, tuple) else losses)
        self._check_nan(torch.tensor(loss))
        self.supervision.curve.append({"epoch": epoch_idx + 1, "loss": loss})
        self.supervision.on_epoch(epoch_idx + 1, self.epochs)
        return losses

    def _start_epoch(self, train_data: Any, epoch: int) -> None:
        self._epoch = epoch
        if epoch > self.start_epoch and time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            self._save_state(epoch)
        seed = seed_for(self.supervision.seed, epoch)
        init_seed(seed, self.config["reproducibility"])
        if hasattr(train_data, "generator"):
            train_data.generator.manual_seed(seed)

    def _check_nan(self, loss: Tensor) -> None:
        if not loss.abs() < _ABSURD_LOSS:
            raise diverged(self.supervision.rate_setting, f"the loss is {float(loss)} in epoch {self._epoch + 1}")

    def _valid_epoch(self, valid_data: Any, show_progress: bool = False) -> tuple[float, dict[str, float]]:
        assert self.supervision.validate is not None
        result = self.supervision.validate()
        self.supervision.curve[-1]["validation"] = result[self.valid_metric]
        return result[self.valid_metric], result

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **kwargs: Any) -> None:
        self.best = model_tensors(self.model)

    def save_pretrained_model(self, epoch: int, saved_model_file: str) -> None:
        self._save_checkpoint(epoch)

    def _save_state(self, next_epoch: int) -> None:
        if self.supervision.state_file is None:
            return
        counters = {
            "start_epoch": next_epoch,
            "cur_step": self.cur_step,
            "best_valid_score": self.best_valid_score,
        }
        state = prefixed("model", model_tensors(self.model)) | prefixed("best", self.best)
        for number, optimizer in enumerate(self.optimizers()):
            for index, entries in optimizer.state_dict()["state"].items():
                kept = {name: torch.as_tensor(value) for name, value in entries.items() if value is not None}
                state |= prefixed(f"optimizer{number}/{index}", kept)
        write_tensors(self.supervision.state_file, state, [counters, self.supervision.curve])
        self._saved_at = time.monotonic()

    def restore_state(self) -> None:
        if self.supervision.state_file is None or not self.supervision.state_file.exists():
            return
        state, (counters, self.supervision.curve[:]) = read_tensors(self.supervision.state_file)
        for name, value in counters.items():
            setattr(self, name, value)
        self.best = under("best", state)
        restore_model(self.model, under("model", state), self.device)
        for number, optimizer in enumerate(self.optimizers()):
            own = under(f"optimizer{number}", state)
            indices = {int(name.partition("/")[0]) for name in own}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": {i: under(str(i), own) for i in indices}})


def diverged(setting: str, symptom: str) -> UserError:
    return UserError(f"Training diverged: {symptom}. Lower --{setting}.")


def fit_supervised(trainer_class: Any, config: Any, model: Any, train_data: Any, supervision: Supervision) -> None:
    """Run RecBole's `fit`, and leave `model` at its best validated epoch or, without validation, its last."""
    with no_stray_folders():
        trainer = type(trainer_class.__name__, (_Supervised, trainer_class), {})(config, model)
    trainer.supervision, trainer.best, trainer._saved_at = supervision, {}, time.monotonic()
    if trainer_class.fit is not Trainer.fit or not getattr(trainer_class, "resumable", True):
        # A trainer with a loop of its own has state that is unknown here; it starts over.
        supervision.state_file = None
    trainer.restore_state()
    validating = supervision.validate is not None
    trainer.eval_step = min(trainer.eval_step, trainer.epochs)
    trainer.fit(train_data, validating, verbose=False, saved=validating, show_progress=False)
    if trainer.best:
        restore_model(model, trainer.best, config["device"])
    if not all(math.isfinite(float(parameter.detach().sum())) for parameter in model.parameters()):
        raise diverged(supervision.rate_setting, "some parameters are no longer numbers")
