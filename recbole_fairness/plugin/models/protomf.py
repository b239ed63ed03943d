"""ProtoMF (Melchiorre et al., 2022): users and items as their similarities to learned prototypes.

The item tower is linear but for the embedding's length, so it folds into the users, who are a hundred times fewer:
score = plain . e + angular . e / |e|, plus a constant for each user, which no softmax sees.
"""

from typing import Any, Literal

import torch
from pydantic import Field
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch import Tensor, nn
from torch.nn import functional

from recbole_fairness.data.backbone import Head
from recbole_fairness.methods.losses import Batch, RankingLoss, Schedule, recommendation_loss
from recbole_fairness.settings import Effect, Settings

_SHORTEST = 1e-12  # as in `functional.normalize`


class _Folded(torch.autograd.Function):
    """Written out, since autograd would copy the embeddings of the batch's items a dozen times."""

    @staticmethod
    def forward(context: Any, table: Tensor, users: Tensor, items: Tensor, choosers: Tensor) -> tuple[Tensor, ...]:
        embedded = functional.embedding(items, table)
        inverse = torch.linalg.vector_norm(embedded, dim=2).clamp_(min=_SHORTEST).reciprocal_()
        seated = users.unflatten(1, (len(items), -1)).transpose(0, 1).flatten(1, 2)
        plain, angular = (seated @ embedded.mT).chunk(2, dim=1)
        own = [functional.embedding(choosers, part) for part in users]
        own_plain, own_angular = (torch.linalg.vecdot(part, embedded) for part in own)
        context.kept = table.shape, items, choosers, embedded, inverse, seated, angular, own, own_angular
        scores = plain.addcmul(angular, inverse[:, None])
        return scores, own_plain.addcmul_(own_angular, inverse), embedded[0].clone()

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        shape, items, choosers, embedded, inverse, seated, angular, own, own_angular = context.kept
        of_scores, of_own, of_sample = outer
        both, both_own = torch.cat([of_scores, of_scores * inverse[:, None]], dim=1), (of_own, of_own * inverse)
        of_users = (both @ embedded).unflatten(1, (2, -1)).transpose(0, 1).flatten(1, 2)
        ordered, slots = choosers.flatten().sort(stable=True)
        starts = torch.searchsorted(ordered, torch.arange(of_users.shape[1], device=slots.device))
        of_embedded = both.mT @ seated
        for of_part, part, weights in zip(of_users, own, both_own, strict=True):
            of_part += functional.embedding_bag(
                slots, embedded.flatten(0, 1), starts, mode="sum", per_sample_weights=weights.flatten()[slots]
            )
            of_embedded.addcmul_(part, weights[..., None])
        of_length = ((of_scores * angular).sum(dim=1) + of_own * own_angular) * inverse**3
        of_embedded.addcmul_(embedded, of_length[..., None], value=-1)[0].add_(of_sample)
        return embedded.new_zeros(shape).index_add_(0, items.flatten(), of_embedded.flatten(0, 1)), of_users, None, None


def folded_scores(table: Tensor, plain: Tensor, angular: Tensor, items: Tensor, choosers: Tensor) -> tuple[Tensor, ...]:
    """The two results of a `TeamScorer`, for rows `items` of the `table`, and the first team's embeddings."""
    return tuple(_Folded.apply(table, torch.stack([plain, angular]), items, choosers))


