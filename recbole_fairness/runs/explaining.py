"""Why a user gets their list, and what the debiaser changed."""

from typing import Any

import torch
from torch import Tensor

from recbole_fairness.core.groups import UNKNOWN
from recbole_fairness.core.heads import DotHead
from recbole_fairness.core.scoring import NO_ITEM
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.plugin.backbones import Backbone
from recbole_fairness.runs.recommender import BASE, Recommender
from recbole_fairness.runs.serving import Hide, Served, check_k, check_strength

_ITEMS_EACH = 3
_CLOSEST_SHARE = 0.1
_COMMON_ITEMS = 2000


def describe_prototypes(backbone: Backbone, corpus: Corpus) -> list[dict[str, Any]]:
    """For each user prototype: the items that it speaks for most, and the groups of its closest tenth of users."""
    if not backbone.prototypes:
        return []
    assert backbone.vectors is not None and isinstance(backbone.head, DotHead)
    similarities = backbone.vectors[:, : backbone.prototypes].cpu()
    # Rare items have extreme coordinates that mean little, and nobody would recognise them.
    common = corpus.train.popularity.argsort(descending=True, stable=True)[
        : min(_COMMON_ITEMS, len(corpus.item_ids) // 2 + 1)
    ]
    affinity = backbone.head.item_vectors[:, : backbone.prototypes].cpu()[common]
    nearest = common[affinity.topk(min(_ITEMS_EACH, len(common)), dim=0).indices]
    closest = similarities.topk(max(1, int(_CLOSEST_SHARE * len(similarities))), dim=0).indices

    def shares(users: Tensor) -> dict[str, dict[str, float]]:
        found = {}
        for name, attribute in corpus.attributes.items():
            codes = attribute.codes[users]
            counts = codes[codes != UNKNOWN].bincount(minlength=len(attribute.groups))
            found[name] = dict(zip(attribute.groups, (counts / counts.sum().clamp(min=1)).tolist(), strict=True))
        return found

    return [
        {
            "prototype": p + 1,
            "items": [corpus.item_record(item) for item in nearest[:, p].tolist()],
            "groups": shares(closest[:, p]),
        }
        for p in range(backbone.prototypes)
    ]


@torch.no_grad()
def explain(served: Served, user_id: object, item_id: object, k: int, hide: Hide, strength: float) -> dict[str, Any]:
    corpus, user = served.corpus, served.indices("user", [user_id])
    name = served.variant_name(hide)
    base, debiased = served.variants[BASE].served, served.variants[name].served
    strengths = torch.full((len(corpus.user_ids),), float(check_strength(strength)))
    before, after = (
        [item for item in served.lists(r, user, strengths, check_k(k), corpus.seen)[0][0].tolist() if item != NO_ITEM]
        for r in (base, debiased)
    )

    def entry(item: int) -> dict[str, Any]:
        ranks = {
            key: items.index(item) + 1 if item in items else None
            for key, items in (("rank", after), ("base_rank", before))
        }
        return corpus.item_record(item) | ranks

    prototypes = describe_prototypes(base.backbone, corpus)
    if prototypes:
        old, new = base.vectors(user)[0].tolist(), debiased.vectors(user, strengths[user])[0].tolist()
        for record, was, now in zip(prototypes, old, new, strict=False):
            record |= {"similarity": was, "debiased_similarity": now, "weight": now / was if was else 1.0}
        prototypes.sort(key=lambda record: -record["similarity"])
    return {
        "user_id": corpus.user_ids[int(user)],
        "protection": served.protection(name, strength, served.unknown_labels(name, user)[0]),
        "list": [entry(item) for item in after],
        "entered": [entry(item) for item in after if item not in before],
        "left": [entry(item) for item in before if item not in after],
        "prototypes": prototypes,
        "item": None if item_id is None else _split_score(served, base, debiased, user, item_id, strengths[user]),
    }


def _split_score(
    served: Served, base: Recommender, debiased: Recommender, user: Tensor, item_id: object, strength: Tensor
) -> dict[str, Any]:
    """ProtoMF's score is a sum with one term for each prototype; other models have no such parts."""
    item = int(served.indices("item", [item_id]))
    base_score, score = float(base.scores(user)[0, item]), float(debiased.scores(user, strength)[0, item])
    parts: list[dict[str, Any]] = []
    backbone = base.backbone
    if served.plan.values["model"] == "ProtoMF":
        assert isinstance(backbone.head, DotHead)
        old, new = (
            vector[0] * backbone.head.item_vectors[item]
            for vector in (base.vectors(user), debiased.vectors(user, strength))
        )
        names = [f"user prototype {p + 1}" for p in range(backbone.prototypes)]
        names += [f"item prototype {p + 1}" for p in range(len(old) - backbone.prototypes)]
        parts = [
            {"part": n, "base": b, "debiased": d} for n, b, d in zip(names, old.tolist(), new.tolist(), strict=True)
        ]
        if debiased.acting_on("scores"):
            parts.append({"part": "exposure correction", "base": 0.0, "debiased": score - float(new.sum())})
        parts.sort(key=lambda part: -abs(part["debiased"]))
    seen = bool(served.corpus.seen.contains(user, torch.tensor([[item]])))
    return served.corpus.item_record(item) | {
        "score": score,
        "base_score": base_score,
        "already_seen": seen,
        "parts": parts,
    }
