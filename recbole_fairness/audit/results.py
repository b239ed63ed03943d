"""The figures of `results.json`, typed. docs/audit.md says what each means."""

from enum import Enum, StrEnum
from typing import Self

from pydantic import Field, computed_field

from recbole_fairness.audit.machine import Machine
from recbole_fairness.data.groups import SMALLEST_GROUP, Attribute
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.population import DataSizes
from recbole_fairness.settings import Record

AUDIT_VERSION = 6
"""Raise this when a measure changes, so that neither stored attacks nor a grid's finished cells are reused.

Results of an earlier version must still be read, so a field that it lacks needs a default.
"""

RESULTS_FORMAT = 1

WIDEST_FLOOR = 0.08
"""Above chance. With two groups, it takes some 500 labels to bring the floor that low."""

KINDS = {"vectors": "vector_leakage", "lists": "list_leakage", "both": "joint_leakage"}
"""What an attacker may see, and the key of its figures."""
OUTPUTS = {"vectors": "the user vectors", "lists": "the lists", "both": "vectors and lists together"}


class Verdict(StrEnum):
    """From the best to the worst."""

    AT_CHANCE = "at_chance"
    REDUCED = "reduced"
    UNCHANGED = "unchanged"
    UNTESTED = "untested"
    WORSE = "worse"


class Situation(Enum):
    """Whom an attack is on, or what the attacker has beside the output."""

    PLAIN = "plain"
    NEW_USERS = "new users"
    NEWCOMERS = "newcomers"
    UNLABELLED = "unlabelled"
    NEXT_ITEM = "next item"
    FEW_ITEMS = "5"
    MANY_ITEMS = "20"
    DEEP_LIST = "deep list"
    TWO_RELEASES = "two releases"
    SCORES = "scores"

    @property
    def words(self) -> str:
        return _SITUATIONS[self]


_SITUATIONS = {
    Situation.PLAIN: "for the fit's users",
    Situation.NEW_USERS: "for other users",
    Situation.NEWCOMERS: "for newcomers",
    Situation.UNLABELLED: "for users without a label",
    Situation.NEXT_ITEM: "after one more item",
    Situation.FEW_ITEMS: "with 5 known items",
    Situation.MANY_ITEMS: "with 20 known items",
    Situation.DEEP_LIST: "further down the list",
    Situation.TWO_RELEASES: "with another release",
    Situation.SCORES: "from the scores",
}


class Guesses(Record):
    bacc: float
    ci: list[float]
    auc: float
    halves: list[float]
    inverted: bool = False


def can_tell(floor: float, chance: float) -> bool:
    """Whether an attack with this floor had labels enough to find a leak that matters."""
    return floor - chance <= WIDEST_FLOOR


class Reading(Record):
    bacc: float
    base_bacc: float | None
    floor: float | None
    at_chance: bool | None
    worse_than_base: bool | None = None
    ci: list[float] | None = None
    base_floor: float | None = None
    has_fallen: bool | None = None
    """Whether it lies clearly below the same attack on the base."""

    @property
    def base_leaks(self) -> bool:
        return self.base_bacc is not None and self.base_bacc > (self.base_floor or self.floor or 0)

    def can_tell(self, chance: float) -> bool:
        return self.floor is not None and can_tell(self.floor, chance)

    def limit(self, chance: float) -> float:
        """Half way from the base's leak to chance."""
        return (chance + (self.base_bacc or chance)) / 2


class KnownItems(Reading):
    alone_bacc: float


class DeepList(Reading):
    k: int


class InUse(Record):
    known_items: dict[str, KnownItems] | None
    deep_list: DeepList | None
    two_releases: Reading | None


class Slice(Record):
    name: str
    users: int
    bacc: float
    floor: float

    @property
    def is_exposed(self) -> bool:
        return self.bacc > self.floor


class FewLabels(Record):
    share: float
    bacc: float
    auc: float
    base_bacc: float | None = None
    base_auc: float | None = None


class Explained(Record):
    r2: float
    plain_r2: float
    base_r2: float | None = None


