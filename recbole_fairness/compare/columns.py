"""What a grid's tables can show of a row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from statistics import fmean, stdev

from recbole_fairness.audit.refusals import refusals_of
from recbole_fairness.audit.results import KINDS, AttributeFigures, Leak, Reading, Situation, VariantFigures
from recbole_fairness.compare.file import GridFile
from recbole_fairness.compare.statistics import Row, leaves
from recbole_fairness.errors import UserError
from recbole_fairness.report.summary import NOT_MEASURED

NDCG, CHANGE = "NDCG@10", "change"
AT_CHANCE, ALIKE, WORSE = "*", "†", "▲"


@dataclass(frozen=True)
class Entry:
    """One figure of one seed."""

    value: float
    interval: list[float] | None = None
    at_chance: bool | None = None
    is_worse: bool | None = None


class Form(Enum):
    """How a mean is written."""

    QUALITY = ".4f"
    SCORE = ".3f"
    CHANGE = "+.1%"
    SHARE = ".1%"
    SECONDS = ".1f"


Read = Callable[[Row, str], Iterable[Entry | None]]
"""From a row and an attribute to an entry for each seed."""


@dataclass(frozen=True, kw_only=True)
class Column:
    name: str
    read: Read
    form: Form = Form.SCORE
    note: str = ""
    is_leak: bool = False
    is_in_use: bool = False
    is_on_request: bool = False

    def entries(self, row: Row, attribute: str) -> list[Entry]:
        return [entry for entry in self.read(row, attribute) if entry is not None]

    def values(self, row: Row, attribute: str) -> list[float]:
        return [entry.value for entry in self.entries(row, attribute)]

    def text(self, row: Row, attribute: str) -> str:
        entries = self.entries(row, attribute)
        if not entries:
            return "" if self.form in (Form.CHANGE, Form.SECONDS) else NOT_MEASURED
        values = [entry.value for entry in entries]
        text = format(fmean(values), self.form.value)
        if len(values) > 1 and self.form in (Form.QUALITY, Form.SCORE):
            text += f" ± {stdev(values):{self.form.value}}"
        if all(entry.at_chance for entry in entries):
            text += AT_CHANCE
        if any(entry.is_worse for entry in entries):
            text += WORSE
        return text


def _of_variant(pick: Callable[[VariantFigures], float | None]) -> Read:
    return lambda row, attribute: map(Entry, row.values(pick))


def _of_attribute(pick: Callable[[AttributeFigures], float | None]) -> Read:
    return lambda row, attribute: map(Entry, row.values(lambda figures: pick(figures.attributes[attribute])))


def _at(path: str) -> Read:
    """Any figure of `results.json`, by its dotted path below an attribute or a variant."""

    def read(row: Row, attribute: str) -> Iterable[Entry]:
        for figures in (results.variants[row.variant] for results in row.results):
            found = dict(leaves(figures.as_json() | figures.attributes[attribute].as_json()))
            yield from [Entry(found[path])] if path in found else []

    return read


def is_path(name: str) -> bool:
    return "." in name and name.partition(".")[0] in AttributeFigures.model_fields | VariantFigures.model_fields


def _leaks(row: Row, attribute: str, kind: str) -> list[Leak]:
    found = (results.variants[row.variant].attributes[attribute].by_kind().get(kind) for results in row.results)
    return [leak for leak in found if leak]


def _headline(kind: str) -> Read:
    return lambda row, attribute: (
        Entry(leak.bacc, leak.ci, leak.at_chance, leak.worse_than_base) for leak in _leaks(row, attribute, kind)
    )


def _in_use(kind: str, situation: Situation) -> Read:
    def readings(row: Row, attribute: str) -> list[Reading]:
        found = (leak.readings().get(situation) for leak in _leaks(row, attribute, kind))
        return [reading for reading in found if reading]

    def read(row: Row, attribute: str) -> list[Entry]:
        if found := readings(row, attribute):
            return [Entry(one.bacc, at_chance=one.at_chance, is_worse=one.worse_than_base) for one in found]
        # A base is attacked in use only beside a debiaser, and its figure stands with that one's.
        beside = (
            readings(debiased, attribute) for debiased in row.debiased if attribute in debiased.variant.attributes
        )
        return [Entry(one.base_bacc) for one in next(filter(None, beside), []) if one.base_bacc is not None]

    return read


def _change(row: Row, attribute: str) -> Iterable[Entry]:
    if row.reference is not None:
        pairs = zip(
            *(own.values(lambda figures: figures.ranking["ndcg@10"]) for own in (row, row.reference)), strict=False
        )
        yield from (Entry(own / other - 1) for own, other in pairs if row is not row.reference and other)
        return
    for results in row.results:
        cost = results.variants[row.variant].cost
        if cost and cost.relative is not None and cost.relative_ci:
            yield Entry(-cost.relative, [-end for end in reversed(cost.relative_ci)])


def refusals(row: Row) -> list[str]:
    """Why the row's output may not leave, with the first seed that has a reason."""
    of_seeds = (refusals_of(results.variants[row.variant].concerns, KINDS) for results in row.results)
    return next(filter(None, of_seeds), [])


