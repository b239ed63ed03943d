"""A run's folder, with finished measurements by the hash of their inputs, which resumed and derived runs skip."""

import contextlib
import json
import shutil
import time
from collections import UserDict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from recbole_fairness.audit.results import RESULTS_FORMAT, Results
from recbole_fairness.data.features import Feature, Kind, Side
from recbole_fairness.data.groups import Attribute
from recbole_fairness.data.population import PARTS, Population
from recbole_fairness.errors import UserError
from recbole_fairness.files import MANIFEST, FolderKind, keep_private, write_json
from recbole_fairness.fix.options import Options, without_file_settings
from recbole_fairness.formats.upgrades import (
    RETIRED_LISTS,
    upgraded_data_facts,
    upgraded_results,
    upgraded_run_settings,
)
from recbole_fairness.methods import training
from recbole_fairness.run.layers import read_settings
from recbole_fairness.store import FolderStore
from recbole_fairness.tensors import digest, prefixed, read_tensors, under, write_tensors

FORMAT = 2

CONFIG, RESULTS, REPORT = "config.yaml", "results.json", "report.html"
LOG, TENSORBOARD = "run.log", "tensorboard"
MODEL, MEASURES, PER_USER = "model.safetensors", "measures.json", "per_user.csv"
DATA_FACTS, DATA = "data.json", "data.safetensors"

