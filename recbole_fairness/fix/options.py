"""The settings of an audit or a fix outside a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field

from recbole_fairness.audit.settings import InUseSettings
from recbole_fairness.data.attributes import AttributeSpec
from recbole_fairness.data.item_settings import ItemSettings
from recbole_fairness.errors import UserError, unknown_name
from recbole_fairness.fix.recipe import ChainSettings, Recipe
from recbole_fairness.methods.base import Target
from recbole_fairness.methods.mask import MASK_NEEDS_THE_MODEL
from recbole_fairness.methods.registry import declared_defaults, with_form
from recbole_fairness.settings import Settings, shipped_defaults
from recbole_fairness.upgrades import OTHER_NAMES
from recbole_fairness.yaml_files import SHIPPED, read_yaml


class FileSettings(Settings):
    seed: int = Field(ge=0, lt=2**32)
    """The seed of everything random."""
    audit_users: int = Field(ge=100)
    """With more users than this, the audit attacks a sample of this many, and says so."""
    temperature: float | None = Field(gt=0)
    """Scores over this are taken as logits. Empty: chosen so that a user's softmax spreads over some hundred items."""


class SharedSettings(ChainSettings, InUseSettings, ItemSettings):
    """Those of a run that also hold here."""

    attributes: dict[str, AttributeSpec | None]
    min_group_size: int = Field(ge=0)
    list_length: int = Field(ge=1, le=1000)
    chunk_cells: int = Field(ge=1)


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    own: FileSettings
    shared: SharedSettings
    chain: Mapping[str, Settings]
    names_seed: bool
    """Whether the user chose the seed, and so wants a fit that can be repeated."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Every setting that is given must be one that this chain or the audit reads."""
        given = with_form({OTHER_NAMES.get(key, key): value for key, value in given.items()})
        options = cls.picked_from(given)
        for key in given.keys() - options.values().keys():
            raise unknown_name("setting", key, options.values())
        options.shared.check_needed_by(options.recipe.needing_item_groups)
        options.recipe.check()
        if options.recipe.acting_on(Target.FEATURES):
            raise UserError(MASK_NEEDS_THE_MODEL)
        options.shared.check_names()
        return options

    @classmethod
    def picked_from(cls, given: Mapping[str, Any]) -> Self:
        """From settings that were checked before, such as a run's. Those that do not hold here are left."""
        defaults = shipped_defaults() | declared_defaults() | read_yaml(SHIPPED / "properties" / "files.yaml")
        values = defaults | dict(given)
        shared = SharedSettings.pick(values)
        return cls(
            own=FileSettings.pick(values),
            shared=shared,
            chain=shared.stage_settings(values),
            names_seed="seed" in given,
        )

    @property
    def recipe(self) -> Recipe:
        return self.shared.recipe(self.chain, list_length=self.shared.list_length, seed=self.own.seed)

    def values(self) -> dict[str, Any]:
        """As JSON."""
        parts = self.shared, self.own, *self.chain.values()
        return {key: value for part in parts for key, value in part.model_dump(mode="json").items()}

    def check_can_be_fitted(self) -> None:
        for name in self.recipe.needing_training_data:
            raise UserError(
                f"{name}{' as published' * self.shared.as_published} needs the training data, so it is fitted only in "
                "a RecBole run. 'recbole-fair export RUN --fix DIR' makes a fix of that."
            )

    def columns(self, attributes: Sequence[str]) -> dict[str, str]:
        """The column of the users' table that each attribute is made from."""
        if not attributes or any(name in ("base", "none") or "+" in name for name in attributes):
            raise UserError(
                "Name an attribute. It cannot be 'base' or 'none', or have a '+'; see attributes.NAME.column."
            )
        for name in self.shared.attributes.keys() - set(attributes):
            raise unknown_name("attribute under attributes:", name, attributes)
        return {name: (self.shared.attributes.get(name) or AttributeSpec()).column or name for name in attributes}
