"""The audit of another system, before a fix or after it. Its results and its page are those of a run."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from recbole_fairness.audit.results import (
    KINDS,
    OUTSIDE,
    Concern,
    OptIn,
    Results,
    VariantFigures,
)
from recbole_fairness.data.by_id import hashes_of
from recbole_fairness.data.groups import ENOUGH_TO_JUDGE, UNKNOWN
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.source import Source, sample_rows
from recbole_fairness.errors import without_examples
from recbole_fairness.fix.fitted import Findings
from recbole_fairness.fix.measuring import Context, evaluating
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.variants import Variant
from recbole_fairness.progress import Progress
from recbole_fairness.report.advice import not_tested
from recbole_fairness.report.cautions import warnings_about
from recbole_fairness.report.details import Details
from recbole_fairness.report.run_page import run_page


def audited_part(options: Options, source: Source) -> Source:
    """A sample that keeps its users from night to night. Users of small groups are added until each can be judged."""
    if source.n_users <= options.audit_users:
        return source
    rows = np.sort(hashes_of(pd.Index(source.user_ids)).argsort()[: options.audit_users])
    for attribute in source.attributes.values():
        codes = attribute.codes.numpy()
        for group in np.unique(codes[codes != UNKNOWN]):
            lacking = ENOUGH_TO_JUDGE - int((codes[rows] == group).sum())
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
    opt_in: OptIn | None = None,
    more_concerns: Callable[[VariantFigures], Iterable[Concern]] = lambda figures: (),
) -> Findings:
    with evaluating(audited, options, context=context) as evaluation:
        evaluation.order_base(audited.attributes)
        evaluation.order(variants)
        results = evaluation.measure(progress, OUTSIDE, source.attributes)
    results.opt_in = opt_in
    _take_wider_leaks(results.variants[BASE], alone)
    for hidden, variant in variants.items():
        results.protocol.fix = variant.served.chain.named_today()
        results.variants[hidden].concerns += more_concerns(results.variants[hidden])
    # A fix must name no user, so a note's examples are only shown.
    results.warnings = [without_examples(note) for note in source.notes]
    if audited.n_users < source.n_users:
        results.warnings.append(
            f"The audit is of a sample of {audited.n_users:,} of the {source.n_users:,} users. An attacker with more "
            "labels may learn more; see --audit_users."
        )
    results.warnings += warnings_about(results, evaluation.needs_label)
    results.not_tested = not_tested(results, options)
    details = Details(evaluation.source, {hidden: evaluation.shown(hidden) for hidden in results.variants})
    return Findings(results=results, page=run_page(results, details, options.for_files()))
