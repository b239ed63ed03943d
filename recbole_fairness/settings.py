"""Layers of settings, and the bases of typed settings and of typed results."""

import itertools
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from recbole_fairness.errors import UserError, unknown_name
from recbole_fairness.yaml_files import SHIPPED, read_yaml

_TYPES = ("bool", "int", "float", "str")
"""pydantic names a union's members among the keys."""


def shipped_defaults() -> dict[str, Any]:
    """The defaults that hold for every model. They stand in `properties/` and nowhere else."""
    properties = SHIPPED / "properties"
    defaults: dict[str, Any] = {}
    for path in [properties / "overall.yaml", *sorted(properties.glob("debias/*.yaml"))]:
        defaults |= read_yaml(path)
    return defaults


def split_commas(value: Any) -> Any:
    """`a,b` and `[a, b]` are the same list."""
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError("a name stands twice")
    return names


Names = Annotated[list[str], BeforeValidator(split_commas), AfterValidator(_distinct)]


class Effect(Enum):
    """What a setting decides. What one run may reuse of another follows from these tags."""

    PLACE = "where the data is"
    SOURCE = "which data is read, and how"
    LABELS = "the users' groups and the items' titles"
    CHOICE = "which attributes are hidden and audited"
    TRAINING = "the split and the model"
    SEED = "the random numbers"
    RANKING = "the metrics of the lists"
    DEBIAS = "the debiasers"
    AUDIT = "the attacks"
    MACHINE = "the last digits"
    NO_FIGURE = "nothing that is measured"
    UNUSED = "nothing, since a run writes its own folder and evaluates in its own chunks"


class Settings(BaseModel):
    """Typed and bounded settings, as a pydantic model: each field becomes a flag, a YAML key and an argument."""

    stage: ClassVar[Effect] = Effect.DEBIAS
    """The tag of each field that is not `Annotated` with another."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _no_switch_for_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise ValueError("it takes a value, not true or false")
        return value

    @classmethod
    def stages(cls) -> dict[str, Effect]:
        return {
            name: next((tag for tag in field.metadata if isinstance(tag, Effect)), cls.stage)
            for name, field in cls.model_fields.items()
        }

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Check and take this class's settings out of a complete set."""
        try:
            return cls.model_validate({key: values[key] for key in cls.model_fields if key in values})
        except ValidationError as error:
            # A value that fits no member of a union has an error for each, and the first says most.
            by_name = {_name_in(problem): problem for problem in reversed(error.errors())}
            raise UserError("\n".join(cls._explained(*entry) for entry in reversed(by_name.items()))) from error

    @classmethod
    def _explained(cls, name: str, problem: Mapping[str, Any]) -> str:
        if problem["type"] == "missing":
            return f"The key '{name}' is missing."
        if problem["type"] == "extra_forbidden":
            nested = (schema.get("properties", ()) for schema in cls.model_json_schema().get("$defs", {}).values())
            return (
                f"Setting {name}: {unknown_name('key', problem['loc'][-1], itertools.chain(*nested), show_all=False)}"
            )
        reason = problem["msg"].removeprefix("Value error, ").removesuffix(".")
        return f"Setting {name}={problem['input']!r}: {reason}." if name else f"{reason}."

    @classmethod
    def defaults(cls, **changes: Any) -> Self:
        """The shipped defaults, with changes."""
        for key in changes.keys() - cls.model_fields.keys():
            raise unknown_name("setting", key, cls.model_fields)
        return cls.pick(shipped_defaults() | changes)


def _name_in(problem: Mapping[str, Any]) -> str:
    is_key = (isinstance(part, str) and "[" not in part and part not in _TYPES for part in problem["loc"])
    return ".".join(itertools.compress(problem["loc"], is_key))


class Record(BaseModel):
    model_config = ConfigDict(populate_by_name=True, defer_build=True)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Nested settings merge key by key, and `a.b: 1` means `a: {b: 1}`."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            first, *path = str(key).split(".")
            for name in reversed(path):
                value = {name: value}
            merged[first] = _merge_value(first, merged.get(first), _plain(value))
    return merged


def _merge_value(key: str, old: Any, new: Any) -> Any:
    # A split has one mode, so a new one takes the old one's place.
    if not (isinstance(old, dict) and isinstance(new, dict)) or key == "split":
        return new
    if new.get("bins", old.get("bins")) != old.get("bins") and "bins" in old:  # the old labels named the old bins
        old = {name: value for name, value in old.items() if name != "labels"}
    return old | {name: _merge_value(name, old.get(name), value) for name, value in new.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, Path):
        return str(value)
    return value.item() if hasattr(value, "item") else value
