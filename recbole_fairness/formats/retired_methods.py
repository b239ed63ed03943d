"""Serving what was stored with `decoy`, `decoy_lists` and `transport`. None of them can be fitted any more."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.scoring import NO_ITEM, top_k
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse
from recbole_fairness.methods.list_proxy import Candidates
from recbole_fairness.methods.registry import Method
from recbole_fairness.settings import Settings

_TABLE_REACH = 4.0
"""How many standard deviations a table of `Decoy` covers on each side."""
_LAST_DIGITS = 4 * torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Transport(Debiaser):
    """One affine map for each segment."""

    label_use: ClassVar[LabelUse] = LabelUse.NEEDED

    mean: Tensor
    encoder: Tensor
    decoder: Tensor
    shifts: Tensor
    maps: Tensor

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        result = values.clone()
        for segment in audience.segments[audience.segments != UNKNOWN].unique().tolist():
            rows = audience.segments == segment
            coordinates = (values[rows] - self.mean) @ self.encoder - self.shifts[segment]
            result[rows] = self.mean + coordinates @ self.maps[segment] @ self.decoder
        return result


@dataclass(frozen=True, kw_only=True)
class _WithDecoys(Debiaser):
    label_use: ClassVar[LabelUse] = LabelUse.OPTIONAL

    group_of: Tensor
    """For each segment, and last for none, its group here or UNKNOWN."""
    centre: Tensor
    roll: Tensor
    """The users of the fit, in rising order."""

    def was_fitted_on(self, users: Tensor) -> Tensor:
        return torch.isin(users, self.roll)

    def in_roll(self, audience: Audience) -> Tensor:
        if audience.users is None:
            return torch.zeros_like(audience.segments, dtype=torch.bool)
        return self.was_fitted_on(audience.users)


@dataclass(frozen=True, kw_only=True)
class Decoy(_WithDecoys):
    """For each group an affine map and rounds of sliced transport. The fields `new_` are those of new users."""

    without_label: ClassVar[str] = "the groups' main directions erased"

    encoder: Tensor
    decoder: Tensor
    maps: Tensor
    shifts: Tensor
    lens: Tensor
    axes: Tensor
    spreads: Tensor
    tables: Tensor
    last_maps: Tensor
    last_shifts: Tensor
    new_maps: Tensor
    new_shifts: Tensor
    new_axes: Tensor
    new_spreads: Tensor
    new_tables: Tensor
    exact_vectors: Tensor

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        groups, in_roll = self.group_of[audience.segments], self.in_roll(audience)
        is_fitted = (groups != UNKNOWN) & in_roll
        is_new = (groups != UNKNOWN) & ~in_roll

        start = (values.double() - self.centre) @ self.encoder
        points = start @ self.maps[-1] + self.shifts[-1]  # what users without a label keep
        points[is_fitted] = self._move_fitted(start[is_fitted], groups[is_fitted])
        points[is_new] = self._move_new(start[is_new], groups[is_new])

        result = (points @ self.decoder + self.centre).to(values.dtype)
        if len(self.exact_vectors) and audience.users is not None:
            places = torch.searchsorted(self.roll, audience.users[in_roll])
            result[in_roll] = self.exact_vectors[places].to(values.dtype)
        return result

    def _move_fitted(self, points: Tensor, groups: Tensor) -> Tensor:
        moved = _affine(points, groups, self.maps) + self.shifts[groups]
        slid = _slide(moved * self.lens, groups, self.axes, self.spreads, self.tables) / self.lens
        return _affine(slid, groups, self.last_maps) + self.last_shifts[groups]

    def _move_new(self, points: Tensor, groups: Tensor) -> Tensor:
        width = self.new_shifts.shape[1]
        lens = self.lens[:width]
        moved = _affine(points[:, :width], groups, self.new_maps) + self.new_shifts[groups]
        slid = _slide(moved * lens, groups, self.new_axes, self.new_spreads, self.new_tables) / lens
        dropped = self.shifts[-1, width:].expand(len(slid), -1)
        return torch.cat([slid, dropped], dim=1)


def _affine(points: Tensor, groups: Tensor, maps: Tensor) -> Tensor:
    result = torch.empty_like(points)
    for group in groups.unique():
        result[groups == group] = points[groups == group] @ maps[group]
    return result


def _slide(points: Tensor, groups: Tensor, *rounds: Tensor) -> Tensor:
    """A round's tables are groups x axes x knots: how far to move along each axis, by the position on it."""
    for axes, spreads, tables in zip(*rounds, strict=True):
        _, width, knots = tables.shape
        position = ((points @ axes / spreads / _TABLE_REACH + 1) * (knots - 1) / 2).clamp(0, knots - 1)
        lower = position.long().clamp(max=knots - 2)
        below, above = (tables[groups[:, None], torch.arange(width), knot].double() for knot in (lower, lower + 1))
        points = points + torch.lerp(below, above, position - lower) @ axes.T
    return points


