"""The charts of a run's page, as inline SVG. Shapes repeat what the colours say."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from recbole_fairness.audit.results import FitPath, ItemFigures, Leaks, Situation
from recbole_fairness.errors import own_filters, printable

_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999"]  # Okabe and Ito's
_SHAPES = "oDs^X*Pvp<>h8d"
_WIDTH, _ROW_HEIGHT = 5.2, 0.22  # inches
_ITEM_GROUPS, _LONGEST_LABEL = 30, 36
_STYLE = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False, "font.size": 9}
_TICK = {"marker": "|", "linestyle": "", "color": "0.4", "ms": 11, "mew": 1.5}


@contextmanager
def chart_style(**more: Any) -> Iterator[None]:
    """Text stays text, which the browser sets in its own fonts. So a letter that matplotlib's lack does no harm."""
    with own_filters(action="ignore", category=UserWarning), matplotlib.rc_context(_STYLE | more):  # type: ignore[arg-type]
        yield


def mark(index: int) -> dict[str, Any]:
    return {"marker": _SHAPES[index % len(_SHAPES)], "color": _COLOURS[index % len(_COLOURS)], "linestyle": ""}


def as_svg(figure: Figure) -> Markup:
    content = io.StringIO()
    figure.savefig(content, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return Markup("<svg" + content.getvalue().partition("<svg")[2])


def _label(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…")


def _axes(height: float) -> Any:
    axes = Figure((_WIDTH, height), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _finished(axes: Any) -> Markup:
    lines = [line for line in axes.lines if not line.get_label().startswith("_child")]
    labels = [_label(line.get_label()) for line in lines]
    axes.figure.legend(lines, labels, loc="outside upper center", ncols=3, frameon=False, handletextpad=0.2)
    return as_svg(axes.figure)


def _in_rows(labels: list[str], across: str) -> Any:
    axes = _axes(1.1 + _ROW_HEIGHT * len(labels))
    axes.set_yticks(range(len(labels)), [*map(_label, labels)])
    axes.set(xlabel=across, ylim=(len(labels) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return axes


@chart_style()
def leak_chart(leaks: Leaks) -> Markup:
    """For each kind of attacker: the base, what is served, and the floor."""
    rows = {
        kind.capitalize() + ("" if situation is Situation.PLAIN else f" {situation.words}"): reading
        for kind, leak in leaks.by_kind().items()
        for situation, reading in leak.readings().items()
    }
    axes, places = _in_rows(list(rows), "how often an attacker guesses right"), range(len(rows))
    axes.axvline(next(iter(leaks.by_kind().values())).chance, color="0.3", linestyle="--", lw=1, label="chance")
    axes.plot([own.floor for own in rows.values()], places, label="floor", **_TICK)
    for place, own in enumerate(rows.values()):
        colour, width = ("#D55E00", 4) if own.worse_than_base else ("0.75", 1)
        axes.hlines(place, own.base_bacc or own.bacc, own.bacc, colour, lw=width, zorder=1)
    if any(own.base_bacc for own in rows.values()):
        axes.plot([own.base_bacc for own in rows.values()], places, label="without protection", mfc="white", **mark(0))
    axes.plot([own.bacc for own in rows.values()], places, label="served", **mark(1))
    return _finished(axes)


@chart_style()
def path_chart(path: FitPath) -> Markup:
    """The protections that a fit tried."""
    costs = [point.change if point.loss is None else point.loss for point in path.points]
    leaks = [point.leak - point.chance for point in path.points]
    axes = _axes(2.6)
    axes.plot(costs, leaks, label="tried", **mark(0) | {"linestyle": "-"})
    axes.plot(costs[path.chosen], leaks[path.chosen], label="served", ms=9, **mark(1))
    axes.axhline(path.end.limit - path.end.chance, color="0.3", linestyle="--", lw=1, label="target")
    across = "share of the scores' variance changed" if path.end.loss is None else "validation NDCG@10 lost"
    axes.set(xlabel=across, ylabel="leak above chance")
    axes.set_ylim(bottom=0)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=1))
    return _finished(axes)


@chart_style()
def item_chart(base: ItemFigures, served: ItemFigures) -> Markup:
    groups = sorted(base.shares, key=lambda group: base.shares[group] - base.targets[group])[:_ITEM_GROUPS]
    axes, places = _in_rows(groups, "share of the lists"), range(len(groups))
    axes.plot([base.targets[group] for group in groups], places, label="target", **_TICK)
    for index, (name, own) in enumerate({"base": base, "served": served}.items()):
        axes.plot([own.shares[group] for group in groups], places, label=name, **mark(index))
    return _finished(axes)


@chart_style()
def weights_chart(weights: dict[str, list[float]]) -> Markup:
    axes = _axes(2.8 + _ROW_HEIGHT * (len(weights) // 3))
    for index, (group, own) in enumerate(weights.items()):
        axes.plot(range(1, len(own) + 1), own, label=group, ms=4, **mark(index))
    axes.set(xlabel="user prototype", ylabel="weight")
    return _finished(axes)
