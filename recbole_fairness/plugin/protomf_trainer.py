"""ProtoMF's trainer: RecBole's, with batches drawn on the device."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from recbole.trainer import Trainer
from torch import Tensor

from recbole_fairness.core.interactions import Interactions
from recbole_fairness.core.losses import RankingLoss, batches


class DeviceTrainer(Trainer):
    """A trainer whose batches never pass through RecBole's loader, which costs more than these models."""

    def _build_optimizer(self, **kwargs: Any) -> torch.optim.Optimizer:
        kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}.get(self.config["learner"].lower())
        if kind is None:
            return super()._build_optimizer(**kwargs)
        return kind(self.model.parameters(), self.learning_rate, weight_decay=self.weight_decay, fused=True)

    def _descend(self, steps: Iterable[Any], loss_of: Callable[[Any], Tensor]) -> float:
        """One optimiser step for each of `steps`. Returns the mean loss."""
        self.model.train()
        losses = []
        for step in steps:
            self.optimizer.zero_grad()
            loss = loss_of(step)
            loss.backward()
            if self.clip_grad_norm:
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), **self.clip_grad_norm)
            self.optimizer.step()
            losses.append(loss.detach())
        mean = torch.stack(losses).mean()
        self._check_nan(mean)
        return float(mean)


class ProtoMFTrainer(DeviceTrainer):
    _ranking: RankingLoss | None = None

    def _train_epoch(self, train_data: Any, epoch_idx: int, loss_func: Any = None, show_progress: bool = False) -> Any:
        if loss_func or self.config["train_neg_sample_args"]["distribution"] != "none":
            return super()._train_epoch(train_data, epoch_idx, loss_func, show_progress)
        settings = self.model.settings
        if self._ranking is None:
            dataset = train_data.dataset
            users, items = (dataset.inter_feat[field] - 1 for field in (dataset.uid_field, dataset.iid_field))
            train = Interactions.of(users, items, dataset.user_num - 1, dataset.item_num - 1).to(self.device)
            self._ranking = RankingLoss(train, settings.train_negatives, settings.full_softmax_max_items)
        steps = batches(self._ranking.train, settings.train_schedule, self.config["train_batch_size"])
        return self._descend(steps, lambda batch: self.model.batch_loss(batch, self._ranking))
