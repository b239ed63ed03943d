"""A grid's cells as rows: the same settings over all their seeds, tested against the base."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests

from recbole_fairness.audit.results import Results, VariantFigures
from recbole_fairness.compare.cells import Cell, name_of, sweeps_protocol
from recbole_fairness.compare.file import DIAL, SEEDS, value_text
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.methods.registry import all_settings
from recbole_fairness.run.folder import PER_USER, RunFolder


@dataclass(eq=False)
class Row:
    swept: dict[str, str]
    variant: Hidden
    folders: list[Path]
    results: list[Results]
    p_value: float | None = None
    reference: "Row | None" = None
    """The base that the grid names, if it names one."""
    debiased: list["Row"] = field(default_factory=list)
    """For a base: the rows that were made from it."""

    def values(self, pick: Callable[[VariantFigures], float | None]) -> list[float]:
        """One figure of this row's variant, for each seed that has it."""
        found = (pick(result.variants[self.variant]) for result in self.results)
        return [value for value in found if value is not None]

    def users_of(self, variant: Hidden) -> pd.DataFrame:
        """By user: their groups, and their figures as means over the seeds."""
        tables = (pd.read_csv(path / PER_USER, dtype=str, keep_default_na=False) for path in self.folders)
        rows = pd.concat(tables).query("variant == @variant").drop(columns="variant").set_index("user_id")
        groups = rows.filter(regex="^group_")
        figures = rows.drop(columns=groups.columns).apply(pd.to_numeric)
        return figures.groupby(level=0).mean().join(groups.groupby(level=0).first())

    @cached_property
    def per_user(self) -> pd.DataFrame:
        return self.users_of(self.variant)

    @property
    def dataset(self) -> str:
        """With its protocol, where a grid sweeps that: rows of different ones are never ranked together."""
        name, split = self.results[0].dataset.name, self.results[0].protocol.split
        return f"{name} ({split})" if sweeps_protocol(self.swept) else name

    @property
    def model(self) -> str:
        return self.results[0].protocol.model

    @property
    def hides(self) -> str:
        """By its debiasers or, in a base, by the model's own training. Empty, if nothing."""
        protocol = self.results[0].protocol
        return self.variant if self.variant != BASE and protocol.hides else "+".join(protocol.hidden_by_model)

    @property
    def dial(self) -> str:
        return self.swept.get(DIAL, "")

    @property
    def name(self) -> str:
        return name_of(self.swept)


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, float]]:
    """Every number in a nested result, under its dotted path."""
    if isinstance(value, dict | list):
        for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(entry, f"{name}.{key}" if name else str(key))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield name, value


def long_table(cells: Sequence[Cell], swept: Sequence[str]) -> pd.DataFrame:
    records = []
    for cell in cells:
        for variant, measures in results_of(cell).as_json()["variants"].items():
            others = {key: measures[key] for key in ("validation", "held_out", "cost", "item_groups")}
            for part in (measures["ranking"], others, measures["attributes"]):
                records += [[*cell.swept.values(), variant, measure, value, ""] for measure, value in leaves(part)]
        for number, warning in enumerate(results_of(cell).warnings):
            records.append([*cell.swept.values(), BASE, f"warning.{number}", 1, warning])
    return pd.DataFrame(records, columns=[*swept, "variant", "measure", "value", "text"])


def results_of(cell: Cell) -> Results:
    assert cell.job is not None
    return RunFolder(Path(cell.job.path)).results()


def make_rows(cells: Sequence[Cell], base: Mapping[str, Any] | None = None) -> list[Row]:
    """Rows with the same figures from the same runs or models, such as a shared base, are merged."""
    by_setting: dict[tuple[object, ...], Row] = {}
    for cell in cells:
        assert cell.job is not None
        results, swept = results_of(cell), {key: value for key, value in cell.swept.items() if key not in SEEDS}
        for variant in results.variants:
            row = by_setting.setdefault((variant, *swept.values()), Row(swept, variant, [], []))
            row.folders.append(Path(cell.job.path))
            row.results.append(results)
    rows = _merged(by_setting)
    for row in rows if base else ():
        row.reference = _named_base(row, rows, base or {})
    tested = [row for row in rows if (row is not row.reference if row.reference else row.variant != BASE)]
    for row, p_value in zip(tested, holm([paired_p_value(row) for row in tested]), strict=True):
        row.p_value = p_value
    return rows


def _named_base(row: Row, rows: Sequence[Row], wanted: Mapping[str, Any]) -> Row | None:
    """Of the same data. Of several that fit, the one that shares most of the row's own swept values."""
    texts = {key: value_text(value) for key, value in wanted.items()}
    bases = [own for own in rows if own.variant == BASE and own.dataset == row.dataset]
    fitting = [own for own in bases if texts.items() <= own.swept.items()]
    return max(fitting, key=lambda own: len(own.swept.items() & row.swept.items()), default=None)


def _merged(by_setting: Mapping[tuple[object, ...], Row]) -> list[Row]:
    merged: dict[str, Row] = {}
    bases: dict[tuple[object, ...], Row] = {}
    for (variant, *setting), row in by_setting.items():
        of_base = [[results.protocol.model, results.variants[BASE]] for results in row.results]
        first = merged.setdefault(repr([variant, of_base if variant == BASE else row.folders]), row)
        first.swept = {key: value if row.swept[key] == value else "" for key, value in first.swept.items()}
        if variant == BASE:
            bases[tuple(setting)] = first
        else:
            bases[tuple(setting)].debiased.append(row)
    for base in set(bases.values()):
        of_training = {"label_share"} if base.hides else set()
        blank = dict.fromkeys(all_settings() - of_training, "") | {"debias": "none"}
        base.swept = {key: blank.get(key, value) for key, value in base.swept.items()}
    return list(merged.values())


def paired_p_value(row: Row) -> float:
    """A two-sided t-test over users, of each user's change in NDCG@10, averaged over the seeds."""
    base = row.reference.per_user if row.reference else row.users_of(BASE)
    change = (row.per_user["ndcg@10"] - base["ndcg@10"]).dropna()
    return float(stats.ttest_1samp(change, 0).pvalue) if change.nunique() > 1 else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    return list(multipletests(p_values, method="holm")[1]) if p_values else []
