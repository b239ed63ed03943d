"""The audit of another system, before a fix or after it. Its results and its page are those of a run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recbole_fairness.audit.cautions import not_tested, warnings_about
from recbole_fairness.audit.results import KINDS, Results, VariantFigures
from recbole_fairness.data.by_id import hashes_of
from recbole_fairness.data.groups import ENOUGH_TO_JUDGE, UNKNOWN
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.population import Population, sample_rows
from recbole_fairness.errors import without_examples
from recbole_fairness.fix.decision import as_a_fix
from recbole_fairness.fix.evaluation import Context, Evaluation
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.variants import Variant
from recbole_fairness.progress import Progress


def audited_part(options: Options, base: Recommender) -> Recommender:
    """A sample that keeps its users from night to night. Users of small groups are added until each can be judged."""
    population = base.population
    if population.n_users <= options.audit_users:
        return base
    rows = np.sort(hashes_of(pd.Index(population.user_ids)).argsort()[: options.audit_users])
    for attribute in population.attributes.values():
        codes = attribute.codes.numpy()
        for group in np.unique(codes[codes != UNKNOWN]):
            lacking = ENOUGH_TO_JUDGE - int((codes[rows] == group).sum())
            if lacking > 0:
                others = np.setdiff1d(np.flatnonzero(codes == group), rows)
                rows = np.union1d(rows, others[sample_rows(len(others), lacking)])
    return base.sample(rows)


def _take_wider_leaks(figures: VariantFigures, alone: Sequence[Results]) -> None:
    for results in alone:
        for name, own in results.variants[BASE].attributes.items():
            for kind, leak in own.by_kind().items():
                setattr(figures.attributes[name], KINDS[kind], leak)


def audit_variants(
    options: Options,
    everyone: Population,
    audited: Recommender,
    variants: dict[Hidden, Variant],
    progress: Progress,
    *,
    context: Context | None = None,
    alone: Sequence[Results] = (),
) -> Results:
    of_all_attributes = options.model_copy(update={"attribute": list(everyone.attributes)})
    evaluation = Evaluation.of(of_all_attributes, audited, variants, context or Context())
    results = evaluation.results(progress, groups=everyone.attributes)
    _take_wider_leaks(results.variants[BASE], alone)
    for hidden, variant in variants.items():
        results.protocol.fix = variant.served.chain.named_today()
        results.variants[hidden].concerns = as_a_fix(variant.served.chain, results.variants[hidden].concerns)
    # A fix must name no user, so a warning's examples are only shown.
    results.warnings = [without_examples(warning) for warning in everyone.warnings]
    if (count := audited.population.n_users) < everyone.n_users:
        results.warnings.append(
            f"The audit is of a sample of {count:,} of the {everyone.n_users:,} users. An attacker with more "
            "labels may learn more; see --audit_users."
        )
    results.warnings += warnings_about(results, evaluation.needs_label)
    results.not_tested = not_tested(results, options)
    return results