def _seconds(row: Row, attribute: str) -> Iterable[Entry]:
    times = (results.processor_seconds.get(row.variant) for results in row.results)
    return [Entry(seconds) for seconds in times if seconds is not None]


_NEW = "New users: whom the fit never saw. Each half of the users is served by a fit on the other half."
_KNOWN = "20 items: the attacker also knows that many of the user's items."
_IN_USE = {
    "vectors, 20 items": ("vectors", Situation.MANY_ITEMS, _KNOWN),
    "vectors, 2 fits": ("vectors", Situation.TWO_RELEASES, "2 fits: the attacker also has a second fit's output."),
    "lists, 20 items": ("lists", Situation.MANY_ITEMS, _KNOWN),
    "top 50": ("lists", Situation.DEEP_LIST, "Top 50: the attacker reads the list down to rank 50."),
}
_BUILT_IN = (
    Column(name=NDCG, read=_of_variant(lambda figures: figures.ranking["ndcg@10"]), form=Form.QUALITY),
    Column(name=CHANGE, read=_change, form=Form.CHANGE),
    Column(
        name="probe accuracy",
        read=_of_attribute(lambda figures: figures.paper_probe.acc if figures.paper_probe else None),
        note="Probe accuracy: the plain share of users that the published probe gets right.",
        is_on_request=True,
    ),
    Column(
        name="probe",
        read=_of_attribute(lambda figures: figures.paper_probe.bacc if figures.paper_probe else None),
        is_leak=True,
    ),
    Column(name="vectors", read=_headline("vectors"), is_leak=True),
    Column(name="vectors, new users", read=_in_use("vectors", Situation.NEW_USERS), note=_NEW, is_leak=True),
    Column(name="lists", read=_headline("lists"), is_leak=True),
    Column(name="lists, new users", read=_in_use("lists", Situation.NEW_USERS), note=_NEW, is_leak=True),
    Column(name="both", read=_headline("both"), is_leak=True),
    *(
        Column(name=name, read=_in_use(kind, situation), note=note, is_leak=True, is_in_use=True)
        for name, (kind, situation, note) in _IN_USE.items()
    ),
    Column(
        name="direct use",
        read=_of_attribute(lambda figures: figures.direct_use.changed_share if figures.direct_use else None),
        form=Form.SHARE,
        note="Direct use: the share of a top ten that changes when only the user's attribute is changed.",
    ),
    Column(name="AUC", read=_at("vector_leakage.auc"), note="AUC: of the strongest attacker on the vectors."),
    Column(
        name="r2", read=_at("vector_leakage.regression.r2"), note="r2: of a continuous attribute, from the vectors."
    ),
    Column(name="MGD", read=_of_attribute(lambda figures: figures.exposure.mgd if figures.exposure else None)),
    Column(
        name="MMF",
        read=_of_variant(lambda figures: next((items.mmf for items in figures.item_groups.values()), None)),
        note="MMF: the share of the exposure that the worse-off half of the item groups gets.",
    ),
    Column(
        name="seconds",
        read=_seconds,
        form=Form.SECONDS,
        note="Seconds: of processor time, to fit the debiaser once or, in a row without one, to train the model.",
    ),
)


def columns_with(measures: Iterable[str], file: GridFile) -> dict[str, Column]:
    """All columns by name, with those of the user's own measures, and of RecBole's metrics such as `Recall@20`."""

    def of_metric(name: str) -> Column:
        return Column(name=name, read=_of_variant(lambda figures: figures.ranking.get(name.lower())), form=Form.QUALITY)

    def of_measure(name: str) -> Column:
        return Column(name=name, read=_of_attribute(lambda figures: figures.measures.get(name)))

    columns = {column.name: column for column in _BUILT_IN}
    for name in measures:
        if name in columns:
            raise UserError(f"The measure '{name}' has the name of a built-in column. Register it under another.")
    columns |= {name: Column(name=name, read=_at(name)) for name in file.chosen if is_path(name)}
    return {name: of_metric(name) for name in file.metrics} | columns | {name: of_measure(name) for name in measures}
