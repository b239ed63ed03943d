"""Fitting bonuses under which no item's exposure goes with the users' leans.

A user's merit for a candidate is its standardised score. Leans are standardised too. All is users x candidates.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.linear_algebra import covariance, matrix_power
from recbole_fairness.methods.blind.network import Network
from recbole_fairness.methods.critics import proxy_mmd
from recbole_fairness.methods.scores.dual import MAX_OFFSET, Solution
from recbole_fairness.methods.supervision import Supervision

_ROUNDS, _STEP = 12, 0.48
_LONGEST_STEP, _LEAST_MASS = 1.0, 1e-30
_BLUR = 0.15
"""Items this near to the end of a list, in merit, count in part. That carries over to new users better."""
PULLED_FROM = 25
"""The network's bonus counts only at this depth and below. At the top it would cost much and hide little."""
_PRIOR_USERS = 20
_BANDWIDTHS = (0.25, 1, 4)
_BATCH, _PRICE_OF_BONUS = 768, 0.02


@dataclass(frozen=True, kw_only=True)
class Pool:
    """The candidates that are still in the running."""

    items: Tensor
    merit: Tensor
    pulled: Tensor
    """The network's bonuses."""


def pulled(of_users: Tensor, of_items: Tensor, items: Tensor) -> Tensor:
    """Users x candidates: each user's row times each of their candidates'."""
    return (of_users[:, None] @ functional.embedding(items, of_items).mT)[:, 0]


def fit_tables(pool: Pool, leans: Tensor, depths: Sequence[int], known: Tensor, is_free: Tensor) -> Tensor:
    """Depths x items x leans. Each depth chooses among the items that the one before has kept.

    Only the items of the mask `is_free` are fitted. The others keep their bonuses in `known`.
    """
    tables, table = [], known[0]
    for depth, of_depth in zip(depths, known, strict=True):
        merit = pool.merit + pool.pulled * (depth >= PULLED_FROM)
        moments_under = partial(_moments_of_lists, pool.items, merit, leans, depth, is_free)
        table = even_out(table.where(is_free[:, None], of_depth), moments_under, most_rounds=_ROUNDS).offsets.T
        tables.append(table)
        kept = (merit + pulled(leans, table, pool.items)).topk(depth).indices
        pool = Pool(**{name: part.gather(1, kept) for name, part in vars(pool).items()})
    return torch.stack(tables)


def even_out(
    table: Tensor,
    moments_under: Callable[[Tensor], tuple[Tensor, Tensor]],
    *,
    tolerance: Tensor | float = 0,
    most_rounds: int,
    precision: float = 0,
) -> Solution:
    """Lower each item's bonus for the leans of those who get it too often, and raise it for the others.

    All is items x leans. `moments_under` a table gives each item's tilt, which is its exposure times the users' leans,
    and its mass, by which a tilt is divided to give a step. A tilt may stay as large as `tolerance`. It stops once a
    round would move no more exposure than `precision`.
    """
    for done in itertools.count():
        tilt, mass = moments_under(table)
        mass = mass.clamp(min=_LEAST_MASS)
        unbounded = table - tilt / mass
        goal = unbounded.sign() * (unbounded.abs() - tolerance / mass).clamp(min=0)
        proposal = goal.clamp(table - _LONGEST_STEP, table + _LONGEST_STEP).clamp(-MAX_OFFSET, MAX_OFFSET)
        is_settled = bool((((proposal - table).abs() * mass).sum(dim=0) <= precision).all())
        if is_settled or done == most_rounds:
            violation = max((tilt.abs() - tolerance).flatten().tolist(), default=0)
            return Solution(table.T, done, max(violation, 0), is_settled and violation <= 2 * precision)
        table = proposal
    raise AssertionError


def _moments_of_lists(
    items: Tensor, merit: Tensor, leans: Tensor, depth: int, is_free: Tensor, table: Tensor
) -> tuple[Tensor, Tensor]:
    """For `even_out`, where exposure is being in a list. The mass is overstated, so that rare items move little."""

    def by_item(of_users: Tensor) -> Tensor:
        terms = (inside[:, :, None] * of_users[:, None]).flatten(0, 1)
        return torch.zeros_like(table).index_add_(0, items.flatten(), terms)

    inside = _margins(merit + pulled(leans, table, items), depth).sigmoid()
    return by_item(leans) * is_free[:, None], (by_item(leans.square()) + _PRIOR_USERS) / _STEP


def _margins(merit: Tensor, depth: int) -> Tensor:
    """How far each candidate lies above the end of a list of this depth, in blurs. Empty places lie far below."""
    edge = merit.topk(depth + 1).values[:, -2:].mean(dim=1, keepdim=True)
    return ((merit - edge) / _BLUR).nan_to_num(nan=-100, posinf=100, neginf=-100)


def fit_pull(
    items: Tensor,
    merit: Tensor,
    context: Tensor,
    leans: Tensor,
    *,
    factors: Tensor,
    depth: int,
    steps: int,
    supervision: Supervision,
) -> Network:
    """The network whose move, times an item's `factors`, is a further bonus.

    Even where each item is shown equally, which items come together can tell the group. So the network is trained
    until the sum of a deep list's factors no longer goes with the leans.
    """
    to_white = matrix_power(covariance(factors[items[:, :depth]].sum(dim=1).double()), -0.5).float()

    # Taking this much new memory in every step would cost more than filling it.
    room = factors.new_empty(min(_BATCH, len(items)) * items.shape[1], factors.shape[1])

    def loss(network: Network, batch: Tensor) -> Tensor:
        of_items = torch.index_select(factors, 0, items[batch].flatten(), out=room).view(len(batch), items.shape[1], -1)
        bonus = (network(context[batch], leans[batch])[:, None] @ of_items.mT)[:, 0]
        inside = _membership(merit[batch], bonus, depth)
        summary = (inside[:, None] @ of_items)[:, 0] @ to_white
        return proxy_mmd(summary, leans[batch], _BANDWIDTHS) + _PRICE_OF_BONUS * bonus.var(dim=1).mean()

    start = Network.at_rest(context, leans, outputs=factors.shape[1])
    return start.trained(loss, lambda: torch.randperm(len(items))[:_BATCH].to(items.device), steps, supervision)


def _membership(merit: Tensor, bonus: Tensor, depth: int) -> Tensor:
    """1 for the candidates in the real list, with the gradient of a blurred list that keeps its length."""
    margins = _margins(merit + bonus.detach(), depth)
    slopes = margins.sigmoid() * (-margins).sigmoid() / _BLUR
    shift_of_edge = (slopes * bonus).sum(dim=1, keepdim=True) / slopes.sum(dim=1, keepdim=True).clamp(min=1e-6)
    change = slopes * (bonus - shift_of_edge)
    return (margins > 0) + change - change.detach()
