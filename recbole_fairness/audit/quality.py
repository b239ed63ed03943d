"""Ranking quality per user and per group, what a debiaser costs, and Yao and Huang's measures of unequal errors."""

from collections.abc import Mapping

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.audit.exposure import item_gaps, list_exposure
from recbole_fairness.audit.results import AttributeFigures, Cost, GroupCost, Leaks
from recbole_fairness.data.groups import UNKNOWN, Attribute
from recbole_fairness.data.interactions import Interactions

CUTOFF = 10
LEAST_AGREEMENT = 0.57
"""Of a model with its own histories. The usual ones reach .75 and more."""
_PAIRS_FOR_AGREEMENT = 20_000


def per_user_quality(lists: Tensor, relevant: Interactions) -> dict[str, np.ndarray]:
    """NDCG@10 and recall@10 from one list for each user; NaN for a user with nothing to find."""
    hits = relevant.contains(torch.arange(len(lists), device=lists.device), lists[:, :CUTOFF]).double()
    discounts = 1 / torch.arange(2, CUTOFF + 2, dtype=torch.float64, device=lists.device).log2()
    ideal = torch.cat([discounts.new_zeros(1), discounts.cumsum(0)])[relevant.counts.clamp(max=CUTOFF)]
    return {
        "ndcg@10": (hits @ discounts[: hits.shape[1]] / ideal).cpu().numpy(),
        "recall@10": (hits.sum(dim=1) / relevant.counts).cpu().numpy(),
    }


def mean_by_group(values: np.ndarray, attribute: Attribute) -> dict[str, float | None]:
    codes = np.where(np.isnan(values), -1, attribute.codes.cpu().numpy())
    return {
        name: float(values[codes == code].mean()) if (codes == code).any() else None
        for code, name in enumerate(attribute.groups)
    }


def paired_cost(base: np.ndarray, variant: np.ndarray) -> Cost:
    """The mean loss over the same users, with a 95% t interval; also as shares of the base's mean."""
    losses = (base - variant)[~np.isnan(base)]
    loss, mean = float(losses.mean()), float(np.nanmean(base))
    margin = float(scipy.stats.t.ppf(0.975, len(losses) - 1) * scipy.stats.sem(losses)) if len(losses) > 1 else 1.0
    interval = [loss - margin, loss + margin]
    relative, ends = (loss / mean, [end / mean for end in interval]) if mean else (None, None)
    return Cost(ndcg=loss, ci=interval, relative=relative, relative_ci=ends)


def cost_by_group(base: np.ndarray, variant: np.ndarray, attribute: Attribute) -> dict[str, GroupCost | None]:
    """The share of its own mean that each group loses. None for a group with nothing to lose, or a single user."""

    def cost(rows: np.ndarray) -> GroupCost | None:
        before, after = base[rows], variant[rows]
        if len(before) < 2 or not before.any():
            return None
        share = 1 - after.mean() / before.mean()
        # The delta method, since the group's own mean is an estimate too.
        error = scipy.stats.sem((1 - share) * before - after) / before.mean()
        margin = scipy.stats.t.ppf(0.975, len(before) - 1) * error
        return GroupCost(share=share, ci=[share - margin, share + margin])

    codes = np.where(np.isnan(base), UNKNOWN, attribute.codes.cpu().numpy())
    return {name: cost(codes == code) for code, name in enumerate(attribute.groups)}


def means_of(quality: Mapping[str, np.ndarray]) -> dict[str, float]:
    return {key: float(np.nanmean(values)) for key, values in quality.items()}


def attribute_figures(
    leaks: Leaks, attribute: Attribute, ndcg: np.ndarray | None, before: np.ndarray | None
) -> AttributeFigures:
    """The leaks, with each group's NDCG@10 where there is one, and its cost where there is one `before`."""
    figures = AttributeFigures(**dict(leaks))
    if ndcg is not None:
        figures.ndcg_by_group = mean_by_group(ndcg, attribute)
        means = [mean for mean in figures.ndcg_by_group.values() if mean is not None]
        figures.ndcg_gap = max(means) - min(means) if len(means) > 1 else None
        figures.cost_by_group = None if before is None else cost_by_group(before, ndcg, attribute)
    return figures


def history_agreement(vectors: Tensor, item_vectors: Tensor, seen: Interactions) -> float | None:
    """How often an item scores higher for a user who has seen it than for another user. Chance is one half.

    Popularity plays no part in this, so it also shows vectors that stand under the wrong users' ids.
    """
    if not len(seen):
        return None
    generator = torch.Generator().manual_seed(0)
    pairs, others = torch.randint(len(seen), (2, _PAIRS_FOR_AGREEMENT), generator=generator)
    items = item_vectors[seen.items[pairs]].float()
    own, other = (functional.normalize(vectors[seen.users[rows]].float()) for rows in (pairs, others))
    lead = ((own - other) * items).sum(dim=1)
    return float(lead.sign().mean() + 1) / 2


UNFAIRNESS = ("value", "absolute", "under", "over", "non_parity")


def unfairness_terms(errors: Tensor, kind: str) -> Tensor:
    """From groups x items of prediction less truth: for each item, how far apart the groups are."""
    parts = {"absolute": errors.abs(), "under": (-errors).relu(), "over": errors.relu()}
    return item_gaps(parts.get(kind, errors))


def unfairness(lists: Tensor, relevant: Interactions, codes: Tensor) -> dict[str, float] | None:
    """A group's prediction for an item is the item's share of its lists, and the truth that of its test items."""
    tested = codes[relevant.users]
    if len(tested[tested >= 0].unique()) < 2:
        return None
    codes = codes.masked_fill(~torch.isin(codes, tested), -1)
    counted = (
        list_exposure(lists, codes, relevant.n_items),
        list_exposure(relevant.items[:, None], tested, relevant.n_items),
    )
    predicted, truth = (own / own.sum(dim=1, keepdim=True).clamp(min=1e-12) for own in counted)
    return {
        kind: float(unfairness_terms(predicted - truth * (kind != "non_parity"), kind).sum()) for kind in UNFAIRNESS
    }
