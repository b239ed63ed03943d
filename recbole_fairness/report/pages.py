"""One-file HTML pages that work offline."""

from importlib import resources
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from recbole_fairness.errors import printable


def _as_text(value: Any) -> Any:
    """Markup has been made from values that passed here."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def render(template: str, **content: Any) -> str:
    loader = PackageLoader("recbole_fairness.report")
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    plotly = resources.files("plotly").joinpath("package_data", "plotly.min.js").read_text(encoding="utf-8")
    return environment.get_template(template).render(plotly=plotly, **content)
