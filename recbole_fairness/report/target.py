"""How a fit to a target went: whether it got there, and its curve of leak against cost."""

from collections.abc import Sequence

from recbole_fairness.audit.results import Fit, FitPath, Results
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.report.charts import Figure, figure, marker


def paths_in(fits: Sequence[Fit]) -> dict[str, FitPath]:
    """By method. Only the fits that are served have any."""
    return {fit.method: fit.path for fit in fits if fit.path}


def missed_targets(variant: Hidden, fits: Sequence[Fit]) -> list[str]:
    """A sentence for each fit that stopped short of its target, or could not keep to its budget."""
    sentences = []
    for method, path in paths_in(fits).items():
        end, budget = path.end, f"a loss of {path.max_loss or 0:.1%}"
        if end.leak > end.limit:
            within = f" within {budget}" if path.is_over_budget else ""
            sentences.append(
                f"The target is out of reach{within}: hiding {variant} with {method} leaves {end.leak:.1%} in the "
                f"vectors by the fit's own attack, and the target was {end.limit:.1%}."
            )
        if path.max_loss is not None and (end.loss or 0) > path.max_loss:
            sentences.append(
                f"The budget of {budget} is out of reach: the cheapest fit of {method} for {variant} loses "
                f"{end.loss:.1%} on the validation items."
            )
    return sentences


def all_missed_targets(results: Results) -> list[str]:
    """That of the variant which is served comes first."""
    return [text for variant, own in reversed(results.variants.items()) for text in missed_targets(variant, own.fits)]


def path_charts(results: Results) -> dict[str, Figure]:
    """By title."""
    return {
        f"{method} for {variant}": _chart(path, _base_above_chance(results, variant))
        for variant, figures in results.variants.items()
        for method, path in paths_in(figures.fits).items()
    }


def _base_above_chance(results: Results, variant: Hidden) -> float:
    figures = results.variants[variant].attributes
    leaks = [leak for name in variant.attributes if (leak := figures[name].vector_leakage)]
    return max(((leak.base_bacc or leak.chance) - leak.chance for leak in leaks), default=0)


def _chart(path: FitPath, of_base: float) -> Figure:
    has_loss = path.end.loss is not None
    costs = [point.change if point.loss is None else point.loss for point in path.points]
    leaks = [point.leak - point.chance for point in path.points]
    limit = path.end.limit - path.end.chance
    tried = {
        "name": "tried",
        "mode": "lines+markers",
        "x": [0, *costs],
        "y": [of_base, *leaks],
        "text": ["no protection", *(f"weight {point.weight:.3g}" for point in path.points)],
        "marker": marker(0, 8),
    }
    served = {
        "name": "served",
        "mode": "markers",
        "x": [costs[path.chosen]],
        "y": [leaks[path.chosen]],
        "marker": marker(1, 13),
    }
    dashes = {"dash": "dash", "width": 1.5, "color": "#444"}
    target = {"name": "target", "mode": "lines", "x": [min(0, *costs), max(costs)], "y": [limit, limit], "line": dashes}
    across = "validation NDCG@10 lost" if has_loss else "share of the scores' variance changed"
    up = {"title": "leak above chance", "tickformat": ".0%", "rangemode": "tozero"}
    return figure([tried, served, target], 300, {"title": across, "tickformat": ".1%"}, up)
