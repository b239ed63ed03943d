"""How the lists divide their exposure: among the groups of users, and among groups of items."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.audit.results import ExposureGaps, ItemFigures
from recbole_fairness.data.groups import Attribute, users_of
from recbole_fairness.data.items import ItemGroups
from recbole_fairness.data.scoring import ScoreStream, probabilities


def membership(codes: Tensor, count: int) -> Tensor:
    """Groups x users indicators; a user with a negative code is in no group."""
    return functional.one_hot(codes + 1, count + 1)[:, 1:].T


def mean_exposure(stream: ScoreStream, users: Tensor, labels: Sequence[Tensor], temperature: float) -> list[Tensor]:
    """For each labelling, groups x items: the mean softmax probability in each group among `users`."""
    counts = [int(codes.max()) + 1 for codes in labels]
    totals = [torch.zeros(n, stream.seen.n_items, dtype=torch.float64, device=users.device) for n in counts]
    for chunk, scores in stream.chunks(users):
        chances = probabilities(scores.div_(temperature))
        for total, codes in zip(totals, labels, strict=True):
            total += membership(codes[chunk], len(total)).to(chances.dtype) @ chances
    return [_means(total, codes[users]) for total, codes in zip(totals, labels, strict=True)]


def list_exposure(lists: Tensor, codes: Tensor, n_items: int) -> Tensor:
    """Groups x items: the share of each group's users who have the item in their list."""
    count = int(codes.max()) + 1
    pairs = (codes[:, None] * n_items + lists)[(codes[:, None] >= 0) & (lists >= 0)]
    return _means(pairs.bincount(minlength=count * n_items).view(count, n_items).double(), codes)


def _means(totals: Tensor, codes: Tensor) -> Tensor:
    sizes = codes[codes >= 0].bincount(minlength=len(totals))
    return totals[sizes > 0] / sizes[sizes > 0, None]


def item_gaps(means: Tensor) -> Tensor:
    return means.amax(dim=0) - means.amin(dim=0)


def exposure_gaps(means: Tensor, list_shares: Tensor) -> dict[str, float]:
    """MGD (the L1 distance of the worst pair of groups) and the largest gap of any one item."""
    return {
        "mgd": float(torch.cdist(means, means, p=1).max()),
        "max_gap": float(item_gaps(means).max()),
        "topk_max_gap": float(item_gaps(list_shares).max()),
    }


def gaps_within_halves(
    streams: Sequence[ScoreStream], lists: Tensor, labels: Mapping[str, Tensor], halves: Tensor, temperature: float
) -> dict[str, ExposureGaps]:
    """The gaps within each half of the users, under its own stream, averaged.

    The base model is measured on halves too, since sampling alone gives fewer users a larger gap.
    """
    found: dict[str, list[dict[str, float]]] = {name: [] for name in labels}
    codes = [own.to(lists.device) for own in labels.values()]
    for stream, users in zip(streams, users_of(halves.to(lists.device)), strict=True):
        for name, own, mean in zip(labels, codes, mean_exposure(stream, users, codes, temperature), strict=True):
            found[name].append(exposure_gaps(mean, list_exposure(lists[users], own[users], stream.seen.n_items)))
    return {name: ExposureGaps(**{key: (a[key] + b[key]) / 2 for key in a}) for name, (a, b) in found.items()}


def max_min_fairness(shares: Tensor) -> float:
    """The share of the worse-off half of the groups."""
    return float(shares.sort().values[: len(shares) // 2].sum())


def gini(shares: Tensor) -> float:
    return float((shares[:, None] - shares).abs().sum() / (2 * len(shares) * shares.sum()))


def item_figures(
    groups: ItemGroups | None, lists: Tensor | None, users: Mapping[str, Attribute]
) -> dict[str, ItemFigures]:
    if groups is None or lists is None:
        return {}

    def named(values: Tensor) -> dict[str, float]:
        return dict(zip(groups.groups, values.tolist(), strict=True))

    def within(attribute: Attribute) -> dict[str, dict[str, float]]:
        members = {name: attribute.codes == code for code, name in enumerate(attribute.groups)}
        return {name: named(groups.shares(lists[rows])) for name, rows in members.items() if rows.any()}

    shares = groups.shares(lists := lists.cpu())
    figures = ItemFigures(
        shares=named(shares),
        targets=named(groups.targets),
        mmf=max_min_fairness(shares),
        gini=gini(shares),
        coverage=len(lists[lists >= 0].unique()) / groups.n_items,
        by_user_group={name: within(attribute) for name, attribute in users.items()},
    )
    return {groups.name: figures}
