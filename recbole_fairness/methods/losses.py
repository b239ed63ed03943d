"""The softmax ranking loss, and the two schedules that feed it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.backbone import Head
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.methods.critics import with_gradients

Schedule = Literal["users", "interactions"]
TeamScorer = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""Takes the users' vectors, team after team, then teams x places items, and the row of the user who chose each.

It returns each team's scores of its items, as teams x users x places, and the choosers' own, as teams x places.
"""

_SHARED_NEGATIVES = 2048
_LEAST_UNIFORM_NEGATIVES = 256
_REDRAWS = 20


@dataclass(frozen=True)
class Batch:
    """Users with all their items, or, where `items` is given, one interaction a row."""

    users: Tensor
    items: Tensor | None = None

    def to(self, device: torch.device) -> "Batch":
        return Batch(self.users.to(device), None if self.items is None else self.items.to(device))


def batch_count(train: Interactions, schedule: Schedule, size: int) -> int:
    return math.ceil((train.n_users if schedule == "users" else len(train)) / size)


def batches(train: Interactions, schedule: Schedule, size: int) -> Iterator[Batch]:
    """One shuffled pass. Batches are of even size, as a tiny last one would mislead a critic."""
    count = train.n_users if schedule == "users" else len(train)
    order = torch.randperm(count, device=train.items.device)
    for rows in order.tensor_split(batch_count(train, schedule, size)):
        yield Batch(rows) if schedule == "users" else Batch(train.users[rows], train.items[rows])


def sampled_softmax(positive: Tensor, log_rest: Tensor) -> Tensor:
    """-ln p(positive), given the log of the other items' estimated total exp(score)."""
    return functional.softplus(log_rest - positive)


def recommendation_loss(scores: Tensor, n_items: int) -> Tensor:
    """Equation 1 of Melchiorre et al.: the mean of -ln p(t|u).

    Each row has the score of t, and then those of negative items. Each of those stands for its share of all items.
    """
    log_rest = scores[:, 1:].logsumexp(dim=1) + math.log(n_items / (scores.shape[1] - 1))
    return functional.softplus(log_rest - scores[:, 0]).mean()


class Negatives:
    """Items that a user has not seen, drawn uniformly."""

    def __init__(self, train: Interactions, count: int) -> None:
        self.n_items, self.count = train.n_items, count
        self._keys = train.users * train.n_items + train.items

    def after(self, batch: Batch) -> Tensor:
        """Each interaction's item, and then its negatives."""
        assert batch.items is not None
        items = torch.randint(self.n_items, (len(batch.users), self.count), device=batch.users.device)
        rows = torch.arange(len(items), device=items.device).repeat_interleave(self.count)
        unchecked = torch.arange(items.numel(), device=items.device)
        for _ in range(_REDRAWS):
            keys = batch.users[rows[unchecked]] * self.n_items + items.view(-1)[unchecked]
            unchecked = unchecked[
                self._keys[torch.searchsorted(self._keys, keys).clamp(max=len(self._keys) - 1)] == keys
            ]
            if not len(unchecked):
                break
            items.view(-1)[unchecked] = torch.randint(self.n_items, (len(unchecked),), device=items.device)
        return torch.cat([batch.items[:, None], items], dim=1)


def _dot_softmax(vectors: Tensor, item_vectors: Tensor, rows: Tensor, items: Tensor) -> Tensor:
    """The summed cross-entropy of (row, item) pairs under dot products."""
    with torch.no_grad():
        counts, errors = rows.bincount(minlength=len(vectors))[:, None], vectors @ item_vectors.T
        chosen = torch.softmax(errors, dim=1, out=errors)[rows, items]
        errors[rows, items] = chosen - 1 / counts[rows, 0]
        gradients = errors @ item_vectors * counts, errors.T @ (vectors * counts)
    return with_gradients(-chosen.clamp(min=1e-38).log().sum(), [vectors, item_vectors], gradients)


