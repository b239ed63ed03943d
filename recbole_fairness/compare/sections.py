"""The rows that are compared with each other, and the tests between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from recbole_fairness.audit.statistics import LEVEL
from recbole_fairness.compare.columns import ALIKE, NDCG, Column
from recbole_fairness.compare.contrasts import TESTED, Contrasts, contrasts
from recbole_fairness.compare.statistics import Row
from recbole_fairness.data.hidden import BASE
from recbole_fairness.errors import UserError


@dataclass(frozen=True)
class Section:
    """For one data set, split and attribute: the bases that were audited for it, and the rows that hide it."""

    attribute: str
    rows: list[Row]
    columns: Mapping[str, Column]

    @classmethod
    def all_of(cls, rows: Sequence[Row], columns: Mapping[str, Column]) -> list["Section"]:
        hidden = [(row.dataset, name) for row in rows if row.variant != BASE for name in row.variant.attributes]
        audited = [(row.dataset, name) for row in rows for name in row.results[0].attributes]

        def belongs(row: Row, dataset: str, name: str) -> bool:
            is_about_it = name in row.results[0].attributes and name in (row.hides.split("+") if row.hides else [name])
            return row.dataset == dataset and is_about_it

        return [
            cls(name, [row for row in rows if belongs(row, dataset, name)], columns)
            for dataset, name in dict.fromkeys(hidden or audited)
        ]

    @property
    def chance(self) -> float:
        return self.rows[0].results[0].attributes[self.attribute].chance

    @property
    def title(self) -> str:
        return f"{self.attribute} on {self.rows[0].dataset} (chance {self.chance:.3f})"

    @cached_property
    def keys(self) -> list[str]:
        """The swept settings that are worth a column."""
        values = {key: {row.swept[key] for row in self.rows} - {""} for key in self.rows[0].swept}
        in_title = ("attribute", "dataset")
        return [key for key, found in values.items() if len(found) > 1 or (found and key not in in_title)]

    @cached_property
    def by_model(self) -> dict[str, list[Row]]:
        models = dict.fromkeys(row.model for row in self.rows)
        return {model: [row for row in self.rows if row.model == model] for model in models}

    def values(self, row: Row, column: str) -> list[float]:
        return self.columns[column].values(row, self.attribute)

    def has(self, column: str) -> bool:
        return any(self.values(row, column) for row in self.rows)

    @cached_property
    def best(self) -> dict[str, dict[str, Row]]:
        """For each model that has several rows, the best one in each column that can be tested."""
        found: dict[str, dict[str, Row]] = {model: {} for model in self.by_model}
        for model, rows in self.by_model.items():
            for column in TESTED:
                means = {row: fmean(values) for row in rows if (values := self.values(row, column))}
                choose = max if column == NDCG else min
                found[model] |= {column: choose(means, key=means.__getitem__)} if len(means) > 1 else {}
        return found

    @cached_property
    def against_best(self) -> Contrasts:
        found: Contrasts = {}
        for model, rows in self.by_model.items():
            found |= contrasts(rows, self.best[model], self.attribute)
        return found

    def is_best(self, row: Row, column: str) -> bool:
        return self.best[row.model].get(column) is row

    def text(self, row: Row, column: str) -> str:
        contrast = self.against_best.get((row, column))
        p_value = contrast.p_value if contrast else 0
        if contrast and column == NDCG and contrast.reference.variant == BASE and row.p_value is not None:
            p_value = min(p_value, row.p_value)  # so that no row is both like the best, and clearly below its base
        is_alike = self.is_best(row, column) or p_value >= LEVEL
        return self.columns[column].text(row, self.attribute) + (ALIKE if is_alike else "")

    def against(self, wanted: Mapping[str, str]) -> Contrasts:
        """Each row less the one of its model with the `wanted` values or, if only one row has those, less that one."""
        references = {model: row for model, rows in self.by_model.items() if (row := self._only(rows, wanted))}
        found: Contrasts = {}
        for model, reference in references.items():
            rows = self.rows if len(references) == 1 else self.by_model[model]
            found |= contrasts(rows, dict.fromkeys(TESTED, reference), self.attribute)
        return found

    def _only(self, rows: Sequence[Row], wanted: Mapping[str, str]) -> Row | None:
        found = [row for row in rows if wanted.items() <= row.swept.items()]
        found = [row for row in found if row.variant.attributes == [self.attribute]] or found
        found = [row for row in found if not row.dial] or found
        if len(found) > 1:
            raise UserError(f"--against fits several rows, such as {found[0].name} and {found[1].name}.")
        return found[0] if found else None
