"""A grid's `report.html`: leakage against NDCG."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from recbole_fairness.report.charts import Figure, chance_line, figure, label, marker
from recbole_fairness.report.pages import render
from recbole_fairness.report.panels import Panel, Point, frontier, methods_in
from recbole_fairness.report.tables import Table

_PLOT_HEIGHT, _LEGEND_LINE, _LEGEND_CHARACTERS = 300, 20, 30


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
    worse: list[str]
    warnings: list[str]
    skipped: list[str]
    failed: list[str]

    @property
    def tables(self) -> list[Table]:
        return [*(table for part in self.parts for table in part.tables), *self.contrasts]


def _line(places: list[tuple[float, float]], **style: object) -> Figure:
    x, y = zip(*places, strict=True)
    return {"mode": "lines", "x": x, "y": y, "hoverinfo": "skip", **style}


def _lines_of(point: Point) -> list[str]:
    """A phone's legend would cut a longer line."""
    return textwrap.wrap(f"{point.method} ({point.details})" if point.details else point.method, _LEGEND_CHARACTERS)


def _mark(point: Point, style: Figure) -> Figure:
    """Its name stands in the legend, where it cannot cover another."""
    name = "<br>".join(map(label, _lines_of(point)))
    across, up = ({"array": [size], "thickness": 0.7, "width": 0, "color": style["color"]} for size in point.spread)
    return {
        "name": name,
        "mode": "markers",
        "x": [point.place[0]],
        "y": [point.place[1]],
        "error_x": across,
        "error_y": up,
        "hovertext": name,
        "hovertemplate": "%{hovertext}<br>NDCG@10 %{x:.4f}<br>%{y:.3f}<extra></extra>",
        "marker": style,
    }


def _traces(panel: Panel, methods: list[str]) -> Iterator[Figure]:
    if panel.chance is not None:
        best = frontier([point.place for point in panel.points])
        yield _line(best, name="frontier", line={"color": "#bbb", "width": 1.5, "dash": "dot"})
    for method, points in panel.curves().items():
        style = marker(methods.index(method))
        yield _line([point.place for point in points], line={"color": style["color"], "width": 1.5}, showlegend=False)
        for step, point in enumerate(sorted(points, key=lambda point: point.details)):
            symbol = marker(methods.index(method) + step)["symbol"] + ("-open" if step else "")
            yield _mark(point, style | {"symbol": symbol})
    if worse := [point.place for point in panel.points if point.is_worse]:
        ring = {"symbol": "circle-open", "size": 20, "color": "#b00"}
        yield _line(worse, mode="markers", name="worse than no protection", marker=ring)


def _chart(panel: Panel, methods: list[str]) -> Figure:
    height = _PLOT_HEIGHT + _LEGEND_LINE * sum(len(_lines_of(point)) for point in panel.points) + _LEGEND_LINE
    up: Figure = {"title": label(panel.measure)}
    chance = {}
    if panel.chance is not None:
        heights = [panel.chance, *(point.place[1] for point in panel.points)]
        up = {"title": "leak (balanced accuracy)", "range": [min(heights) - 0.02, max(heights) + 0.04]}
        chance = chance_line(panel.chance, "y")
    return figure(list(_traces(panel, methods)), height, {"title": "NDCG@10", "rangemode": "nonnegative"}, up, **chance)


def grid_page(comparison: Comparison) -> str:
    def charts_of(part: Part) -> dict[str, Figure]:
        models = list(dict.fromkeys(panel.model for panel in part.panels))
        by_model = sorted(part.panels, key=lambda panel: models.index(panel.model))
        return {f"{panel.model}: {panel.measure}": _chart(panel, methods_in(part.panels)) for panel in by_model}

    return render("grid.html", comparison=comparison, parts=[(part, charts_of(part)) for part in comparison.parts])