class RankingLoss:
    """Softmax cross-entropy over the items, as a mean per interaction."""

    def __init__(self, train: Interactions, negatives: int, full_softmax_max_items: int) -> None:
        self.train, self.negatives = train, Negatives(train, negatives)
        self.full = train.n_items <= full_softmax_max_items
        self.counts = train.counts
        self.mean_count = len(train) / train.n_users
        popularity = train.popularity.float()
        self._shares = popularity / popularity.sum()
        # Popular items hold most of a softmax; the uniform part keeps the others' weights bounded.
        self.proposal = 0.8 * popularity / popularity.sum() + 0.2 / train.n_items
        self._cumulative = self.proposal.double().cumsum(0)

    def on_interactions(self, head: Head, vectors: Tensor, batch: Batch) -> Tensor:
        """The target is what the users chose."""
        if batch.items is not None:
            return recommendation_loss(head.paired(vectors, self.negatives.after(batch)), self.train.n_items)
        rows, items = self.train.pairs(batch.users)
        if self.full and (item_vectors := head.all_items()) is not None:
            losses = _dot_softmax(vectors, item_vectors, rows, items)
        elif self.full:
            losses = -head.scores(vectors).log_softmax(dim=1)[rows, items]
        else:
            candidates, correction = self._candidates(_SHARED_NEGATIVES)
            log_rest = (head.scores(vectors, candidates) + correction).logsumexp(dim=1)
            positive = head.paired(vectors.index_select(0, rows), items[:, None])[:, 0]
            losses = sampled_softmax(positive, log_rest.index_select(0, rows))
        return losses.sum() / (len(vectors) * self.mean_count)

    def on_batch_items(self, scorer: TeamScorer, vectors: Tensor, users: Tensor) -> Tensor:
        """`on_interactions` for a large catalogue whose item vectors are being learned too.

        Negatives that all users share reach a rare item seldom and hard. Adam caps those steps, so
        rare items drift to the top of every list. Here each interaction of the batch is also a
        negative for a few other users, so an item is pushed down in the step that pulls it up.
        """
        rows, items = self.train.pairs(users)
        n_items, count = self.train.n_items, len(items)
        teams = max(1, min(len(users), count // _SHARED_NEGATIVES))
        # Uniform draws reach the items that nobody chose, and make the number divide evenly.
        uniform = max(count // 10, _LEAST_UNIFORM_NEGATIVES, teams)
        uniform += -(count + uniform) % teams
        items = torch.cat([items, torch.randint(n_items, (uniform,), device=items.device)])
        rows = functional.pad(rows, (0, uniform), value=-1)
        # The users sit in teams, and the items are dealt to the teams in turn.
        items, rows = (values.view(-1, teams).T.contiguous() for values in (items, rows))
        spare = -len(users) % teams
        seats, choosers = torch.arange(len(users) + spare, device=users.device).view(teams, -1, 1), rows.clamp(min=0)
        scores, positive = scorer(functional.pad(vectors, (0, 0, 0, spare)), items, choosers)
        others = functional.pad(count - self.counts[users], (0, spare))[seats] / teams
        expected_draws = (others * self._shares[items][:, None]).add_(uniform / n_items / teams)
        log_rest = (scores - expected_draws.log_().masked_fill_(rows[:, None] == seats, math.inf)).logsumexp(dim=2)
        losses = sampled_softmax(positive.flatten(), log_rest.flatten().index_select(0, choosers.flatten()))
        return (losses * (rows.flatten() >= 0)).sum() / (len(users) * self.mean_count)

    def _candidates(self, count: int) -> tuple[Tensor, Tensor]:
        draws = torch.rand(count, dtype=torch.float64, device=self.proposal.device) * self._cumulative[-1]
        items = torch.searchsorted(self._cumulative, draws).clamp(max=self.train.n_items - 1)
        return items, -(count * self.proposal[items]).log()
