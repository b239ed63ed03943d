"""`blind_lists`: bonuses on each user's candidates, under which no item's exposure goes with the proxy.

Candidates' scores and proxy scores are standardised. Tensors are users x candidates.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.linear_algebra import covariance, matrix_power
from recbole_fairness.data.scoring import NO_ITEM, falling_order
from recbole_fairness.errors import UserError
from recbole_fairness.methods.base import Audience, Task
from recbole_fairness.methods.critics import proxy_mmd
from recbole_fairness.methods.exposure import MAX_OFFSET, Solution
from recbole_fairness.methods.list_proxy import DEPTH, USERS_AT_ONCE, Candidates, LearnedProxy, ProxyDebiaser, by_parts
from recbole_fairness.methods.network import Network
from recbole_fairness.methods.rank_scores import RankScores
from recbole_fairness.methods.search import BlindMethodSettings
from recbole_fairness.methods.training import Callbacks

_ROUNDS, _STEP = 12, 0.48
_LONGEST_STEP, _LEAST_MASS = 1.0, 1e-30
_BLUR = 0.15
"""Items this near to the end of a list, in standard score, count in part. That carries over to new users better."""
OFFSET_CANDIDATES = 25
"""The network's bonus counts only at this depth and below. At the top it would cost much and hide little."""
_PRIOR_USERS = 20
_BANDWIDTHS = (0.25, 1, 4)
_BATCH, _BONUS_PENALTY = 768, 0.02


@dataclass(frozen=True, kw_only=True)
class Pool:
    """The candidates that are still in the running."""

    items: Tensor
    standard_scores: Tensor
    offsets: Tensor
    """The network's bonuses."""


def offsets_of(of_users: Tensor, of_items: Tensor, items: Tensor) -> Tensor:
    """Users x candidates: each user's row times each of their candidates'."""
    return (of_users[:, None] @ functional.embedding(items, of_items).mT)[:, 0]


def fit_tables(pool: Pool, proxy_scores: Tensor, depths: Sequence[int], known: Tensor, is_free: Tensor) -> Tensor:
    """Depths x items x proxy scores. Each depth chooses among the items that the one before has kept.

    Only the items of the mask `is_free` are fitted. The others keep their bonuses in `known`.
    """
    tables, table = [], known[0]
    for depth, of_depth in zip(depths, known, strict=True):
        standard_scores = pool.standard_scores + pool.offsets * (depth >= OFFSET_CANDIDATES)
        moments_under = partial(_moments_of_lists, pool.items, standard_scores, proxy_scores, depth, is_free)
        table = even_out(table.where(is_free[:, None], of_depth), moments_under, most_rounds=_ROUNDS).offsets.T
        tables.append(table)
        kept = (standard_scores + offsets_of(proxy_scores, table, pool.items)).topk(depth).indices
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
    """Lower each item's bonus for the proxy scores of those who get it too often, and raise it for the others.

    All is items x proxies. `moments_under` a table gives each item's tilt, its exposure times the users' proxy scores,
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
    items: Tensor, standard_scores: Tensor, proxy_scores: Tensor, depth: int, is_free: Tensor, table: Tensor
) -> tuple[Tensor, Tensor]:
    """For `even_out`, where exposure is being in a list. The mass is overstated, so that rare items move little."""

    def by_item(of_users: Tensor) -> Tensor:
        terms = (inside[:, :, None] * of_users[:, None]).flatten(0, 1)
        return torch.zeros_like(table).index_add_(0, items.flatten(), terms)

    inside = _margins(standard_scores + offsets_of(proxy_scores, table, items), depth).sigmoid()
    return by_item(proxy_scores) * is_free[:, None], (by_item(proxy_scores.square()) + _PRIOR_USERS) / _STEP


def _margins(standard_scores: Tensor, depth: int) -> Tensor:
    """How far each candidate lies above the end of a list of this depth, in blurs. Empty places lie far below."""
    edge = standard_scores.topk(depth + 1).values[:, -2:].mean(dim=1, keepdim=True)
    return ((standard_scores - edge) / _BLUR).nan_to_num(nan=-100, posinf=100, neginf=-100)


def fit_offsets(
    items: Tensor,
    standard_scores: Tensor,
    context: Tensor,
    proxy_scores: Tensor,
    *,
    factors: Tensor,
    depth: int,
    steps: int,
    callbacks: Callbacks,
) -> Network:
    """The network whose move, times an item's `factors`, is a further bonus.

    Even where each item is shown equally, which items come together can tell the group. So the network is trained
    until the sum of a deep list's factors no longer goes with the proxy scores.
    """
    to_white = matrix_power(covariance(factors[items[:, :depth]].sum(dim=1).double()), -0.5).float()

    # Taking this much new memory in every step would cost more than filling it.
    room = factors.new_empty(min(_BATCH, len(items)) * items.shape[1], factors.shape[1])

    def loss(network: Network, batch: Tensor) -> Tensor:
        of_items = torch.index_select(factors, 0, items[batch].flatten(), out=room).view(len(batch), items.shape[1], -1)
        bonus = (network(context[batch], proxy_scores[batch])[:, None] @ of_items.mT)[:, 0]
        inside = _membership(standard_scores[batch], bonus, depth)
        summary = (inside[:, None] @ of_items)[:, 0] @ to_white
        return proxy_mmd(summary, proxy_scores[batch], _BANDWIDTHS) + _BONUS_PENALTY * bonus.var(dim=1).mean()

    start = Network.at_rest(context, proxy_scores, outputs=factors.shape[1])
    return start.trained(loss, lambda: torch.randperm(len(items))[:_BATCH].to(items.device), steps, callbacks)


def _membership(standard_scores: Tensor, bonus: Tensor, depth: int) -> Tensor:
    """1 for the candidates in the real list, with the gradient of a blurred list that keeps its length."""
    margins = _margins(standard_scores + bonus.detach(), depth)
    slopes = margins.sigmoid() * (-margins).sigmoid() / _BLUR
    shift_of_edge = (slopes * bonus).sum(dim=1, keepdim=True) / slopes.sum(dim=1, keepdim=True).clamp(min=1e-6)
    change = slopes * (bonus - shift_of_edge)
    return (margins > 0) + change - change.detach()


_DEPTHS = (DEPTH, 25, 10, 4)
_USERS_FOR_A_BONUS = 20


class BlindListSettings(BlindMethodSettings):
    blind_candidates: int = Field(ge=2, le=10_000)
    """How many of each user's best unseen items are reordered."""
    blind_list_steps: int = Field(ge=0, le=100_000)
    """Steps of the network that evens out which items come together in a deep list."""


