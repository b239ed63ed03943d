"""The folder of a series: tonight's fix, what some users got on earlier nights, and a record of all calls."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.audit.observations import Release, ServedOutputs
from recbole_fairness.audit.results import GroupSizes, Results
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.errors import UserError
from recbole_fairness.files import finish_replacing, whole_folder
from recbole_fairness.fix.evaluation import Context
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.storing import FIX_FILES, Page, fill_folder, read_fix
from recbole_fairness.settings import Record
from recbole_fairness.tensors import prefixed, read_tensors, under, write_tensors

_RELEASES, _RECORD = "releases.safetensors", "nights.jsonl"
_MOST_KEPT = 10
_IN_THE_FIT = ""


class Night(Record):
    number: int
    hides: list[str]
    inputs: str = ""
    """A hash of the model, the histories and the labels."""
    agreement: float | None = None
    """Of the model with the histories."""


@dataclass(frozen=True, kw_only=True)
class Past:
    """What was released of the users who were audited. A user who has left is forgotten."""

    ids: pd.Index = field(default_factory=lambda: pd.Index([], dtype=object))
    nights: tuple[Night, ...] = ()
    served: tuple[ServedOutputs, ...] = ()
    """For each night a row for each user. The vectors are NaN for those who were not in it."""
    fitted: Mapping[str, Tensor] = field(default_factory=dict)
    """Masks of the users whose label of each attribute a fit had, and of all who were in a fit."""
    labels_tried: int = 0
    """How many labels there were when a stage was last fitted, whether it was kept or not."""

    def of(self, ids: pd.Index) -> Self:
        places = torch.from_numpy(self.ids.get_indexer(ids))

        def taken(rows: Tensor, otherwise: float) -> Tensor:
            return torch.cat([rows, rows.new_full((1, *rows.shape[1:]), otherwise)])[places]

        served = tuple(
            ServedOutputs(taken(_vectors(own), torch.nan), None if own.lists is None else taken(own.lists, NO_ITEM))
            for own in self.served
        )
        return replace(
            self, ids=ids, served=served, fitted={key: taken(own, False) for key, own in self.fitted.items()}
        )

    def context(self, last: Results | None, number: int) -> Context:
        """For tonight's audit. `last` is that of the last release."""
        releases = tuple(
            Release(
                shown=ServedOutputs(_vectors(own).nan_to_num(), own.lists), present=_present(own), hides=night.hides
            )
            for night, own in zip(self.nights, self.served, strict=True)
        )
        return Context(
            releases=releases,
            newcomers=(~self.fitted[_IN_THE_FIT], ~_present(self.served[-1])) if releases else (),
            is_training={name: mask for name, mask in self.fitted.items() if name != _IN_THE_FIT},
            last_leaks=last.variants[last.served].attributes if last else {},
            number=number,
        )

    def followed_by(self, night: Night, ids: pd.Index, shown: ServedOutputs, is_training: Mapping[str, Tensor]) -> Self:
        """`shown` is what these users got, and `is_training` whose labels tonight's fit had, if there was one."""
        fitted = {**is_training, _IN_THE_FIT: torch.ones(len(ids), dtype=torch.bool)} if is_training else {}
        everyone = self.ids.union(ids, sort=False)
        before, tonight = self.of(everyone), type(self)(ids=ids, served=(shown,), fitted=fitted).of(everyone)
        kept = [pair for pair in zip(before.nights, before.served, strict=True) if pair[0].number != night.number]
        nights, served = zip(*_thinned([*kept, (night, tonight.served[0])]), strict=True)
        fitted = {key: own | before.fitted.get(key, own) for key, own in tonight.fitted.items()}
        return replace(before, nights=nights, served=served, fitted={**before.fitted, **fitted})


def _vectors(shown: ServedOutputs) -> Tensor:
    assert shown.vectors is not None
    return shown.vectors


def _present(shown: ServedOutputs) -> Tensor:
    return ~_vectors(shown)[:, 0].isnan()


def _thinned(kept: list[tuple[Night, ServedOutputs]]) -> list[tuple[Night, ServedOutputs]]:
    """When there are too many, the night goes whose neighbours lie closest. The first and the last two stay."""
    if len(kept) <= _MOST_KEPT:
        return kept
    place = min(range(1, len(kept) - 2), key=lambda at: kept[at + 1][0].number - kept[at - 1][0].number)
    return kept[:place] + kept[place + 1 :]


def is_started(folder: Path) -> bool:
    finish_replacing(folder)
    return (folder / _RELEASES).is_file()


def read_series(folder: Path) -> tuple[FittedFix | None, Past]:
    """There is no fix before the first release."""
    own_files = {_RECORD, _RELEASES, *FIX_FILES} if is_started(folder) else {_RECORD}
    if folder.exists() and (others := {path.name for path in folder.iterdir()} - own_files):
        raise UserError(f"{folder} holds other files, such as {min(others)}, and each release replaces the folder.")
    if not is_started(folder):
        return None, Past()
    fix = read_fix(folder)
    tensors, facts = read_tensors(folder / _RELEASES)
    nights = tuple(map(Night.model_validate, facts["nights"]))
    served = tuple(ServedOutputs(tensors[str(night.number)], tensors.get(f"lists/{night.number}")) for night in nights)
    # A series of release 0.4 does not say whom it was fitted on. That was on its first night.
    fitted = under("fitted", tensors) or dict.fromkeys([_IN_THE_FIT, *fix.chain.hidden.attributes], _present(served[0]))
    assert fix.results is not None
    tried = facts.get("labels_tried") or count_labels(fix.results.attributes, fix.chain.hidden)
    ids = pd.Index(facts["ids"], dtype=object)
    return fix, Past(ids=ids, nights=nights, served=served, fitted=fitted, labels_tried=tried)


def count_labels(groups: Mapping[str, GroupSizes], hidden: Hidden) -> int:
    return sum(sum(groups[name].groups.values()) for name in hidden.attributes)


def write_series(folder: Path, fix: FittedFix, past: Past, page: Page) -> None:
    tensors = prefixed("fitted", {key: mask.clone() for key, mask in past.fitted.items()})
    for night, own in zip(past.nights, past.served, strict=True):
        tensors[str(night.number)] = _vectors(own).float()
        tensors |= {} if own.lists is None else {f"lists/{night.number}": own.lists}
    facts = {"ids": list(past.ids), "nights": [own.as_json() for own in past.nights], "labels_tried": past.labels_tried}
    with whole_folder(folder, private=True) as scratch:
        write_tensors(scratch / _RELEASES, tensors, facts)
        fill_folder(scratch, fix, page)
        if (folder / _RECORD).exists():
            shutil.copy(folder / _RECORD, scratch)


def record(folder: Path, entry: Mapping[str, Any]) -> None:
    """It names no user."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with (folder / _RECORD).open("a", encoding="utf-8") as lines:
        print(json.dumps({"time": datetime.now(UTC).isoformat(timespec="seconds"), **entry}), file=lines)
