"""The name of a variant: which attributes it hides."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from pydantic_core import core_schema

from recbole_fairness.errors import UserError, list_names
from recbole_fairness.settings import split_commas


class Hidden(str):
    """`base`, `gender` or `gender+age`, as files spell it."""

    @classmethod
    def of(cls, attributes: Iterable[str]) -> Self:
        return cls("+".join(attributes) or "base")

    @property
    def attributes(self) -> list[str]:
        return [] if self == "base" else self.split("+")

    def covers(self, name: str) -> bool:
        """An attribute, or a conjunction such as `gender+age`."""
        return set(name.split("+")) <= set(self.attributes)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())


BASE = Hidden.of([])
Hide = str | Sequence[str] | None
"""Attributes, as a list or parted by commas; `none`; or None for all that can be hidden."""


def variant_named(hide: Hide, variants: Sequence[Hidden]) -> Hidden:
    """Of the variants, the last of which hides most."""
    if hide is None:
        return variants[-1]
    texts = list(hide) if isinstance(hide, Iterable) and not isinstance(hide, str) else [hide]
    if not all(isinstance(text, str) for text in texts):
        raise UserError(f"What to hide must be names of attributes, or 'none', not {hide!r}.")
    names = split_commas(",".join(texts).replace("+", ",").replace(";", ","))
    if texts and not names:
        raise UserError("What to hide is blank. Name attributes, write 'none', or leave it out to hide all.")
    by_content = {frozenset(map(str.casefold, name.attributes)): name for name in variants}
    wanted = frozenset(name.casefold() for name in names)
    if wanted <= {"none"}:
        return BASE
    if wanted not in by_content:
        choices = [f"'{','.join(name.attributes)}'" for name in variants if name != BASE]
        raise UserError(
            f"This was not fitted to hide '{','.join(names)}'. Available: {list_names([*choices, 'none'])}."
        )
    return by_content[wanted]
