"""Whether two rows of a table differ: tests that are paired over the users."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from scipy import stats

from recbole_fairness.audit.statistics import LEVEL, Difference, critical_value
from recbole_fairness.compare.columns import NDCG
from recbole_fairness.compare.statistics import Row, holm

TESTED = (NDCG, "vectors", "lists", "both")
"""The columns for which a run keeps each user's figure."""


@dataclass(frozen=True, kw_only=True)
class Contrast:
    reference: Row
    difference: float
    margin: float
    """Half the width of the difference's 95% interval, which is not corrected for the number of tests."""
    p_value: float


Contrasts = dict[tuple[Row, str], Contrast]
"""By row and column."""


def _paired(row: Row, reference: Row, attribute: str, column: str) -> Contrast | None:
    """Each user's figure is first averaged over the seeds."""
    key = "ndcg@10" if column == NDCG else f"guessed_{attribute}_from_{column}"
    if key not in row.per_user or key not in reference.per_user:
        return None
    change = (row.per_user[key] - reference.per_user[key]).dropna()
    if not len(change):
        return None
    if change.nunique() < 2:
        return Contrast(reference=reference, difference=float(change.mean()), margin=0, p_value=1)
    if column == NDCG:
        test, mean = stats.ttest_1samp(change, 0), float(change.mean())
        margin = float(test.confidence_interval(1 - LEVEL).high) - mean
        return Contrast(reference=reference, difference=mean, margin=margin, p_value=float(test.pvalue))
    groups = row.per_user[f"group_{attribute}"][change.index]
    found = Difference.of(change.to_numpy(float), groups.to_numpy(str))
    margin = critical_value(LEVEL / 2) * found.error
    return Contrast(reference=reference, difference=found.value, margin=margin, p_value=found.p_value)


def contrasts(rows: Sequence[Row], references: Mapping[str, Row], attribute: str) -> Contrasts:
    """Every row against each column's reference row, Holm-corrected over them all."""
    found = {
        (row, column): contrast
        for column, reference in references.items()
        for row in rows
        if row is not reference and (contrast := _paired(row, reference, attribute, column))
    }
    corrected = holm([contrast.p_value for contrast in found.values()])
    return {key: replace(contrast, p_value=p) for (key, contrast), p in zip(found.items(), corrected, strict=True)}
