"""A run's `report.html`."""

from dataclasses import dataclass
from typing import Any

from recbole_fairness.core.yaml_files import format_yaml
from recbole_fairness.report import charts, summary
from recbole_fairness.report.pages import render


@dataclass(frozen=True)
class Details:
    """What the page shows besides the results. The last three are by attribute."""

    settings: dict[str, Any]
    notes: list[str]
    curves: dict[str, list[dict[str, float]]]
    prototypes: list[dict[str, Any]]
    skewed: dict[str, dict[str, list[dict[str, Any]]]]
    maps: dict[str, dict[str, Any]]
    weights: dict[str, dict[str, list[float]]]


def run_page(results: dict[str, Any], details: Details) -> str:
    return render(
        "run.html",
        results=results,
        details=details,
        summary=summary,
        charts=charts,
        settings={key: format_yaml(value, one_line=True) for key, value in details.settings.items()},
    )
