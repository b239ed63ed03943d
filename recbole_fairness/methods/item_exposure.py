"""The `item_exposure` debiaser: each group of items gets its share of the real lists, at the least loss of score.

The linear program's dual has a variable for each group. At the optimum, every user's list is simply their best items
after each item has been given its groups' dual variables.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np
import scipy
import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.data.items import NEAR_ENOUGH, ItemGroups, rank_weights
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.errors import UserError, list_names
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.settings import Settings

_CANDIDATES_A_PLACE = 5
_MOST_PASSES, _FIRST_REACH = 14, 0.1
_DEAREST = 64
"""A dual variable of this many times the scores' range outweighs any score."""


class ItemExposureSettings(Settings):
    item_exposure_precision: float = Field(gt=0, le=1)
    """The fit stops once no group's share is further than this fraction of its target from where it should be."""
    item_exposure_max_rounds: int = Field(ge=1, le=100_000)
    """The most rounds of adjusting the dual variables between two passes over all items."""


@dataclass(frozen=True)
class ItemExposure(Debiaser):
    acts_on: ClassVar[Literal["features", "vectors", "scores"]] = "scores"
    hides: ClassVar[bool] = False
    label_use: ClassVar[LabelUse] = LabelUse.NONE
    needs_item_groups: ClassVar[bool] = True

    duals: Tensor
    """One for each group, on the scale of the scores."""
    offsets: Tensor
    """For each item, the mean dual variable of its groups."""

    @classmethod
    def fit(cls, task: Task, settings: ItemExposureSettings) -> Self:
        groups, k = task.item_groups, task.list_length
        assert groups is not None
        known, recent = task.backbone.candidates, deque[tuple[Tensor, Tensor]](maxlen=2)

        def fetch(offsets: Tensor) -> tuple[Tensor, Tensor]:
            """Dual variables lift items from far down, so the candidates are fetched anew as they change.

            The last ones are kept too. A dual variable that overshoots leaves candidates of one group only.
            """
            if known is not None:
                return known[0][task.users], known[1][task.users]
            stream = replace(task.scores, scorer=lambda users: task.backbone.scores(users) + offsets)
            items, scores = stream.top_k(task.users, _CANDIDATES_A_PLACE * k)
            recent.append((items, scores - offsets[items]))
            return _each_once(*(torch.cat(parts, dim=1) for parts in zip(*recent, strict=True)))

        duals, shares, rounds = solve_duals(fetch, groups, k, _score_range(task), settings)
        short = (groups.targets - shares > NEAR_ENOUGH).nonzero()[:, 0].tolist()
        # A half of the users is only measured, and may fall short where all of them do not.
        if short and task.is_served:
            reached = (f"{groups.groups[g]} {shares[g]:.3f} of {groups.targets[g]:.3f}" for g in short)
            raise UserError(
                f"The targets of {groups.name} cannot be met. The best that was reached: {list_names(reached)}. "
                "A group needs enough unseen items for every list, and users' scores must differ. See --item_target."
            )
        task.facts.update(rounds=rounds, shortfall=float((groups.targets - shares).max().clamp(min=0)))
        return cls(duals.float(), groups.by_item(duals).float())

    def rescore(self, items: Tensor, scores: Tensor, audience: Audience, n_items: int) -> Tensor:
        return scores + self.offsets[items]

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        return values + self.offsets


def _each_once(items: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    items, order = items.sort(dim=1, stable=True)
    scores = scores.gather(1, order)
    scores[:, 1:].masked_fill_(items[:, 1:] == items[:, :-1], -torch.inf)
    return items, scores


def _score_range(task: Task) -> float:
    some = task.users[:: max(1, len(task.users) // 64)]
    known = task.backbone.candidates
    scores = next(task.scores.chunks(some))[1] if known is None else known[1][some]
    low, high = scores[scores.isfinite()].aminmax()
    return float(high - low) or 1.0


def solve_duals(
    fetch: Callable[[Tensor], tuple[Tensor, Tensor]],
    groups: ItemGroups,
    k: int,
    scale: float,
    settings: ItemExposureSettings,
) -> tuple[Tensor, Tensor, int]:
    """The dual variables, the shares under them, and the rounds taken."""
    targets, duals, reach, rounds = groups.targets, torch.zeros_like(groups.targets), _FIRST_REACH * scale, 0
    best, lowest = (torch.inf, duals, duals), torch.inf
    for _ in range(_MOST_PASSES):
        dual = _Dual(*fetch(groups.by_item(duals).float()), groups, k, settings.item_exposure_precision)
        value, shares = dual.at(duals)  # only under these dual variables are the candidates' best the real lists
        reach, lowest = reach / 2 if value > lowest else reach, min(lowest, value)
        best = min(best, (float((targets - shares).clamp(min=0).sum()), duals, shares), key=lambda own: own[0])
        if dual.is_settled(duals, shares):
            return duals, shares, rounds
        found, taken = dual.descend(duals, reach, scale, settings.item_exposure_max_rounds)
        if torch.equal(found, duals):
            break
        reach *= 2 if (found - duals).abs().max() > 0.99 * reach else 1
        duals, rounds = found, rounds + taken
    return best[1], best[2], rounds


@dataclass(frozen=True)
class _Dual:
    """On fixed candidates. With many users it is as good as smooth, and its gradient is the shares less the targets."""

    items: Tensor
    scores: Tensor
    groups: ItemGroups
    k: int
    precision: float

    def at(self, duals: Tensor) -> tuple[float, Tensor]:
        standard_scores = self.scores + self.groups.by_item(duals).float()[self.items]
        standard_scores, places = standard_scores.topk(min(self.k, standard_scores.shape[1]))
        lists = self.items.gather(1, places).masked_fill(standard_scores == -torch.inf, NO_ITEM)
        weights, shares = rank_weights(lists.shape[1], lists.device) * (lists != NO_ITEM), self.groups.shares(lists)
        score = (self.scores.gather(1, places).nan_to_num(neginf=0) * weights).sum() / weights.sum()
        return float(score + duals @ (shares - self.groups.targets)), shares

    def is_settled(self, duals: Tensor, shares: Tensor) -> bool:
        lack = self.groups.targets - shares
        lack = lack.where(duals > 0, lack.clamp(min=0))  # a group without a dual variable may have more than its target
        return bool((lack.abs() <= self.precision * self.groups.targets).all())

    def descend(self, start: Tensor, reach: float, scale: float, most: int) -> tuple[Tensor, int]:
        """Within `reach` of the dual variables that the candidates were fetched for."""
        targets, last = self.groups.targets, list[Tensor]()
        unit = scale / 100 * (targets.mean() / targets.clamp(min=1e-3 * targets.mean())).sqrt()
        size = scale / 100 * float(targets.mean())

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, shares = self.at(duals := unit * unit.new_tensor(point))
            last[:] = duals, shares
            return value / size, ((shares - targets) * unit / size).cpu().numpy()

        def stop(_: np.ndarray) -> None:
            if self.is_settled(*last):
                raise StopIteration

        first, low, high = (
            (own.clamp(0, _DEAREST * scale) / unit).cpu().numpy() for own in (start, start - reach, start + reach)
        )
        options = {"maxfun": most, "ftol": 0, "maxls": 10}
        bounds = scipy.optimize.Bounds(low, high)
        found = scipy.optimize.minimize(
            objective, first, jac=True, method="L-BFGS-B", bounds=bounds, callback=stop, options=options
        )
        return start if np.array_equal(found.x, first) else unit * unit.new_tensor(found.x), found.nfev
