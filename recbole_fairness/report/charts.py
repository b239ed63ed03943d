"""Plotly figures as plain dictionaries, in colours and symbols that need no colour vision."""

import html
from typing import Any

from recbole_fairness.audit.results import Results
from recbole_fairness.errors import printable
from recbole_fairness.methods.supervision import Curve
from recbole_fairness.report.details import UserMap
from recbole_fairness.report.summary import variant_label

Figure = dict[str, Any]
"""Plotly's JSON, or a part of it."""

# Okabe and Ito's palette. Symbols repeat what the colours say.
_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999"]
_SYMBOLS = ["circle", "diamond", "square", "triangle-up", "x", "star", "cross", "triangle-down", "pentagon"]
_DASHES = ["solid", "dash", "dot"]
_CURVE_POINTS, _ITEM_GROUPS = 150, 30


def label(text: object) -> str:
    """Plotly reads a few HTML tags in its labels, so users' text is escaped for it."""
    return html.escape(printable(text), quote=False)


def marker(index: int, size: int = 10) -> Figure:
    return {"color": _COLOURS[index % len(_COLOURS)], "symbol": _SYMBOLS[index % len(_SYMBOLS)], "size": size}


def figure(traces: list[Figure], height: int, x: Figure, y: Figure, **layout: Any) -> Figure:
    def axis(own: Figure) -> Figure:
        title = {"title": {"text": own["title"], "standoff": 8}} if "title" in own else {}
        return {"automargin": True, "fixedrange": True, "zeroline": False, "gridcolor": "#e8e8e8"} | own | title

    common = {
        "height": height,
        "margin": {"l": 10, "r": 14, "t": 28, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 13},
        "legend": {
            "orientation": "h",
            "yanchor": "top",
            "y": 1,
            "yref": "container",
            "x": 0,
            "xref": "container",
            "maxheight": 0.7,
        },
        "xaxis": axis(x),
        "yaxis": axis(y),
    }
    return {"data": traces, "layout": common | layout}


def chance_line(chance: float, along: str) -> Figure:
    """Layout entries for a dashed line at `chance` on the axis `along`."""
    other = "y" if along == "x" else "x"
    line = {
        "type": "line",
        f"{along}0": chance,
        f"{along}1": chance,
        f"{other}ref": "paper",
        f"{other}0": 0,
        f"{other}1": 1,
    }
    text = {
        "text": "chance",
        along: chance,
        other: 0,
        f"{other}ref": "paper",
        "xanchor": "left",
        "yanchor": "bottom",
    }
    return {
        "shapes": [line | {"line": {"dash": "dash", "width": 1.5, "color": "#444"}}],
        "annotations": [text | {"showarrow": False}],
    }


def quality_chart(results: Results, attribute: str) -> Figure:
    traces = []
    for index, (name, variant) in enumerate(results.variants.items()):
        by_group = variant.attributes[attribute].ndcg_by_group
        bar = {
            "color": marker(index)["color"],
            "pattern": {"shape": ["", "/", ".", "x"][index % 4], "solidity": 0.15, "fillmode": "overlay"},
        }
        traces.append(
            {
                "type": "bar",
                "name": label(variant_label(name, results)),
                "x": [*map(label, by_group)],
                "y": [*by_group.values()],
                "marker": bar,
            }
        )
    is_crowded = sum(map(len, results.attributes[attribute].groups)) > 20
    across = {"type": "category", "tickangle": -60 if is_crowded else 0}
    return figure(traces, 280 + 50 * is_crowded, across, {"title": "NDCG@10"}, showlegend=True)


def item_share_chart(results: Results, name: str, attribute: str | None = None) -> Figure:
    """Each item group's share in each variant or, in the last, for each group of users."""
    found = {variant_label(hidden, results): own.item_groups[name] for hidden, own in results.variants.items()}
    first, *_, last = 2 * list(found.values())
    series = last.by_user_group[attribute] if attribute else {key: own.shares for key, own in found.items()}
    groups = sorted(first.shares, key=lambda group: first.shares[group] - first.targets[group])[:_ITEM_GROUPS]
    styles = [*map(marker, range(len(series))), {"symbol": "line-ns", "size": 18, "line": {"width": 2}}]
    traces = [
        {
            "name": label(key),
            "mode": "markers",
            "x": [own[g] for g in groups],
            "y": [*map(label, groups)],
            "marker": style,
        }
        for (key, own), style in zip([*series.items(), ("target", first.targets)], styles, strict=True)
    ]
    return figure(
        traces, 150 + 20 * len(groups), {"title": "share of exposure", "rangemode": "tozero"}, {"type": "category"}
    )


def map_charts(user_map: UserMap) -> dict[str, Figure]:
    """One chart for each variant, with two lines of equal density around each group."""
    bare = {"showticklabels": False, "showgrid": False, "showline": True, "mirror": True, "linecolor": "#ccc"}
    levels = {"coloring": "none", "start": 0.25, "end": 0.7, "size": 0.45}

    def trace(index: int, group: str, density: list[list[float]]) -> Figure:
        line = {"color": marker(index)["color"], "width": 2, "dash": _DASHES[index % len(_DASHES)]}
        return {
            "type": "contour",
            "name": label(group),
            "z": density,
            "contours": levels,
            "line": line,
            "hoverinfo": "name",
        }

    return {
        variant: figure(
            [trace(index, *entry) for index, entry in enumerate(own.items())],
            330,
            bare,
            bare,
            showlegend=len(own) <= 12,
        )
        for variant, own in user_map.densities.items()
        if own
    }


def weights_chart(weights: dict[str, list[float]]) -> Figure:
    traces = [
        {
            "name": label(group),
            "mode": "markers",
            "x": list(range(1, len(own) + 1)),
            "y": own,
            "marker": marker(index, 8),
        }
        for index, (group, own) in enumerate(weights.items())
    ]
    return figure(traces, 300, {"title": "user prototype"}, {"title": "weight"})


def curve_chart(curve: Curve) -> Figure:
    def line(key: str, index: int) -> Figure:
        points = [point for point in curve if key in point]
        points = points[:: 1 + len(points) // _CURVE_POINTS]
        style = {"color": marker(index)["color"], "dash": "dot" if index else "solid"}
        return {
            "name": key,
            "mode": "lines",
            "x": [p["epoch"] for p in points],
            "y": [p[key] for p in points],
            "line": style,
        }

    if not any("validation" in point for point in curve):
        return figure([line("loss", 0)], 260, {"title": "epoch"}, {"title": "loss"})
    right = {
        "overlaying": "y",
        "side": "right",
        "showgrid": False,
        "automargin": True,
        "fixedrange": True,
        "title": {"text": "validation"},
    }
    return figure(
        [line("loss", 0), line("validation", 1) | {"yaxis": "y2"}],
        260,
        {"title": "epoch"},
        {"title": "loss"},
        yaxis2=right,
    )