class ProtoMFSettings(Settings):
    stage = Effect.TRAINING

    protomf_variant: Literal["UI", "U", "I"]
    """Prototypes on both sides, for users only, or for items only."""
    embedding_size: int = Field(ge=1, le=65_536)
    """The size of the embeddings that are compared with the prototypes."""
    n_user_prototypes: int = Field(ge=1, le=65_536)
    """The number of user prototypes."""
    n_item_prototypes: int = Field(ge=1, le=65_536)
    """The number of item prototypes."""
    user_prototype_reg: float = Field(ge=0)
    """Weight of: every user prototype is close to some user of the batch."""
    user_batch_reg: float = Field(ge=0)
    """Weight of: every user of the batch is close to some prototype."""
    item_prototype_reg: float = Field(ge=0)
    """Weight of: every item prototype is close to some item of the batch."""
    item_batch_reg: float = Field(ge=0)
    """Weight of: every item of the batch is close to some prototype."""
    dropout_prob: float = Field(ge=0, lt=1)
    """Dropout on the user vector's departure from the batch's mean."""
    train_schedule: Schedule
    """Whether `train_batch_size` counts users, each with all their items, or interactions."""
    train_negatives: int = Field(ge=1, le=100_000)
    """Unseen items drawn for each interaction, under the `interactions` schedule."""
    full_softmax_max_items: int = Field(ge=0)
    """With more items than this, the `users` schedule estimates its softmax from the batch's own items."""


def similarities(embeddings: Tensor, prototypes: Tensor) -> Tensor:
    """1 + cosine, from 0 to 2."""
    return 1 + functional.normalize(embeddings, dim=-1) @ functional.normalize(prototypes, dim=-1).T


def prototype_penalty(similarity: Tensor, prototype_weight: float, batch_weight: float) -> Tensor:
    """`similarity` is members x prototypes. Each side is rewarded for its best match on the other."""
    return -prototype_weight * similarity.amax(dim=0).mean() - batch_weight * similarity.amax(dim=1).mean()


class _Tower(nn.Module):
    """One side: similarities to its own prototypes, and a projection that meets the other side's."""

    def __init__(self, count: int, size: int, own: int, other: int) -> None:
        super().__init__()
        # Without prototypes of its own, a side has a free embedding as wide as the other's similarities.
        self.embedding = nn.Embedding(count, size if own else other)
        self.prototypes = nn.Parameter(torch.randn(own, size)) if own else None
        self.projection = nn.Linear(size, other, bias=False) if own and other else None
        nn.init.normal_(self.embedding.weight, std=0.1 / size)
        if self.projection is not None:
            nn.init.normal_(self.projection.weight, std=0.1 / size)

    def forward(self, ids: Tensor | None) -> tuple[Tensor, Tensor]:
        """For RecBole's `ids`, or for all but the padding. A part that the variant lacks has width 0."""
        embeddings = self.embedding.weight[1:] if ids is None else self.embedding(ids)
        nothing = embeddings[..., :0]
        if self.prototypes is None:
            return nothing, embeddings
        projected = nothing if self.projection is None else self.projection(embeddings)
        return similarities(embeddings, self.prototypes), projected


class _LearningHead(Head):
    """Scores through the live item tower, and remembers the similarities of the items that it met."""

    def __init__(self, tower: _Tower) -> None:
        self.tower = tower
        self.met: list[Tensor] = []

    def item_vectors(self, items: Tensor | None) -> Tensor:
        own, projected = self.tower(None if items is None else items + 1)
        self.met.append(own)
        return torch.cat([projected, own], dim=1)

    def scores(self, vectors: Tensor, items: Tensor | None = None) -> Tensor:
        return vectors @ self.item_vectors(items).T

    def all_items(self) -> Tensor:
        return self.item_vectors(None)

    def team_scores(self, vectors: Tensor, items: Tensor, choosers: Tensor) -> tuple[Tensor, Tensor]:
        """A `TeamScorer`. One team's items, about as many as in a published batch, stand for all in the penalty."""
        table, prototypes, projection = self.tower.embedding.weight, self.tower.prototypes, self.tower.projection
        nothing = vectors.new_zeros(len(vectors), table.shape[1])
        if prototypes is None:
            plain, angular = vectors, nothing
        else:
            plain = nothing if projection is None else vectors[:, : -len(prototypes)] @ projection.weight
            angular = vectors[:, -len(prototypes) :] @ functional.normalize(prototypes)
        scores, chosen, sample = folded_scores(table, plain, angular, items + 1, choosers)
        self.met.append(sample[:, :0] if prototypes is None else similarities(sample, prototypes))
        return scores, chosen

    def paired(self, vectors: Tensor, items: Tensor) -> Tensor:
        distinct, position = items.unique(return_inverse=True)
        return (vectors[:, None] * functional.embedding(position, self.item_vectors(distinct))).sum(dim=2)


