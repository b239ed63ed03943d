"""A grid's checked cells."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recbole_fairness.compare.file import DIAL, SEEDS, GridFile, settings_text, value_text
from recbole_fairness.compare.jobs import Job, JobMaker
from recbole_fairness.compare.own_modules import load_modules
from recbole_fairness.compare.trial import Aim
from recbole_fairness.errors import NotApplicableError, UserError
from recbole_fairness.methods.registry import PUBLISHED, all_settings, only_published
from recbole_fairness.plugin.defaults import known_settings
from recbole_fairness.plugin.settings import RecBoleSettings
from recbole_fairness.run.layers import flag_value
from recbole_fairness.settings import merge, shipped_defaults

# Fixed, so that a cell's figures do not depend on the number of cores or workers.
_CELL_DEFAULTS = {"threads": 1}


@dataclass(frozen=True)
class Cell:
    swept: dict[str, str]
    job: Job | None
    skipped: str = ""
    tuned: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return name_of(self.swept)


def name_of(swept: Mapping[str, str]) -> str:
    return ", ".join(value if key == DIAL else f"{key}={value}" for key, value in swept.items() if value)


class CellMaker:
    def __init__(self, file: GridFile, runs_dir: Path) -> None:
        load_modules(file.modules)
        self.file = file
        self._jobs = JobMaker(runs_dir, file.modules)
        models = {_model_of(file.settings_of(swept)) for swept in file.combinations()}
        self._known = {model: known_settings(model) for model in models}

    def cells(self, tuned_for: Callable[[dict[str, Any]], dict[str, Any]] = lambda swept: {}) -> list[Cell]:
        """Every cell's settings, data and attributes are checked here."""
        cells, bases = list[Cell](), dict[str, list[tuple[dict[str, Any], Cell]]]()
        for swept in self.file.combinations():
            own = [self.cell(swept, tuned_for(swept), point) for point in self.file.dial_points(swept)]
            cells += own
            of_base = {key: value for key, value in swept.items() if key not in ("debias", *all_settings())}
            bases.setdefault(repr(of_base), []).append((swept, own[0]))
        # A model that none of its debiasers suits is still a baseline.
        return cells + [self._bare(own[0][0]) for own in bases.values() if not any(cell.job for _, cell in own)]

    def _bare(self, swept: dict[str, Any]) -> Cell:
        return self.cell(swept | {"debias": "none"} if "debias" in swept else swept, {"debias": "none"}, {})

    def cell(self, swept: dict[str, Any], tuned: dict[str, Any], point: dict[str, Any]) -> Cell:
        texts = _texts(swept) | ({DIAL: settings_text(point)} if self.file.dials else {})
        with _naming_cell(texts):
            try:
                return Cell(texts, self._jobs.run(merge(self._settings(swept), tuned, point)), tuned=tuned)
            except NotApplicableError as error:
                return Cell(texts, None, str(error))

    def trial(self, swept: dict[str, Any], tuned: dict[str, Any], aim: Aim) -> Cell:
        settings = merge(self._settings(swept), tuned)
        if self.file.tune and self.file.tune.seed is not None:
            settings |= {"seed": self.file.tune.seed}
            settings.pop("model_seed", None)
        texts = {key: text for key, text in _texts(swept).items() if key not in SEEDS}
        with _naming_cell(texts):
            return Cell(texts, self._jobs.trial(settings, aim), tuned=tuned)

    def _settings(self, swept: dict[str, Any]) -> dict[str, Any]:
        settings = merge(_CELL_DEFAULTS, self.file.settings_of(swept))
        if self.file.metrics:
            settings |= _with_metrics(merge(self._known[_model_of(settings)], settings), self.file.metrics)
        if "as_published" in swept and flag_value("as_published", str(swept["as_published"])) is False:
            settings = {
                key: value for key, value in settings.items() if key not in only_published(PUBLISHED) - swept.keys()
            }
        if settings.get("base") is not None:
            return settings
        # A setting of one model, such as n_layers, does not concern the grid's other models.
        of_any = {key for known in self._known.values() for key in known}
        of_others = of_any - self._known[_model_of(settings)].keys()
        return {key: value for key, value in settings.items() if key not in of_others}


def _with_metrics(settings: Mapping[str, Any], wanted: Sequence[str]) -> dict[str, Any]:
    """`metrics` and `topk`, where they must grow to give the columns that are wanted."""
    own = RecBoleSettings.pick(settings)
    names, cutoffs = {name.lower(): name for name in own.metrics}, set(own.topk)
    for name, _, cutoff in (column.partition("@") for column in wanted):
        names.setdefault(name.lower(), name)
        cutoffs.add(int(cutoff))
    is_enough = (len(names), len(cutoffs)) == (len(own.metrics), len(set(own.topk)))
    return {} if is_enough else {"metrics": list(names.values()), "topk": sorted(cutoffs)}


def check_cells(cells: list[Cell], file: GridFile, path: Path) -> None:
    if not any(cell.job and cell.tuned.get("debias") != "none" for cell in cells):
        raise UserError(f"No cell of {path} can run. {cells[0].skipped}")
    if sweeps_protocol(file.grid):
        return
    protocols = sorted({cell.job.protocol for cell in cells if cell.job})
    for (dataset, first), (other, second) in itertools.combinations(protocols, 2):
        if dataset == other:
            raise UserError(
                f"The cells of {path} use two protocols on {dataset}, which cannot be ranked together: {first}, "
                f"and {second}. For one, set eval_args.split.LS: valid_and_test and repeatable: false."
            )


def sweeps_protocol(swept: Iterable[str]) -> bool:
    return any(key.partition(".")[0] in ("eval_args", "repeatable") for key in swept)


@contextmanager
def _naming_cell(texts: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"In the cell {name_of(texts)}: {error}") from error


def _texts(swept: Mapping[str, Any]) -> dict[str, str]:
    return {key: value_text(value) for key, value in swept.items()}


def _model_of(settings: dict[str, Any]) -> str:
    return str((shipped_defaults() | settings)["model"])