class Leak(Guesses):
    attacker: str
    chance: float
    users: int
    by_attacker: dict[str, Guesses]
    held_out: bool = False
    base_bacc: float | None = None
    base_floor: float | None = None
    has_fallen: bool | None = None
    floor: float | None = None
    at_chance: bool | None = None
    few_labels: FewLabels | None = None
    new_users: Reading | None = None
    newcomers: Reading | None = None
    scores: Reading | None = None
    unlabelled: Reading | None = None
    next_item: Reading | None = None
    regression: Explained | None = None
    worse_than_base: bool | None = None
    verdict: Verdict | None = None
    tpr_at_1pct: float | None = None
    worst_slice: Slice | None = None
    in_use: InUse | None = None
    hits: str = Field("", exclude=True)
    """For each attacked user, packed: whether the strongest attacker was right."""

    @property
    def plain(self) -> Reading:
        return Reading(**self.model_dump(include=set(Reading.model_fields)))

    @property
    def for_everyone(self) -> list[Reading]:
        """For each set of users that is served."""
        return list(filter(None, [self.plain, self.new_users, self.newcomers, self.unlabelled, self.next_item]))

    def readings(self) -> dict[Situation, Reading]:
        """The headline, and every attack beside it that was run."""
        found: dict[Situation, Reading | None] = {
            Situation.PLAIN: self.plain,
            Situation.NEW_USERS: self.new_users,
            Situation.NEWCOMERS: self.newcomers,
            Situation.UNLABELLED: self.unlabelled,
            Situation.NEXT_ITEM: self.next_item,
            Situation.SCORES: self.scores,
        }
        if self.in_use:
            found |= {Situation(count): reading for count, reading in (self.in_use.known_items or {}).items()}
            found[Situation.DEEP_LIST] = self.in_use.deep_list
            found[Situation.TWO_RELEASES] = self.in_use.two_releases
        return {situation: reading for situation, reading in found.items() if reading}


class Leaks(Record):
    vector_leakage: Leak | None = None
    list_leakage: Leak | None = None
    joint_leakage: Leak | None = None

    def by_kind(self) -> dict[str, Leak]:
        """Those that were measured, by what the attacker sees."""
        return {kind: leak for kind, key in KINDS.items() if (leak := getattr(self, key))}


class GroupCost(Record):
    share: float
    ci: list[float]

    @property
    def margin(self) -> float:
        return self.ci[1] - self.share


class Probe(Record):
    bacc: float
    acc: float
    floor: float | None = None
    """What it reads on shuffled labels."""


class ExposureGaps(Record):
    mgd: float
    max_gap: float
    topk_max_gap: float


class DirectUse(Record):
    changed_share: float
    users: int
    """The size of the sample that it was measured on."""


class AttributeFigures(Leaks):
    direct_use: DirectUse | None = None
    paper_probe: Probe | None = None
    exposure: ExposureGaps | None = None
    unfairness: dict[str, float] | None = None
    ndcg_by_group: dict[str, float | None] = Field(default_factory=dict)
    ndcg_gap: float | None = None
    cost_by_group: dict[str, GroupCost | None] | None = None
    measures: dict[str, float | None] = Field(default_factory=dict)
    """The user's own."""


class Cost(Record):
    ndcg: float = Field(serialization_alias="ndcg@10", validation_alias="ndcg@10")
    ci: list[float]
    relative: float | None
    relative_ci: list[float] | None


class PathPoint(Record):
    """One protection that a fit attacked. The leak is of the attribute that lies furthest above its limit."""

    weight: float
    leak: float
    chance: float
    limit: float
    """Chance plus the target, or the floor where that is higher."""
    change: float
    """The share of the scores' variance that it changes."""
    loss: float | None
    """The share of NDCG@10 that it loses on the validation items, if there are any."""


class FitPath(Record):
    target: float
    max_loss: float | None
    points: list[PathPoint]
    chosen: int

    @property
    def end(self) -> PathPoint:
        return self.points[self.chosen]

    @property
    def is_over_budget(self) -> bool:
        """Whether it was the budget that stopped the fit."""
        return self.max_loss is not None and (self.points[-1].loss or 0) > self.max_loss


class Fit(Record, extra="allow"):
    """With whatever else the debiaser reported."""

    method: str
    hides: Hidden
    held_out_half: int | None
    path: FitPath | None = None
    seconds: float = Field(0, exclude=True)


class ItemFigures(Record):
    shares: dict[str, float]
    targets: dict[str, float]
    mmf: float
    gini: float
    coverage: float
    by_user_group: dict[str, dict[str, dict[str, float]]]

    @property
    def worst_shortfall(self) -> tuple[float, str]:
        return max((target - self.shares[group], group) for group, target in self.targets.items())


class Cause(StrEnum):
    """Why an output may not leave. `audit/refusals.py` has a sentence for each."""

    TOO_FEW_LABELS = "too_few_labels"
    MISMATCH = "mismatch"
    WORSE = "worse"
    LEAK_LEFT = "leak_left"
    NOTHING_REMOVED = "nothing_removed"
    SCORES_LEAK = "scores_leak"
    MODEL_READS_LABEL = "model_reads_label"
    UNCLEARED = "uncleared"
    READS_LABELS = "reads_labels"
    ABOVE_LIMIT = "above_limit"
    OVER_BUDGET = "over_budget"
    STORED = "stored"
    STORED_REMARK = "stored_remark"
    """What an earlier release only warned of."""


