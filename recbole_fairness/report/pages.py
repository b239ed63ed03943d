"""One-file HTML pages that work offline."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from recbole_fairness.audit.results import Results
from recbole_fairness.data.hidden import BASE
from recbole_fairness.errors import printable
from recbole_fairness.report import charts, summary
from recbole_fairness.report.findings import Findings, Topic
from recbole_fairness.report.panels import Comparison
from recbole_fairness.report.paper_figure import trade_off_chart
from recbole_fairness.report.prototypes import Prototypes
from recbole_fairness.yaml_files import format_yaml


def _as_text(value: Any) -> Any:
    """Markup has been made from values that passed here."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


_TEMPLATES = Environment(
    loader=PackageLoader("recbole_fairness.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=_as_text,
)


def run_page(results: Results, settings: Mapping[str, object], prototypes: Prototypes | None = None) -> str:
    """Of a run, a fix or an audit. The variant that is served comes first."""
    variants = list(results.variants)[:0:-1] or [BASE]
    return _TEMPLATES.get_template("run.html").render(
        results=results,
        sections=[Findings(results, variant) for variant in variants],
        settings={key: format_yaml(value, one_line=True) for key, value in settings.items()},
        prototypes=prototypes,
        Topic=Topic,
        summary=summary,
        charts=charts,
    )


def grid_page(comparison: Comparison) -> str:
    return _TEMPLATES.get_template("grid.html").render(comparison=comparison, trade_off=trade_off_chart)