@dataclass(frozen=True, kw_only=True)
class BlindLists(ProxyDebiaser):
    """The best 50 candidates are chosen, then the best 25 of those, and so on, each time with bonuses of their own."""

    first: Tensor
    second: Tensor
    """These two are the `Network`."""
    offset_factors: Tensor
    depths: Tensor
    tables: Tensor
    """Depths x items x proxy scores."""
    share: Tensor
    """The part of every bonus that is given. What it leaves of the leak is the tolerance."""
    rank_scores: Tensor
    """These are the `RankScores`, one for each candidate."""

    @classmethod
    def candidates_wanted(cls, settings: BlindListSettings) -> int:
        return settings.blind_candidates

    @classmethod
    def check_place(cls, settings: BlindListSettings, *, later: Sequence[str], list_length: int) -> None:
        if later:
            raise UserError("blind_lists must come last in a chain, since a later stage would change the lists again.")
        if settings.blind_candidates < 2 * list_length:
            raise UserError(
                f"Lists of {list_length} need --blind_candidates of at least {2 * list_length} to choose from."
            )

    @classmethod
    def fit(cls, task: Task, settings: BlindListSettings) -> Self:
        users = settings.fit_users(task)
        items, scores = task.best(users, settings.blind_candidates)
        depths = _depths_for(items, task.list_length)
        candidates = Candidates.of(items, scores)
        tolerated = settings.tolerated_separation
        learned = LearnedProxy.of(task, users, candidates, tolerated)
        context, proxy_scores, factors = learned.context, learned.proxy_scores, learned.debiaser.candidate_factors

        offset_factors = _at_unit_spread(factors, candidates.items).float()
        steps = settings.blind_list_steps if depths[0] >= OFFSET_CANDIDATES else 0
        network = fit_offsets(
            candidates.items,
            candidates.standard_scores,
            context,
            proxy_scores,
            factors=offset_factors,
            depth=depths[0],
            steps=steps,
            callbacks=task.callbacks,
        )
        moves = network(context.double(), proxy_scores.double()).float()
        offsets = by_parts(lambda rows: offsets_of(moves[rows], offset_factors, candidates.items[rows]), len(moves))
        pool = Pool(items=candidates.items, standard_scores=candidates.standard_scores, offsets=offsets)
        no_bonuses = proxy_scores.new_zeros(len(depths), len(offset_factors), proxy_scores.shape[1])
        tables = fit_tables(
            pool, proxy_scores, depths, no_bonuses, proxy_scores.new_ones(len(offset_factors), dtype=torch.bool)
        )

        separation = _separation(candidates, learned.separations, factors, tables[-1], task.list_length)
        task.facts.update(candidates=items.shape[1])
        return cls(
            **learned.debiaser.tensors(),
            **vars(network),
            offset_factors=offset_factors.double(),
            depths=users.new_tensor(depths),
            tables=tables.double(),
            share=(1 - tolerated / separation.clamp(min=1e-12)).clamp(min=0),
            rank_scores=RankScores.of(scores).scores,
        )

    def renumbered(self, places: Tensor) -> Self:
        """For items that stood at these places, or at -1 if they are new. Those get no bonus."""
        rows = functional.pad(places, (0, 2), value=-1)  # the item that stands for all unknown ones, and no item
        by_item = {
            name: getattr(self, name)[rows] for name in ("candidate_factors", "history_factors", "offset_factors")
        }
        return replace(self, **by_item, tables=self.tables[:, rows])

    def extended(self, items: Tensor, scores: Tensor, audience: Audience) -> Self:
        """Items without a bonus get one, once they are among enough users' candidates. No other bonus changes."""
        candidates = Candidates.of(items, scores)
        is_common = items[items >= 0].bincount(minlength=self.tables.shape[1]) >= _USERS_FOR_A_BONUS
        is_new = is_common & ~self.tables.any(dim=0).any(dim=1)
        if not is_new.any():
            return self
        context, proxy_scores = self.read(candidates, audience)
        moves = self._network(context, proxy_scores)
        offsets = by_parts(
            lambda rows: offsets_of(moves[rows], self.offset_factors, candidates.items[rows]), len(moves)
        )
        pool = Pool(items=candidates.items, standard_scores=candidates.standard_scores, offsets=offsets.float())
        tables = fit_tables(pool, proxy_scores.float(), self.depths.tolist(), self.tables.float(), is_new)
        return replace(self, tables=tables.double().where(is_new[:, None], self.tables))

    @property
    def numbers_a_candidate(self) -> int:
        return self.offset_factors.shape[1]

    def caveat(self, k: int) -> str:
        deepest = int(self.depths[0])
        return f" (no protection past rank {deepest})" if k > deepest else ""

    @cached_property
    def _network(self) -> Network:
        return self.part(Network)

    @cached_property
    def _levels(self) -> list[tuple[int, Tensor]]:
        """Each depth, with the bonuses that are given at it."""
        return list(zip(self.depths.tolist(), self.share * self.tables, strict=True))

    def order(self, items: Tensor, scores: Tensor, audience: Audience) -> Tensor:
        """The places of each user's candidates in their new order. They come best first, with NO_ITEM at the end."""
        candidates = Candidates.of(items, scores)
        context, proxy_scores = self.read(candidates, audience)
        move = self.share * self._network(context, proxy_scores)
        offset_scores = candidates.standard_scores + offsets_of(move, self.offset_factors, candidates.items)

        running = torch.arange(items.shape[1], device=items.device).expand_as(items)
        settled = []
        for depth, table in self._levels:
            standard_scores = offset_scores if depth >= OFFSET_CANDIDATES else candidates.standard_scores
            bonus = offsets_of(proxy_scores, table, candidates.items.gather(1, running))
            running = running.gather(1, falling_order(standard_scores.gather(1, running) + bonus))
            running, below = running[:, :depth], running[:, depth:]
            settled.append(below)
        return torch.cat([running, *reversed(settled)], dim=1)

    def rescore(self, items: Tensor, scores: Tensor, audience: Audience, n_items: int) -> Tensor:
        count = len(self.rank_scores)
        order = self.order(items[:, :count], scores[:, :count], audience)
        return RankScores(self.rank_scores).of_candidates(items, scores, order)

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        rescore = partial(self.rescore, audience=audience, n_items=values.shape[1])
        return RankScores(self.rank_scores).of_all_items(values, audience, rescore)


