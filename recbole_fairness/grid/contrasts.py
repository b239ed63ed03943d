"""Whether two rows of a table differ: tests that are paired over the users."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy import stats

from recbole_fairness.audit.uncertainty import Difference
from recbole_fairness.grid.statistics import Row, holm

NDCG = "NDCG@10"
MEASURES = (NDCG, "vectors", "lists", "both")


@dataclass(frozen=True)
class Contrast:
    difference: float
    p_value: float


def _paired(first: Row, second: Row, attribute: str, measure: str) -> Contrast | None:
    """Each user's figure is first averaged over the seeds."""
    column = "ndcg@10" if measure == NDCG else f"guessed_{attribute}_from_{measure}"
    if column not in first.per_user or column not in second.per_user:
        return None
    change = (first.per_user[column] - second.per_user[column]).dropna()
    if change.nunique() < 2:
        return Contrast(float(change.mean()), 1.0) if len(change) else None
    if measure == NDCG:
        return Contrast(float(change.mean()), float(stats.ttest_1samp(change, 0).pvalue))
    groups = first.per_user[f"group_{attribute}"][change.index]
    difference = Difference.of(change.to_numpy(float), groups.to_numpy(str))
    return Contrast(difference.value, difference.p_value)


def contrasts(rows: Sequence[Row], references: dict[str, int], attribute: str) -> dict[tuple[int, str], Contrast]:
    """Every row against each measure's reference row, Holm-corrected over them all."""
    found = {
        (number, measure): contrast
        for measure, reference in references.items()
        for number, row in enumerate(rows)
        if number != reference and (contrast := _paired(row, rows[reference], attribute, measure))
    }
    corrected = holm([contrast.p_value for contrast in found.values()])
    return {key: Contrast(own.difference, p) for (key, own), p in zip(found.items(), corrected, strict=True)}
