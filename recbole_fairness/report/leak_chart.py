"""The chart of one attribute's leaks: for each kind of attacker, the base, what is served, and the floor."""

from recbole_fairness.audit.results import Leak, Reading, Results, Situation
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.report.charts import Figure, chance_line, figure, marker
from recbole_fairness.report.wording import situation_text

_TITLES = {"vectors": "Vectors", "lists": "Lists", "both": "Both"}
_ROW_HEIGHT = 26


def leak_chart(results: Results, variant: Hidden, attribute: str) -> Figure:
    rows: dict[str, Reading] = {}
    for kind, leak in results.variants[variant].attributes[attribute].by_kind().items():
        rows |= _rows(kind, leak)
    readings = list(rows.values())
    places = list(range(len(rows)))
    has_base = variant != BASE or any(own.base_bacc not in (None, own.bacc) for own in readings)

    def trace(name: str, values: list[float | None], style: Figure) -> Figure:
        return {"name": name, "mode": "markers", "x": values, "y": places, "marker": style, "hovertemplate": "%{x:.1%}"}

    tick = {"symbol": "line-ns", "size": 14, "line": {"width": 2, "color": "#777"}}
    traces = [trace("floor", [own.floor for own in readings], tick)]
    if has_base:
        hollow = marker(0, 12) | {"symbol": "circle-open", "line": {"width": 2}}
        traces.append(trace("without protection", [own.base_bacc for own in readings], hollow))
    traces.append(trace("served", [own.bacc for own in readings], marker(1, 11)))

    chance = results.attributes[attribute].chance
    layout = chance_line(chance, "x")
    layout["shapes"] += [_link(place, own) for place, own in enumerate(readings) if own.base_bacc is not None]
    across = {"title": "attacker's score", "range": [chance - 0.03, 1.02], "tickformat": ".0%"}
    down = {"tickvals": places, "ticktext": list(rows), "range": [len(rows) + 0.1, -0.6], "tickfont": {"size": 12}}
    return figure(traces, 130 + _ROW_HEIGHT * len(rows), across, down, **layout)


def _rows(kind: str, leak: Leak) -> dict[str, Reading]:
    rows = {}
    for situation, reading in leak.readings().items():
        text = "" if situation is Situation.PLAIN else situation_text(situation, leak)
        short = text.removeprefix("with ").removeprefix("for users ").removeprefix("for ")
        title = f"{_TITLES[kind]}, {short}" if short else f"<b>{_TITLES[kind]}</b>"
        rows[title] = reading
    return rows


def _link(place: int, reading: Reading) -> Figure:
    """From the base to what is served. It is heavy where that is worse."""
    line = {"color": "#D55E00", "width": 5} if reading.worse_than_base else {"color": "#bbb", "width": 1.5}
    ends = {"x0": reading.base_bacc, "x1": reading.bacc, "y0": place, "y1": place}
    return {"type": "line", "layer": "below", "line": line} | ends
