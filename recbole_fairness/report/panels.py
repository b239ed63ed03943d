"""What a grid's page shows. Each plot is of one measure against NDCG."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from recbole_fairness.report.tables import Table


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
    is_refused: bool = False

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


@dataclass(frozen=True, kw_only=True)
class Part:
    """One data set and attribute."""

    title: str
    tables: list[Table]
    panels: list[Panel]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    name: str
    parts: list[Part]
    contrasts: list[Table]
    notes: list[str]
    choices: list[str]
    refused: list[str]
    reservations: list[str]
    warnings: list[str]
    skipped: list[str]
    failed: list[str]

    @property
    def tables(self) -> list[Table]:
        return [*(table for part in self.parts for table in part.tables), *self.contrasts]