def _depths_for(items: Tensor, list_length: int) -> list[int]:
    """Falling. A depth can be evened out only if there are other candidates to put in its place."""
    usual_count = int((items != NO_ITEM).sum(dim=1).median())
    if usual_count <= list_length:
        raise UserError(
            f"blind_lists chooses lists of {list_length} among more candidates than that, but most users have "
            f"{usual_count}. Give it 100 or more for each user."
        )
    deep_enough = {depth for depth in _DEPTHS if depth <= 0.75 * usual_count}
    return sorted(deep_enough | {list_length}, reverse=True)


def _at_unit_spread(factors: Tensor, items: Tensor) -> Tensor:
    """Scaled so that a move of length 1 along every factor spreads a user's bonuses about as far as their scores."""
    spreads = factors[items[:USERS_AT_ONCE]].std(dim=1).mean(dim=0).clamp(min=1e-6)
    return factors / spreads / factors.shape[1] ** 0.5


def _separation(candidates: Candidates, proxy_scores: Tensor, factors: Tensor, table: Tensor, k: int) -> Tensor:
    """How far a linear reading of the incoming lists parts the groups, in standard deviations."""
    top = candidates.lists(k)
    of_items = torch.cat([factors, table.double()], dim=1)
    readings = (top.filled.double()[:, None] @ of_items[top.items])[:, 0]
    readings = readings - readings.mean(dim=0)
    explained = readings @ (torch.linalg.pinv(readings) @ proxy_scores)
    return torch.cat([explained.square().mean(dim=0).sqrt(), proxy_scores.new_zeros(1)]).max()
