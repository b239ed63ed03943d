"""FairGo (Wu et al., 2021): a filter on pretrained embeddings, so that neither a user nor their items tell."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.interactions import Interactions
from recbole_fairness.plugin.models.factors import Factors, Filter
from recbole_fairness.plugin.models.fair import plain_epochs


class FairGo(Factors):
    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.plain_epochs, self.filter = plain_epochs(config, config["pretrain_share"]), Filter(self.size)
        sizes = self.size, config["adversary_heads"], config["adversary_hidden_size"]
        self.of_users, self.of_neighbours = self.adversaries(*sizes), self.adversaries(*sizes)
        pairs = dataset.inter_feat[self.USER_ID], dataset.inter_feat[self.ITEM_ID]
        self.graph = Interactions.of(*pairs, self.n_users, self.n_items).to(self.device)

    def tables(self) -> tuple[Tensor, Tensor]:
        return self.filter(self.users.weight.detach()), self.filter(self.items.weight.detach())

    def calculate_loss(self, interaction: Any) -> Tensor:
        if self.epoch < self.plain_epochs:
            return self.ranking_loss(interaction, self.users.weight, self.items.weight)
        (users, items), met = self.tables(), self.judged(interaction)
        counts = self.graph.counts[met]
        neighbours = functional.embedding_bag(self.graph.pairs(met)[1], items, counts.cumsum(0) - counts)
        loss = self.ranking_loss(interaction, users, items) + self.contest(
            self.of_users, users[met], met, self.strength
        )
        return loss + self.contest(self.of_neighbours, neighbours, met, self.strength)
