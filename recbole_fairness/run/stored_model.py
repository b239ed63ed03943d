"""The frozen model of a run folder. Where the file holds all that scoring needs, RecBole is not even imported."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.data.heads import DOT_HEADS, item_vectors_of
from recbole_fairness.data.item_weights import ItemWeights
from recbole_fairness.data.kept_scores import KeptScores
from recbole_fairness.formats.upgrades import upgraded_model_facts
from recbole_fairness.methods.supervision import Curve
from recbole_fairness.process import undisturbed
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.manifest import MODEL
from recbole_fairness.run.masked import stored_inputs
from recbole_fairness.tensors import prefixed, read_tensors, under, write_tensors


@dataclass(frozen=True)
class TrainedModel:
    backbone: Backbone
    temperature: float
    curve: Curve
    warnings: list[str]
    seconds: float


def read_model(folder: RunFolder, corpus: Corpus, device: torch.device, config: Callable[[], Any]) -> TrainedModel:
    """`config` gives RecBole's, if the model has to be made again."""
    tensors, stored = read_tensors(folder.path / MODEL)
    facts = upgraded_model_facts(stored)

    @functools.cache
    @undisturbed()
    def model() -> Any:
        from recbole_fairness.plugin.catalogue import rebuild_model
        from recbole_fairness.plugin.corpus import TrainingSet

        settings = config()
        return rebuild_model(settings, TrainingSet(settings, corpus), facts["seed"], under("model", tensors))

    @functools.cache
    @undisturbed()
    def rebuilt() -> Backbone:
        from recbole_fairness.plugin.backbones import backbone_of

        return backbone_of(model(), corpus)

    on_device = {name: tensor.to(device) for name, tensor in tensors.items() if not name.startswith("model/")}
    backbone = _stored_backbone(on_device, facts, len(corpus.item_ids), rebuilt)
    if corpus.features:
        backbone = replace(backbone, inputs=stored_inputs(folder, corpus, backbone, model, device))
    return TrainedModel(backbone, facts["temperature"], facts["curve"], facts["warnings"], facts["seconds"])


def _stored_backbone(
    tensors: dict[str, Tensor], facts: dict[str, Any], n_items: int, rebuilt: Callable[[], Backbone]
) -> Backbone:
    def encode(items: Tensor) -> Tensor:
        of_model = rebuilt().encode
        assert of_model is not None
        return of_model(items)

    if weights := under("item_weights", tensors):
        scorer = ItemWeights(weights)
        backbone = Backbone(scorer, encode=scorer.encode)
    elif kept := under("kept", tensors):
        backbone = Backbone(KeptScores.from_tensors(kept, n_items))
    elif dot := facts.get("dot"):
        head = DOT_HEADS[dot["head"]](tensors["item_vectors"])
        backbone = Backbone(
            head.scores,
            head=head,
            encode=encode if dot["encodes"] else None,
            prototypes=dot["prototypes"],
            parts=tuple(dot["parts"]),
            logits=dot["logits"],
        )
    else:
        backbone = rebuilt()
    if backbone.head is not None and "user_vectors" in tensors:
        # The stored vectors are the audited ones, even if a library has since changed how they are drawn.
        backbone = backbone.with_vectors(tensors["user_vectors"])
    if "earlier_vectors" in tensors:
        backbone = replace(backbone, earlier=backbone.with_vectors(tensors["earlier_vectors"]))
    return backbone


def write_model(folder: RunFolder, state: dict[str, Tensor], seed: int, trained: TrainedModel) -> None:
    tensors, backbone = prefixed("model", state), trained.backbone
    facts: dict[str, Any] = {"seed": seed} | {
        key: getattr(trained, key) for key in ("temperature", "curve", "warnings", "seconds")
    }
    for name, own in (("user_vectors", backbone), ("earlier_vectors", backbone.earlier)):
        if own is not None and own.vectors is not None:
            tensors[name] = own.vectors
    if isinstance(backbone.scores, ItemWeights):
        tensors |= prefixed("item_weights", backbone.scores.tensors)
    if isinstance(backbone.scores, KeptScores):
        tensors |= prefixed("kept", backbone.scores.tensors())
    if (items := item_vectors_of(backbone.head)) is not None:
        tensors["item_vectors"], head = items, type(backbone.head).__name__
        extras = {key: getattr(backbone, key) for key in ("prototypes", "parts", "logits")}
        facts["dot"] = {"head": head, "encodes": backbone.encode is not None, **extras}
    write_tensors(folder.path / MODEL, tensors, facts)
