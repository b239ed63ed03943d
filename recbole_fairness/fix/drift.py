"""Telling the model of a fix from any other: by a few of its item vectors, and by statistics of the input.

Each row gets a few statistics. Each is high on average for rows like the fit's, and near zero once the model's space is
turned or its catalogue is another. Statistics add up, so the parts of a large input can be marked apart.
"""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.by_id import Ranked, Vectors
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.data.sharing import hashes_of_vectors
from recbole_fairness.errors import list_names, own_filters
from recbole_fairness.process import one_thread
from recbole_fairness.settings import Record

_MOST_USERS = 20_000
_LEAST_SHARE = 0.5
"""Of the fit's mean statistic. Tomorrow's users of the same model stay well above it."""
_ERRORS = 4
_TOP = 10
_CLUSTERS, _USERS_A_CLUSTER, _FEWEST_IN_A_CLUSTER = 128, 20, 8
_SLICES = 4
_FOR_ANY_USERS = (1, 3)
"""The statistics by pairs and clusters. The mean direction may outlast a retraining, and skew is a slice's own."""


class DriftStatistics(Record):
    """Those of some rows, summed."""

    sums: list[float] = Field(default_factory=list)
    count: int = 0

    @classmethod
    def of(cls, statistics: Tensor) -> Self:
        return cls(sums=statistics.sum(dim=0).tolist(), count=len(statistics))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(part.sums for part in parts if part.count), strict=True)
        return cls(sums=[sum(column) for column in columns], count=sum(part.count for part in parts))

    def fall_below(self, floors: Tensor, spread: Tensor) -> bool:
        """Whether the mean of any statistic clearly does. That of a few rows never does."""
        if not self.count:
            return False
        return bool((torch.tensor(self.sums) / self.count < floors - _ERRORS * spread / self.count**0.5).any())


