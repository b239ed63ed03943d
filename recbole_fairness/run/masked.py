"""What a model gives with some features masked. It is worked out once, and kept in the run folder."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from recbole_fairness.data.backbone import Backbone, Inputs
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.data.kept_scores import KeptScores
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.tensors import digest, read_tensors, write_tensors

MASKED = "masked"


def stored_inputs(
    folder: RunFolder, corpus: Corpus, backbone: Backbone, model: Callable[[], Any], device: torch.device
) -> Inputs:
    """The model is made only for what the folder does not have."""

    @cache
    def of_model() -> Inputs:
        from recbole_fairness.plugin.context import FedModel  # it imports RecBole

        return FedModel.of(model(), corpus).inputs()

    @cache
    def masked(names: frozenset[str]) -> Backbone:
        path = folder.path / MASKED / f"{digest(sorted(names))[:12]}.safetensors"
        if not path.exists():
            write_tensors(path, _tensors_of(of_model().masked(names)))
        tensors = {name: tensor.to(device) for name, tensor in read_tensors(path)[0].items()}
        if "user_vectors" in tensors:
            return backbone.with_vectors(tensors["user_vectors"])
        return Backbone(KeptScores.from_tensors(tensors, len(corpus.item_ids)))

    return Inputs(masked=masked, borrowed=lambda name, lenders: of_model().borrowed(name, lenders))


def _tensors_of(backbone: Backbone) -> dict[str, Tensor]:
    if isinstance(backbone.scores, KeptScores):
        return backbone.scores.tensors()
    assert backbone.vectors is not None
    return {"user_vectors": backbone.vectors}
