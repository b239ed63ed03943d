"""What the models that train on the protected attribute share."""

from typing import Any

import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.trainer import Trainer
from recbole.utils import InputType
from torch import Tensor, nn
from torch.nn import functional

from recbole_fairness.data.attributes import AttributeSettings
from recbole_fairness.errors import UserError
from recbole_fairness.methods.critics import Adversary, adversarial_loss
from recbole_fairness.methods.training import descend
from recbole_fairness.plugin.config import stock_values

_ADVERSARY_STEPS, _ADVERSARY_RATE, _USERS_JUDGED = 4, 0.01, 1536


class Labelled(GeneralRecommender):
    """The labels are no part of its stored state."""

    trains_on_labels = True
    epoch = 0
    optimizer: torch.optim.Optimizer | None = None
    labels: Tensor
    """Attributes x RecBole's users; -1 is unknown."""
    weights: Tensor
    """The same shape: 0 without a label, and else so that the groups weigh alike, around 1."""

    def read_labels(self, config: Any, dataset: Any) -> None:
        names = AttributeSettings.pick(stock_values(config)).attribute
        self.classes = [dataset.num(name) - 1 for name in names]
        labels = torch.stack([dataset.get_user_feature()[name] - 1 for name in names])
        sizes = [(codes + 1).bincount().float() for codes in labels]
        weights = [size[1:].mean() / size[codes + 1] * (codes >= 0) for size, codes in zip(sizes, labels, strict=True)]
        self.register_buffer("labels", labels, persistent=False)
        self.register_buffer("weights", torch.stack(weights), persistent=False)

    def adversaries(self, width: int, heads: int, hidden: int) -> nn.ModuleList:
        return nn.ModuleList(Adversary(width, classes, heads, hidden) for classes in self.classes)

    def contest(self, adversaries: nn.ModuleList, rows: Tensor, users: Tensor, strength: float) -> Tensor:
        """The adversaries' loss. `rows` get its reversed gradient times `strength`.

        One that lags is beaten by swapping the groups, which hides nothing. So they first take steps of their own.
        """

        if not strength:
            return rows.new_zeros(())

        def loss(own: Tensor) -> Tensor:
            parts = zip(adversaries, self.labels[:, users], self.weights[:, users], self.classes, strict=True)
            losses = [
                adversarial_loss(adversary, own, functional.one_hot(codes.clamp(min=0), count) * weights[:, None])
                for adversary, codes, weights, count in parts
            ]
            return torch.stack(losses).sum()

        rows = (rows - rows.mean(dim=0)) / (rows.var(dim=0, correction=0) + 1e-8).sqrt()
        if self.optimizer is not None:
            descend([rows.detach()] * _ADVERSARY_STEPS, loss, [self.optimizer])
            self.optimizer.zero_grad()
        return loss(torch.lerp(rows.detach(), rows, strength))

    def judged(self, interaction: Any) -> Tensor:
        """Some of the batch's users, each once."""
        users = interaction[self.USER_ID].unique()
        return users[torch.randperm(len(users), device=users.device)[:_USERS_JUDGED]]


def plain_epochs(config: Any, share: float) -> int:
    """The epochs of pretraining. At least one is left for the fair stage, and no earlier one may be chosen."""
    if not 0 <= share < 1 or config["eval_step"]:
        raise UserError(
            f"{config['model']} needs a pretrain_share below 1, and eval_step=0, since validation would choose "
            "an epoch of its pretraining."
        )
    return int(share * config["epochs"])


def means_by_group_and_item(values: Tensor, codes: Tensor, items: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Groups x the distinct items: the mean of `values`, and how many there were."""
    known = codes >= 0
    distinct, position = items[known].unique(return_inverse=True)
    places, size = codes[known] * len(distinct) + position, classes * len(distinct)
    counts = places.bincount(minlength=size).view(classes, -1)
    return values.new_zeros(size).index_add(0, places, values[known]).view(classes, -1) / counts.clamp(min=1), counts


class FairTrainer(Trainer):
    """Tells the model its epoch, and gives one that trains on whole histories its batches of users."""

    def _build_optimizer(self, **kwargs: Any) -> torch.optim.Optimizer:
        critics = {id(p): p for part in self.model.modules() if isinstance(part, Adversary) for p in part.parameters()}
        groups: list[dict[str, object]] = [
            {"params": [own for own in self.model.parameters() if id(own) not in critics]}
        ]
        if critics:  # momentum makes adversarial training circle
            groups[0]["betas"] = 0.5, 0.999
            groups.append({"params": [*critics.values()], "lr": _ADVERSARY_RATE, "betas": (0.0, 0.999)})
        self.model.optimizer = super()._build_optimizer(params=groups)
        return self.model.optimizer

    def _train_epoch(self, train_data: Any, epoch_idx: int, loss_func: Any = None, show_progress: bool = False) -> Any:
        self.model.epoch = epoch_idx
        if hasattr(self.model, "history_item_id"):
            order = (torch.randperm(self.model.n_users - 1) + 1).split(self.config["train_batch_size"])
            train_data = [Interaction({self.model.USER_ID: users}) for users in order]
        return super()._train_epoch(train_data, epoch_idx, loss_func, show_progress)


class Filter(nn.Module):
    """A network of the sizes d, 2d, d beside a straight path, so that it starts as the identity."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(size, 2 * size), nn.Linear(2 * size, size)
        nn.init.zeros_(self.second.weight)
        nn.init.zeros_(self.second.bias)

    def forward(self, rows: Tensor) -> Tensor:
        return rows + self.second(functional.leaky_relu(self.first(rows)))


class Factors(Labelled):
    input_type = InputType.PAIRWISE

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.read_labels(config, dataset)
        self.size, self.strength, self.decay = config["embedding_size"], config["fair_weight"], config["reg_weight"]
        self.users, self.items = (nn.Embedding(count, self.size) for count in (self.n_users, self.n_items))
        for table in (self.users, self.items):
            nn.init.normal_(table.weight, std=0.02)

    def tables(self) -> tuple[Tensor, Tensor]:
        """All users' vectors and all items', as they enter the score."""
        return self.users.weight, self.items.weight

    def ranking_loss(self, interaction: Any, users: Tensor, items: Tensor) -> Tensor:
        """BPR's, with L2 on the batch's vectors."""
        own = functional.embedding(interaction[self.USER_ID], users)
        liked, other = (functional.embedding(interaction[key], items) for key in (self.ITEM_ID, self.NEG_ITEM_ID))
        return functional.softplus((own * (other - liked)).sum(dim=1)).mean() + self.shrinkage(
            interaction, users, items
        )

    def shrinkage(self, interaction: Any, users: Tensor, items: Tensor) -> Tensor:
        lengths = (
            users.square().sum(dim=1)[interaction[self.USER_ID]],
            items.square().sum(dim=1)[interaction[self.ITEM_ID]],
        )
        return self.decay * (lengths[0] + lengths[1]).mean()

    def calculate_loss(self, interaction: Any) -> Tensor:
        return self.ranking_loss(interaction, *self.tables())

    def predict(self, interaction: Any) -> Tensor:
        users, items = self.tables()
        return (users[interaction[self.USER_ID]] * items[interaction[self.ITEM_ID]]).sum(dim=1)

    def full_sort_predict(self, interaction: Any) -> Tensor:
        users, items = self.tables()
        return (users[interaction[self.USER_ID]] @ items.T).view(-1)
