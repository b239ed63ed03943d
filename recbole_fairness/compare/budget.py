"""Choosing the cell that leaks least within a loss of NDCG, without looking at what is reported."""

import os
import shlex
from collections.abc import Iterator, Sequence
from statistics import fmean

from pydantic import Field

from recbole_fairness.audit.results import VariantFigures
from recbole_fairness.compare.columns import refusals
from recbole_fairness.compare.statistics import Row
from recbole_fairness.compare.trial import CHOOSING, REPORTING
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.run.folder import CONFIG
from recbole_fairness.settings import Record


class Choice(Record):
    dataset: str
    hides: Hidden
    max_loss: float
    leakage: str
    cell: dict[str, str] | None = None

    def describe(self) -> str:
        return f"{self._aim()}: no cell has both a validation figure and this kind of leakage."

    def _aim(self) -> str:
        return f"To hide {self.hides} on {self.dataset} within {self.max_loss:.1%} of NDCG"


class Winner(Choice):
    name: str
    variant: Hidden
    validation_loss: float
    ndcg: float = Field(serialization_alias="test_ndcg@10")
    best_ndcg: float = Field(serialization_alias="best_base_test_ndcg@10")
    test_leak_above_chance: float | None
    commands: list[str]

    def describe(self) -> str:
        name = self.name or "the grid's only setting"
        if self.variant == BASE:
            name = f"no safe debiaser within the budget leaks less than a base model ({self.name or 'the only one'})"
        return (
            f"{self._aim()}: {name}. Validation NDCG@10 changes by {-self.validation_loss:+z.1%}. On test, it is "
            f"{self.ndcg:.4f} (best base: {self.best_ndcg:.4f}). Its leaks stand in its row. "
            f"Reproduce it with: {self.commands[0]}"
        )


def leak_above_chance(figures: VariantFigures, attributes: Sequence[str], leakage: str, half: int) -> float | None:
    """Balanced accuracy above chance on one half of the users: the worst over the attributes."""
    kinds = ("vectors", "lists") if leakage == "worst" else (leakage,)
    found = [own.by_kind().items() for name, own in figures.attributes.items() if name in attributes]
    return max((leak.halves[half] - leak.chance for own in found for kind, leak in own if kind in kinds), default=None)


def _leak(row: Row, hidden: Hidden, leakage: str, half: int) -> float | None:
    values = row.values(lambda figures: leak_above_chance(figures, hidden.attributes, leakage, half))
    return fmean(values) if values else None


def _ndcg(row: Row, part: str) -> float:
    return fmean(row.values(lambda measures: (getattr(measures, part) or {}).get("ndcg@10")) or [0.0])


def choose(rows: Sequence[Row], max_loss: float, leakage: str) -> Iterator[Choice]:
    """One choice for each data set and hidden attribute.

    The loss is that of validation NDCG@10 against the data set's best base model. Leakage has no
    validation items, so it is compared on one half of the users and reported on the other. A row whose
    output may not leave cannot win.
    """
    for dataset, hides in dict.fromkeys((row.dataset, row.variant) for row in rows if row.variant != BASE):
        own, aim = (
            [row for row in rows if row.dataset == dataset],
            Choice(dataset=dataset, hides=hides, max_loss=max_loss, leakage=leakage),
        )
        best = max((row for row in own if row.variant == BASE), key=lambda row: _ndcg(row, "validation"))
        least = (1 - max_loss) * _ndcg(best, "validation")
        rivals = [row for row in own if row.variant in (hides, BASE) and not refusals(row)]
        leaks = [(_leak(row, hides, leakage, CHOOSING), row) for row in rivals]
        within = [(leak, row) for leak, row in leaks if leak is not None and _ndcg(row, "validation") >= least > 0]
        if not within:
            yield aim
            continue
        _, row = min(within, key=lambda pair: (pair[0], pair[1].variant != BASE))
        files = [shlex.quote(os.path.relpath(folder / CONFIG)) for folder in row.folders]
        yield Winner(
            **aim.model_dump(exclude={"cell"}),
            cell=row.swept,
            name=row.name,
            variant=row.variant,
            validation_loss=1 - _ndcg(row, "validation") / _ndcg(best, "validation"),
            ndcg=_ndcg(row, "ranking"),
            best_ndcg=_ndcg(best, "ranking"),
            test_leak_above_chance=_leak(row, hides, leakage, REPORTING),
            commands=[
                f"recbole-fair --config_files {file}" + " --debias=none" * (row.variant == BASE) for file in files
            ],
        )
