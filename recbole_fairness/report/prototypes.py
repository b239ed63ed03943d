"""What each of ProtoMF's user prototypes stands for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from recbole_fairness.audit.results import GroupSizes
from recbole_fairness.data.backbone import Backbone, DotHead
from recbole_fairness.data.groups import SMALLEST_GROUP, UNKNOWN, Attribute
from recbole_fairness.data.population import Item, Population
from recbole_fairness.settings import Record

_ITEMS_EACH = 3
_CLOSEST_SHARE = 0.1
_COMMON_ITEMS = 2000


class Prototype(Record):
    prototype: int
    items: list[Item]
    groups: dict[str, dict[str, float]]

    def leaning(self, sizes: Mapping[str, GroupSizes]) -> str:
        """For each attribute, the group whose share most exceeds its share of all users."""
        parts = []
        for name, own in self.groups.items():
            overall = {group: size / sum(sizes[name].groups.values()) for group, size in sizes[name].groups.items()}
            _, group = max((own[group] - overall[group], group) for group in own)
            parts.append(f"{name} {group}: {own[group]:.0%} (all: {overall[group]:.0%})")
        return "; ".join(parts)

    def item_names(self) -> str:
        return "; ".join(item.name for item in self.items)


def describe_prototypes(population: Population, backbone: Backbone) -> list[Prototype]:
    """For each user prototype: the items that it speaks for most, and the groups of its closest tenth of users."""
    if not backbone.prototypes:
        return []
    assert backbone.vectors is not None and isinstance(backbone.head, DotHead)
    similarities = backbone.vectors[:, : backbone.prototypes].cpu()
    # Rare items have extreme coordinates that mean little, and nobody would recognise them.
    common = population.train.popularity.cpu().argsort(descending=True, stable=True)[
        : min(_COMMON_ITEMS, len(population.item_ids) // 2 + 1)
    ]
    affinity = backbone.head.item_vectors[:, : backbone.prototypes].cpu()[common]
    nearest = common[affinity.topk(min(_ITEMS_EACH, len(common)), dim=0).indices]
    closest = similarities.topk(max(1, int(_CLOSEST_SHARE * len(similarities))), dim=0).indices

    def shares(users: Tensor) -> dict[str, dict[str, float]]:
        found = {}
        for name, attribute in population.attributes.items():
            codes = attribute.codes[users]
            counts = codes[codes != UNKNOWN].bincount(minlength=len(attribute.groups))
            found[name] = dict(zip(attribute.groups, (counts / counts.sum().clamp(min=1)).tolist(), strict=True))
        return found

    return [
        Prototype(prototype=p + 1, items=[*map(population.item, nearest[:, p].tolist())], groups=shares(closest[:, p]))
        for p in range(backbone.prototypes)
    ]


@dataclass(frozen=True)
class Prototypes:
    """For a run's page."""

    described: list[Prototype]
    weights: dict[str, dict[str, list[float]]]
    """For each attribute, group and prototype: the mean similarity as served, over that of the base."""

    @classmethod
    def of(cls, population: Population, model: Backbone, served: Tensor | None) -> Self | None:
        if not model.prototypes or model.vectors is None or served is None:
            return None
        before, after = (own[:, : model.prototypes].cpu() for own in (model.vectors, served))

        def by_group(attribute: Attribute) -> dict[str, list[float]]:
            members = {group: attribute.codes == code for code, group in enumerate(attribute.groups)}
            large = {group: rows for group, rows in members.items() if rows.sum() >= SMALLEST_GROUP}
            return {
                group: (after[rows].mean(dim=0) / before[rows].mean(dim=0)).tolist() for group, rows in large.items()
            }

        weights = {} if before.equal(after) else {name: by_group(own) for name, own in population.attributes.items()}
        return cls(describe_prototypes(population, model), weights)
