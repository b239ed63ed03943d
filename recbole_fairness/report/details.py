"""What `report.html` shows beyond `results.json`."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recbole_fairness.audit.exposure_gaps import item_gaps, list_exposure
from recbole_fairness.audit.features import Features
from recbole_fairness.audit.observations import Shown
from recbole_fairness.audit.results import Fit
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.source import Source
from recbole_fairness.methods.supervision import Curve
from recbole_fairness.report.prototypes import Prototype, describe_prototypes

_SKEWED_ITEMS = 8
_MAP_USERS = 1200


class SkewedItem(NamedTuple):
    name: str
    favours: str
    gaps: list[float]


class UserMap(NamedTuple):
    of: str
    groups: list[str]
    points: dict[Hidden, list[list[float]]]


@dataclass(frozen=True)
class Details:
    source: Source
    shown: dict[Hidden, Shown]
    fits: list[Fit] = field(default_factory=list)
    training_curve: Curve = field(default_factory=list)

    def _before_and_after(self, name: str) -> list[Hidden]:
        return [BASE, *[hidden for hidden in self.shown if name in hidden.attributes][:1]]

    def _rows(self, kind: str, name: str) -> list[Tensor]:
        views = [self.shown[hidden].view(kind) for hidden in self._before_and_after(name)]
        return [view.parts[0] for view in views if view]

    def curves(self, model: str) -> dict[str, Curve]:
        fits = (fit for fit in self.fits if fit.held_out_half is None)
        curves = {model: self.training_curve} | {f"{fit.method} for {fit.hides}": fit.curve for fit in fits}
        return {name: curve for name, curve in curves.items() if len(curve) > 1}

    def prototypes(self) -> list[Prototype]:
        return describe_prototypes(self.source)

    def skewed_items(self, name: str) -> dict[Hidden, list[SkewedItem]]:
        """Before and after, the items whose share of lists differs most between groups."""
        attribute, n_items = self.source.attributes[name], len(self.source.item_ids)
        lists = zip(self._before_and_after(name), self._rows("lists", name), strict=False)
        shares = {variant: list_exposure(own, attribute.codes, n_items) for variant, own in lists}
        gaps = {variant: item_gaps(share) for variant, share in shares.items()}

        def entry(variant: Hidden, item: int) -> SkewedItem:
            favours = attribute.groups[int(shares[variant][:, item].argmax())]
            return SkewedItem(self.source.item(item).name, favours, [float(gap[item]) for gap in gaps.values()])

        return {
            variant: [
                entry(variant, item) for item in gap.argsort(descending=True, stable=True)[:_SKEWED_ITEMS].tolist()
            ]
            for variant, gap in gaps.items()
        }

    def user_map(self, name: str) -> UserMap:
        """Across: the direction in which the base's group means differ most. Up: the main one of the rest."""
        attribute, variants = self.source.attributes[name], self._before_and_after(name)
        known = (attribute.codes != UNKNOWN).nonzero()[:, 0]
        users = known[torch.randperm(len(known), generator=torch.Generator().manual_seed(0))]
        # The axes come from other users than those drawn, or chance differences would look like structure.
        drawn, others = users.tensor_split([min(_MAP_USERS, len(users) // 2)])
        vectors, lists = self._rows("vectors", name), self._rows("lists", name)
        of_vectors = vectors and not (lists and len(vectors) > 1 and torch.equal(vectors[0], vectors[1]))
        stacked = torch.cat(vectors if of_vectors else lists).numpy()
        features = Features.of_vectors(stacked) if of_vectors else Features.of_lists(stacked)
        rows, codes = np.split(features.dense, len(variants)), attribute.codes[others].numpy()
        centred = rows[0][others] - rows[0][others].mean(axis=0)
        means = [centred[codes == code].mean(axis=0) * np.sqrt((codes == code).sum()) for code in np.unique(codes)]
        across = np.linalg.svd(np.stack(means), full_matrices=False)[2][0]
        rest = centred - np.outer(centred @ across, across)
        axes = np.stack([across, np.linalg.eigh(rest.T @ rest)[1][:, -1]], axis=1)
        return UserMap(
            "user vectors" if of_vectors else "lists",
            [attribute.groups[code] for code in attribute.codes[drawn].tolist()],
            {v: (part[drawn] @ axes).astype(float).round(2).tolist() for v, part in zip(variants, rows, strict=True)},
        )

    def weights(self, name: str) -> dict[str, list[float]]:
        """For each group and prototype, the mean similarity after hiding over that before."""
        attribute, hidden = self.source.attributes[name], self._before_and_after(name)[-1]
        before, after = self.shown[BASE].vectors, self.shown[hidden].vectors
        if not self.source.backbone.prototypes or before is None or after is None or before.equal(after):
            return {}
        members = {group: (attribute.codes == code).to(after.device) for code, group in enumerate(attribute.groups)}
        return {
            group: (after[rows].mean(dim=0) / before[rows].mean(dim=0))[: self.source.backbone.prototypes].tolist()
            for group, rows in members.items()
        }
