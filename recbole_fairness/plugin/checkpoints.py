"""Stock RecBole checkpoints as base models, and the check that they were trained on this data."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.population import Population
from recbole_fairness.data.scoring import ScoreStream, top_k
from recbole_fairness.errors import UserError
from recbole_fairness.plugin.backbones import validation_scores
from recbole_fairness.plugin.catalogue import is_sequential
from recbole_fairness.plugin.compat import load_checkpoint
from recbole_fairness.plugin.config import changed, names_protection, ranking_metrics, stock_values
from recbole_fairness.plugin.metrics import METRICS
from recbole_fairness.plugin.training import recbole_metrics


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


def load_as_base(path: Path, model: Any, config: Any, population: Population) -> list[str]:
    """Into a model that was made with the checkpoint's settings. Returns what the user should know."""
    checkpoint = read_checkpoint(path)
    checkpoint.load_into(model, path)
    its_metrics = {key: checkpoint.values[key] for key in ("metrics", "topk") if key in checkpoint.values}
    seen = population.at_validation().seen.to(model.device)
    stream = ScoreStream(
        validation_scores(model.requires_grad_(False), population), seen, stock_values(config)["chunk_cells"]
    )
    return _check(checkpoint, str(path), changed(config, **its_metrics), population, stream)


def _check(checkpoint: Checkpoint, name: str, config: Any, population: Population, stream: ScoreStream) -> list[str]:
    """Refuse one that was trained on other data. Returns what cannot be checked, and what is done differently here."""
    named, here = checkpoint.values["dataset"], population.sizes.name
    found = [
        "A checkpoint holds no ids, so it cannot be checked that its users are those of the data. "
        + (
            f"The figures hold if the files of {named} are as they were in its training."
            if named == here
            else f"It was trained on {named}, not on {here}: if their ids differ, every leak here is wrong."
        )
    ]
    if sampled := [mode for mode in checkpoint.modes if mode != "full"]:
        found.append(
            f"The checkpoint was evaluated in the mode {sampled[0]}. Here that is replaced by full ranking of all "
            "items, so the figures will be lower than its own."
        )
    if checkpoint.repeatable and not population.repeatable:
        found.append(
            "The checkpoint's lists could repeat seen items. Here they cannot, so the figures differ from its own."
        )
    if checkpoint.validated is None:
        return [
            *found,
            "The checkpoint has no validation figure of its lists, so only its sizes show that it saw this data.",
        ]
    metric, expected = checkpoint.validated
    valid = population.valid.to(config["device"])
    lists = _validation_lists(checkpoint, population, stream, valid, max(config["topk"]))
    reached = recbole_metrics(config, lists, valid, population.train)[metric]
    difference = f"it recorded a validation {metric} of {expected:.4f}, and reaches {reached:.4f} here"
    # Another draw of the sampled items moves the figure a little.
    noise = 0 if checkpoint.modes[0] == "full" else (expected / int((valid.counts > 0).sum())) ** 0.5
    if abs(reached - expected) > max(0.002, 0.1 * expected, noise):
        raise UserError(f"The base {name} was trained on other data or another split: {difference}.")
    if abs(reached - expected) > max(5e-4, noise / 2):
        found.append(f"The checkpoint may have seen slightly other data: {difference}.")
    return found


def _validation_lists(
    checkpoint: Checkpoint, population: Population, stream: ScoreStream, valid: Interactions, k: int
) -> Tensor:
    """As RecBole ranks them: all items, or each user's own among a number of draws for each of those."""
    users, generator = torch.arange(valid.n_users, device=valid.items.device), torch.Generator().manual_seed(0)
    if checkpoint.repeatable:
        stream = replace(stream, seen=Interactions.none(valid.n_users, valid.n_items).to(users.device))
    sampling = re.fullmatch(r"(uni|pop)(\d+)", checkpoint.modes[0])
    if sampling is None:
        return stream.top_k(users, k)[0]
    weights = (population.train | population.valid | population.test).popularity.to(users.device) ** int(
        sampling[1] == "pop"
    )
    lists = []
    for chunk, scores in stream.chunks(users):
        own = valid.pairs(chunk)
        shares = (weights * scores.isfinite()).float().index_put_(own, scores.new_zeros(()))
        missed = (1 - shares / shares.sum(dim=1, keepdim=True)) ** (int(sampling[2]) * valid.counts[chunk, None])
        missed[own] = 0
        left_out = torch.rand(scores.shape, generator=generator).to(users.device) < missed
        lists.append(top_k(scores.masked_fill_(left_out, -torch.inf), k)[0])
    return torch.cat(lists)
