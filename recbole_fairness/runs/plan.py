"""From what the user said to a complete and checked set of settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from recbole_fairness.audit.auditor import AuditSettings
from recbole_fairness.audit.leakage import AttackSettings
from recbole_fairness.audit.probe import ProbeSettings
from recbole_fairness.core.errors import UserError, unknown_name
from recbole_fairness.core.settings import Names, Settings, shipped_defaults
from recbole_fairness.data.attributes import AttributeSettings
from recbole_fairness.data.importing import check_dataset_name
from recbole_fairness.data.known import dataset_defaults
from recbole_fairness.plugin.backbones import VECTOR_BACKBONES
from recbole_fairness.plugin.checkpoints import Checkpoint, read_checkpoint
from recbole_fairness.plugin.config import RECBOLE, FairConfig, model_defaults, recbole_defaults
from recbole_fairness.plugin.models import find_model
from recbole_fairness.plugin.settings import RecBoleSettings, check_like_default, model_settings_classes
from recbole_fairness.runs.folder import RunFolder
from recbole_fairness.runs.layers import merge, relative_to, user_layer
from recbole_fairness.runs.methods import METHODS


class NotApplicableError(UserError):
    """The settings are valid, but this debiaser cannot work on this model."""


class RunSettings(Settings):
    model: str
    """ProtoMF, MostPop, or any general recommender of RecBole."""
    dataset: str
    """The data set: `<data_path>/<dataset>/<dataset>.inter`."""
    debias: Names = Field(min_length=1)
    """`none`, a debiaser, or a chain such as `transport,exposure`."""
    debias_strength: float = Field(ge=0, le=1)
    """Blends from the base model (0) to the fitted debiaser (1), in the audit and in serving."""
    base: str | None
    """A run folder or a RecBole `.pth` checkpoint whose model and split to reuse."""
    model_seed: int | None = Field(ge=0, lt=2**32)
    """The seed of the split and the model, where it differs from `seed`."""
    threads: int | None = Field(ge=1, le=1024)
    """CPU threads. Empty: torch's choice. The last digits of sums depend on it, and training amplifies them."""
    title_column: str | None
    """The column of the `.item` file that holds titles. Empty: one with a usual name."""

    @model_validator(mode="after")
    def _a_chain_that_can_run(self) -> Self:
        if self.debias == ["none"]:
            return self
        for name in self.debias:
            if name not in METHODS:
                raise unknown_name("debiaser", name, ["none", *METHODS] if name != "none" else METHODS)
        kinds = [METHODS[name].frozen.acts_on for name in self.debias]
        if kinds != sorted(kinds, reverse=True):
            raise ValueError("In a chain, the debiasers of vectors must come before those of scores")
        return self


PLUGIN_SETTINGS: list[type[Settings]] = [
    RunSettings,
    AttributeSettings,
    AuditSettings,
    AttackSettings,
    ProbeSettings,
    *(method.settings for method in METHODS.values()),
]

UNUSED = (
    *("checkpoint_dir", "save_dataset", "dataset_save_path", "save_dataloaders", "dataloaders_save_path"),
    *("eval_batch_size", "metric_decimal_place", "valid_metric_bigger", "state"),
)
"""RecBole's settings that a run has no use for: it writes its own folder and evaluates in its own chunks."""

_MACHINE = ("use_gpu", "gpu_id", "worker", "show_progress", "log_wandb", "wandb_project")
_WHERE_DATA_IS = ("dataset", "data_path", "encoding", "field_separator")
_LABELS = (*AttributeSettings.model_fields, "title_column")


def training_keys(values: Mapping[str, Any]) -> list[str]:
    """The settings that decide the trained model and its split, besides the data and the seed."""
    others = {key for cls in PLUGIN_SETTINGS for key in cls.model_fields} - {"model"}
    others |= {*UNUSED, *_MACHINE, *_WHERE_DATA_IS, "seed", "metrics", "topk"}
    return [key for key in values if key not in others]


@dataclass(frozen=True)
class Plan:
    values: dict[str, Any]
    base_run: RunFolder | None = None
    checkpoint: Checkpoint | None = None
    names_data: bool = True
    """Whether the user said where the data or its labels are. If not, a base run's copy serves."""
    notes: tuple[str, ...] = ()

    @property
    def chain(self) -> list[str]:
        return [name for name in self.values["debias"] if name != "none"]

    @property
    def model_seed(self) -> int:
        return self.values["seed"] if self.values["model_seed"] is None else self.values["model_seed"]

    @cached_property
    def attributes(self) -> AttributeSettings:
        return AttributeSettings.pick(self.values)

    @property
    def variants(self) -> list[str]:
        hidden = self.attributes.attribute if self.chain else []
        return [*hidden, *(["+".join(hidden)] if len(hidden) > 1 else [])]

    @property
    def data_folder(self) -> Path:
        return data_folder(self.values["data_path"], self.values["dataset"])

    def config(self) -> FairConfig:
        metrics = RecBoleSettings.pick(self.values).ranking_metrics()
        return FairConfig(self.values | {"metrics": metrics}, self.data_folder)

    def stored(self, folder: Path) -> dict[str, Any]:
        """For `config.yaml`: without absolute paths, and without a base run, which these settings train again."""
        base = self.base_run.settings()["base"] if self.base_run else self.values["base"]
        return relative_to(folder, self.values | {"base": base})


