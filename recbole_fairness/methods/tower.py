"""`tower`: each user's vector from their history, so that a retrained model changes nothing that is protected."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import scipy
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.backbone import item_vectors_of
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.linear_algebra import matrix_power
from recbole_fairness.data.population import sample_rows
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Task
from recbole_fairness.methods.score_metric import metric_for
from recbole_fairness.methods.training import Callbacks, Descent, learn
from recbole_fairness.settings import Settings

USERS_WITH_HISTORIES = 1000
"""At once, since each of their items takes a row."""
_POWERS = (0.0, 0.5, 1.0)
"""Of a history's length, by which its sum is divided. ALS is near a plain sum, and ProtoMF near a mean."""
_PENALTY, _ROUNDS, _ROUNDS_TO_CHOOSE = 0.2, 60, 20
_HIDDEN, _BATCH, _RATE = 128, 512, 5e-3
_MOST_USERS = 50_000
_FEWEST_USERS = 5
"""The learned row of a rarer item would be little but one user's vector."""


class TowerSettings(Settings):
    tower_steps: int = Field(ge=0, le=100_000)
    """Steps of the network that corrects the pooled items. 0 leaves it out."""


@dataclass(frozen=True, kw_only=True)
class Tower(Debiaser):
    """It hides nothing itself. The stages after it are fitted once on its output, which makes a user's code."""

    hides: ClassVar[bool] = False
    label_use: ClassVar[LabelUse] = LabelUse.NONE

    rows: Tensor
    """For each item its row and a 1, or zeros until someone has seen it. The last is for padding."""
    power: Tensor
    first: Tensor
    second: Tensor
    """From the pooled rows, the history's length and a 1 to the hidden units; and from all those to the vector."""
    length: Tensor
    """Of every vector that it gives, or 0 where lengths matter to the ranking and so are kept.

    Lengths tell how active users are, and grow from night to night, which no frozen debiaser could follow.
    """

    @property
    def reads_history(self) -> bool:
        return True

    @classmethod
    def fit(cls, task: Task, settings: TowerSettings) -> Self:
        assert task.history is not None
        users = task.users[sample_rows(len(task.users), _MOST_USERS)]
        history, vectors = task.history.of_users(users), task.vectors[users].double()
        head = task.backbone.head
        is_dot = head is None or item_vectors_of(head) is not None
        length = vectors.norm(dim=1).mean() * is_dot
        vectors = of_length(vectors, length)
        centre, spread = vectors.mean(dim=0), vectors.var(dim=0).mean().sqrt().clamp(min=1e-12)
        targets, metric = (vectors - centre) / spread, metric_for(task).double()
        power = _best_power(history, targets, metric)
        rows = _ridge(_pooled(history, power), targets, _ROUNDS)
        is_common = history.popularity >= _FEWEST_USERS
        rows = functional.pad(rows, (0, 1), value=1.0) * is_common[:, None]
        nothing = rows.new_zeros(0, 0)
        pooling = cls(
            rows=functional.pad(rows, (0, 0, 0, 1)),
            power=rows.new_tensor(power),
            first=nothing,
            second=nothing,
            length=length,
        )
        counts = task.history.popularity
        pooling = pooling.with_new_items(counts > 0, counts, item_vectors_of(task.backbone.head))
        inputs = torch.cat([pooling._inputs(len(some), *history.pairs(some)) for some in _batches(history)])
        first, second = _network(inputs, targets, metric, settings.tower_steps, task.callbacks)
        second = second * spread
        second[-1] += centre
        return replace(pooling, first=first, second=second)

    def with_new_items(self, is_seen: Tensor, counts: Tensor, item_vectors: Tensor | None) -> Self:
        """Each item that someone has now seen gets the row that its vector predicts, or zeros if it has none.

        No row ever changes, so an unchanged history keeps its code. The arguments have the tower's items first.
        """
        rows = functional.pad(self.rows[:-1], (0, 0, 0, len(is_seen) + 2 - len(self.rows)))
        counts = functional.pad(counts, (0, 1))
        is_new = functional.pad(is_seen, (0, 1)) & (rows[:, -1] == 0)
        if item_vectors is not None:
            terms = functional.pad(item_vectors.double(), (0, 1), value=1.0)
            terms = functional.pad(terms * item_vectors.any(dim=1, keepdim=True), (0, 0, 0, len(rows) - len(terms)))
            weighted = terms * (counts * rows[:, -1])[:, None]
            slopes = matrix_power(weighted.T @ terms, -1) @ (weighted.T @ rows[:, :-1])
            rows[is_new, :-1] = terms[is_new] @ slopes
        rows[is_new, -1] = 1
        return replace(self, rows=rows)

    def without_proxy(self, is_new: Tensor, history: Interactions, groups: Tensor) -> Self:
        """The least change to these items' rows after which, all together, they move no group's mean.

        The frozen debiaser knows what the first night's items tell, and no others. `groups` is one-hot, users x groups.
        """
        is_known = self.rows[:-1, -1].cpu().numpy()
        lengths = (history.matrix() @ is_known).clip(min=1)
        pooled = scipy.sparse.diags(lengths ** -float(self.power)) @ history.matrix()[:, is_new.cpu().numpy()]
        contrasts = (groups - groups.mean(dim=0)).cpu().numpy()
        proxy_scores = torch.from_numpy(pooled.T @ contrasts).to(self.rows)
        by_chance = float(np.square(pooled.data).sum() * contrasts.var(axis=0).mean())
        damping = (by_chance + 1e-12) * torch.eye(proxy_scores.shape[1]).to(proxy_scores)
        rows = self.rows.clone()
        new_rows = rows[:-1][is_new, :-1]
        rows[:-1][is_new, :-1] = new_rows - proxy_scores @ torch.linalg.solve(
            proxy_scores.T @ proxy_scores + damping, proxy_scores.T @ new_rows
        )
        return replace(self, rows=rows)

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        assert audience.seen is not None
        inputs = self._inputs(values.shape[0], *audience.seen)
        return of_length(torch.cat([(inputs @ self.first).relu(), inputs], dim=1) @ self.second, self.length)

    def _inputs(self, n_users: int, users: Tensor, items: Tensor) -> Tensor:
        sums = self.rows.new_zeros(n_users, self.rows.shape[1]).index_add(0, users, self.rows.index_select(0, items))
        lengths = sums[:, -1:].clamp(min=1)
        return torch.cat([sums[:, :-1] / lengths**self.power, lengths.log(), torch.ones_like(lengths)], dim=1)


