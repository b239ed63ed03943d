"""The audit of another system, before a fix or after it. Its results and its page are those of a run."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from recbole_fairness.audit.results import (
    KINDS,
    OUTSIDE,
    Results,
    VariantFigures,
)
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.source import Source, sample_rows
from recbole_fairness.fix.fitted import Findings
from recbole_fairness.fix.measuring import Context, evaluating
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.variants import Variant
from recbole_fairness.progress import Progress
from recbole_fairness.report.advice import not_tested
from recbole_fairness.report.cautions import warnings_about
from recbole_fairness.report.details import Details
from recbole_fairness.report.run_page import run_page

_LEAST_OF_A_GROUP = 50


def audited_part(options: Options, source: Source) -> Source:
    """A random sample, to which users of small groups are added until each can be judged."""
    rows = sample_rows(source.n_users, options.audit_users, seed=1)  # or it would be the fit's sample
    for attribute in source.attributes.values():
        codes = attribute.codes.numpy()
        for group in np.unique(codes[codes != UNKNOWN]):
            lacking = _LEAST_OF_A_GROUP - int((codes[rows] == group).sum())
            if lacking > 0:
                others = np.setdiff1d(np.flatnonzero(codes == group), rows)
                rows = np.union1d(rows, others[sample_rows(len(others), lacking)])
    return source.sample(rows)


def _take_wider_leaks(figures: VariantFigures, alone: Sequence[Results]) -> None:
    for results in alone:
        for name, own in results.variants[BASE].attributes.items():
            for kind, leak in own.by_kind().items():
                setattr(figures.attributes[name], KINDS[kind], leak)


def findings_on(
    options: Options,
    source: Source,
    audited: Source,
    variants: dict[Hidden, Variant],
    progress: Progress,
    *,
    context: Context | None = None,
    alone: Sequence[Results] = (),
    more_warnings: Callable[[Results], Iterable[str]] = lambda results: (),
) -> Findings:
    with evaluating(audited, options, context=context) as evaluation:
        evaluation.order_base(audited.attributes)
        evaluation.order(variants)
        results = evaluation.measure(progress, OUTSIDE, source.attributes)
    _take_wider_leaks(results.variants[BASE], alone)
    results.warnings = list(source.notes)
    if audited.n_users < source.n_users:
        results.warnings.append(
            f"The audit is of a sample of {audited.n_users:,} of the {source.n_users:,} users. An attacker with more "
            "labels may learn more; see --audit_users."
        )
    results.warnings += warnings_about(results, evaluation.needs_label)
    results.warnings += more_warnings(results)
    results.not_tested = not_tested(results, options)
    details = Details(audited, {hidden: evaluation.shown(hidden) for hidden in results.variants})
    return Findings(results=results, page=run_page(results, details, options.for_files()))
