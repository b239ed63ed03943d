"""What `report.html` shows beyond `results.json`."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from recbole_fairness.audit.exposure_gaps import item_gaps, list_exposure
from recbole_fairness.audit.features import Features
from recbole_fairness.audit.observations import Shown
from recbole_fairness.audit.results import Fit
from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.groups import ENOUGH_TO_JUDGE, SMALLEST_GROUP, UNKNOWN
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.population import Population
from recbole_fairness.methods.supervision import Curve
from recbole_fairness.report.prototypes import Prototype, describe_prototypes

_SKEWED_ITEMS = 8
_MAP_CELLS = 36
_FAINTEST_DENSITY = 0.15
"""Of a group's highest. Below it, a map would show single users."""


class SkewedItem(NamedTuple):
    name: str
    favours: str
    gaps: list[float]
    """In each variant. It is negative where the item has gone over to other groups."""


class UserMap(NamedTuple):
    of: str
    densities: dict[Hidden, dict[str, list[list[float]]]]
    """For each variant and group, on one grid."""


@dataclass(frozen=True)
class Details:
    population: Population
    model: Backbone
    shown: dict[Hidden, Shown]
    fits: list[Fit] = field(default_factory=list)
    training_curve: Curve = field(default_factory=list)

    def _before_and_after(self) -> list[Hidden]:
        return list(dict.fromkeys([BASE, list(self.shown)[-1]]))

    def _rows(self, kind: str) -> list[Tensor]:
        views = [self.shown[hidden].view(kind) for hidden in self._before_and_after()]
        return [view.parts[0] for view in views if view]

    def curves(self, model: str) -> dict[str, Curve]:
        fits = (fit for fit in self.fits if fit.held_out_half is None)
        curves = {model: self.training_curve} | {f"{fit.method} for {fit.hides}": fit.curve for fit in fits}
        return {name: curve for name, curve in curves.items() if len(curve) > 1}

    def prototypes(self) -> list[Prototype]:
        return describe_prototypes(self.population, self.model)

    def skewed_items(self, name: str) -> dict[Hidden, list[SkewedItem]]:
        """Before and after, the items whose share of lists differs most between groups."""
        attribute, n_items = self.population.attributes[name], len(self.population.item_ids)
        lists = zip(self._before_and_after(), self._rows("lists"), strict=False)
        shares = {variant: list_exposure(own, attribute.codes, n_items) for variant, own in lists}
        gaps = {variant: item_gaps(share) for variant, share in shares.items()}

        def entry(variant: Hidden, item: int) -> SkewedItem:
            most, least = int(shares[variant][:, item].argmax()), int(shares[variant][:, item].argmin())
            signed = [float(share[most, item] - share[least, item]) for share in shares.values()]
            return SkewedItem(self.population.item(item).name, attribute.groups[most], signed)

        return {
            variant: [
                entry(variant, item) for item in gap.argsort(descending=True, stable=True)[:_SKEWED_ITEMS].tolist()
            ]
            for variant, gap in gaps.items()
        }

    def user_map(self, name: str) -> UserMap:
        """Across: the direction in which the base's group means differ most. Up: the main one of the rest."""
        attribute, variants = self.population.attributes[name], self._before_and_after()
        known = (attribute.codes != UNKNOWN).nonzero()[:, 0]
        users = known[torch.randperm(len(known), generator=torch.Generator().manual_seed(0))]
        # The axes come from other users than those drawn, or chance differences would look like structure.
        drawn, others = users.tensor_split(2)
        vectors, lists = self._rows("vectors"), self._rows("lists")
        of_vectors = vectors and not (lists and len(vectors) > 1 and torch.equal(vectors[0], vectors[1]))
        stacked = torch.cat(vectors if of_vectors else lists).numpy()
        features = Features.of_vectors(stacked) if of_vectors else Features.of_lists(stacked)
        rows, codes = np.split(features.dense, len(variants)), attribute.codes[others].numpy()
        centred = rows[0][others] - rows[0][others].mean(axis=0)
        means = [centred[codes == code].mean(axis=0) * np.sqrt((codes == code).sum()) for code in np.unique(codes)]
        across = np.linalg.svd(np.stack(means), full_matrices=False)[2][0]
        rest = centred - np.outer(centred @ across, across)
        axes = np.stack([across, np.linalg.eigh(rest.T @ rest)[1][:, -1]], axis=1)
        points = {variant: part[drawn] @ axes for variant, part in zip(variants, rows, strict=True)}
        bounds = np.quantile(np.concatenate(list(points.values())), [0.01, 0.99], axis=0).T + np.array([-0.5, 0.5])
        members = {group: (attribute.codes[drawn] == code).numpy() for code, group in enumerate(attribute.groups)}
        large = {group: own for group, own in members.items() if 2 * own.sum() >= ENOUGH_TO_JUDGE}
        densities = {
            variant: {group: _density(own[mask], bounds) for group, mask in large.items()}
            for variant, own in points.items()
        }
        return UserMap("user vectors" if of_vectors else "lists", densities)

    def weights(self, name: str) -> dict[str, list[float]]:
        """For each group and prototype, the mean similarity after hiding over that before."""
        attribute, hidden = self.population.attributes[name], self._before_and_after()[-1]
        before, after = self.shown[BASE].vectors, self.shown[hidden].vectors
        if not self.model.prototypes or before is None or after is None or before.equal(after):
            return {}
        members = {group: (attribute.codes == code).to(after.device) for code, group in enumerate(attribute.groups)}
        members = {group: rows for group, rows in members.items() if rows.sum() >= SMALLEST_GROUP}
        return {
            group: (after[rows].mean(dim=0) / before[rows].mean(dim=0))[: self.model.prototypes].tolist()
            for group, rows in members.items()
        }


def _density(points: np.ndarray, bounds: np.ndarray) -> list[list[float]]:
    counts = np.histogram2d(points[:, 0], points[:, 1], bins=_MAP_CELLS, range=bounds)[0]
    smooth = scipy.ndimage.gaussian_filter(counts, _MAP_CELLS / 5 * len(points) ** (-1 / 6), mode="constant")
    shares = smooth.T / max(smooth.max(), 1e-12)
    return shares.clip(min=_FAINTEST_DENSITY).round(2).tolist()
