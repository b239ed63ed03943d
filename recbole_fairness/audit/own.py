"""Attackers and measures from outside, by name."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from recbole_fairness.errors import UserError, unknown_name
from recbole_fairness.own_code import code_behind

BUILT_IN_ATTACKERS = ("linear", "lda", "qda", "mlp", "whitened_mlp", "trees", "kernel")


@dataclass(frozen=True, kw_only=True)
class Sight:
    """What a measure is given: one variant's output, and one attribute. Users and items are numbered from 0.

    Attributes:
        lists: Users x ranks, the items that are served, best first; -1 is an empty place. None, without lists.
        vectors: Users x dimensions, as they are served. None, without vectors.
        groups: Each user's group as an index into `group_names`, or -1 if it is unknown.
        group_names: The attribute's groups.
        seen: Users x items, with a 1 for each item that the user's list leaves out.
        test: Users x items, with a 1 for each test item. None, without test items.
    """

    lists: np.ndarray | None
    vectors: np.ndarray | None
    groups: np.ndarray
    group_names: tuple[str, ...]
    seen: "scipy.sparse.csr_matrix"
    test: "scipy.sparse.csr_matrix | None"


OwnAttacker = Callable[[np.ndarray, np.ndarray, np.ndarray, int], np.ndarray]
OwnMeasure = Callable[[Sight], float | None]

OWN_ATTACKERS: dict[str, OwnAttacker] = {}
OWN_MEASURES: dict[str, OwnMeasure] = {}


def register_attacker(name: str, attacker: OwnAttacker) -> None:
    """Make an attacker available in the settings `attackers` and `in_use_attackers`.

    The audit cross-validates it like its own, and reports the strongest attacker of all.

    Args:
        name: Lower-case letters, digits and `_`. Registering your own name again replaces it.
        attacker: A function `(known, groups, unknown, seed)`. It learns from the rows `known`, whose `groups` are
            numbered from 0, and returns each group's probability for each row of `unknown`. The audit scores
            balanced accuracy, so it should weigh the groups alike.

    Raises:
        UserError: If an argument is not as described, or the name is that of a built-in attacker.
    """
    _check_entry("an attacker", name, attacker, taken=BUILT_IN_ATTACKERS)
    OWN_ATTACKERS[name] = attacker


def register_measure(name: str, measure: OwnMeasure) -> None:
    """Make a measure available in the setting `measures`, and as a column of a grid's tables.

    It is taken for each variant and attribute, and stands under `measures` in `results.json`.

    Args:
        name: Lower-case letters, digits and `_`. Registering your own name again replaces it.
        measure: A function from a `Sight` to a number, or to None where it does not apply.

    Raises:
        UserError: If an argument is not as described.
    """
    _check_entry("a measure", name, measure, taken=())
    OWN_MEASURES[name] = measure


def _check_entry(kind: str, name: str, function: Any, taken: Collection[str]) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name in taken:
        raise UserError(f"'{name}' cannot name {kind}: use a new name of lower-case letters, digits and '_'.")
    if not inspect.isfunction(function):
        raise UserError(f"{function!r} cannot be {kind}: it must be a function.")


def check_attackers(names: Iterable[str]) -> None:
    known = [*BUILT_IN_ATTACKERS, *OWN_ATTACKERS]
    for name in set(names) - {*known}:
        raise UserError(f"{unknown_name('attacker', name, known)} Your own needs register_attacker first.")


def check_measures(names: Iterable[str]) -> None:
    for name in set(names) - {*OWN_MEASURES}:
        raise UserError(f"There is no measure '{name}'. It needs register_measure first.")


def own_attackers(names: Iterable[str]) -> dict[str, OwnAttacker]:
    return {name: OWN_ATTACKERS[name] for name in names if name in OWN_ATTACKERS}


def code_of(attackers: Iterable[str], measures: Iterable[str] = ()) -> list[str]:
    """Of those among these that are from outside. Stored figures hold only while it is the same."""
    functions: list[Callable[..., object]] = [
        *own_attackers(attackers).values(),
        *(OWN_MEASURES[name] for name in measures),
    ]
    return [code_behind(function) for function in functions]
