"""The `mask` debiaser: a model that reads the attribute is given one neutral value of it for everyone."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from recbole_fairness.methods.base import Debiaser, LabelUse, Task
from recbole_fairness.settings import Settings

MASK_NEEDS_THE_MODEL = (
    "mask changes what the model is fed, and a fix only sees what the model has put out. Feed your model one value of "
    "the attribute for everyone, and fit blind or blind_lists on the output that it then gives."
)


@dataclass(frozen=True)
class Mask(Debiaser):
    """It has nothing to learn. Its place in a chain has `Recommender` ask the model for its masked output."""

    acts_on: ClassVar[Literal["features", "vectors", "scores"]] = "features"
    label_use: ClassVar[LabelUse] = LabelUse.NONE

    @classmethod
    def fit(cls, task: Task, settings: Settings) -> Self:
        return cls()