class Concern(Record):
    output: str
    """`vectors` or `lists`."""
    cause: Cause
    attribute: str = ""
    situation: Situation = Situation.PLAIN
    leak: float | None = None
    against: float | None = None
    detail: str = ""


class Decision(Record):
    may_leave: bool
    reasons: list[Cause]


class Decided(Record):
    concerns: list[Concern] = Field(default_factory=list)
    """The grounds of the decision."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def decision(self) -> dict[str, Decision]:
        refusing = [concern for concern in self.concerns if concern.cause is not Cause.STORED_REMARK]
        causes = {output: [own.cause for own in refusing if own.output == output] for output in ("vectors", "lists")}
        return {output: Decision(may_leave=not own, reasons=list(dict.fromkeys(own))) for output, own in causes.items()}


class VariantFigures(Decided):
    ranking: dict[str, float]
    validation: dict[str, float] | None = None
    cost: Cost | None
    held_out: dict[str, float] | None = None
    attributes: dict[str, AttributeFigures]
    fits: list[Fit]
    item_groups: dict[str, ItemFigures] = Field(default_factory=dict)
    tower_cost: Cost | None = None
    """Of the tower alone."""


class References(Record):
    history: Leak
    popularity_lists: Leak


class GroupSizes(Record):
    groups: dict[str, int]
    unknown: int
    chance: float

    @classmethod
    def of(cls, attribute: Attribute) -> Self:
        judged = sum(size >= SMALLEST_GROUP for size in attribute.sizes.values())
        return cls(groups=attribute.sizes, unknown=attribute.unknown, chance=1 / judged)


class FixName(Record):
    date: str
    hash: str


class Protocol(Record):
    model: str
    """Its name, if it is known."""
    debias: list[str]
    debias_strength: float
    seed: int
    list_length: int
    vector_size: int
    probe_sees: int
    scales_part_of_vector: bool
    temperature: float
    device: str
    versions: dict[str, str]
    label_share: float
    split: str = ""
    hides: bool
    """False for a chain that only moves exposure between items, though its variant has an attribute's name."""
    audit_version: int
    moves_by_label: list[str]
    """The stages that move each user according to their label."""
    machine: Machine | None = None
    release: int | None = None
    """Its number, in a series."""
    outputs: list[str] = Field(default_factory=list)
    """Those that the debiasers change."""
    fix: FixName | None = None
    system: str | None = None
    """What its owners call the recommender."""
    max_leak: float | None = None
    hidden_by_model: list[str] = Field(default_factory=list)
    """The attributes whose labels the model itself was trained on."""
    attacked_briefly: list[str] = Field(default_factory=list)
    """Those that no one asked about, and that met fewer attackers."""
    attackers_left_out: list[str] = Field(default_factory=list)
    """Of those of the default audit."""
    as_published: bool
    """Whether the debiasers that have two forms have their papers'."""


class BeforeAndAfter(Record):
    before: float
    after: float


class OptIn(Record):
    users: dict[str, int]
    who_hides: Leaks
    which_attributes: Leaks
    hidden_groups: dict[str, Leaks]
    ndcg: dict[str, BeforeAndAfter] = Field(default_factory=dict)
    """NDCG@10 of those who `opted_in` and of the `others`, without protection and as served."""


class Results(Record):
    format: int
    dataset: DataSizes
    attributes: dict[str, GroupSizes]
    variants: dict[Hidden, VariantFigures]
    references: dict[str, References]
    protocol: Protocol
    has_learnt_little: bool = False
    """Whether the base fails to beat plain popularity clearly."""
    mismatches: list[str] = Field(default_factory=list)
    """Signs that the files' ids and rows do not belong together."""
    opt_in: OptIn | None = None
    """For files in which only some users are protected."""
    warnings: list[str] = Field(default_factory=list)
    not_tested: list[str] = Field(default_factory=list)
    """The attacks in use that could not be run, and what they need."""
    seconds: dict[str, float] = Field(default_factory=dict)
    processor_seconds: dict[str, float] = Field(default_factory=dict)
    """By variant: to fit what is served or, for the base, to train the model."""

    @property
    def served(self) -> Hidden:
        """The variant that leaves unless another is asked for."""
        return list(self.variants)[-1]
