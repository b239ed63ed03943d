"""The `decoy` debiaser: each group's vectors are moved onto those of a random set of users of its size."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import scipy
import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.linear_algebra import covariance, main_coordinates
from recbole_fairness.errors import UserError
from recbole_fairness.methods.base import Audience, Debiaser, Task
from recbole_fairness.methods.decoys import (
    DecoyGroupSettings,
    deal,
    group_weights,
    is_in,
    numbering,
    place_in,
    roll_of,
    shuffled_users,
    whole_segments,
)
from recbole_fairness.methods.vectors.gaussian_maps import gaussian_maps, maps_to_barycentre
from recbole_fairness.methods.vectors.leace import fit_eraser
from recbole_fairness.methods.vectors.score_metric import metric_for
from recbole_fairness.methods.vectors.slices import fit_slices, slide

_ASSIGNED_AT_ONCE = 2500
_NEW_KEEP, _NEW_PRIOR_USERS, _USERS_A_ROUND, _MOST_NEW_ROUNDS = 0.97, 1000, 80, 40  # chosen on halves of ML-1M


class DecoySettings(DecoyGroupSettings):
    decoy_exact: bool
    """Whether each user gets the very vector of a decoy, which carries a guarantee. It ignores `decoy_balance`."""
    decoy_keep: float = Field(gt=0, le=1)
    """The share of the scores' variance whose directions are kept. The faint rest is set to its mean."""
    decoy_rounds: int = Field(ge=0, le=1000)
    """Rounds that match more than the means and covariances. More of them help wide vectors, and take longer."""


