"""The folder of a series of releases: tonight's fix, and what a sample of the users got on earlier nights."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.audit.observations import Release, Shown
from recbole_fairness.errors import UserError
from recbole_fairness.files import finish_replacing, locked, whole_folder
from recbole_fairness.fix.estimator import Fix
from recbole_fairness.fix.storing import FIX_FILES, fill_folder
from recbole_fairness.settings import Record
from recbole_fairness.tensors import read_tensors, write_tensors

_RELEASES = "releases.safetensors"
_MOST_KEPT = 10


class Night(Record):
    number: int
    hides: list[str]


@dataclass(frozen=True, kw_only=True)
class Past:
    """What was released of the users who were last audited. A user who has left is forgotten."""

    ids: pd.Index = field(default_factory=lambda: pd.Index([], dtype=object))
    nights: tuple[Night, ...] = ()
    vectors: tuple[Tensor, ...] = ()
    """For each night a row for each user, with NaN for those who were not in it."""

    @property
    def next_number(self) -> int:
        return self.nights[-1].number + 1 if self.nights else 1

    def of(self, ids: pd.Index) -> Self:
        places = torch.from_numpy(self.ids.get_indexer(ids))
        vectors = tuple(functional.pad(own, (0, 0, 0, 1), value=torch.nan)[places] for own in self.vectors)
        return replace(self, ids=ids, vectors=vectors)

    def releases(self) -> tuple[Release, ...]:
        return tuple(
            Release(shown=Shown(own.nan_to_num()), present=~own[:, 0].isnan(), hides=night.hides)
            for night, own in zip(self.nights, self.vectors, strict=True)
        )

    def followed_by(self, vectors: Tensor, hides: list[str]) -> Self:
        """When there are too many, the night goes whose neighbours lie closest. The first and the last two stay."""
        nights = [*self.nights, Night(number=self.next_number, hides=hides)]
        kept = [*self.vectors, vectors.float()]
        if len(nights) > _MOST_KEPT:
            place = min(range(1, len(nights) - 2), key=lambda at: nights[at + 1].number - nights[at - 1].number)
            del nights[place], kept[place]
        return replace(self, nights=tuple(nights), vectors=tuple(kept))


def read_series(folder: Path) -> tuple[Fix | None, Past]:
    """There is no fix before the first release."""
    finish_replacing(folder)
    if not folder.exists() or not any(folder.iterdir()):
        return None, Past()
    if not (folder / _RELEASES).is_file():
        raise UserError(f"{folder} is not a series: it has no {_RELEASES}. The first call makes one in a new folder.")
    if others := {path.name for path in folder.iterdir()} - FIX_FILES - {_RELEASES}:
        raise UserError(f"{folder} holds other files, such as {min(others)}, and each release replaces it. Move them.")
    fix = Fix.load(folder)
    tensors, facts = read_tensors(folder / _RELEASES)
    nights = tuple(map(Night.model_validate, facts["nights"]))
    vectors = tuple(tensors[str(night.number)] for night in nights)
    return fix, Past(ids=pd.Index(facts["ids"], dtype=object), nights=nights, vectors=vectors)


def write_series(folder: Path, fix: Fix, past: Past) -> None:
    with locked(folder.resolve().parent, wait=-1), whole_folder(folder, private=True) as scratch:
        tensors = {str(night.number): own for night, own in zip(past.nights, past.vectors, strict=True)}
        facts = {"ids": list(past.ids), "nights": [night.as_json() for night in past.nights]}
        write_tensors(scratch / _RELEASES, tensors, facts)
        fill_folder(scratch, fix)