@dataclass(frozen=True, kw_only=True)
class DriftDetector:
    centre: Tensor
    scale: Tensor
    """Of the vectors' directions. Lengths are left out, since new users' vectors are often shorter."""
    of_mean: Tensor
    of_pairs: Tensor
    of_skew: Tensor
    """What the fit's directions had on average: in each dimension, in each pair of them, and as a third power."""
    whitening: Tensor
    clusters: Tensor
    """The whitened directions of clusters of users. Even a newcomer lies nearer to one than to any one's opposite."""
    of_items: Tensor
    """For a fix on candidates: how much more often than the average each item stood at the top."""
    expected: Tensor
    spread: Tensor
    """These two are of each statistic, among users of the fit who did not shape how rows are marked."""
    floors: Tensor
    """For each statistic, what even a skewed set of users reaches. Only the clearest statistic has one."""
    users: Tensor
    """How many the fit had."""

    @classmethod
    def of(cls, rows: Vectors | Ranked, item_ids: pd.Index) -> Self:
        """With candidates numbered as in `item_ids`."""
        if isinstance(rows, Vectors):
            return cls._of_vectors(rows.values)
        numbers = torch.from_numpy(np.append(item_ids.get_indexer(rows.item_ids), NO_ITEM))
        return cls._of_candidates(numbers[rows.items], len(item_ids))

    @classmethod
    def _of_vectors(cls, vectors: Tensor) -> Self:
        vectors = vectors[vectors.any(dim=1)] if vectors.any(dim=1).sum() > 1 else vectors
        shaping, checking = _split_for_checking(vectors)
        directions = functional.normalize(shaping.float())
        centre, scale = directions.mean(dim=0), directions.std(dim=0).clamp(min=1e-6)
        pairs = (directions - centre).T @ (directions - centre) / len(directions)
        whitening = _whitening(directions)
        nothing = centre[:0]
        unchecked = cls(
            centre=centre,
            scale=scale,
            of_mean=centre,
            of_pairs=pairs - pairs.diagonal().mean() * torch.eye(len(pairs)),
            of_skew=_cubed(directions, centre, scale).mean(dim=0),
            whitening=whitening,
            clusters=_cluster_centres(functional.normalize(directions @ whitening)),
            users=torch.tensor(len(vectors)),
            **dict.fromkeys(("of_items", "expected", "spread", "floors"), nothing),
        )
        statistics = unchecked.statistics_of_vectors(checking)
        return replace(unchecked._checked_on(statistics), floors=_floors(statistics, checking.float()))

    @classmethod
    def _of_candidates(cls, items: Tensor, n_items: int) -> Self:
        shaping, checking = _split_for_checking(items[:, :_TOP])
        counts = shaping[shaping >= 0].bincount(minlength=n_items).float().log1p()
        nothing = counts[:0]
        blank = {own.name: nothing for own in fields(cls)}
        unchecked = cls(**blank | {"of_items": counts - counts.mean(), "users": torch.tensor(0)})
        return unchecked._checked_on(unchecked.statistics_of_candidates(checking))

    def _checked_on(self, statistics: Tensor) -> Self:
        """A statistic that the fit's own users do not clearly reach can show nothing, and gets an endless spread."""
        expected, spread = statistics.mean(dim=0), statistics.std(dim=0, correction=0)
        is_clear = _LEAST_SHARE * expected > _ERRORS * spread / max(len(statistics), 1) ** 0.5
        return replace(self, expected=expected, spread=spread.where(is_clear, torch.inf))

    def statistics_of_vectors(self, vectors: Tensor) -> Tensor:
        """Rows x 4."""
        directions = functional.normalize(vectors.float())
        centred = directions - self.centre
        by_pairs = ((centred @ self.of_pairs) * centred).sum(dim=1)
        by_skew = _cubed(directions, self.centre, self.scale) @ self.of_skew
        nearness = functional.normalize(directions @ self.whitening) @ self.clusters.T
        by_clusters = nearness.amax(dim=1) + nearness.amin(dim=1)
        return torch.stack([directions @ self.of_mean, by_pairs, by_skew, by_clusters], dim=1)

    def statistics_of_candidates(self, items: Tensor) -> Tensor:
        """Rows x 1, from candidates in the fit's numbering. Negative ones count as average."""
        top = items[:, :_TOP]
        return (self.of_items[top.clamp(min=0)] * (top >= 0)).mean(dim=1, keepdim=True)

    def _floors_for(self, count: int) -> Tensor:
        """As many rows as half of the fit's must be like all of its users. Fewer may be of one kind."""
        return self.floors if 2 * count < self.users else _LEAST_SHARE * self.expected

    def is_missed_by(self, statistics: DriftStatistics) -> bool:
        return statistics.fall_below(self._floors_for(statistics.count), self.spread)

    def can_tell(self, count: int) -> bool:
        """Whether this many rows of another model, whose statistics lie about 0, would nearly always be noticed."""
        errors = self._floors_for(count) * count**0.5 / self.spread
        return not count or bool((errors > _ERRORS + 2).any())

    def is_missed_by_some(self, statistics: DriftStatistics) -> bool:
        return statistics.fall_below(self.floors, self.spread)


def _whitening(directions: Tensor) -> Tensor:
    sizes, axes = torch.linalg.eigh(directions.T @ directions / len(directions))
    return axes / (sizes.clamp(min=0) + 1e-3 * sizes.mean() + 1e-12).sqrt()


def _clusters(rows: Tensor, count: int) -> Tensor:
    from sklearn.cluster import KMeans  # slow to import, and serving never needs it

    with own_filters(action="ignore"), one_thread():  # it warns where many rows are the same
        return torch.from_numpy(
            KMeans(min(count, len(rows)), n_init=1, random_state=0).fit_predict(rows.numpy())
        ).long()


