"""What a grid's plots show: a measure against NDCG, for one model."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev


@dataclass(frozen=True, kw_only=True)
class Point:
    """One row of a table, with a figure for each seed."""

    method: str
    details: str
    """The settings that tell it from its method's other points."""
    ndcg: list[float]
    heights: list[float]
    turn: tuple[float, ...] = ()
    """The values of the settings along its curve."""
    is_worse: bool = False
    """Whether any attack on this output, also one in use, found it worse than no protection."""

    @property
    def place(self) -> tuple[float, float]:
        return fmean(self.ndcg), fmean(self.heights)

    @property
    def spread(self) -> tuple[float, float]:
        """The standard deviations, across and up."""
        return (stdev(self.ndcg), stdev(self.heights)) if self.heights[1:] else (0.0, 0.0)


@dataclass(frozen=True, kw_only=True)
class Panel:
    model: str
    measure: str
    chance: float | None
    """For a leak."""
    points: list[Point]

    def curves(self) -> dict[str, list[Point]]:
        """Each method's points, in the order of their settings."""
        methods = dict.fromkeys(point.method for point in self.points)
        rising = sorted(self.points, key=lambda point: (point.turn, point.place[1]))
        return {method: [point for point in rising if point.method == method] for method in methods}


def methods_in(panels: Sequence[Panel]) -> list[str]:
    """A method's place here gives it the same mark in every panel."""
    return list(dict.fromkeys(point.method for panel in panels for point in panel.points))


def frontier(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Of (NDCG, leakage) pairs, those that no other beats on both."""
    kept: list[tuple[float, float]] = []
    for ndcg, leakage in sorted(points, key=lambda point: (-point[0], point[1])):
        if not kept or leakage < kept[-1][1]:
            kept.append((ndcg, leakage))
    return kept
