"""RecBole trainers for the debiasers that learn. The recommender itself stays frozen."""

import copy
from typing import Any

import torch

from recbole_fairness.debias.scaling import ScalingFit
from recbole_fairness.exposure.network import ProgressiveFit
from recbole_fairness.plugin.protomf_trainer import DeviceTrainer
from recbole_fairness.plugin.supervision import Supervision, fit_supervised


class _Optimizers:
    """Several optimisers that step as one."""

    def __init__(self, parts: list[torch.optim.Optimizer]) -> None:
        self.parts = parts

    def zero_grad(self) -> None:
        for part in self.parts:
            part.zero_grad()

    def step(self) -> None:
        for part in self.parts:
            part.step()


class ScalingTrainer(DeviceTrainer):
    """Fits per-user weights against an adversary or MMD, and keeps the last epoch."""

    model: ScalingFit

    def __init__(self, config: Any, model: ScalingFit) -> None:
        super().__init__(config, model)
        self.epochs = model.epochs

    def _build_optimizer(self, **kwargs: Any) -> Any:
        return _Optimizers(self.model.optimizers())

    def _train_epoch(
        self, train_data: Any, epoch_idx: int, loss_func: Any = None, show_progress: bool = False
    ) -> float:
        self.optimizer.parts[0].param_groups[0]["lr"] = self.model.learning_rate_at(epoch_idx)
        return self._descend(self.model.batches(), self.model.loss)


class PcoTrainer(DeviceTrainer):
    """Algorithm 1 of Zhang et al. One epoch here is one round: solve the program, then fit to it."""

    model: ProgressiveFit
    resumable = False  # the rounds' solutions are not saved, and the whole fit takes seconds

    def __init__(self, config: Any, model: ProgressiveFit) -> None:
        super().__init__(config, model)
        self.epochs = model.settings.rounds

    def _build_optimizer(self, **kwargs: Any) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.model.parameters(), self.model.settings.pco_learning_rate)

    def _train_epoch(
        self, train_data: Any, epoch_idx: int, loss_func: Any = None, show_progress: bool = False
    ) -> float:
        fit, settings = self.model, self.model.settings
        fit.project()
        users, stream = fit.base.users, fit.base.stream
        size = min(settings.pco_batch_size, max(1, stream.chunk_cells // stream.seen.n_items))
        for done in range(settings.pco_epochs):
            self.optimizer.param_groups[0]["lr"] = settings.pco_learning_rate * (1 - done / settings.pco_epochs)
            order = torch.randperm(len(users), device=users.device)
            loss = self._descend(users[order].tensor_split(-(-len(users) // size)), fit.loss)
        return loss


def fit_debiaser(config: Any, fit: ScalingFit | ProgressiveFit, supervision: Supervision) -> None:
    own = copy.copy(config)
    # These belong to the recommender's training, and would have RecBole ask for its data loader.
    own.final_config_dict = config.final_config_dict | {
        "metrics": ["NDCG"],
        "clip_grad_norm": None,
        "train_neg_sample_args": {},
    }
    fit_supervised(ScalingTrainer if isinstance(fit, ScalingFit) else PcoTrainer, own, fit, None, supervision)