@dataclass(frozen=True, kw_only=True)
class DecoyLists(_WithDecoys):
    """Bonuses for each group, in standard deviations of the scores of a user's candidates."""

    acts_on: ClassVar[Literal["features", "vectors", "scores"]] = "scores"
    without_label: ClassVar[str] = "group guessed"

    lengths: Tensor
    """The lists' length, and the number of candidates."""
    patterns: Tensor
    guesser: Tensor
    sure: Tensor
    bins: Tensor
    """These three say whose bonuses a user without a label gets."""
    entry: Tensor
    rank: Tensor
    coupling: Tensor
    """These three have a row for each group of the fit's users, and then one for each group of new users."""

    def caveat(self, k: int) -> str:
        fitted, candidates = self.lengths.tolist()
        if k > candidates:
            return f" (fitted for lists of {fitted}; no protection past rank {candidates})"
        return "" if k == fitted else f" (fitted for lists of {fitted})"

    def rescore(self, items: Tensor, scores: Tensor, audience: Audience, n_items: int) -> Tensor:
        k, count = self.lengths.clamp(max=items.shape[1]).tolist()
        best = scores[:, :count]
        candidates = Candidates.of(items[:, :count], best)
        patterns = self.patterns[candidates.items]
        taste = (candidates.lists(k).filled[:, None] @ patterns[:, :k])[:, 0] - self.centre
        rows = self._groups(taste, audience) + ~self.in_roll(audience) * (len(self.entry) // 2)

        pull = (patterns @ (self.coupling[rows] @ taste[:, :, None]))[:, :, 0]
        standard_scores, order = (candidates.standard_scores + self.entry[rows[:, None], candidates.items] + pull).topk(
            count
        )
        in_list = standard_scores[:, :k] + self.rank[rows[:, None], candidates.items.gather(1, order[:, :k])]
        order[:, :k] = order.gather(1, in_list.argsort(dim=1, descending=True, stable=True))
        # A ramp in the last digits parts equal scores, whose order would otherwise be that of the items.
        digit = _LAST_DIGITS * best.nan_to_num(neginf=0).abs().amax(dim=1, keepdim=True).clamp(min=1e-20)
        return scores.scatter(1, order, best + digit * torch.arange(count, 0, -1, device=items.device))

    def _groups(self, taste: Tensor, audience: Audience) -> Tensor:
        chance, guess = (taste @ self.guesser[:-1] + self.guesser[-1]).softmax(dim=1).max(dim=1)
        labels = self.group_of[audience.segments]
        return labels.where(labels != UNKNOWN, self.bins[guess, (chance > self.sure[guess]).long()])

    @property
    def numbers_a_candidate(self) -> int:
        return self.patterns.shape[1] + 1

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        unseen = values if audience.seen is None else values.index_put(audience.seen, values.new_tensor(-torch.inf))
        items, scores = top_k(unseen, int(self.lengths[1]))
        scores, (rows, places) = self.rescore(items, scores, audience, values.shape[1]), (items != NO_ITEM).nonzero().T
        return values.index_put((rows, items[rows, places]), scores[rows, places])


RETIRED_METHODS = {
    "decoy": Method(Decoy, Settings),
    "decoy_lists": Method(DecoyLists, Settings),
    "transport": Method(Transport, Settings),
}


def stored_order(chain: list[str]) -> list[str]:
    """`item_exposure` was fitted ahead of `decoy_lists`, whichever was named first."""
    return [*chain[:-2], chain[-1], chain[-2]] if chain[-2:] == ["decoy_lists", "item_exposure"] else chain
