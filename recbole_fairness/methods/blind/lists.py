"""The `blind_lists` debiaser: one rule for all users, under which lists do not go with a guess of the label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.scoring import NO_ITEM, falling_order, top_k
from recbole_fairness.errors import UserError
from recbole_fairness.methods.base import Audience, Task
from recbole_fairness.methods.blind.bonuses import PULLED_FROM, Pool, fit_pull, fit_tables, pulled
from recbole_fairness.methods.blind.candidates import Candidates
from recbole_fairness.methods.blind.leaning import Leaning, LearnedLeans
from recbole_fairness.methods.blind.network import Network
from recbole_fairness.methods.blind.settings import BlindMethodSettings
from recbole_fairness.methods.blind.tastes import DEPTH, USERS_AT_ONCE, by_parts

_DEPTHS = (DEPTH, 25, 10, 4)
_USERS_FOR_A_BONUS = 20


class BlindListSettings(BlindMethodSettings):
    blind_candidates: int = Field(ge=2, le=10_000)
    """How many of each user's best unseen items are reordered."""
    blind_list_steps: int = Field(ge=0, le=100_000)
    """Steps of the network that evens out which items come together in a deep list."""


@dataclass(frozen=True, kw_only=True)
class BlindLists(Leaning):
    """The best 50 candidates are chosen, then the best 25 of those, and so on, each time with bonuses of their own."""

    first: Tensor
    second: Tensor
    """These two are the `Network`."""
    pull_factors: Tensor
    depths: Tensor
    tables: Tensor
    """Depths x items x leans."""
    share: Tensor
    """The part of every bonus that is given. What it leaves of the leak is the tolerance."""
    rank_scores: Tensor
    """The score that is returned for each rank. It is the same for all users, so it tells nothing."""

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
        learned = LearnedLeans.of(task, users, candidates, tolerated)
        context, leans, factors = learned.context, learned.leans, learned.leaning.candidate_factors

        pull_factors = _at_unit_spread(factors, candidates.items).float()
        steps = settings.blind_list_steps if depths[0] >= PULLED_FROM else 0
        network = fit_pull(
            candidates.items,
            candidates.merit,
            context,
            leans,
            factors=pull_factors,
            depth=depths[0],
            steps=steps,
            supervision=task.supervision,
        )
        moves = network(context.double(), leans.double()).float()
        pulls = by_parts(lambda rows: pulled(moves[rows], pull_factors, candidates.items[rows]), len(moves))
        pool = Pool(items=candidates.items, merit=candidates.merit, pulled=pulls)
        no_bonuses = leans.new_zeros(len(depths), len(pull_factors), leans.shape[1])
        tables = fit_tables(pool, leans, depths, no_bonuses, leans.new_ones(len(pull_factors), dtype=torch.bool))

        separation = _separation(candidates, learned.separations, factors, tables[-1], task.list_length)
        task.facts.update(candidates=items.shape[1])
        return cls(
            **learned.leaning.tensors(),
            **vars(network),
            pull_factors=pull_factors.double(),
            depths=users.new_tensor(depths),
            tables=tables.double(),
            share=(1 - tolerated / separation.clamp(min=1e-12)).clamp(min=0),
            rank_scores=_rank_scores(scores),
        )

    def renumbered(self, places: Tensor) -> Self:
        """For items that stood at these places, or at -1 if they are new. Those get no bonus."""
        rows = functional.pad(places, (0, 2), value=-1)  # the item that stands for all unknown ones, and no item
        by_item = {name: getattr(self, name)[rows] for name in ("candidate_factors", "history_factors", "pull_factors")}
        return replace(self, **by_item, tables=self.tables[:, rows])

    def extended(self, items: Tensor, scores: Tensor, audience: Audience) -> Self:
        """Items without a bonus get one, once they are among enough users' candidates. No other bonus changes."""
        candidates = Candidates.of(items, scores)
        is_common = items[items >= 0].bincount(minlength=self.tables.shape[1]) >= _USERS_FOR_A_BONUS
        is_new = is_common & ~self.tables.any(dim=0).any(dim=1)
        if not is_new.any():
            return self
        context, leans = self.read(candidates, audience)
        moves = self._network(context, leans)
        pulls = by_parts(lambda rows: pulled(moves[rows], self.pull_factors, candidates.items[rows]), len(moves))
        pool = Pool(items=candidates.items, merit=candidates.merit, pulled=pulls.float())
        tables = fit_tables(pool, leans.float(), self.depths.tolist(), self.tables.float(), is_new)
        return replace(self, tables=tables.double().where(is_new[:, None], self.tables))

    @property
    def numbers_a_candidate(self) -> int:
        return self.pull_factors.shape[1]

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
        context, leans = self.read(candidates, audience)
        move = self.share * self._network(context, leans)
        pulled_merit = candidates.merit + pulled(move, self.pull_factors, candidates.items)

        running = torch.arange(items.shape[1], device=items.device).expand_as(items)
        settled = []
        for depth, table in self._levels:
            merit = pulled_merit if depth >= PULLED_FROM else candidates.merit
            bonus = pulled(leans, table, candidates.items.gather(1, running))
            running = running.gather(1, falling_order(merit.gather(1, running) + bonus))
            running, below = running[:, :depth], running[:, depth:]
            settled.append(below)
        return torch.cat([running, *reversed(settled)], dim=1)

    def scores_of_ranks(self, count: int) -> Tensor:
        """Past the ranks of the fit, they go on falling in the last step."""
        ranks = torch.arange(count, device=self.rank_scores.device)
        within = ranks.clamp(max=len(self.rank_scores) - 1)
        return self.rank_scores[within] - (ranks - within) * (self.rank_scores[-2] - self.rank_scores[-1])

    def rescore(self, items: Tensor, scores: Tensor, audience: Audience, n_items: int) -> Tensor:
        count = len(self.rank_scores)
        order = self.order(items[:, :count], scores[:, :count], audience)
        by_rank = self.scores_of_ranks(items.shape[1]).to(scores.dtype).expand_as(scores)
        return by_rank.scatter(1, order, by_rank[:, :count]).masked_fill(items == NO_ITEM, -torch.inf)

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        """Items below the candidates keep their distances to the last one."""
        unseen = values if audience.seen is None else values.index_put(audience.seen, values.new_tensor(-torch.inf))
        items, scores = top_k(unseen, len(self.rank_scores))
        last = scores.masked_fill(items == NO_ITEM, torch.inf).amin(dim=1, keepdim=True).nan_to_num(posinf=0)
        lowered = values - last + self.scores_of_ranks(len(self.rank_scores) + 1)[-1].to(values.dtype)
        rows, places = (items != NO_ITEM).nonzero().T
        rescored = self.rescore(items, scores, audience, values.shape[1])
        return lowered.index_put_((rows, items[rows, places]), rescored[rows, places])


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
    """Scaled so that a move of length 1 along every factor spreads a user's bonuses about as far as their merits."""
    spreads = factors[items[:USERS_AT_ONCE]].std(dim=1).mean(dim=0).clamp(min=1e-6)
    return factors / spreads / factors.shape[1] ** 0.5


def _separation(candidates: Candidates, leans: Tensor, factors: Tensor, table: Tensor, k: int) -> Tensor:
    """How far a linear reading of the incoming lists parts the groups, in standard deviations."""
    top = candidates.lists(k)
    of_items = torch.cat([factors, table.double()], dim=1)
    readings = (top.filled.double()[:, None] @ of_items[top.items])[:, 0]
    readings = readings - readings.mean(dim=0)
    explained = readings @ (torch.linalg.pinv(readings) @ leans)
    return torch.cat([explained.square().mean(dim=0).sqrt(), leans.new_zeros(1)]).max()


def _rank_scores(scores: Tensor) -> Tensor:
    """The users' mean scores, made to fall at every rank even in single precision."""
    filled = scores.double().masked_fill(~scores.isfinite(), torch.nan)
    steps = (filled[:, :-1] - filled[:, 1:]).nanmean(dim=0).nan_to_num()
    top = filled[:, 0].nanmean()
    least_step = 1e-5 * (top.abs() + steps.sum()).clamp(min=1e-3)
    return torch.cat([top[None], top - steps.clamp(min=least_step).cumsum(dim=0)])
