"""How the real lists divide their exposure among groups of items."""

from collections.abc import Mapping

from torch import Tensor

from recbole_fairness.audit.results import ItemFigures
from recbole_fairness.data.groups import Attribute
from recbole_fairness.data.item_groups import ItemGroups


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
