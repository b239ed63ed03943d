"""A grid file, typed. docs/compare.md describes it."""

import itertools
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from recbole_fairness.compare.own_modules import find_module
from recbole_fairness.compare.trial import Aim
from recbole_fairness.errors import Mistakes, UserError, check_limit, unknown_name
from recbole_fairness.run.layers import user_layer
from recbole_fairness.settings import Settings, merge
from recbole_fairness.yaml_files import format_yaml, read_yaml

SEEDS = ("seed", "model_seed")
DIAL = "dial"
"""Among a cell's swept values: the settings in which it departs from its method's."""

_Share = Annotated[float, Field(ge=0, lt=1)]


def value_text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(entry, str) for entry in value):
        return ",".join(value)
    return value if isinstance(value, str) else format_yaml(value, one_line=True)


def settings_text(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value_text(value)}" for key, value in settings.items())


class _Matching(Settings):
    match: dict[str, Any] = Field(min_length=1)

    def matches(self, swept: Mapping[str, Any]) -> bool:
        for key, wanted in self.match.items():
            choices = wanted if isinstance(wanted, list) else [wanted]
            if key not in swept or value_text(swept[key]) not in map(value_text, choices):
                return False
        return True


class _Case(_Matching):
    settings: dict[str, Any]


class _Dial(_Matching):
    at: list[Annotated[dict[str, Any], Field(min_length=1)]] = Field(min_length=1)


class Range(Settings):
    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("low must not pass high, and must be above 0 on a log scale")
        return self


class Search(_Matching):
    space: dict[str, Range | list[Any]]
    max_loss: _Share | None = None
    leakage: Aim | None = None


class Tuning(Settings):
    trials: int = Field(ge=1, le=10_000)
    seed: int | None = Field(None, ge=0, lt=2**32)
    max_loss: _Share = 0.05
    leakage: Aim = Aim.WORST
    search: list[Search] = Field(min_length=1)

    def search_for(self, swept: dict[str, Any]) -> Search:
        """All the entries that match, as one. Later ones win."""
        found = [search for search in self.search if search.matches(swept)]
        if not found:
            raise UserError(
                f"tune has no search for the cell {settings_text(swept)}. Every method must get the same budget, so "
                "give it one; for a method without settings, write space: {}."
            )
        joined = Search(match=swept, space={}, max_loss=self.max_loss, leakage=self.leakage)
        for search in found:
            aims = search.model_dump(include={"max_loss", "leakage"}, exclude_none=True)
            joined = joined.model_copy(update={"space": joined.space | search.space, **aims})
        for key, values in joined.space.items():
            if key in (*swept, *SEEDS) or values == []:
                raise UserError(f"tune cannot search {key}: it is swept, or a seed, or has no values.")
        return joined


class RowName(_Matching):
    name: str
    latex: bool = False
    """Whether the name is typeset as it is. If not, it stays text."""


class PaperTable(Settings):
    """What the tables show. The figure takes the same names."""

    caption: str | None = None
    columns: list[str] | dict[str, str] | None = Field(default=None, min_length=1)
    rows: list[RowName] = Field(default_factory=list)

    @property
    def headings(self) -> dict[str, str] | None:
        """Each chosen column's name, and its heading."""
        return {name: name for name in self.columns} if isinstance(self.columns, list) else self.columns


class GridFile(Settings):
    modules: list[str] = Field(default_factory=list)
    settings: dict[str, Any] | None = None
    grid: dict[str, list[Any]] = Field(min_length=1)
    also: list[dict[str, list[Any]]] = Field(default_factory=list)
    cases: list[_Case] = Field(default_factory=list)
    tune: Tuning | None = None
    dials: list[_Dial] = Field(default_factory=list)
    base: dict[str, Any] | None = Field(default=None, min_length=1)
    """The swept values of the model against which every row's change is taken. All models then share one plot."""
    table: PaperTable = PaperTable()
    figure: list[str] = Field(default=["vectors", "lists"], min_length=1)

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_yaml(path)
        with Mistakes() as mistakes:
            mistakes.add(
                *(
                    unknown_name(f"key in {path}:", key, cls.model_fields)
                    for key in content
                    if key not in cls.model_fields
                )
            )
            file = cls.pick(content)
        file._check_lists(path)
        file._check_matches(path)
        return file.model_copy(update={"modules": [find_module(name, path.parent) for name in file.modules]})

    def _check_lists(self, path: Path) -> None:
        for key, values in (entry for grid in self._grids() for entry in grid.items()):
            if key not in self.grid:
                raise unknown_name("swept setting under also:", key, self.grid)
            if not values or len(set(map(value_text, values))) < len(values):
                raise UserError(f"grid.{key} must list one or more values, each once.")
        check_limit("grid cells", sum(math.prod(map(len, grid.values())) for grid in self._grids()), path)

    def _check_matches(self, path: Path) -> None:
        cells = self.combinations()
        for entry in (*self.cases, *self.dials, *(self.tune.search if self.tune else ())):
            if not any(map(entry.matches, cells)):
                raise UserError(f"No cell of {path} has the swept values {settings_text(entry.match)}.")
        if self.base and not any(
            map(_Matching(match=self.base).matches, [*cells, *(own | {"debias": "none"} for own in cells)])
        ):
            raise UserError(f"base: no cell of {path} has the swept values {settings_text(self.base)}.")
        for key in (key for dial in self.dials for point in dial.at for key in point if key in (*self.grid, *SEEDS)):
            raise UserError(f"dials cannot turn {key}: it is swept, or a seed.")
        rows = [swept | {DIAL: settings_text(point)} for swept in cells for point in self.dial_points(swept)]
        rows += [swept | {"debias": "none"} for swept in rows]
        for entry in self.table.rows:
            if not any(map(entry.matches, rows)):
                raise UserError(f"table.rows: no row of {path} has the swept values {settings_text(entry.match)}.")

    @property
    def metrics(self) -> list[str]:
        """RecBole's metrics among the chosen columns."""
        return [name for name in self.chosen if re.fullmatch(r"\w+@\d+", name)]

    @property
    def chosen(self) -> list[str]:
        """The columns of the table and the figure."""
        return list(dict.fromkeys([*(self.table.headings or ()), *self.figure]))

    def _grids(self) -> list[dict[str, list[Any]]]:
        return [self.grid | changes for changes in ({}, *self.also)]

    def combinations(self) -> list[dict[str, Any]]:
        rows = (row for grid in self._grids() for row in itertools.product(*grid.values()))
        return [dict(zip(self.grid, row, strict=True)) for row in {repr(row): row for row in rows}.values()]

    def dial_points(self, swept: dict[str, Any]) -> list[dict[str, Any]]:
        """The changes under which this cell is run. The first is none."""
        return [{}, *(point for dial in self.dials if dial.matches(swept) for point in dial.at)]

    def settings_of(self, swept: dict[str, Any]) -> dict[str, Any]:
        layers = [self.settings or {}, *(case.settings for case in self.cases if case.matches(swept)), swept]
        return merge(*map(user_layer, layers))
