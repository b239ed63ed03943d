"""What the label-free debiasers of lists share: a proxy of the label, from a user's candidates and history."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, Literal, Self, TypeVar

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.linear_algebra import covariance, main_factors
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.methods.network import Network
from recbole_fairness.methods.proxy import SPREAD_OF_DRAW, Proxy, learn_proxy


@dataclass(frozen=True)
class Candidates:
    """Users x candidates, best first."""

    items: Tensor
    standard_scores: Tensor
    """Each user's scores, standardised. Minus infinity marks an empty place."""

    @classmethod
    def of(cls, items: Tensor, scores: Tensor) -> Self:
        filled = items >= 0
        scores, count = scores.double().where(filled, 0), filled.sum(dim=1, keepdim=True).clamp(min=1)
        centred = (scores - scores.sum(dim=1, keepdim=True) / count) * filled
        spread = (centred.square().sum(dim=1, keepdim=True) / count).sqrt().clamp(min=1e-30)
        return cls(items.clamp(min=0), (centred / spread).float().masked_fill(~filled, -torch.inf))

    def of_users(self, rows: slice) -> Self:
        return type(self)(self.items[rows], self.standard_scores[rows])

    def lists(self, k: int) -> "Lists":
        return Lists(self.items[:, :k], self.standard_scores[:, :k].isfinite().float())


@dataclass(frozen=True)
class Lists:
    items: Tensor
    filled: Tensor


DEPTH = 50
USERS_AT_ONCE = 1024
_CANDIDATE_FACTORS, _HISTORY_FACTORS = 32, 64


@dataclass(frozen=True, kw_only=True)
class UserFeatures:
    """Both tables of items end with a row of zeros, which stands for an empty place and for any unknown item."""

    candidate_factors: Tensor
    history_factors: Tensor
    """Items x factors. It has no columns if the fit had no histories."""
    stand_in: Tensor
    """From the candidates' summary and a 1 to the likeliest summary of the history, for a user without one."""
    centre: Tensor
    whitener: Tensor

    @classmethod
    def fit(cls, candidates: Candidates, history: Interactions) -> Self:
        top = candidates.lists(DEPTH)
        rows, ranks = top.filled.nonzero().T
        in_top = Interactions.of(rows, top.items[rows, ranks], history.n_users, history.n_items)
        candidate_factors = _item_factors(in_top, _CANDIDATE_FACTORS)
        history_factors = _item_factors(history, _HISTORY_FACTORS)
        of_candidates = _summaries_of_candidates(candidates, candidate_factors)
        of_history, has_history = summaries_of(history, history_factors)

        inputs = torch.cat([of_candidates, torch.ones_like(of_candidates[:, :1])], dim=1)
        stand_in = torch.linalg.pinv(inputs[has_history]) @ of_history[has_history]
        of_history = of_history.where(has_history[:, None], inputs @ stand_in)
        parts = [part for part in (of_history, of_candidates) if part.shape[1]]
        scales = torch.cat([part.var(dim=0).sum().sqrt().clamp(min=1e-12).expand(part.shape[1]) for part in parts])
        summary = torch.cat(parts, dim=1)
        variances, axes = torch.linalg.eigh(covariance(summary / scales))
        varying = variances > 1e-6 * variances[-1].clamp(min=1e-6)
        return cls(
            candidate_factors=candidate_factors,
            history_factors=history_factors,
            stand_in=stand_in,
            centre=summary.mean(dim=0),
            whitener=(axes[:, varying] / variances[varying].sqrt()).flip(1) / scales[:, None],
        )

    def of_many(self, candidates: Candidates, of_history: Tensor, has_history: Tensor) -> Tensor:
        """As a call, a part at a time."""
        return by_parts(
            lambda rows: self(candidates.of_users(rows), of_history[rows], has_history[rows]), len(of_history)
        )

    def __call__(self, candidates: Candidates, of_history: Tensor, has_history: Tensor) -> Tensor:
        """Users x features, which are standardised and uncorrelated, the main ones first."""
        of_candidates = _summary_of_candidates(candidates, self.candidate_factors)
        likeliest = of_candidates @ self.stand_in[:-1] + self.stand_in[-1]
        summary = torch.cat([of_history.where(has_history[:, None], likeliest), of_candidates], dim=1)
        return (summary - self.centre) @ self.whitener


def summary_of_history(rows: Tensor, items: Tensor, n_users: int, factors: Tensor) -> tuple[Tensor, Tensor]:
    """Users x factors from (row, item) pairs, and a mask of the users who have any. The last item is none."""
    sums = factors.new_zeros(n_users, factors.shape[1]).index_add(0, rows, functional.embedding(items, factors))
    counts = factors.new_zeros(n_users).index_add(0, rows, (items != len(factors) - 1).double())
    return sums / counts.clamp(min=1)[:, None].sqrt(), counts > 0


def summaries_of(history: Interactions, factors: Tensor) -> tuple[Tensor, Tensor]:
    """`summary_of_history` for many users, a part at a time."""
    users = torch.arange(history.n_users, device=factors.device)
    parts = [summary_of_history(*history.pairs(part), len(part), factors) for part in users.split(USERS_AT_ONCE)]
    summaries, have_any = zip(*parts, strict=True)
    return torch.cat(summaries), torch.cat(have_any)


def _summary_of_candidates(candidates: Candidates, factors: Tensor) -> Tensor:
    """The mean of the best candidates' factors, in which higher ranks count more."""
    top = candidates.lists(DEPTH)
    ranks = torch.arange(top.items.shape[1], device=top.items.device)
    weights = top.filled.double() / (ranks + 2).double().log2()
    weights = weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-12)
    return (weights[:, None] @ functional.embedding(top.items, factors))[:, 0]


