"""What a fix holds beside its chain."""

from pydantic import Field, InstanceOf

from recbole_fairness.audit.results import Decided
from recbole_fairness.data.items import ItemGroups
from recbole_fairness.data.user_labels import Labelling
from recbole_fairness.fix.drift import DriftDetector, Fingerprint
from recbole_fairness.fix.known_users import KnownUsers


class FixFacts(Decided):
    """What a fix was fitted on."""

    labellings: dict[str, Labelling]
    width: int
    """Of the vectors, or 0."""
    columns: list[str] = Field(default_factory=list)
    """The names of their dimensions, if they came as a table."""
    item_ids: list[str]
    has_spare_item: bool
    """Whether its stages were fitted on candidates, with one more item that stands for all that come later."""
    candidates: int
    """How many each user had, at the median."""
    used_seen: bool
    matrix: str = ""
    """A hash of the input, if that had no ids."""
    history_ids: list[str] = Field(default_factory=list)
    """The items that a tower has rows for."""
    fingerprint: Fingerprint | None = None
    must_know_model: bool = False
    """Whether `apply` refuses where it cannot tell that the vectors are of the fit's model. Earlier fixes did not."""
    release: int | None = None
    """Its number, in a series."""

    known_users: InstanceOf[KnownUsers] = Field(exclude=True)
    drift: InstanceOf[DriftDetector] | None = Field(None, exclude=True)
    item_groups: InstanceOf[ItemGroups] | None = Field(None, exclude=True)
    """For a chain that gives those their shares."""

    @property
    def n_items(self) -> int:
        return len(self.item_ids) + self.has_spare_item
