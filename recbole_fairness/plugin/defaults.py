"""The settings that a run has where the user gave none. `run_recbole` gets the same under a run's protocol."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from recbole_fairness.data.known import dataset_defaults
from recbole_fairness.errors import UserError
from recbole_fairness.methods.registry import declared_defaults
from recbole_fairness.plugin.catalogue import find_model, is_sequential
from recbole_fairness.plugin.config import RECBOLE, model_defaults, recbole_defaults
from recbole_fairness.plugin.dataset import FIELD_SETTINGS
from recbole_fairness.settings import merge, shipped_defaults


def data_folder(data_path: str, dataset: str) -> Path:
    folder = Path(data_path).expanduser() / dataset
    if dataset == "ml-100k" and not any(folder.glob("*.inter")):
        return RECBOLE / "dataset_example" / dataset
    return folder


def known_settings(model: str) -> dict[str, Any]:
    find_model(model)
    own = merge(recbole_defaults(model), shipped_defaults(), model_defaults(model))
    for key in own.keys() & declared_defaults().keys():
        raise UserError(f"The setting '{key}' of a registered debiaser is also one of {model}. Rename it.")
    return own | declared_defaults()


def unsaid_settings(model: str, dataset: str, data_path: str | None) -> dict[str, Any]:
    """RecBole's defaults, then those of `properties/`, then the data set's YAML."""
    defaults = known_settings(model)
    of_dataset = dataset_defaults(dataset, data_folder(data_path or defaults["data_path"], dataset))
    if is_sequential(find_model(model)) and "eval_args" in of_dataset:  # a data set's split is that of general models
        of_dataset["eval_args"] = {key: value for key, value in of_dataset["eval_args"].items() if key != "split"}
    return merge(defaults, of_dataset, {"model": model, "dataset": dataset})


def add_implied(values: dict[str, Any], said: Collection[str], *, is_trained: bool) -> None:
    """What follows from other settings. The columns of a model that `is_trained` are those that it saw."""
    defaults = known_settings(values["model"])
    if (
        values.get("loss_type") == "CE"
        and is_sequential(find_model(values["model"]))
        and "train_neg_sample_args" not in said
    ):
        values["train_neg_sample_args"] = None  # RecBole refuses its own default here
    if not is_trained:
        if "load_col" not in said:
            _load_named_fields(values, defaults)
        _load_labels(
            values,
            is_named=values["LABEL_FIELD"] != defaults["LABEL_FIELD"]
            or ("LABEL_FIELD" in said and "load_col" not in said),
        )


def _load_named_fields(values: dict[str, Any], defaults: Mapping[str, Any]) -> None:
    """The default columns follow USER_ID_FIELD and its like."""
    names = {defaults[key]: values[key] for key in FIELD_SETTINGS}
    if isinstance(columns := (values["load_col"] or {}).get("inter"), list):
        values["load_col"]["inter"] = [own for name in columns if (own := names.get(name, name))]


def _load_labels(values: dict[str, Any], *, is_named: bool) -> None:
    labels = values["threshold"] or [values["LABEL_FIELD"]] * (is_named and bool(values["LABEL_FIELD"]))
    if isinstance(columns := (values["load_col"] or {}).get("inter"), list):
        columns += [name for name in labels if name not in columns]