def data_folder(data_path: str, dataset: str) -> Path:
    folder = Path(data_path).expanduser() / dataset
    if dataset == "ml-100k" and not any(folder.glob("*.inter")):
        return RECBOLE / "dataset_example" / dataset
    return folder


def known_settings(model: str) -> dict[str, Any]:
    find_model(model)
    return merge(recbole_defaults(model), shipped_defaults(), model_defaults(model))


def make_plan(given: Mapping[str, Any], *, open_base: bool = True) -> Plan:
    """Precedence, low to high: RecBole, `properties/`, the data set's YAML, the base, files, flags."""
    said = user_layer(given)
    base_run, checkpoint, inherited = _open_base(said.get("base") if open_base else None)
    outline = shipped_defaults() | inherited | said
    model, dataset = str(outline["model"]), str(outline["dataset"])
    check_dataset_name(dataset)
    defaults = known_settings(model)
    if inherited and model != inherited["model"]:
        raise UserError(f"The base is a {inherited['model']} model, but --model is {model}.")
    inherited = {key: value for key, value in inherited.items() if key in defaults}
    own = dataset_defaults(dataset, data_folder(str(outline.get("data_path", defaults["data_path"])), dataset))
    for key in (*own, *said):
        if key not in defaults:
            raise unknown_name(f"setting for {model}:", key, defaults, show_all=False)
    values = _checked(merge(merge(defaults, own) | inherited, said, {"dataset": dataset}), defaults)

    if inherited:
        before = _checked(merge(defaults, own) | inherited, defaults)
        for key in training_keys(values):
            if values[key] != before[key]:
                raise UserError(
                    f"The base was made with {key}={before[key]!r}; it cannot be changed to {values[key]!r}."
                )
        seed = before["seed"] if before["model_seed"] is None else before["model_seed"]
        if said.get("model_seed") not in (None, seed):
            raise UserError(f"The base was made with the seed {seed}, so model_seed cannot be {said['model_seed']}.")
        values["model_seed"] = None if seed == values["seed"] else seed
    notes = tuple(f"{key} has no effect on a run." for key in UNUSED if values[key] != defaults[key])
    plan = Plan(values, base_run, checkpoint, any(key in said for key in _WHERE_DATA_IS), notes)
    _check_combination(plan)
    plan.config()
    return plan


def _open_base(base: object) -> tuple[RunFolder | None, Checkpoint | None, dict[str, Any]]:
    if base is None:
        return None, None, {}
    path = Path(str(base))
    if not path.exists():
        raise UserError(f"The base {path} does not exist.")
    run = RunFolder.finished(path) if path.is_dir() else None
    checkpoint = None if run else read_checkpoint(path)
    values = run.settings() if run else checkpoint.values if checkpoint else {}
    keys = [*training_keys(values), *_WHERE_DATA_IS, *_LABELS, "seed", "model_seed", "metrics", "topk"]
    inherited = merge({key: values[key] for key in keys if key in values})
    if checkpoint and (inherited["dataset"] == "ml-100k" or not Path(inherited["data_path"]).exists()):
        del inherited["data_path"]  # it is a folder of the machine that trained the model
    return run, checkpoint, inherited


def _checked(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """The same settings, each in its declared type."""
    typed: dict[str, Any] = {}
    for cls in (*PLUGIN_SETTINGS, *model_settings_classes(values["model"])):
        typed |= cls.pick(values).model_dump(mode="json", exclude_unset=True)
    return {
        key: typed[key] if key in typed else check_like_default(key, value, defaults[key])
        for key, value in values.items()
    }


def _check_combination(plan: Plan) -> None:
    model = plan.values["model"]
    for name in plan.chain:
        if METHODS[name].frozen.acts_on == "vectors" and model not in VECTOR_BACKBONES:
            on_scores = [other for other, method in METHODS.items() if method.frozen.acts_on == "scores"]
            raise NotApplicableError(
                f"--debias={name} changes user vectors, and {model} has none that the plugin knows. For {model}, "
                f"use {' or '.join(on_scores)}; {name} works on {', '.join(VECTOR_BACKBONES)}."
            )