class ProtoMF(GeneralRecommender):
    """score = u* . t^ + u^ . t*, with * the similarities to prototypes and ^ a linear projection."""

    input_type = InputType.PAIRWISE

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.settings = settings = ProtoMFSettings.pick(config.final_config_dict)
        self.n_user_prototypes = settings.n_user_prototypes if "U" in settings.protomf_variant else 0
        n_item_prototypes = settings.n_item_prototypes if "I" in settings.protomf_variant else 0
        self.users = _Tower(self.n_users, settings.embedding_size, self.n_user_prototypes, n_item_prototypes)
        self.items = _Tower(self.n_items, settings.embedding_size, n_item_prototypes, self.n_user_prototypes)
        self.stock_negatives = config["train_neg_sample_args"]["sample_num"]

    def user_vectors(self, ids: Tensor | None = None) -> Tensor:
        """[u*, u^]"""
        return torch.cat(self.users(ids), dim=-1)

    def item_vectors(self, ids: Tensor | None = None) -> Tensor:
        """[t^, t*]"""
        return torch.cat(self.items(ids)[::-1], dim=-1)

    def batch_loss(self, batch: Batch, ranking: RankingLoss) -> Tensor:
        vectors, head = self.user_vectors(batch.users + 1), _LearningHead(self.items)
        if ranking.full or batch.items is not None:
            loss = ranking.on_interactions(head, self._dropout(vectors), batch)
        else:
            loss = ranking.on_batch_items(head.team_scores, self._dropout(vectors), batch.users)
        return loss + self._penalty(vectors, head)

    def calculate_loss(self, interaction: Any) -> Tensor:
        """For RecBole's own loaders, which repeat each interaction once for each of its negatives."""
        users, items = interaction[self.USER_ID], interaction[self.ITEM_ID] - 1
        head = _LearningHead(self.items)
        if self.NEG_ITEM_ID not in interaction:
            vectors = self.user_vectors(users)
            return functional.cross_entropy(head.scores(self._dropout(vectors)), items) + self._penalty(vectors, head)
        negatives = interaction[self.NEG_ITEM_ID].view(self.stock_negatives, -1).T - 1
        vectors = self.user_vectors(users[: len(negatives)])
        scores = head.paired(self._dropout(vectors), torch.cat([items[: len(negatives), None], negatives], dim=1))
        loss = recommendation_loss(scores, self.n_items - 1)
        return loss + self._penalty(vectors, head)

    def _dropout(self, vectors: Tensor) -> Tensor:
        # Similarities lie around 1; dropping them to 0 would drown the signal in noise.
        centre = vectors.mean(dim=0)
        return centre + functional.dropout(vectors - centre, self.settings.dropout_prob, self.training)

    def _penalty(self, vectors: Tensor, head: _LearningHead) -> Tensor:
        settings, penalty = self.settings, vectors.new_zeros(())
        for similarity, *weights in (
            (vectors[:, : self.n_user_prototypes], settings.user_prototype_reg, settings.user_batch_reg),
            (head.met[0], settings.item_prototype_reg, settings.item_batch_reg),
        ):
            if similarity.shape[1]:
                penalty = penalty + prototype_penalty(similarity, *weights)
        return penalty

    def predict(self, interaction: Any) -> Tensor:
        users, items = interaction[self.USER_ID], interaction[self.ITEM_ID]
        return (self.user_vectors(users) * self.item_vectors(items)).sum(dim=-1)

    def full_sort_predict(self, interaction: Any) -> Tensor:
        users = interaction[self.USER_ID]
        items = self.item_vectors(torch.arange(self.n_items, device=users.device))
        return (self.user_vectors(users) @ items.T).view(-1)
