"""The name of a variant: which attributes it hides."""

from collections.abc import Iterable
from typing import Any, Self

from pydantic_core import core_schema


class Hidden(str):
    """`base`, `gender` or `gender+age`, as files spell it."""

    @classmethod
    def of(cls, attributes: Iterable[str]) -> Self:
        return cls("+".join(attributes) or "base")

    @property
    def attributes(self) -> list[str]:
        return [] if self == "base" else self.split("+")

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())


BASE = Hidden.of([])
