"""Published models that train on the protected attribute. docs/methods.md says where ours depart from them."""

from typing import Any

import torch
from recbole.model.general_recommender import MultiVAE, NeuMF
from recbole.utils import InputType
from torch import Tensor
from torch.nn import functional

from recbole_fairness.audit.quality import UNFAIRNESS, unfairness_terms
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.errors import unknown_name
from recbole_fairness.plugin.models.fair import Factors, Filter, Labelled, means_by_group_and_item, plain_epochs


class AdvMultVAE(Labelled, MultiVAE):
    """Ganhör et al., 2022: MultVAE with an adversary on its latent vector."""

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.read_labels(config, dataset)
        self.strength = config["fair_weight"]
        self.latent_noise = config["latent_noise"]
        self.critics = self.adversaries(self.lat_dim // 2, config["adversary_heads"], config["adversary_hidden_size"])

    def reparameterize(self, mu: Tensor, logvar: Tensor) -> Tensor:
        """RecBole's MultiVAE draws only a hundredth of the noise that its KL term stands for."""
        if not self.training:
            return mu
        return mu + torch.zeros_like(mu).normal_(std=self.latent_noise) * (0.5 * logvar).exp()

    def calculate_loss(self, interaction: Any) -> Tensor:
        users = interaction[self.USER_ID]
        if not self.strength:
            return super().calculate_loss(interaction)
        ratings = self.get_rating_matrix(users)
        # The adversary sees the vector that is served: the mean, of the whole history.
        served = self.encoder(functional.normalize(ratings))[:, : self.lat_dim // 2]
        return super().calculate_loss(interaction) + self.contest(self.critics, served, users, self.strength)


class PFCN(Factors):
    """Li et al., 2021: a filter on the user embedding, trained against a discriminator."""

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.filter = Filter(self.size)
        self.critics = self.adversaries(self.size, config["adversary_heads"], config["adversary_hidden_size"])

    def tables(self) -> tuple[Tensor, Tensor]:
        return self.filter(self.users.weight), self.items.weight

    def calculate_loss(self, interaction: Any) -> Tensor:
        (users, items), met = self.tables(), self.judged(interaction)
        return self.ranking_loss(interaction, users, items) + self.contest(self.critics, users[met], met, self.strength)


class FairGo(Factors):
    """Wu et al., 2021: a filter on pretrained embeddings, so that neither a user nor their items tell."""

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


class FOCF(Factors):
    """Yao and Huang, 2017: a penalty on unequal errors. A liked item counts as a rating of 1, a sampled one as 0."""

    input_type = InputType.POINTWISE

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.label_field, self.objective = config["LABEL_FIELD"], config["fair_objective"]
        if self.objective not in UNFAIRNESS:
            raise unknown_name("fair_objective", self.objective, UNFAIRNESS)

    def calculate_loss(self, interaction: Any) -> Tensor:
        users, items, truth = (interaction[key] for key in (self.USER_ID, self.ITEM_ID, self.label_field))
        predicted = (self.users(users) * self.items(items)).sum(dim=1)
        loss = functional.mse_loss(predicted, truth) + self.shrinkage(interaction, *self.tables())
        for codes, classes in zip(self.labels[:, users], self.classes, strict=True):
            loss = loss + self.strength * self.penalty(predicted, truth, codes, items, classes)
        return loss

    def penalty(self, predicted: Tensor, truth: Tensor, codes: Tensor, items: Tensor, classes: int) -> Tensor:
        """Over the items that every group met in the batch. Non-parity takes all items as one."""
        if self.objective == "non_parity":
            items, truth = torch.zeros_like(items), torch.zeros_like(truth)
        errors, counts = means_by_group_and_item(predicted - truth, codes, items, classes)
        terms = unfairness_terms(errors[:, counts.all(dim=0)], self.objective)
        return functional.huber_loss(terms, torch.zeros_like(terms), reduction="sum") / max(1, len(terms))


class NFCF(Labelled, NeuMF):
    """Islam et al., 2021: pretrain NCF, project the groups' direction out of the users, then fine-tune."""

    projected: Tensor

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.read_labels(config, dataset)
        self.strength, self.plain_epochs = config["fair_weight"], plain_epochs(config, config["pretrain_share"])
        self.projects = config["project_users"]
        self.penalises_negatives = config["penalise_negatives"]
        self.register_buffer("projected", torch.tensor(False))

    @torch.no_grad()
    def _project(self) -> None:
        for table in (self.user_mf_embedding.weight, self.user_mlp_embedding.weight):
            means = [
                torch.stack([table[codes == g].mean(dim=0) for g in codes[codes >= 0].unique()])
                for codes in self.labels
            ]
            directions = torch.linalg.qr(torch.cat([own[1:] - own[0] for own in means]).T).Q
            table -= table @ directions @ directions.T
        self.projected.fill_(True)

    def calculate_loss(self, interaction: Any) -> Tensor:
        if self.epoch < self.plain_epochs:
            return super().calculate_loss(interaction)
        if self.projects and not self.projected:
            self._project()
        self.user_mf_embedding.requires_grad_(False)
        self.user_mlp_embedding.requires_grad_(False)
        users, items, truth = (interaction[key] for key in (self.USER_ID, self.ITEM_ID, self.LABEL))
        logits = self.forward(users, items)
        loss = self.loss(logits, truth)
        judged = torch.ones_like(truth, dtype=torch.bool) if self.penalises_negatives else truth == 1
        for codes, classes in zip(self.labels[:, users[judged]], self.classes, strict=True):
            penalty = differential_fairness(logits[judged].sigmoid(), codes, items[judged], classes)
            loss = loss + self.strength * penalty
        return loss


def differential_fairness(chances: Tensor, codes: Tensor, items: Tensor, classes: int) -> Tensor:
    """The mean over items of the largest log ratio of two groups' smoothed chances."""
    means, counts = means_by_group_and_item(chances, codes, items, classes)
    logs = ((means * counts + 0.5) / (counts + 1)).log()[:, counts.all(dim=0)]
    return (logs.amax(dim=0) - logs.amin(dim=0)).sum() / max(1, logs.shape[1])
