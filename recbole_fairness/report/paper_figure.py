"""The trade-off plot as PDF and SVG, as wide as a two-column page. Shapes carry what colours say, for grey print."""

import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser
from matplotlib.transforms import Bbox

from recbole_fairness.errors import printable
from recbole_fairness.files import write_bytes
from recbole_fairness.report.charts import as_svg, chart_style, mark
from recbole_fairness.report.latex import Latex
from recbole_fairness.report.panels import Panel, Part, Point, methods_in

_WIDTH, _ROW_HEIGHT, _LEGEND_LINE = 7.0, 1.75, 0.17  # inches
_WIDE, _NARROW, _UNITS_A_ROW = 3, 1, 11
_FEW_POINTS = 2
_LEGEND_CHARACTERS = 125
_LABEL_SIZE = 5.5
_RING: dict[str, Any] = {"linestyle": "", "marker": "o", "ms": 9, "mfc": "none", "mec": "#b00", "mew": 0.8}
_SMALL = {"font.size": 7, "axes.titlesize": 7, "xtick.labelsize": 6, "ytick.labelsize": 6}


def write_trade_off(folder: Path, parts: Sequence[Part]) -> None:
    with chart_style(**_SMALL):
        figure = draw(parts)
        for suffix, undated in (("pdf", "CreationDate"), ("svg", "Date")):
            content = io.BytesIO()
            figure.savefig(content, format=suffix, metadata={undated: None})
            write_bytes(folder / f"tradeoff.{suffix}", content.getvalue())


def trade_off_chart(part: Part) -> Markup:
    with chart_style(**_SMALL):
        return as_svg(draw([part]))


def draw(parts: Sequence[Part]) -> Any:
    """A panel for each model, and a row of those for each measure."""
    methods = methods_in([panel for part in parts for panel in part.panels])
    rows = [(part, row) for part in parts for row in _rows_of(part.panels)]
    legend_columns = max(1, _LEGEND_CHARACTERS // (max(map(len, methods), default=0) + 6))
    height = _ROW_HEIGHT * max(1, len(rows)) + _LEGEND_LINE * (1 + (len(methods) + 1) // legend_columns)
    figure = Figure((_WIDTH, height), layout="constrained")
    FigureCanvasAgg(figure)
    drawn = []
    for strip, (part, panels) in zip(figure.subfigures(max(1, len(rows)), squeeze=False)[:, 0], rows, strict=False):
        all_axes = strip.subplots(1, len(panels), sharey=True, squeeze=False, width_ratios=[*map(_units, panels)])[0]
        all_axes[0].set_ylabel(f"leak: {panels[0].measure}" if panels[0].chance else panels[0].measure)
        strip.supxlabel("NDCG@10" if len(parts) == 1 else f"NDCG@10, {part.title}", size="medium")
        for axes, panel in zip(all_axes, panels, strict=True):
            _draw_panel(axes, panel, methods)
            drawn.append((axes, panel))
    _add_legend(figure, methods, legend_columns)
    figure.draw_without_rendering()
    for axes, panel in drawn:
        _label(axes, panel.points)
    return figure


def _units(panel: Panel) -> int:
    return _WIDE if len(panel.points) > _FEW_POINTS or any(point.details for point in panel.points) else _NARROW


def _rows_of(panels: Sequence[Panel]) -> Iterator[list[Panel]]:
    for _, of_measure in itertools.groupby(panels, lambda panel: panel.measure):
        row: list[Panel] = []
        for panel in of_measure:
            if sum(map(_units, [*row, panel])) > _UNITS_A_ROW:
                yield row
                row = []
            row.append(panel)
        yield row


def _style(index: int) -> dict[str, Any]:
    return mark(index) | {"mec": "black", "mew": 0.4, "ms": 4}


def _draw_panel(axes: Any, panel: Panel, methods: list[str]) -> None:
    if panel.chance is not None:
        axes.axhline(panel.chance, color="0.3", linestyle="--", linewidth=0.7)
    for method, points in panel.curves().items():
        style = _style(methods.index(method))
        axes.plot(*zip(*(point.place for point in points), strict=True), color=style["color"], linewidth=0.9)
        for point in points:
            across, up = point.spread
            axes.errorbar(*point.place, up, across, ecolor="0.75", elinewidth=0.5, **style)
    for point in (point for point in panel.points if point.is_refused):
        axes.plot(*point.place, **_RING)
    axes.set_title(panel.model)
    axes.margins(0.12, 0.07)
    axes.locator_params("x", nbins=_units(panel) + 1, min_n_ticks=1)
    if _units(panel) == _NARROW:
        axes.tick_params("x", labelrotation=45)
    axes.spines[["top", "right"]].set_visible(False)


def _add_legend(figure: Any, methods: list[str], columns: int) -> None:
    marks = [Line2D([], [], **_style(index)) for index in range(len(methods))]
    chance = Line2D([], [], color="0.3", linestyle="--", linewidth=0.7)
    options = {"ncols": columns, "frameon": False, "handletextpad": 0.3, "columnspacing": 1.0}
    legend = figure.legend(
        [*marks, chance, Line2D([], [], **_RING)],
        [*map(printable, methods), "chance", "may not leave"],
        loc="outside lower center",
        **options,
    )
    for text, method in zip(legend.get_texts(), methods, strict=False):
        text.set_parse_math(isinstance(method, Latex) and _is_mathtext(method))


def _is_mathtext(text: str) -> bool:
    """Matplotlib knows only a part of LaTeX."""
    try:
        MathTextParser("path").parse(text)
    except ValueError:
        return False
    return True


def _label(axes: Any, points: list[Point]) -> None:
    """The settings along a curve. Each label takes the nearest place at which it covers nothing."""
    unit = axes.figure.dpi / 72
    dots = axes.transData.transform([point.place for point in points])
    taken = [Bbox([dot - 3 * unit, dot + 3 * unit]) for dot in dots]
    turns = [np.array([np.cos(angle), np.sin(angle)]) for angle in np.arange(16) * np.pi / 8]
    for point, dot in zip(points, dots, strict=True):
        if not point.details:
            continue
        measured = axes.text(0, 0, point.details, size=_LABEL_SIZE)
        half = measured.get_window_extent().size / 2 + unit / 2
        measured.remove()
        shifts = [turn * reach * unit + np.clip(2 * turn, -1, 1) * half for reach in range(4, 90, 6) for turn in turns]
        boxes = [Bbox([dot + shift - half, dot + shift + half]) for shift in shifts]
        faults = [5 * box.count_overlaps(taken) + 4 - axes.bbox.count_contains(box.corners()) for box in boxes]
        best = int(np.argmin(faults))
        taken.append(boxes[best])
        leader = {"arrowstyle": "-", "linewidth": 0.3, "color": "0.4", "shrinkA": 0} if best >= len(turns) else None
        options = {"textcoords": "offset points", "size": _LABEL_SIZE, "ha": "center", "va": "center"}
        axes.annotate(point.details, point.place, shifts[best] / unit, arrowprops=leader, **options).set_in_layout(
            False
        )
