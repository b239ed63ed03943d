"""ProtoMF's trainer: RecBole's, with batches drawn on the device, and an Adam that touches only their rows."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from recbole.trainer import Trainer
from torch import Tensor

from recbole_fairness.data.interactions import Interactions
from recbole_fairness.methods.losses import RankingLoss, batches
from recbole_fairness.methods.training import descend
from recbole_fairness.process import quick_products


class RowAdam(torch.optim.Adam):
    """Adam, but for `table`, whose gradient is sparse.

    Plain Adam moves a row by its momentum long after the row's own step, so every step costs the whole table. Here
    the row makes that whole move at once. That comes to the same if it is not read again before the momentum is spent.
    """

    def __init__(self, parameters: Iterable[Tensor], table: Tensor, rate: float) -> None:
        super().__init__(parameters, rate, fused=True)
        self.table = table

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        assert self.table.grad is not None
        sparse, self.table.grad = self.table.grad.coalesce(), None
        super().step()
        group, state, (rows,), gradient = (
            self.param_groups[0],
            self.state[self.table],
            sparse.indices(),
            sparse.values(),
        )
        if not state:
            state.update(step=gradient.new_zeros(()), square=torch.zeros_like(self.table))
            state["touched"] = gradient.new_zeros(len(self.table), 1)
        step, decay = state["step"].add_(1), group["betas"][1]
        square = state["square"][rows] * decay ** (step - state["touched"][rows]) + (1 - decay) * gradient.square()
        state["square"][rows], state["touched"][rows] = square, step
        self.table[rows] -= group["lr"] * gradient / ((square / (1 - decay**step)).sqrt() + group["eps"])


_STEPS_OF_MOMENTUM = 40  # after which Adam has made 99% of the move


class ProtoMFTrainer(Trainer):
    """Its batches never pass through RecBole's loader, which costs more than the model."""

    _ranking: RankingLoss | None = None

    @property
    def _draws_batches(self) -> bool:
        return bool(self.config["train_neg_sample_args"]["distribution"] == "none")

    def _build_optimizer(self, **kwargs: Any) -> torch.optim.Optimizer:
        kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}.get(self.config["learner"].lower())
        if kind is None:
            return super()._build_optimizer(**kwargs)
        users, steps = self.model.users.embedding, self.model.n_users / self.config["train_batch_size"]
        plain = not (self.weight_decay or self.clip_grad_norm) and self._draws_batches
        if plain and self.model.settings.train_schedule == "users" and steps > _STEPS_OF_MOMENTUM:
            users.sparse = True
            return RowAdam(self.model.parameters(), users.weight, self.learning_rate)
        return kind(self.model.parameters(), self.learning_rate, weight_decay=self.weight_decay, fused=True)

    def _train_epoch(self, train_data: Any, epoch_idx: int, loss_func: Any = None, show_progress: bool = False) -> Any:
        if loss_func or not self._draws_batches:
            return super()._train_epoch(train_data, epoch_idx, loss_func, show_progress)
        settings = self.model.settings
        if self._ranking is None:
            dataset = train_data.dataset
            users, items = (dataset.inter_feat[field] - 1 for field in (dataset.uid_field, dataset.iid_field))
            train = Interactions.of(users, items, dataset.user_num - 1, dataset.item_num - 1).to(self.device)
            self._ranking = RankingLoss(train, settings.train_negatives, settings.full_softmax_max_items)
        steps = batches(self._ranking.train, settings.train_schedule, self.config["train_batch_size"])
        self.model.train()
        with quick_products():
            loss = descend(steps, partial(self.model.batch_loss, ranking=self._ranking), [self.optimizer], self._clip)
        self._check_nan(torch.tensor(loss))
        return loss

    def _clip(self) -> None:
        if self.clip_grad_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), **self.clip_grad_norm)