def _summaries_of_candidates(candidates: Candidates, factors: Tensor) -> Tensor:
    return by_parts(lambda rows: _summary_of_candidates(candidates.of_users(rows), factors), len(candidates.items))


def by_parts(rows_of: Callable[[slice], Tensor], n_users: int) -> Tensor:
    """A row for each user. Filling one tensor keeps the parts' large temporaries from fragmenting the memory."""
    first = rows_of(slice(USERS_AT_ONCE))
    result = first.new_empty(n_users, *first.shape[1:])
    result[:USERS_AT_ONCE] = first
    for start in range(USERS_AT_ONCE, n_users, USERS_AT_ONCE):
        rows = slice(start, start + USERS_AT_ONCE)
        result[rows] = rows_of(rows)
    return result


def _item_factors(pairs: Interactions, count: int) -> Tensor:
    """The main axes of the users' sets of items."""
    device = pairs.items.device
    if not len(pairs):
        return torch.zeros(pairs.n_items + 1, 0, dtype=torch.float64, device=device)
    matrix = pairs.matrix()
    _, strengths, axes = main_factors(scipy.sparse.diags(matrix.getnnz(axis=1).clip(min=1) ** -0.5) @ matrix, count)
    factors = axes[strengths > 1e-6 * strengths[0]].T
    return torch.from_numpy(np.pad(factors, ((0, 1), (0, 0)))).double().to(device)


CONTEXT = 32
"""How many of a user's features a network reads beside their proxy scores."""
_FEW_LABELS = 2000
"""With fewer, a narrow draw leaves the groups' lists so alike that a below-chance attack reads the fit's own users."""

_Part = TypeVar("_Part", UserFeatures, Proxy, Network)


@dataclass(frozen=True, kw_only=True)
class ProxyDebiaser(Debiaser):
    """A debiaser whose bonuses are in proportion to each user's standardised proxy scores."""

    acts_on: ClassVar[Literal["features", "vectors", "scores"]] = "scores"
    label_use: ClassVar[LabelUse] = LabelUse.NONE

    candidate_factors: Tensor
    history_factors: Tensor
    stand_in: Tensor
    centre: Tensor
    whitener: Tensor
    """These five are the `UserFeatures`."""
    reader: Tensor
    slopes: Tensor
    bends: Tensor
    offset: Tensor
    """These four are the `Proxy`."""
    proxy_scales: Tensor
    """2 x proxy scores: what standardises the proxy scores of a user with a history, and of one without."""

    @property
    def reads_history(self) -> bool:
        return bool(self.history_factors.shape[1])

    def part(self, kind: type[_Part]) -> _Part:
        return kind(**{field.name: getattr(self, field.name) for field in fields(kind)})

    @cached_property
    def _proxy_parts(self) -> tuple[UserFeatures, Proxy]:
        return self.part(UserFeatures), self.part(Proxy)

    def read(self, candidates: Candidates, audience: Audience) -> tuple[Tensor, Tensor]:
        """Each user's context and proxy scores. The candidates come best first."""
        nothing = candidates.items.new_zeros(0)
        seen_rows, seen_items = audience.seen if audience.seen and self.reads_history else (nothing, nothing)
        n_users = candidates.items.shape[0]
        of_history, has_history = summary_of_history(seen_rows, seen_items, n_users, self.history_factors)
        user_features, proxy = self._proxy_parts
        features = user_features(candidates, of_history, has_history)
        return features[:, :CONTEXT], proxy(features) * self.proxy_scales[(~has_history).long()]


@dataclass(frozen=True, kw_only=True)
class LearnedProxy:
    """The proxy, and what it makes of the users that it was learned on."""

    debiaser: ProxyDebiaser
    context: Tensor
    proxy_scores: Tensor
    """Standardised."""
    separations: Tensor
    """The same proxy scores, in the scale of `Proxy`."""

    @classmethod
    def of(cls, task: Task, users: Tensor, candidates: Candidates, tolerated: float) -> Self:
        history = (task.seen if task.history is None else task.history).of_users(users)
        user_features = UserFeatures.fit(candidates, history)
        of_history, has_history = summaries_of(history, user_features.history_factors)
        features = user_features.of_many(candidates, of_history, has_history)
        fewest_labels = min(int((codes[users] != UNKNOWN).sum()) for codes in task.segments.codes())
        spread = 1 if fewest_labels < _FEW_LABELS else SPREAD_OF_DRAW
        proxy, separations = learn_proxy(features, task.segments, users, tolerated=tolerated, spread=spread)
        without_history = proxy(user_features.of_many(candidates, of_history, torch.zeros_like(has_history)))
        proxy_scales = _proxy_scales(separations, without_history, has_history)
        task.facts.update(users=len(users), leans=separations.shape[1])
        return cls(
            debiaser=ProxyDebiaser(**vars(user_features), **vars(proxy), proxy_scales=proxy_scales),
            context=features[:, :CONTEXT].float(),
            proxy_scores=(separations * proxy_scales[(~has_history).long()]).float(),
            separations=separations,
        )


def _proxy_scales(proxy_scores: Tensor, without_history: Tensor, has_history: Tensor) -> Tensor:
    """A weaker proxy must move the lists as far on average, so its bonuses are larger."""
    scale = 1 / proxy_scores.std(dim=0) if proxy_scores.shape[1] else proxy_scores.new_zeros(0)
    if not has_history.any():
        return torch.stack([scale, scale])
    explained = (proxy_scores * without_history).mean(dim=0) / proxy_scores.square().mean(dim=0)
    return torch.stack([scale, scale / explained.clamp(min=0.5, max=1)])
