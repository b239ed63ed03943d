"""Telling the user that their input is wrong or too large, or what they should know about a result."""

import itertools
import re
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, Self

_NAMES_SHOWN = 40
_EXAMPLES = " For example: "
# The largest inputs accepted. Each is far above what fits the methods, and is checked early.
LIMITS = {
    "bytes": 10_000_000_000,
    "rows": 200_000_000,
    "users": 5_000_000,
    "items": 5_000_000,
    "groups": 500,
    "YAML bytes": 1_000_000,
    "YAML values": 100_000,
    "grid cells": 10_000,
    "bytes of an ONNX file": 1_900_000_000,  # protobuf ends at 2 GiB
}
_ONE_AT_A_TIME = threading.RLock()


class UserError(ValueError):
    """A mistake in the settings or the data. The command line prints it and exits with 2."""


class NotApplicableError(UserError):
    """The settings are valid, but this debiaser cannot work on this model."""


def list_names(names: Iterable[object]) -> str:
    """Names for a message, cut short when there are many."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - _NAMES_SHOWN:,} more" if len(texts) > _NAMES_SHOWN else ""
    return ", ".join(texts[:_NAMES_SHOWN]) + more if texts else "none"


def for_example(ids: Iterable[object]) -> str:
    """The end of a message about some users or items."""
    first = list(itertools.islice(ids, 4))
    return f"{_EXAMPLES}{list_names(first[:3])}{' and more' if first[3:] else ''}."


def without_examples(message: str) -> str:
    """For a folder that must name no user."""
    return message.partition(_EXAMPLES)[0]


def unknown_name(kind: str, name: object, valid: Iterable[str], *, show_all: bool = True) -> UserError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = list(valid)
    by_folded = {str(candidate).casefold(): candidate for candidate in names}
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1)
    message = f"Unknown {kind} '{name}'."
    if nearest:
        message += f" Did you mean '{by_folded[nearest[0]]}'?"
    if show_all:
        message += f" Available: {list_names(names)}."
    return UserError(message)


def printable(text: object) -> str:
    """Users' text without the control characters that would command a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", str(text))


class Caution(UserWarning):
    """Something that the user should know about a result. The command line prints it as a warning."""


def caution(text: str) -> None:
    """Warn at every call. `warnings.warn` would fall silent after the first."""
    warnings.warn_explicit(text, Caution, "recbole_fairness", 0)


class ProtectionLostError(UserError):
    """An output was refused, since it would protect less than it should. The command line exits with 3."""

    def __init__(self, reasons: Sequence[str]) -> None:
        super().__init__(reasons)
        self.reasons = reasons

    def __str__(self) -> str:
        return " ".join(
            [*self.reasons, "To let it through anyway, add --no-strict or, in Python and RecBole, set strict to False."]
        )


def check_limit(kind: str, count: int, where: object) -> None:
    if count > LIMITS[kind]:
        raise UserError(f"{where} has {count:,} {kind}; the limit is {LIMITS[kind]:,}.")


@contextmanager
def own_filters(**options: Any) -> Iterator[None]:
    """`warnings.catch_warnings`. Two threads inside that at once would put back each other's filters for good."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(**options):
        yield


def listed(words: Sequence[str]) -> str:
    """`a`, `a and b`, `a, b and c`."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


class Mistakes:
    """Gathers the mistakes that several checks find, and raises them as one when its block ends."""

    def __init__(self) -> None:
        self._found: list[str] = []

    def __enter__(self) -> Self:
        return self

    def add(self, *mistakes: object) -> None:
        self._found += map(str, mistakes)

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.add(*str(error).splitlines())

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: object) -> None:
        if self._found and (error is None or isinstance(error, UserError)):
            raise UserError("\n".join(dict.fromkeys([*self._found, *(str(error).splitlines() if error else ())])))
