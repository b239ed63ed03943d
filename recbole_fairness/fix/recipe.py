"""What is to be fitted. Callers ask a recipe what its debiasers need, and know none of them by name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator
from torch import Tensor

from recbole_fairness.data.groups import Attribute, enough_labels
from recbole_fairness.errors import UserError
from recbole_fairness.methods.base import Debiaser, Target
from recbole_fairness.methods.blind.vectors import VectorSettings
from recbole_fairness.methods.decoy_key import read_key
from recbole_fairness.methods.decoys import DecoyGroupSettings
from recbole_fairness.methods.registry import chain_of, check_order, find_method
from recbole_fairness.settings import Names, Settings
from recbole_fairness.tensors import keyed_places

_USUAL_CANDIDATES = 100


class ChainSettings(Settings):
    debias: Names = Field(min_length=1)
    """`none`, a debiaser, or a chain such as `transport,exposure`."""
    as_published: bool
    """Whether `adv`, `mmd`, `leace`, `exposure` and `pco` work from the label, as in their papers. That can leak."""
    debias_strength: float = Field(ge=0, le=1)
    """Blends from the base model (0) to the fitted debiaser (1), in the audit and in serving."""
    label_share: float = Field(gt=0, le=1)
    """The share of the users whose labels the debiaser is given. The audit has all, and also reports on the others."""

    @model_validator(mode="after")
    def _a_chain_that_can_run(self) -> Self:
        check_order(self.chain)
        return self

    @property
    def chain(self) -> list[str]:
        return chain_of(self.debias)

    def stage_settings(self, values: Mapping[str, Any]) -> dict[str, Settings]:
        """Each stage's name, and its own settings out of a complete set."""
        return {name: find_method(name, self.as_published).settings.pick(values) for name in self.chain}

    def recipe(self, stages: Mapping[str, Settings], *, list_length: int, seed: int) -> "Recipe":
        return Recipe(
            stages=stages,
            as_published=self.as_published,
            strength=self.debias_strength,
            list_length=list_length,
            seed=seed,
        )

    def given(self, user_ids: Iterable[str], seed: int) -> Tensor | None:
        """A mask of the users whose labels the debiasers get, where that is not everyone."""
        if self.label_share == 1:
            return None
        return keyed_places(f"labels {seed}", user_ids) < self.label_share

    def check_labels_left(self, given: Iterable[Attribute]) -> None:
        for attribute in given:
            if not enough_labels(attribute):
                raise UserError(
                    f"--label_share={self.label_share} leaves too few labels of {attribute.name}: {attribute.sizes}."
                )


@dataclass(frozen=True, kw_only=True)
class Recipe:
    stages: Mapping[str, Settings]
    """Each stage's name, and its own settings."""
    as_published: bool
    strength: float
    list_length: int
    seed: int

    @property
    def debiasers(self) -> dict[str, type[Debiaser]]:
        return {name: find_method(name, self.as_published).debiaser for name in self.stages}

    def restore(self, name: str, tensors: Mapping[str, Tensor]) -> Debiaser:
        """A fitted stage, from what its `tensors()` gave."""
        return self.debiasers[name](**tensors)

    def acting_on(self, target: Target) -> list[str]:
        return [name for name, debiaser in self.debiasers.items() if debiaser.acts_on == target]

    @property
    def hides(self) -> bool:
        return any(debiaser.hides for debiaser in self.debiasers.values())

    @property
    def may_follow_label(self) -> bool:
        return any(debiaser.may_follow_label for debiaser in self.debiasers.values())

    @property
    def serves_new_users(self) -> bool:
        return not any(debiaser.per_user for debiaser in self.debiasers.values())

    @property
    def needing_item_groups(self) -> list[str]:
        return [name for name, debiaser in self.debiasers.items() if debiaser.needs_item_groups]

    @property
    def needing_training_data(self) -> list[str]:
        return [name for name, debiaser in self.debiasers.items() if debiaser.needs_training_data]

    @property
    def has_budget(self) -> bool:
        """Whether a stage needs validation items, on which to keep to `max_loss`."""
        return any(isinstance(own, VectorSettings) and own.max_loss is not None for own in self.stages.values())

    @property
    def candidate_count(self) -> int:
        """How many candidates to fetch for each user, where not all items are ranked."""
        wanted = [debiaser.candidates_wanted(self.stages[name]) for name, debiaser in self.debiasers.items()]
        return max(wanted, default=0) or max(_USUAL_CANDIDATES, self.list_length)

    @property
    def needs_key(self) -> bool:
        return bool(self._keyed)

    @property
    def key_path(self) -> Path | None:
        """The file that the user named for the secret key."""
        named = [settings.decoy_key_path for settings in self._keyed if settings.decoy_key_path]
        return Path(named[0]).expanduser() if named else None

    def named_key(self) -> str | None:
        return read_key(self.key_path) if self.key_path else None

    @property
    def _keyed(self) -> list[DecoyGroupSettings]:
        return [settings for settings in self.stages.values() if isinstance(settings, DecoyGroupSettings)]

    def check(self) -> None:
        """Raise `UserError` if a stage cannot work at its place in the chain."""
        names = list(self.stages)
        for place, (name, debiaser) in enumerate(self.debiasers.items()):
            debiaser.check_place(self.stages[name], later=names[place + 1 :], list_length=self.list_length)

    def check_sizes(self, n_users: int, n_items: int) -> None:
        for name, debiaser in self.debiasers.items():
            debiaser.check(self.stages[name], n_users, n_items)
