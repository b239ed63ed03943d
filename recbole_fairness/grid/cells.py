"""A grid's checked cells, each with a folder that is named after its settings and data."""

import itertools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from recbole_fairness import __version__
from recbole_fairness.audit.results import AUDIT_VERSION, DataSizes
from recbole_fairness.config.layers import merge
from recbole_fairness.config.plan import NotApplicableError, known_settings, make_plan
from recbole_fairness.debias.registry import DEBIASERS, OTHER_NAMES
from recbole_fairness.grid.file import GridFile, value_text
from recbole_fairness.pipeline.loading import ensure_data, read_corpus
from recbole_fairness.plugin.catalogue import find_model
from recbole_fairness.store.folder import RunFolder
from recbole_fairness.store.manifest import MODEL
from recbole_fairness.support.digest import digest
from recbole_fairness.support.errors import UserError
from recbole_fairness.support.files import file_hash
from recbole_fairness.support.own_code import code_behind
from recbole_fairness.support.settings import Stage, shipped_defaults

# Fixed, so that a cell's figures do not depend on the machine or the number of workers.
_CELL_DEFAULTS = {"threads": 1}
# A base folder only has to hold the model; each cell audits the base in its own way.
_BARE_AUDIT = {"debias": "none", "attackers": ["linear"], "probe_epochs": 0}


@dataclass(frozen=True)
class Job:
    """One run folder to fill. Its paths are absolute, since a worker has its own working directory."""

    path: str
    settings: dict[str, Any]
    base: "Job | None" = None
    protocol: tuple[str, str] = ("", "")
    """The data set, and how it is split."""

    @property
    def is_done(self) -> bool:
        try:
            return bool(RunFolder.finished(Path(self.path)))
        except UserError:
            return False


@dataclass(frozen=True)
class Cell:
    swept: dict[str, str]
    job: Job | None
    skipped: str = ""
    tuned: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.swept.items())


def read_cells(path: Path, runs_dir: Path) -> list[Cell]:
    """Every cell's settings, data and attributes are checked here, before anything runs."""
    file = GridFile.read(path)
    maker = CellMaker(file, runs_dir)
    cells = [maker.cell(swept) for swept in file.combinations()]
    if not any(cell.job for cell in cells):
        raise UserError(f"No cell of {path} can run. {cells[0].skipped}")
    for (dataset, first), (other, second) in itertools.combinations(
        sorted({c.job.protocol for c in cells if c.job}), 2
    ):
        if dataset == other and not {"eval_args", "repeatable"} & {key.partition(".")[0] for key in file.grid}:
            raise UserError(
                f"The cells of {path} use two protocols on {dataset}, which cannot be ranked together: {first}, "
                f"and {second}. For one, set eval_args.split.LS: valid_and_test and repeatable: false."
            )
    return cells


class CellMaker:
    def __init__(self, file: GridFile, runs_dir: Path) -> None:
        self.file, self.runs_dir, self.hash_of, self.read = (
            file,
            runs_dir.resolve(),
            cache(file_hash),
            dict[str, DataSizes](),
        )
        models = {_model_of(file.settings_of(swept)) for swept in file.combinations()}
        self.known = {model: known_settings(model) for model in models}

    def cell(self, swept: dict[str, Any], tuned: dict[str, Any] | None = None) -> Cell:
        names, own = (
            {key: value_text(value) for key, value in swept.items()},
            merge(_CELL_DEFAULTS, self.file.settings_of(swept)),
        )
        if own.get("base") is None:
            # A setting of one model, such as n_layers, does not concern the grid's other models.
            others = {key for settings in self.known.values() for key in settings} - self.known[_model_of(own)].keys()
            own = {key: value for key, value in own.items() if key not in others or key in OTHER_NAMES}
        try:
            return Cell(names, _job(merge(own, tuned or {}), self.runs_dir, self.hash_of, self.read), tuned=tuned or {})
        except NotApplicableError as error:
            return Cell(names, None, str(error))
        except UserError as error:
            raise UserError(f"In the cell {Cell(names, None).name}: {error}") from error


def _model_of(settings: dict[str, Any]) -> str:
    return str((shipped_defaults() | settings)["model"])


def _job(said: dict[str, Any], runs_dir: Path, hash_of: Callable[[Path], str], read: dict[str, DataSizes]) -> Job:
    plan = make_plan(said)
    run = plan.run
    paths = {"base": run.base}
    if plan.base_run is not None and not plan.names_data:
        files = [plan.base_run.path / "data.json"]
    else:
        ensure_data(plan)
        files = [path for path in sorted(plan.data_folder.iterdir()) if path.suffix in (".inter", ".user", ".item")]
        paths["data_path"] = run.data_path
    if run.base is not None:
        files.append(plan.base_run.path / MODEL if plan.base_run else Path(run.base))

    if plan.recipe.key_path:
        paths["decoy_key_path"] = str(plan.recipe.key_path)

    model_code = code_behind(find_model(run.model))

    def key(stages: Iterable[Stage], *more: object) -> str:
        deciding = {k: v for k, v in plan.deciding(Stage.SOURCE, Stage.TRAINING, *stages).items() if v is not None}
        return f"{run.model}-{digest(__version__, [*map(hash_of, files)], deciding, model_code, *more)[:12]}"

    absolute = {name: os.path.abspath(os.path.expanduser(path)) for name, path in paths.items() if path}
    settings = said | absolute | {"show_progress": False}
    base = Job(str(runs_dir / "bases" / key([Stage.MACHINE], run.training_seed)), settings | _BARE_AUDIT)
    stages = set(Stage) - {Stage.PLACE, Stage.NO_FIGURE, Stage.UNUSED}
    name = key(
        stages,
        AUDIT_VERSION,
        [DEBIASERS[method].source() for method in plan.chain],
        plan.recipe.named_key(),
    )
    job = Job(str(runs_dir / "cells" / name), settings, base if run.base is None else None, (run.dataset, plan.split))
    if not job.is_done:
        data = key([Stage.LABELS, Stage.CHOICE], plan.items.model_dump(), plan.recipe.needing_item_groups)
        read[data] = read.get(data) or read_corpus(plan).sizes()
        plan.recipe.check_sizes(read[data].users, read[data].items)
    return job
