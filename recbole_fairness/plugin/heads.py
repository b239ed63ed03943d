"""From user vectors to scores, for the stock models whose score is no plain dot product."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_fairness.core.heads import DotHead, Head

_PAIRS_AT_ONCE = 16_384


class SigmoidHead(Head):
    def __init__(self, item_vectors: Tensor) -> None:
        self.dot = DotHead(item_vectors)

    def scores(self, vectors: Tensor, items: Tensor | None = None) -> Tensor:
        return self.dot.scores(vectors, items).sigmoid()


class CosineHead(Head):
    def __init__(self, item_vectors: Tensor) -> None:
        self.dot = DotHead(functional.normalize(item_vectors))

    def scores(self, vectors: Tensor, items: Tensor | None = None) -> Tensor:
        return self.dot.scores(functional.normalize(vectors), items)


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
