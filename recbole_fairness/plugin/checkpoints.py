"""Stock RecBole checkpoints as base models."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from recbole.data.dataset import Dataset
from recbole.utils import init_seed
from torch import Tensor

from recbole_fairness.data.corpus import Corpus
from recbole_fairness.errors import UserError
from recbole_fairness.plugin.catalogue import is_context_aware, is_sequential
from recbole_fairness.plugin.compat import load_checkpoint
from recbole_fairness.plugin.config import ranking_metrics
from recbole_fairness.plugin.corpus import corpus_of
from recbole_fairness.plugin.dataset import dataset_for
from recbole_fairness.plugin.features import stock_features
from recbole_fairness.plugin.metrics import METRICS
from recbole_fairness.plugin.stock_data import names_protection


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
    if names_protection(stored["config"]):
        raise UserError(f"{path} holds a protected model. A base is the checkpoint of a model without protection.")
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
    return Checkpoint(values, state, stored.get("other_parameter") or {}, validated, modes, repeatable)


def load_stock_corpus(config: Any, seed: int) -> Corpus:
    """The split that stock RecBole makes with these settings and this seed."""
    config["seed"] = seed
    init_seed(seed, config["reproducibility"])
    has_features = is_context_aware(config.model_class)
    try:
        splits = (Dataset(config) if has_features else dataset_for(config)).build()
    except (ValueError, NotImplementedError) as error:
        raise UserError(f"RecBole cannot rebuild the checkpoint's split: {error}") from error
    corpus = corpus_of(config, splits)
    labels = splits[-1].inter_feat.interaction.get(config["LABEL_FIELD"])
    if has_features and labels is not None and not labels.all():
        corpus.warnings.append(
            f"{1 - labels.mean():.0%} of the test interactions have the label 0. As in RecBole's own ranking, they "
            "count as items to find all the same."
        )
    return replace(corpus, features=stock_features(splits[0])) if has_features else corpus
