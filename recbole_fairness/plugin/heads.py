"""From user vectors to scores, for the stock models whose score is no plain dot product."""

from collections.abc import Callable
from typing import Any

import torch
from recbole.data.interaction import Interaction
from torch import Tensor, nn
from torch.nn import functional

from recbole_fairness.data.backbone import Head
from recbole_fairness.plugin.compat import replaced

_PAIRS_AT_ONCE = 16_384


class DecoderHead(Head):
    """A network whose last layer has one output for each item."""

    def __init__(self, decoder: nn.Sequential) -> None:
        self.body = decoder[:-1]
        self.last: Any = decoder[-1]

    def scores(self, vectors: Tensor, items: Tensor | None = None) -> Tensor:
        rows = slice(1, None) if items is None else items + 1
        return functional.linear(self.body(vectors), self.last.weight[rows], self.last.bias[rows])


class NeuMFHead(Head):
    """The vector is the user's factorisation embedding, then the MLP's."""

    candidates = 32

    def __init__(self, model: Any) -> None:
        self.model = model
        self.mf_size = model.mf_embedding_size if model.mf_train else 0

    def scores(self, vectors: Tensor, items: Tensor | None = None) -> Tensor:
        model, size = self.model, self.mf_size
        rows = slice(1, None) if items is None else items + 1
        output = model.predict_layer.weight[0]
        logits = (
            model.predict_layer.bias
            + (vectors[:, :size] * output[:size]) @ model.item_mf_embedding.weight[rows, :size].T
        )
        if model.mlp_train:
            # The first layer is linear, so its user and item parts are computed once, not once a pair.
            layers, width = model.mlp_layers.mlp_layers, model.mlp_embedding_size
            first, rest = layers[1], layers[2:]
            by_user = functional.linear(vectors[:, size:], first.weight[:, :width], first.bias)
            by_item = model.item_mlp_embedding.weight[rows] @ first.weight[:, width:].T
            chunks = by_user.split(max(1, _PAIRS_AT_ONCE // len(by_item)))
            logits = logits + torch.cat([rest(chunk[:, None] + by_item) @ output[size:] for chunk in chunks])
        return logits.sigmoid()


class FunctionHead(Head):
    def __init__(self, score_all: Callable[[Tensor], Tensor]) -> None:
        self.score_all = score_all

    def scores(self, vectors: Tensor, items: Tensor | None = None) -> Tensor:
        scores = self.score_all(vectors)
        return scores if items is None else scores[:, items]


class EmbeddingHead(Head):
    """The model's own `predict`, with the given vectors in the place of its users' embeddings."""

    candidates = 32

    def __init__(self, model: Any) -> None:
        self.model = model

    def scores(self, vectors: Tensor, items: Tensor | None = None) -> Tensor:
        model, rows = self.model, torch.arange(len(vectors), device=vectors.device)
        items = torch.arange(1, model.n_items, device=rows.device) if items is None else items + 1
        with replaced(model.user_embedding, "forward", vectors.__getitem__):
            pairs = torch.cartesian_prod(rows, items).split(_PAIRS_AT_ONCE // 16)
            parts = [
                model.predict(Interaction({model.USER_ID: part[:, 0], model.ITEM_ID: part[:, 1]})).view(-1)
                for part in pairs
            ]
        return torch.cat(parts).view(len(vectors), -1)
