"""A frozen model in a store. Where that holds all that scoring needs, RecBole is not even imported."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from torch import Tensor

from recbole_fairness.data.backbone import DOT_HEADS, Backbone, Inputs, ItemWeights, item_vectors_of
from recbole_fairness.data.kept_scores import KeptScores
from recbole_fairness.data.population import Population
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.methods.training import Curve
from recbole_fairness.settings import Record
from recbole_fairness.store import Store
from recbole_fairness.tensors import digest, on_device, prefixed, under

MODEL_ENTRY, MASKED = "model", "masked"


class Training(Record):
    """How a model came about."""

    curve: Curve
    warnings: list[str]
    seconds: float = 0


class LiveModel(Protocol):
    """The model itself, which is asked only for what the store does not have."""

    def live_backbone(self) -> Backbone: ...

    def live_inputs(self) -> Inputs: ...


def read_model(
    store: Store, population: Population, chunk_cells: int, live: Callable[[], LiveModel]
) -> tuple[Recommender, Training]:
    """On the population's device."""
    tensors, facts = store.read(MODEL_ENTRY)
    for_scoring = on_device(
        {name: own for name, own in tensors.items() if not name.startswith("model/")}, population.device
    )
    rebuilt = functools.cache(lambda: live().live_backbone())
    model = _stored_backbone(for_scoring, facts, len(population.item_ids), rebuilt)
    if population.features:
        model = replace(model, inputs=_stored_inputs(store, population, model, live))
    base = Recommender(population=population, model=model, temperature=facts["temperature"], chunk_cells=chunk_cells)
    return base, Training.model_validate(facts)


def _stored_inputs(store: Store, population: Population, model: Backbone, live: Callable[[], LiveModel]) -> Inputs:
    """What the model gives with some features masked is worked out once."""
    of_model = functools.cache(lambda: live().live_inputs())

    @functools.cache
    def masked(names: frozenset[str]) -> Backbone:
        entry = f"{MASKED}/{digest(sorted(names))[:12]}"
        if not store.has(entry):
            store.write(entry, _tensors_of(of_model().masked(names)))
        tensors = on_device(store.read(entry)[0], population.device)
        if "user_vectors" in tensors:
            return model.with_vectors(tensors["user_vectors"])
        return Backbone(KeptScores.from_tensors(tensors, len(population.item_ids)))

    return Inputs(masked=masked, borrowed=lambda name, lenders: of_model().borrowed(name, lenders))


def _tensors_of(backbone: Backbone) -> dict[str, Tensor]:
    if isinstance(backbone.scores, KeptScores):
        return backbone.scores.tensors()
    assert backbone.vectors is not None
    return {"user_vectors": backbone.vectors}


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


def write_model(store: Store, state: dict[str, Tensor], base: Recommender, training: Training) -> None:
    tensors, backbone = prefixed("model", state), base.model
    facts = training.as_json() | {"temperature": base.temperature}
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
    store.write(MODEL_ENTRY, tensors, facts)
