"""Yao and Huang's measures of unequal errors, for top-k lists."""

import torch
from torch import Tensor

from recbole_fairness.audit.exposure_gaps import item_gaps, list_exposure
from recbole_fairness.data.interactions import Interactions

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