_RUN = FolderKind(
    noun="run", format=FORMAT, needed=(CONFIG, RESULTS, MODEL, DATA, DATA_FACTS), optional=(RETIRED_LISTS,)
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def finished(cls, path: Path) -> Self:
        """A finished run, with every file that serving needs as it was written."""
        folder = cls(path)
        folder.check_is_run()
        if not folder.is_finished:
            raise UserError(
                f"The run {path} is unfinished, or its {MANIFEST} is gone. Try: recbole-fair --resume {path}"
            )
        _RUN.check(path)
        return folder

    def check_is_run(self) -> None:
        if not any(self.has(name) for name in (CONFIG, MANIFEST)):
            reason = f"it has no {CONFIG}" if self.path.exists() else "it does not exist"
            raise UserError(f"{self.path} is not a run folder: {reason}.")
        for name in filter(self.has, (MANIFEST, DATA_FACTS)):
            _RUN.check_format(self.path, name)
        if self.has(RESULTS):
            replace(_RUN, format=RESULTS_FORMAT).check_format(self.path, RESULTS)

    @property
    def is_finished(self) -> bool:
        return self.has(MANIFEST)

    def manifest(self) -> dict[str, Any]:
        """Empty for a run that is unfinished."""
        return self.json(MANIFEST) if self.is_finished else {}

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def json(self, name: str) -> dict[str, Any]:
        return _RUN.read_json(self.path, name)

    def finish(self, results: Results) -> None:
        """Clear away what only an unfinished run needs, and seal the rest."""
        write_json(self.path / RESULTS, results.as_json())
        shutil.rmtree(self.path / "unfinished", ignore_errors=True)
        for leftover in self.path.rglob(".partial-*"):
            leftover.unlink()
        read_later = filter(self.has, (CONFIG, RESULTS, DATA_FACTS, PER_USER, MEASURES))
        tensor_files = sorted(self.path.rglob("*.safetensors"))
        _RUN.seal(self.path, [*(self.path / name for name in read_later), *tensor_files])
        keep_private(self.path)

    def settings(self) -> dict[str, Any]:
        return upgraded_run_settings(read_settings(self.path / CONFIG))

    def options(self) -> Options:
        return Options.stored(without_file_settings(self.settings()))

    def results(self) -> Results:
        return Results.model_validate(upgraded_results(self.json(RESULTS)))

    @property
    def store(self) -> FolderStore:
        return FolderStore(self.path)

    @property
    def has_population(self) -> bool:
        return self.has(DATA_FACTS)

    def write_population(self, population: Population, stock_split: bool) -> None:
        tensors = _stored(population.attributes, "") | _stored(population.user_columns, "user ")
        for part, columns in population.rows.items():
            tensors |= prefixed(part, {k: v if v.is_floating_point() else v.int() for k, v in columns.items()})
        tensors |= prefixed("feature", {name: feature.values for name, feature in population.features.items()})
        write_tensors(self.path / DATA, tensors)
        facts: dict[str, Any] = {"format": FORMAT, "stock_split": stock_split, "name": population.sizes.name}
        facts |= {key: getattr(population, key) for key in ("fingerprint", "notes", "warnings", "repeatable")}
        facts |= {"user_ids": population.user_ids.tolist(), "item_ids": population.item_ids.tolist()}
        facts["titles"] = population.item_columns.get("title")
        facts["item_columns"] = {name: own for name, own in population.item_columns.items() if name != "title"}
        facts["groups"] = {name: attribute.groups for name, attribute in population.attributes.items()}
        facts["user_columns"] = {name: column.groups for name, column in population.user_columns.items()}
        facts["features"] = [[name, own.side, own.kind, own.size] for name, own in population.features.items()]
        write_json(self.path / DATA_FACTS, facts, indent=None)

    @property
    def has_stock_split(self) -> bool:
        return bool(self.json(DATA_FACTS)["stock_split"])

    def population(self) -> Population:
        facts, (stored, _) = upgraded_data_facts(self.json(DATA_FACTS)), read_tensors(self.path / DATA)
        tensors = {name: value if value.is_floating_point() else value.long() for name, value in stored.items()}
        attributes = _restored(facts.pop("groups"), tensors, "")
        facts["user_columns"] = _restored(facts["user_columns"], tensors, "user ")
        del facts["format"], facts["stock_split"]
        columns = facts.pop("item_columns") | ({"title": titles} if (titles := facts.pop("titles")) else {})
        rows = {part: under(part, tensors) for part in PARTS}
        features = {
            name: Feature(side=Side(side), kind=Kind(kind), size=size, values=tensors[f"feature/{name}"])
            for name, side, kind, size in facts.pop("features")
        }
        return Population.of_split(rows=rows, features=features, attributes=attributes, item_columns=columns, **facts)


def _stored(columns: Mapping[str, Attribute], prefix: str) -> dict[str, Tensor]:
    codes = {name: own.codes.int() for name, own in columns.items()}
    numbers = {name: own.values for name, own in columns.items() if own.values is not None}
    return prefixed(f"{prefix}attribute", codes) | prefixed(f"{prefix}number", numbers)


def _restored(groups: Mapping[str, list[str]], tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Attribute]:
    return {
        name: Attribute(name, tuple(own), tensors[f"{prefix}attribute/{name}"], tensors.get(f"{prefix}number/{name}"))
        for name, own in groups.items()
    }


class MeasureStore(UserDict[str, Any]):
    """Kept in the run folder. A grid's cells also share a folder, with one file for each result."""

    def __init__(self, folder: RunFolder, base: RunFolder | None, shared: Path | None) -> None:
        super().__init__()
        self.path, self.shared = folder.path / MEASURES, shared
        self._saved_at = time.monotonic()
        for source in filter(None, (base, folder)):
            if source.has(MEASURES):
                self.data |= source.json(MEASURES)

    def __contains__(self, key: object) -> bool:
        if key not in self.data and self.shared and (path := self.shared / f"{key}.json").is_file():
            with contextlib.suppress(ValueError, TypeError):  # what is damaged is measured again
                value, checksum = json.loads(path.read_bytes())
                self.data |= {str(key): value} if checksum == digest(key, value) else {}
        return key in self.data

    def __setitem__(self, key: str, value: Any) -> None:
        self.data[key] = value
        if time.monotonic() - self._saved_at >= training.SECONDS_BETWEEN_SAVES:
            self.save()
        if self.shared:
            self.shared.mkdir(0o700, exist_ok=True)  # an attack's hits give the labels away
            write_json(self.shared / f"{key}.json", [value, digest(key, value)], indent=None)

    def save(self) -> None:
        write_json(self.path, self.data, indent=None)
        self._saved_at = time.monotonic()