@dataclass(frozen=True, kw_only=True)
class Decoy(Debiaser):
    """Held in double precision, so that a user's vector does not depend on who is served with them."""

    without_label: ClassVar[str] = "the groups' main directions erased"

    group_of: Tensor
    """For each segment, and last for none, its group here or UNKNOWN."""
    centre: Tensor
    encoder: Tensor
    decoder: Tensor
    maps: Tensor
    """With `shifts`, an affine map for each group, and last one for users without a label."""
    shifts: Tensor
    lens: Tensor
    axes: Tensor
    spreads: Tensor
    tables: Tensor
    last_maps: Tensor
    last_shifts: Tensor
    new_maps: Tensor
    """From here on, the same for new users. They keep fewer coordinates."""
    new_shifts: Tensor
    new_axes: Tensor
    new_spreads: Tensor
    new_tables: Tensor
    roll: Tensor
    exact_vectors: Tensor
    """A row for each user of the roll, or none."""

    @classmethod
    def fit(cls, task: Task, settings: DecoySettings) -> Self:
        shuffled = shuffled_users(task, task.segments.labelled(task.users), None)
        group_of = numbering(whole_segments(task.segments, shuffled[: settings.decoy_fit_users]))
        everyone = shuffled[group_of[task.segments.members[shuffled]] != UNKNOWN]
        users = everyone[: settings.decoy_fit_users]
        vectors = task.vectors[users].double()
        groups = group_of[task.segments.members[users]]
        decoys = deal(groups)

        centre = vectors.mean(dim=0)
        encoder, decoder = main_coordinates(vectors, metric_for(task).double(), settings.decoy_keep)
        if not len(decoder):
            raise UserError("All users have the same vector, as far as the scores go, so there is nothing to hide.")
        points = (vectors - centre) @ encoder

        # The decoys are drawn from a pool in which all groups have met, at a place that `decoy_balance` chooses.
        weights = group_weights(groups.bincount(), 0 if settings.decoy_exact else settings.decoy_balance)
        means, covariances = _moments(points, groups)
        meeting_maps = maps_to_barycentre(covariances, weights, covariance(points))
        meeting_place = weights @ means
        pool = _affine(points - means[groups], groups, meeting_maps) + meeting_place

        maps, shifts = _onto(points, groups, pool, decoys)
        moved = _affine(points, groups, maps) + shifts[groups]
        # Unscaled, what is moved along the wide directions would spill into the faint ones.
        lens = 1 / points.std(dim=0)
        slid, (axes, spreads, tables) = fit_slices(moved * lens, groups, pool * lens, decoys, settings.decoy_rounds)
        # The rounds blur a small group more than a large one, so the moments are matched once more.
        last_maps, last_shifts = _onto(slid / lens, groups, pool, decoys)

        _, reader, writer = fit_eraser(points, [codes[users] for codes in task.segments.codes()])
        eraser = torch.eye(len(decoder), device=points.device) - reader @ writer
        task.facts.update(dimensions=len(decoder), users=len(users))
        fitted = cls(
            group_of=group_of,
            centre=centre,
            encoder=encoder,
            decoder=decoder,
            maps=torch.cat([maps, eraser[None]]),
            shifts=torch.cat([shifts, meeting_place[None]]),
            lens=lens,
            axes=axes,
            spreads=spreads,
            tables=tables,
            last_maps=last_maps,
            last_shifts=last_shifts,
            roll=roll_of(task, users),
            exact_vectors=task.vectors[:0],
            **_for_new_users(points, groups, weights, lens, settings.decoy_rounds),
        )
        return fitted._with_assignment(task, everyone) if settings.decoy_exact else fitted

    def was_fitted_on(self, users: Tensor) -> Tensor:
        return is_in(self.roll, users)

    def _with_assignment(self, task: Task, users: Tensor) -> Self:
        """Any one-to-one pairing of a group with its decoys has the guarantee, so large groups pair in blocks."""
        groups, donors = self.group_of[task.segments.members[users]], torch.empty_like(users)
        points, decoys = (task.vectors[users].double() @ self.encoder).cpu(), deal(groups)
        for group in groups.unique():
            own, others = (groups == group).nonzero()[:, 0], (decoys == group).nonzero()[:, 0]
            blocks = -(-len(own) // _ASSIGNED_AT_ONCE)
            for rows, offered in zip(own.tensor_split(blocks), others.tensor_split(blocks), strict=True):
                # Centring changes no optimum, and the solver gets there sooner.
                first, second = (points[part.cpu()] - points[part.cpu()].mean(dim=0) for part in (rows, offered))
                chosen = scipy.optimize.linear_sum_assignment(torch.cdist(first, second).square().numpy())[1]
                donors[rows] = users[offered[torch.from_numpy(chosen).to(users.device)]]
        return replace(self, roll=roll_of(task, users), exact_vectors=task.vectors[donors[users.argsort()]])

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        groups = self.group_of[audience.segments]
        places = place_in(self.roll, audience)
        is_fitted = (groups != UNKNOWN) & (places != UNKNOWN)
        is_new = (groups != UNKNOWN) & (places == UNKNOWN)

        start = (values.double() - self.centre) @ self.encoder
        points = start @ self.maps[-1] + self.shifts[-1]  # what users without a label keep
        points[is_fitted] = self._move_fitted(start[is_fitted], groups[is_fitted])
        points[is_new] = self._move_new(start[is_new], groups[is_new])

        result = (points @ self.decoder + self.centre).to(values.dtype)
        if len(self.exact_vectors):
            in_roll = places != UNKNOWN
            result[in_roll] = self.exact_vectors[places[in_roll]].to(values.dtype)
        return result

    def _move_fitted(self, points: Tensor, groups: Tensor) -> Tensor:
        moved = _affine(points, groups, self.maps) + self.shifts[groups]
        slid = slide(moved * self.lens, groups, self.axes, self.spreads, self.tables) / self.lens
        return _affine(slid, groups, self.last_maps) + self.last_shifts[groups]

    def _move_new(self, points: Tensor, groups: Tensor) -> Tensor:
        width = self.new_shifts.shape[1]
        lens = self.lens[:width]
        moved = _affine(points[:, :width], groups, self.new_maps) + self.new_shifts[groups]
        slid = slide(moved * lens, groups, self.new_axes, self.new_spreads, self.new_tables) / lens
        dropped = self.shifts[-1, width:].expand(len(slid), -1)
        return torch.cat([slid, dropped], dim=1)


def _for_new_users(points: Tensor, groups: Tensor, weights: Tensor, lens: Tensor, rounds: int) -> dict[str, Tensor]:
    """The `new_` fields. Every group goes to the meeting place, the less boldly the fewer users it was fitted on."""
    variances = points.var(dim=0)
    width = int((variances.cumsum(0) - variances < _NEW_KEEP * variances.sum()).sum())
    points = points[:, :width]
    sizes = groups.bincount()
    trust = sizes.double() / (sizes + _NEW_PRIOR_USERS)

    means, covariances = _moments(points, groups)
    pooled = covariance(points - means[groups])
    maps = maps_to_barycentre(torch.lerp(pooled, covariances, trust[:, None, None]), weights, pooled)
    shifts = weights @ means - torch.einsum("gi,gij->gj", means, maps)

    met = (_affine(points, groups, maps) + shifts[groups]) * lens[:width]
    affordable_rounds = len(points) // len(sizes) // _USERS_A_ROUND
    _, (axes, spreads, tables) = fit_slices(met, groups, met, None, min(rounds, _MOST_NEW_ROUNDS, affordable_rounds))
    return {
        "new_maps": maps,
        "new_shifts": shifts,
        "new_axes": axes,
        "new_spreads": spreads,
        "new_tables": tables * trust.float()[:, None, None],
    }


def _moments(points: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Each group's mean and covariance. A group with too few users for its own borrows that of all."""
    members = [points[groups == group] for group in groups.unique()]
    borrowed = (1 - groups.bincount() / (2 * points.shape[1] + 2)).clamp(min=0).double()[:, None, None]
    own = torch.stack([covariance(rows) for rows in members])
    return torch.stack([rows.mean(dim=0) for rows in members]), torch.lerp(own, covariance(points), borrowed)


def _onto(points: Tensor, groups: Tensor, pool: Tensor, decoys: Tensor) -> tuple[Tensor, Tensor]:
    """The affine maps that give each group the mean and covariance of its decoys."""
    (means, covariances), (decoy_means, decoy_covariances) = _moments(points, groups), _moments(pool, decoys)
    maps = gaussian_maps(covariances, decoy_covariances)
    return maps, decoy_means - torch.einsum("gi,gij->gj", means, maps)


def _affine(points: Tensor, groups: Tensor, maps: Tensor) -> Tensor:
    result = torch.empty_like(points)
    for group in groups.unique():
        result[groups == group] = points[groups == group] @ maps[group]
    return result
