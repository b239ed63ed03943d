"""A piece of a grid's work, in a folder that is named after its settings, its data and the user's own code."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from recbole_fairness import __version__
from recbole_fairness.audit.results import AUDIT_VERSION
from recbole_fairness.compare.trial import Aim, TrialFigures
from recbole_fairness.data.items import ItemSettings
from recbole_fairness.data.population import DataSizes
from recbole_fairness.errors import UserError
from recbole_fairness.files import file_hash
from recbole_fairness.methods.registry import DEBIASERS
from recbole_fairness.own_code import code_behind
from recbole_fairness.plugin.catalogue import find_model, may_read_labels
from recbole_fairness.run.folder import DATA_FACTS, MODEL, RunFolder
from recbole_fairness.run.loading import ensure_data, read_population
from recbole_fairness.run.plan import LABEL_SETTINGS, Plan, make_plan
from recbole_fairness.settings import Effect
from recbole_fairness.tensors import digest

TRIAL = "trial.json"
# A base folder only has to hold the model; each cell audits the base in its own way.
_BARE_AUDIT = {"debias": "none", "attackers": ["linear"], "probe_epochs": 0, "in_use": False, "measures": []}
_DECIDING = set(Effect) - {Effect.PLACE, Effect.NO_FIGURE, Effect.UNUSED}


@dataclass(frozen=True, kw_only=True)
class Job:
    """One folder to fill. Its paths are absolute, since a worker has its own working directory."""

    path: str
    settings: dict[str, Any]
    modules: Sequence[str]
    """The user's own, which a worker loads first."""
    base: "Job | None" = None
    protocol: tuple[str, str] = ("", "")
    """The data set, and how it is split."""
    aim: Aim | None = None
    """For a trial of a search, which is no whole run."""

    @property
    def is_done(self) -> bool:
        try:
            return bool(self.trial_figures() if self.aim else RunFolder.finished(Path(self.path)))
        except (UserError, OSError, ValueError):
            return False

    def trial_figures(self) -> TrialFigures:
        return TrialFigures.model_validate_json(Path(self.path, TRIAL).read_bytes())


class JobMaker:
    """Making a job checks its settings."""

    def __init__(self, runs_dir: Path, modules: Sequence[str]) -> None:
        self._runs_dir = runs_dir.resolve()
        self._modules = modules
        self._hash_of = cache(file_hash)
        self._sizes: dict[str, DataSizes] = {}

    def run(self, said: dict[str, Any]) -> Job:
        """Its data and attributes are checked too."""
        plan = make_plan(said)
        job = self._job("cells", said, plan)
        if not job.is_done:
            data = self._key(
                plan,
                [Effect.LABELS, Effect.CHOICE],
                ItemSettings.pick(plan.values).model_dump(),
                plan.options.needing_item_groups,
            )
            sizes = self._sizes[data] = self._sizes.get(data) or read_population(plan).sizes
            plan.options.check_sizes(sizes.users, sizes.items)
        return job

    def trial(self, said: dict[str, Any], aim: Aim) -> Job:
        plan = make_plan(said)
        if aim is Aim.PROBE and not plan.options.probe_epochs:
            raise UserError("A search for the leak 'probe' needs probe_epochs above 0.")
        return self._job("trials", said, plan, aim)

    def _job(self, kind: str, said: dict[str, Any], plan: Plan, aim: Aim | None = None) -> Job:
        settings = said | _absolute_paths(plan) | {"show_progress": False}
        own_code = [*(DEBIASERS[method].source() for method in plan.options.chain), *plan.options.own_code()]
        own_code += map(code_behind, plan.options.critics())
        name = self._key(plan, _DECIDING, AUDIT_VERSION, own_code, aim)
        base = None
        trains_for_itself = aim is not None and not plan.options.chain
        if plan.run.base is None and not trains_for_itself:
            folder = self._runs_dir / "bases" / self._key(plan, [Effect.MACHINE], plan.options.training_seed)
            base = Job(path=str(folder), settings=settings | _BARE_AUDIT, modules=self._modules)
        return Job(
            path=str(self._runs_dir / kind / name),
            settings=settings,
            modules=self._modules,
            base=base,
            protocol=(plan.run.dataset, plan.split),
            aim=aim,
        )

    def _key(self, plan: Plan, stages: Iterable[Effect], *more: object) -> str:
        deciding = plan.deciding(Effect.SOURCE, Effect.TRAINING, *stages)
        deciding |= {key: plan.values[key] for key in LABEL_SETTINGS if may_read_labels(plan.run.model)}
        settings = {key: value for key, value in deciding.items() if value is not None}
        files = [self._hash_of(path) for path in _input_files(plan)]
        model_code = code_behind(find_model(plan.run.model))
        return f"{plan.run.model}-{digest(__version__, files, settings, model_code, *more)[:12]}"


def _reads_data_files(plan: Plan) -> bool:
    return plan.base_run is None or plan.names_data


def _input_files(plan: Plan) -> list[Path]:
    if _reads_data_files(plan):
        ensure_data(plan)
        files = [path for path in sorted(plan.data_folder.iterdir()) if path.suffix in (".inter", ".user", ".item")]
    else:
        assert plan.base_run is not None
        files = [plan.base_run.path / DATA_FACTS]
    if plan.run.base is not None:
        files.append(plan.base_run.path / MODEL if plan.base_run else Path(plan.run.base))
    return files


def _absolute_paths(plan: Plan) -> dict[str, str]:
    paths = {
        "base": plan.run.base,
        "data_path": plan.run.data_path if _reads_data_files(plan) else None,
    }
    return {name: os.path.abspath(os.path.expanduser(path)) for name, path in paths.items() if path}
