"""The audit of another system's files, beside the same users without protection and earlier releases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.audit.cautions import not_tested, warnings_about
from recbole_fairness.audit.observations import Release, ServedOutputs
from recbole_fairness.audit.pool import AttackPool
from recbole_fairness.audit.results import KINDS, Results, VariantFigures
from recbole_fairness.data.by_id import Gap, Ranked, Vectors, hashes_of
from recbole_fairness.data.groups import ENOUGH_TO_JUDGE, UNKNOWN
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.population import Population, sample_rows
from recbole_fairness.errors import UserError, without_examples
from recbole_fairness.fix.decision import as_a_fix
from recbole_fairness.fix.evaluation import Context, Evaluation
from recbole_fairness.fix.fitting import Variant
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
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
    with AttackPool(audited.population.n_users) as pool:
        results = evaluation.results(pool, progress, groups=everyone.attributes)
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


@dataclass(frozen=True, kw_only=True)
class OtherFiles:
    base: Mapping[str, Vectors | Ranked]
    """Both are by the file's name."""
    earlier: Mapping[str, Vectors | Ranked]

    def context(self, ids: pd.Index, where: str, list_length: int, notes: list[str]) -> Context:
        """With a row for each of `ids`, the users that are audited."""
        for name, rows in self.base.items():
            lacking = Gap.of(ids, rows.ids, "users", where, name)
            if len(lacking.missing):
                raise UserError(lacking.said("The base must have every user who is audited."))
            if isinstance(rows, Ranked) and rows.items.shape[1] < list_length:
                raise UserError(
                    f"The lists of {name} have {rows.items.shape[1]} items, and those audited {list_length}. "
                    "Give longer ones, or lower --list_length."
                )
        releases = []
        for name, rows in self.earlier.items():
            lacking = Gap.of(ids, rows.ids, "users", where, name)
            notes += lacking.checked("They are left out of the attack on several releases.")
            present = torch.from_numpy(ids.isin(rows.ids))
            releases.append(Release(shown=_shown([rows], ids).cut(list_length), present=present))
        return Context(base=_shown(list(self.base.values()), ids), releases=tuple(releases))


def _shown(files: Sequence[Vectors | Ranked], ids: pd.Index) -> ServedOutputs:
    """A user whom a file lacks gets another's row, and must be left out of the attack."""
    vectors: Tensor | None = None
    lists: Tensor | None = None
    for rows in files:
        places = torch.from_numpy(rows.ids.get_indexer(ids))
        if isinstance(rows, Vectors):
            vectors = rows.values[places]
        else:
            lists = rows.items[places]
    return ServedOutputs(vectors, lists)
