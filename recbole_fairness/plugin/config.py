"""RecBole's defaults, and a `Config` that takes settings as they are given."""

import copy
from pathlib import Path
from typing import Any

import recbole
import torch
from recbole.config import Config
from recbole.evaluator import register
from recbole.utils import EvaluatorType

from recbole_fairness.data.known import dataset_defaults
from recbole_fairness.errors import UserError
from recbole_fairness.plugin.catalogue import find_model, is_context_aware, is_sequential, lineage, settings_read_by
from recbole_fairness.settings import shipped_defaults
from recbole_fairness.yaml_files import SHIPPED, read_yaml

RECBOLE = Path(recbole.__file__).parent
RECBOLE_VERSION = recbole.__version__
_SEEN_ITEMS = "ranks_seen_items"


def ranks_seen_items(config: Any) -> bool:
    return bool(config[_SEEN_ITEMS] if _SEEN_ITEMS in config else config["repeatable"])


def recbole_defaults(model: str) -> dict[str, Any]:
    """RecBole's own defaults for a model. A setting that its code reads but no file gives is None."""
    defaults = dict.fromkeys(["encoding", "tail_ratio", *settings_read_by(model)])
    for path in ("overall.yaml", "dataset/sample.yaml", *(f"model/{name}.yaml" for name in lineage(model))):
        if (RECBOLE / "properties" / path).is_file():
            defaults |= read_yaml(RECBOLE / "properties" / path)
    for derived in ("device", "model", "dataset"):
        defaults.pop(derived, None)
    return defaults


def model_defaults(model: str) -> dict[str, Any]:
    families = {"sequential": is_sequential(find_model(model)), "context": is_context_aware(find_model(model))}
    names = [*(family for family, is_member in families.items() if is_member), *lineage(model)]
    paths = (SHIPPED / "properties" / "model" / f"{name}.yaml" for name in names)
    return {key: value for path in paths if path.is_file() for key, value in read_yaml(path).items()}


def ranking_metrics() -> dict[str, type]:
    """RecBole's metrics that can be computed from top-k lists, by lower-case name."""
    return {
        name: metric
        for name, metric in register.metrics_dict.items()
        if metric.metric_type == EvaluatorType.RANKING and "rec.meanrank" not in metric.metric_need
    }


def choose_device(use_gpu: bool, gpu_id: object) -> torch.device:
    first = str(gpu_id).split(",")[0].strip()
    if not (use_gpu and first and torch.cuda.is_available()):
        return torch.device("cpu")
    if not first.isdigit() or int(first) >= torch.cuda.device_count():
        raise UserError(f"gpu_id={gpu_id}, but this machine has {torch.cuda.device_count()} GPUs, numbered from 0.")
    return torch.device("cuda", int(first))


class FairConfig(Config):
    """A complete set of settings as a RecBole `Config`.

    The stock class reads `sys.argv`, passes values through `eval`, ignores `use_gpu` and, for
    ml-100k, `data_path`, and overwrites CUDA_VISIBLE_DEVICES. This one does none of that.
    """

    def __init__(self, values: dict[str, Any], folder: Path | None = None) -> None:
        try:
            model = find_model(values["model"])
            # RecBole insists on it for sequential models. What the lists leave out is the run's own affair.
            own = {"repeatable": is_sequential(model), _SEEN_ITEMS: values["repeatable"]}
            super().__init__(model, values["dataset"], None, copy.deepcopy(values) | own)
        except (ValueError, TypeError, RuntimeError) as error:
            raise UserError(str(error)) from error
        self["data_path"] = str(folder)

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return config_dict

    def _build_yaml_loader(self) -> None:
        return None

    def _load_internal_config_dict(self, model: str, model_class: Any, dataset: str) -> None:
        self.internal_config_dict = {"MODEL_TYPE": model_class.type}

    def _init_device(self) -> None:
        device = choose_device(self["use_gpu"], self["gpu_id"])
        self.final_config_dict.update(single_spec=True, local_rank=0, device=device)


def changed(config: Any, **changes: Any) -> Any:
    """A copy of RecBole's configuration."""
    other = copy.copy(config)
    other.final_config_dict = config.final_config_dict | changes
    return other


def names_protection(config: Any) -> bool:
    """Whether its model is a protected one, whose name is not that of its base's class."""
    return bool(config["model"].startswith(f"{config.model_class.__name__}_"))


def stock_values(config: Any) -> dict[str, Any]:
    """The settings of a stock RecBole run, over the plugin's defaults."""
    return shipped_defaults() | dataset_defaults(config["dataset"], config["data_path"]) | config.final_config_dict
