"""What a chain did for a user. Every sentence, count and warning about protection is made from these."""

from collections import Counter
from dataclasses import dataclass
from enum import Enum, IntEnum

import numpy as np

from recbole_fairness.data.hidden import Hidden


class Treatment(Enum):
    FITTED = "fitted"
    """They got the chain as its audit measured it."""
    NEW = "new"
    """They were not in the fit."""
    UNLABELLED = "unlabelled"
    """The chain reads labels and theirs is missing, so they got a weaker protection."""
    STALE = "stale"
    """They were in the fit, but their vector or candidates have changed since."""
    SHARED = "shared"
    """Other users have the same input, so they were served without regard to their label."""
    OPTED_OUT = "opted out"
    """They chose a strength of 0."""
    UNTOUCHED = "untouched"
    """No stage that hides anything applies to them."""


class Labels(IntEnum):
    """How many of the hidden attributes are known for a user."""

    NONE = 0
    SOME = 1
    ALL = 2


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A treatment, with the details that its sentence gives."""

    treatment: Treatment
    hidden: Hidden
    labels: Labels
    is_new: bool
    is_blind: bool
    """Whether the chain tells no kinds of user apart."""
    strength: float
    hiding: tuple[str, ...] = ()
    """The stages that hid something for the user."""
    others: tuple[str, ...] = ()
    """The stages that applied and have another aim."""
    lacks_label: bool = False
    """Whether some stage would have done more with the user's labels."""
    fallbacks: tuple[str, ...] = ()
    """What those stages did without them."""
    caveats: str = ""

    @property
    def sentence(self) -> str:
        """As in the column `protection`, such as `gender by blind at 0.5`. It is for people to read."""
        protection = "none"
        if self.hiding:
            protection = f"{self.hidden} by {'+'.join(self.hiding)}"
        if self.hiding and self.strength != 1:
            protection += f" at {self.strength:.3g}"
        other_stages = "".join(f"; {name}" for name in self.others)
        return protection + self._label_remark + self.caveats + other_stages

    @property
    def _label_remark(self) -> str:
        if self.treatment is Treatment.SHARED:
            remark = "label not used"
        elif self.lacks_label:
            remark = "one label unknown" if self.labels is Labels.SOME else "label unknown"
        else:
            return ""
        if self.fallbacks:
            remark += f": {', '.join(self.fallbacks)}"
        return f" ({remark})"


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    """An outcome for each row. Many rows share few of them, so each is held once."""

    cases: list[Outcome]
    case_of_row: np.ndarray

    def __getitem__(self, row: int) -> Outcome:
        return self.cases[self.case_of_row[row]]

    def counts(self) -> Counter[Outcome]:
        counted: Counter[Outcome] = Counter()
        for case, count in zip(self.cases, np.bincount(self.case_of_row).tolist(), strict=True):
            counted[case] += count
        return counted

    def rows_with(self, treatment: Treatment) -> np.ndarray:
        """A mask of the rows."""
        return np.array([case.treatment is treatment for case in self.cases], dtype=bool)[self.case_of_row]

    def sentences(self) -> np.ndarray:
        return np.array([case.sentence for case in self.cases], dtype=object)[self.case_of_row]
