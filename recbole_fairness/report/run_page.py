"""A run's `report.html`."""

from collections.abc import Mapping

from recbole_fairness.audit.results import Results
from recbole_fairness.report import charts, summary
from recbole_fairness.report.answer import answer
from recbole_fairness.report.details import Details
from recbole_fairness.report.leak_chart import leak_chart
from recbole_fairness.report.pages import render
from recbole_fairness.report.signing import decisions
from recbole_fairness.report.target import path_charts
from recbole_fairness.yaml_files import format_yaml


def run_page(results: Results, details: Details | None, settings: Mapping[str, object]) -> str:
    """Without `details`, it shows what the results alone hold."""
    texts = {key: format_yaml(value, one_line=True) for key, value in settings.items()}
    content = {"results": results, "answer": answer(results), "details": details, "settings": texts}
    content["decisions"] = decisions(results) if results.protocol.fix else []
    return render(
        "run.html", summary=summary, charts=charts, leak_chart=leak_chart, path_charts=path_charts(results), **content
    )