def of_length(vectors: Tensor, length: Tensor) -> Tensor:
    """A length of 0 leaves them as they are."""
    scales = length / vectors.square().sum(dim=1, keepdim=True).sqrt().clamp(min=1e-12)
    return vectors * scales.where(length > 0, 1)


def _batches(history: Interactions) -> tuple[Tensor, ...]:
    return torch.arange(history.n_users, device=history.users.device).split(USERS_WITH_HISTORIES)


def _pooled(history: Interactions, power: float) -> "scipy.sparse.csr_matrix":
    lengths = history.counts.cpu().numpy().clip(min=1)
    return (scipy.sparse.diags(lengths**-power) @ history.matrix()).tocsr()


def _best_power(history: Interactions, targets: Tensor, metric: Tensor) -> float:
    """The one that best predicts every fifth user from the others."""
    is_held = np.arange(len(targets)) % 5 == 0

    def miss(power: float) -> float:
        pooled = _pooled(history, power)
        rows = _ridge(pooled[~is_held], targets[~is_held], _ROUNDS_TO_CHOOSE)
        errors = torch.from_numpy(pooled[is_held] @ rows.cpu().numpy()).to(targets) - targets[is_held]
        return float(((errors @ metric) * errors).sum())

    return min(_POWERS, key=miss)


def _ridge(pooled: "scipy.sparse.csr_matrix", targets: Tensor, rounds: int) -> Tensor:
    """Conjugate gradients for all columns at once, so that the time follows the number of interactions."""
    penalty = _PENALTY * np.square(pooled.data).sum() / pooled.shape[1]
    residual = pooled.T @ targets.cpu().numpy()
    solution, direction, norms = np.zeros_like(residual), residual, np.square(residual).sum(axis=0)
    for _ in range(rounds):
        image = pooled.T @ (pooled @ direction) + penalty * direction
        steps = norms / (direction * image).sum(axis=0).clip(min=1e-300)
        solution, residual = solution + steps * direction, residual - steps * image
        earlier_norms, norms = norms, np.square(residual).sum(axis=0)
        direction = residual + norms / earlier_norms.clip(min=1e-300) * direction
    return torch.from_numpy(solution).to(targets)


def _network(
    inputs: Tensor, targets: Tensor, metric: Tensor, steps: int, callbacks: Callbacks
) -> tuple[Tensor, Tensor]:
    """Both layers. The second starts by passing the pooled rows on."""
    width = targets.shape[1]
    centring = torch.eye(width + 2).to(inputs)
    centring[-1, -2] = -inputs[:, -2].mean()
    inputs, targets, metric = (inputs @ centring).float(), targets.float(), (metric / metric.trace()).float()
    first = (torch.randn(width + 2, _HIDDEN) / (3 * width) ** 0.5).to(inputs).requires_grad_()
    second = functional.pad(torch.eye(width), (0, 0, _HIDDEN, 2)).to(inputs).requires_grad_()
    optimizer = torch.optim.Adam([first, second], _RATE)

    def draw_batch() -> Tensor:
        return torch.randint(len(inputs), (_BATCH,)).to(inputs.device)

    def loss(batch: Tensor) -> Tensor:
        errors = torch.cat([(inputs[batch] @ first).relu(), inputs[batch]], dim=1) @ second - targets[batch]
        return ((errors @ metric) * errors).sum(dim=1).mean()

    learn(Descent(loss, draw_batch, [optimizer], steps), callbacks)
    of_hidden, of_inputs = second.detach().double().tensor_split([_HIDDEN])
    return centring @ first.detach().double(), torch.cat([of_hidden, centring @ of_inputs])