def _cluster_centres(directions: Tensor) -> Tensor:
    """A cluster of few users would tell of those, so it is left at zero."""
    clusters = _clusters(directions, min(_CLUSTERS, len(directions) // _USERS_A_CLUSTER + 1))
    sums = torch.zeros(_CLUSTERS, directions.shape[1]).index_add_(0, clusters, directions)
    return functional.normalize(sums) * (clusters.bincount(minlength=_CLUSTERS) >= _FEWEST_IN_A_CLUSTER)[:, None]


def _floors(statistics: Tensor, vectors: Tensor) -> Tensor:
    clusters, lengths = _clusters(functional.normalize(vectors), _SLICES), vectors.norm(dim=1)
    slices = [clusters == cluster for cluster in clusters.unique()] + [lengths <= lengths.quantile(0.1)]
    worst = torch.stack([statistics[rows].mean(dim=0) for rows in slices]).amin(dim=0)
    clearest = max(_FOR_ANY_USERS, key=lambda mark: worst[mark] / statistics[:, mark].std().clamp(min=1e-12))
    floors = torch.full_like(worst, -torch.inf)
    floors[clearest] = min(worst[clearest], _LEAST_SHARE * statistics[:, clearest].mean())
    return floors


def _split_for_checking(rows: Tensor) -> tuple[Tensor, Tensor]:
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_MOST_USERS]
    return rows[order[::2]], rows[order[1::2]]


def _cubed(directions: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    """Unlike the pairs, this shows a dimension whose sign has flipped."""
    standardised = ((directions - centre) / scale).clamp(-3, 3)
    return standardised**3 - 3 * standardised


_ITEMS = 16


class Fingerprint(Record):
    item_ids: list[str]
    vectors: list[list[float]]
    tolerance: float = 0.01
    """How far all the vectors together may lie from these, as a share of their length. Half precision passes."""

    @classmethod
    def of(cls, items: Vectors, popularity: Tensor) -> Self:
        """The most seen items, or without any seen the longest, since those are the last to leave a catalogue."""
        standing = popularity if popularity.any() else items.values.norm(dim=1)
        chosen = standing.argsort(descending=True, stable=True)[:_ITEMS]
        return cls(item_ids=list(items.ids[chosen.numpy()]), vectors=items.values[chosen].float().tolist())

    def mismatch(self, items: Vectors) -> str | None:
        """How these item vectors differ from the model's, if they do. Some items may have left the catalogue."""
        places, own = torch.from_numpy(items.ids.get_indexer(pd.Index(self.item_ids))), torch.tensor(self.vectors)
        if items.values.shape[1] != own.shape[1]:
            return f"they have {items.values.shape[1]} numbers, not {own.shape[1]}"
        if (places < 0).all():
            return f"they lack its main items, such as {list_names(self.item_ids[:3])}"
        own, given = own[places >= 0], items.values[places[places >= 0]]
        distance = float((given - own).norm() / own.norm())
        return f"they differ by {distance:.0%} of their length" if distance > self.tolerance else None

    def is_among(self, items: Vectors) -> bool:
        """Whether most of the model's vectors are there, under whatever ids."""
        own = torch.tensor(self.vectors)
        if items.values.shape[1] != own.shape[1]:
            return False
        nearest = torch.cdist(own.double(), items.values.double()).amin(dim=1)
        return bool((nearest / own.norm(dim=1)).median() <= self.tolerance)


WINDOW, _BETWEEN_CHECKS = 400, 50


class Traffic:
    """Each of the last requests counts once, however often it was repeated. Threads may share this."""

    def __init__(self, drift: DriftDetector | None) -> None:
        self._drift_detector = drift
        self._lock = threading.Lock()
        self._waiting: list[np.ndarray] = []
        self._window: deque[tuple[int, list[float]]] = deque(maxlen=WINDOW)
        self._is_strange = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh, so that no pickle holds a user's vector."""
        return type(self), (self._drift_detector,)

    def is_strange_after(self, vectors: np.ndarray) -> bool:
        """`vectors` has a row for each new request."""
        if self._drift_detector is None:
            return False
        with self._lock:
            self._waiting.extend(vectors[-WINDOW:].astype(np.float32))
            if len(self._waiting) >= _BETWEEN_CHECKS:
                self._is_strange = self._check(self._drift_detector, torch.from_numpy(np.stack(self._waiting)))
                self._waiting = []
            return self._is_strange

    def _check(self, drift: DriftDetector, vectors: Tensor) -> bool:
        row_hashes = hashes_of_vectors(vectors).tolist()
        self._window.extend(zip(row_hashes, drift.statistics_of_vectors(vectors).tolist(), strict=True))
        distinct = [
            statistics for own, statistics in dict(self._window).items() if own
        ]  # a vector of zeros fits any model
        return bool(distinct) and drift.is_missed_by_some(DriftStatistics.of(torch.tensor(np.array(distinct))))
