"""Bonuses under which each group's real top-k lists have the statistics that are asked of it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.item_groups import ItemGroups
from recbole_fairness.data.linear_algebra import covariance

_STEP, _PATTERN_STEP, _SLOWING = 0.2, 0.01, 20
_USERS_AT_ONCE, _SCALING_ROUNDS = 1024, 30
_SMOOTH_ROUNDS, _SMOOTH_STEP, _DECAY, _BLUR, _PRIOR_COUNT = 25, 0.55, 0.05, 0.6, 20  # chosen on halves of ML-1M


@dataclass(frozen=True)
class Candidates:
    """Users x candidates, best first."""

    items: Tensor
    merit: Tensor
    """Each user's scores, standardised. Minus infinity marks an empty place."""

    @classmethod
    def of(cls, items: Tensor, scores: Tensor) -> Self:
        filled = items >= 0
        scores, count = scores.double().where(filled, 0), filled.sum(dim=1, keepdim=True).clamp(min=1)
        centred = (scores - scores.sum(dim=1, keepdim=True) / count) * filled
        spread = (centred.square().sum(dim=1, keepdim=True) / count).sqrt().clamp(min=1e-30)
        return cls(items.clamp(min=0), (centred / spread).float().masked_fill(~filled, -torch.inf))

    def of_users(self, rows: slice) -> Self:
        return type(self)(self.items[rows], self.merit[rows])

    def lists(self, k: int) -> "Lists":
        return Lists(self.items[:, :k], self.merit[:, :k].isfinite().float())


@dataclass(frozen=True)
class Lists:
    items: Tensor
    filled: Tensor

    def factors(self, patterns: Tensor) -> Tensor:
        """Users x patterns: how strongly each list follows each."""
        if not patterns.shape[1]:
            return self.filled[:, :0]
        return functional.embedding_bag(self.items, patterns, mode="sum", per_sample_weights=self.filled)


@dataclass(frozen=True)
class Statistics:
    """One row for each group."""

    counts: Tensor
    """How often each item is in a list."""
    weighted: Tensor
    """The same, with higher ranks counting more."""
    pairs: Tensor
    """Patterns x patterns: the covariance of the lists' factors, which says what comes together."""

    @classmethod
    def of(cls, lists: Lists, groups: Tensor, patterns: Tensor) -> Self:
        count, n_items = int(groups.max()) + 1, len(patterns)
        places = (groups[:, None] * n_items + lists.items).flatten()
        by_rank = torch.linspace(1.5, 0.5, lists.items.shape[1], device=groups.device)
        counts, weighted = (
            patterns.new_zeros(count * n_items).index_add_(0, places, weights.flatten()).view(count, -1)
            for weights in (lists.filled, lists.filled * by_rank)
        )
        factors = lists.factors(patterns)
        return cls(counts, weighted, torch.stack([covariance(factors[groups == group]) for group in range(count)]))

    def blend(self, sizes: Tensor, weights: Tensor) -> Self:
        """For groups of these sizes, the statistics of one mixture of them."""
        sizes, weights = sizes[:, None].float(), weights.float()
        counts, weighted = (sizes * (weights @ (own / sizes)) for own in (self.counts, self.weighted))
        return type(self)(counts, weighted, torch.einsum("g,gij->ij", weights, self.pairs).expand_as(self.pairs))

    def with_shares_of(self, other: Self, groups: ItemGroups) -> Self:
        """Each item scaled, so that all users together give each group of items what they do in `other`."""
        scaled = []
        for own, wanted in ((self.counts, other.counts), (self.weighted, other.weighted)):
            goal = groups.by_group(wanted.sum(dim=0))
            for _ in range(_SCALING_ROUNDS):
                own = own * groups.by_item(((goal + 1) / (groups.by_group(own.sum(dim=0)) + 1)).log()).exp().float()
            scaled.append(own)
        return type(self)(scaled[0], scaled[1], self.pairs)


@dataclass(frozen=True, kw_only=True)
class Subjects:
    """The users whose lists of `k` items are reordered."""

    candidates: Candidates
    groups: Tensor
    patterns: Tensor
    """Items x patterns."""
    taste: Tensor
    """Users x patterns: the incoming lists' centred factors."""
    k: int


@dataclass(frozen=True)
class Bonuses:
    """One row for each group, in standard deviations of a user's candidates' scores."""

    entry: Tensor
    """For each item. With `coupling`, it decides which items are in the list."""
    rank: Tensor
    """For each item. It only orders the list."""
    coupling: Tensor
    """Patterns x patterns: from the factors of a user's incoming list to a bonus for the items of each pattern."""

    def order(self, subjects: Subjects, depth: int) -> Tensor:
        """The places of each user's `depth` best candidates."""
        candidates, groups, patterns, k = subjects.candidates, subjects.groups, subjects.patterns, subjects.k
        places = groups[:, None] * len(patterns) + candidates.items
        merit = candidates.merit + self.entry.take(places)
        if patterns.shape[1]:
            for rows in torch.arange(len(merit), device=merit.device).split(_USERS_AT_ONCE):
                pull = (self.coupling[groups[rows]] * subjects.taste[rows, None]).sum(dim=2)
                merit[rows] += (pull[:, None] @ functional.embedding(candidates.items[rows], patterns).mT)[:, 0]
        merit, order = merit.topk(depth)
        inside = (merit[:, :k] + self.rank.take(places.gather(1, order[:, :k]))).argsort(
            dim=1, descending=True, stable=True
        )
        order[:, :k] = order.gather(1, inside)
        return order


def fit_bonuses(bonuses: Bonuses, goal: Statistics, subjects: Subjects, rounds: int) -> tuple[Bonuses, Lists]:
    """Go on from `bonuses`, raising what a group gets too seldom and lowering what it gets too often."""
    candidates = subjects.candidates
    for done in range(rounds + 1):
        order = bonuses.order(subjects, subjects.k)
        lists = Lists(candidates.items.gather(1, order), candidates.merit.gather(1, order).isfinite().float())
        if done == rounds:
            break
        found = Statistics.of(lists, subjects.groups, subjects.patterns)
        pace = 1 / (1 + done / _SLOWING)
        lack = ((goal.counts + 1) / (found.counts + 1)).log()
        too_low = ((goal.weighted + 1) / (found.weighted + 1)).log() - lack
        bonuses = Bonuses(
            bonuses.entry + pace * _STEP * lack,
            bonuses.rank + pace * too_low,
            bonuses.coupling + pace * _PATTERN_STEP * (goal.pairs - found.pairs).clamp(-1, 1),
        )
    return bonuses, lists


def fit_smooth_bonuses(candidates: Candidates, groups: Tensor, weights: Tensor, n_items: int, k: int) -> Tensor:
    """Entry bonuses for new users. Items near a list's end count in part, and what few users show is shrunk."""
    sizes, places = groups.bincount().float(), groups[:, None] * n_items + candidates.items
    entry, weights = sizes.new_zeros(len(sizes), n_items), weights.float()
    prior = _PRIOR_COUNT * (weights / sizes).sum()
    for _ in range(_SMOOTH_ROUNDS):
        merit = candidates.merit + entry.take(places)
        inside = ((merit - merit.topk(k).values[:, -1:]) / _BLUR).sigmoid().nan_to_num()
        inside *= k / inside.sum(dim=1, keepdim=True).clamp(min=1)
        shares = torch.zeros_like(entry).flatten().index_add_(0, places.flatten(), inside.flatten()).view_as(entry)
        shares = shares / sizes[:, None] + prior
        entry += _SMOOTH_STEP * (weights @ shares / shares).log() - _DECAY * entry
    return entry
