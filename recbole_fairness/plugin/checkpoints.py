"""Stock RecBole checkpoints as base models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from recbole_fairness.errors import UserError
from recbole_fairness.plugin.catalogue import is_sequential
from recbole_fairness.plugin.compat import load_checkpoint
from recbole_fairness.plugin.config import names_protection, ranking_metrics
from recbole_fairness.plugin.metrics import METRICS


@dataclass(frozen=True)
class Checkpoint:
    values: dict[str, Any]
    """Its settings, in the form in which a user would give them."""
    state: dict[str, Tensor]
    other: dict[str, Any]
    validated: tuple[str, float] | None
    """The metric and the figure that it reached on its validation items, if it ranked them."""
    modes: tuple[str, str]
    """How it was validated and tested: `full`, or among sampled items, as in `uni100` and `pop100`."""
    repeatable: bool
    """Whether its lists could hold seen items."""

    def load_into(self, model: Any, path: Path) -> None:
        try:
            model.load_state_dict(self.state)
        except RuntimeError as error:
            raise UserError(f"{path} was trained on other data: its sizes do not fit this data set.") from error
        # Only what was learned: the constructor has rebuilt the rest, and caches fill again.
        learned = {k: v for k, v in self.other.items() if isinstance(v, Tensor) and not k.startswith("restore_")}
        model.load_other_parameter({name: value.to(model.device) for name, value in learned.items()})


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        stored = load_checkpoint(path, "cpu")
        values, state = dict(stored["config"].final_config_dict), stored["state_dict"]
    except Exception as error:  # unpickling can raise anything
        raise UserError(f"{path} is neither a run folder nor a RecBole checkpoint ({error!r}).") from error
    other = stored.get("other_parameter") or {}
    if names_protection(stored["config"]):
        if "unfinished" in other:
            raise UserError(f"The training of {path} is unfinished. Go on with it by resume_checkpoint.")
        values["model"], other = stored["config"].model_class.__name__, other["base"] or {}
        state = {name.removeprefix("base."): tensor for name, tensor in state.items()}
        stored.pop("best_valid_score", None)  # it is the protected model's
    values.setdefault("shuffle_ties", False)  # a stock run has it only from its own settings
    mode = values["eval_args"]["mode"]
    modes = (mode["valid"], mode["test"]) if isinstance(mode, dict) else (mode, mode)
    repeatable = bool(values["repeatable"])
    best = float(stored.get("best_valid_score", "inf"))
    metric = values["valid_metric"].lower()
    on_lists = ranking_metrics().keys() - {audit.__name__.lower() for audit in METRICS}
    values["metrics"] = [name for name in values["metrics"] if name.lower() in on_lists]
    if metric.partition("@")[0] not in on_lists:
        del values["metrics"], values["topk"], values["valid_metric"]
    validated = (metric, best) if "metrics" in values and modes[0] != "labeled" and abs(best) < float("inf") else None
    values |= {
        "eval_args": values["eval_args"] | {"mode": "full"},
        "repeatable": repeatable and is_sequential(stored["config"].model_class),
    }
    values["data_path"] = str(Path(values["data_path"]).parent)
    if values["train_neg_sample_args"]["distribution"] == "none":
        values["train_neg_sample_args"] = None
    return Checkpoint(values, state, other, validated, modes, repeatable)
