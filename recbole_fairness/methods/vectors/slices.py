"""Sliced optimal transport, kept as small tables so that it also moves users whom it has not seen."""

import itertools

import torch
from torch import Tensor

_KNOTS = 65
_REACH = 4.0
"""The tables cover this many standard deviations on each side. Beyond, the last shift holds."""
_STEP = 0.5
_NUMBERS_AT_ONCE = 1 << 17


def _shift(points: Tensor, groups: Tensor, axes: Tensor, spreads: Tensor, tables: Tensor) -> Tensor:
    """One round. `tables` is groups x axes x knots: how far to move along each axis, by the position on it."""
    _, width, knots = tables.shape
    position = (points @ (axes / spreads * ((knots - 1) / (2 * _REACH)))).add_((knots - 1) / 2).clamp_(0, knots - 1)
    lower = position.long().clamp_(max=knots - 2)
    position -= lower
    lower += (groups[:, None] * width + torch.arange(width, device=groups.device)) * knots
    flat = tables.flatten().to(points.dtype)
    return torch.addmm(points, torch.lerp(flat.take(lower), flat[1:].take(lower), position), axes.T)


def slide(points: Tensor, groups: Tensor, *rounds: Tensor) -> Tensor:
    """All rounds that `fit_slices` found, on as many users at a time as stay in the processor's cache."""
    parts = []
    size = len(points) + 1 if points.is_cuda else _NUMBERS_AT_ONCE // points.shape[1] + 1
    for part, own in zip(points.split(size), groups.split(size), strict=True):
        for step in zip(*rounds, strict=True):
            part = _shift(part, own, *step)
        parts.append(part)
    return torch.cat(parts)


def _sorted_along(rows: Tensor, axes: Tensor) -> Tensor:
    """Axes x rows. On a CPU, NumPy sorts several times faster than torch."""
    columns = axes.T @ rows.T  # made in the layout that sorting wants, as transposing many rows is slow
    if columns.is_cuda:
        return columns.sort(dim=1).values
    columns.numpy().sort(axis=1)
    return columns


def _table(own: Tensor, wanted: Tensor, spreads: Tensor) -> Tensor:
    """Axes x knots: the mean distance to the same quantile of `wanted`, near each knot. Both are sorted."""
    count = own.shape[1]
    if wanted.shape[1] != count:
        wanted = wanted[:, (2 * torch.arange(count, device=own.device) + 1) * wanted.shape[1] // (2 * count)]
    sums = torch.nn.functional.pad((wanted - own).cumsum(dim=1), (1, 0))
    edges = (torch.arange(_KNOTS + 1, device=own.device) - _KNOTS / 2) * (2 * _REACH / (_KNOTS - 1)) * spreads[:, None]
    ranks = torch.searchsorted(own, edges)
    first = ranks[:, :-1].clamp(max=own.shape[1] - 1)
    last = torch.maximum(ranks[:, 1:], first + 1)
    return (sums.gather(1, last) - sums.gather(1, first)) / (last - first)


def fit_slices(
    points: Tensor, groups: Tensor, pool: Tensor, decoys: Tensor | None, rounds: int
) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
    """Move each group toward its decoys in `pool`, or all of it. Returns the points, and what `slide` takes."""
    members = [(groups == group).nonzero()[:, 0] for group in range(int(groups.max()) + 1)]
    targets, width = [pool] if decoys is None else pool.split(decoys.bincount().tolist()), points.shape[1]
    all_axes = torch.linalg.qr(torch.randn(rounds, width, width, dtype=points.dtype)).Q.to(points.device)
    all_spreads, all_tables = points.new_empty(rounds, width), points.new_empty(rounds, len(members), width, _KNOTS)
    all_tables = all_tables.float()
    for axes, spreads, tables in zip(all_axes, all_spreads, all_tables, strict=True):
        along = [_sorted_along(points[rows], axes) for rows in members]
        spreads[:] = (
            (sum(torch.linalg.vecdot(own, own) for own in along) / points.new_tensor(len(points)))
            .sqrt()
            .clamp(min=1e-30)
        )
        wanted = itertools.cycle([_sorted_along(target, axes) for target in targets])
        for table, own in zip(tables, along, strict=True):
            table[:] = _STEP * _table(own, next(wanted), spreads)
        points = slide(points, groups, axes[None], spreads[None], tables[None])
    return points, (all_axes, all_spreads, all_tables)
