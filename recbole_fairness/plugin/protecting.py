"""Turning a stock configuration with `model=X, debias=Y` into that of the protected model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import recbole.trainer
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import dataset_arguments

from recbole_fairness.data.features import FeatureSettings
from recbole_fairness.data.interactions import CEILING_SPLIT
from recbole_fairness.errors import UserError, list_names
from recbole_fairness.fix.options import Options, without_file_settings
from recbole_fairness.methods.registry import all_settings, chain_of, declared_defaults, settings_of
from recbole_fairness.plugin.catalogue import (
    general_models,
    is_supported,
    make_findable,
    sequential_models,
    settings_read_by_class,
)
from recbole_fairness.plugin.checkpoints import read_checkpoint
from recbole_fairness.plugin.config import RECBOLE, stock_values
from recbole_fairness.plugin.dataset import AS_IN_A_RUN
from recbole_fairness.plugin.defaults import add_implied, unsaid_settings
from recbole_fairness.plugin.metrics import METRICS
from recbole_fairness.plugin.models.protomf import ProtoMF, ProtoMFSettings
from recbole_fairness.plugin.population import register_dataset
from recbole_fairness.plugin.protected import Protected
from recbole_fairness.plugin.support import check_model_takes, why_no_vectors
from recbole_fairness.plugin.trainers import trainer_for
from recbole_fairness.retired import refuse_retired
from recbole_fairness.settings import merge, shipped_defaults, split_commas
from recbole_fairness.yaml_files import read_yaml

_OF_THE_DATA = (
    AS_IN_A_RUN,
    "shuffle_ties",
    "seed",
    "eval_args",
    "repeatable",
    "train_neg_sample_args",
    *FeatureSettings.model_fields,
)
_NOT_INHERITED = {"device", "data_path", "dataset", "model"}


class ProtectedName(str):
    """Such as `BPR_adv`. RecBole finds a model, its data set and its trainer by name, so making one registers those.

    Unpickling makes it again, and so a checkpoint opens in a new process.
    """

    parts: tuple[str, tuple[str, ...]]

    def __new__(cls, base: str, chain: Sequence[str]) -> Self:
        name = super().__new__(cls, "_".join([base, *chain]))
        name.parts = base, tuple(chain)
        make_findable(str(name), Protected)
        register_dataset(name, general_models().get(base) or sequential_models().get(base, Protected))
        setattr(recbole.trainer, f"{name}Trainer", trainer_for(chain))
        return name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.parts


def add_defaults(config: Any) -> None:
    """While a stock configuration is made: the settings of its base or, under our protocol, a run's defaults."""
    said, name = config.external_config_dict, config.model
    if said.get("base") is not None and "base" not in _of_model(config):
        _inherit(config, Path(said["base"]))
    elif _asks_for_our_protocol(said) and is_supported(config.model_class):
        values = merge(unsaid_settings(name, config.dataset, said.get("data_path")), said)
        add_implied(values, said, is_trained=False)
        said.update({key: values[key] for key in said if "." not in key})
        values["metrics"] = read_yaml(RECBOLE / "properties" / "overall.yaml")["metrics"]  # which programs may read
        config.internal_config_dict.update(values, **{AS_IN_A_RUN: True})
        register_dataset(name, config.model_class)


def _asks_for_our_protocol(said: Mapping[str, Any]) -> bool:
    """By one of the two settings that stock RecBole lacks. Only its own reader knows the mode `labeled`."""
    arguments = said.get("eval_args") or {}
    is_ours = "shuffle_ties" in said or CEILING_SPLIT in (arguments.get("split") or {})
    return is_ours and "labeled" not in str(arguments.get("mode"))


def _of_model(config: Any) -> set[str]:
    """The settings that the model reads, also where a debiaser has one of the same name."""
    return {
        *settings_read_by_class(config.model_class),
        *(config.internal_config_dict.keys() - shipped_defaults().keys() - declared_defaults().keys()),
    }


def _inherit(config: Any, base: Path) -> None:
    """The model is made as the checkpoint's was, and its data is read in the same way."""
    said = config.external_config_dict
    if not chain_of(split_commas(said.get("debias", "none"))):
        raise UserError("Without debias, base has no effect. To open a checkpoint, use load_data_and_model.")
    if base.is_dir():
        raise UserError(f"Here the base is a checkpoint. Make one with: recbole-fair export {base} --checkpoint FILE")
    values = read_checkpoint(base).values
    if values["model"] != config.model:
        raise UserError(f"The base is a {values['model']} model, but model is {config.model}.")
    of_model = {
        *settings_read_by_class(config.model_class),
        *(ProtoMFSettings.model_fields if issubclass(config.model_class, ProtoMF) else ()),
    }
    for key in (of_model & said.keys() & values.keys()) - _NOT_INHERITED:
        if said[key] != values[key]:
            raise UserError(f"The base was made with {key}={values[key]!r}; it cannot be changed to {said[key]!r}.")
    inherited = {*of_model, *dataset_arguments, *_OF_THE_DATA} - _NOT_INHERITED
    config.internal_config_dict.update({key: values[key] for key in inherited & values.keys()})


def protect_if_asked(config: Any) -> None:
    """A configuration that names no debiaser and none of their settings is left as it is."""
    of_model = _of_model(config)
    refuse_retired([*config.external_config_dict.keys() - of_model, f"scaling_scope={config['scaling_scope']}"])
    _check_metrics(config)
    ours = {"debias", *all_settings()} - of_model
    said = {key: value for key, value in config.external_config_dict.items() if key in ours}
    if not said:
        return
    defaults = shipped_defaults() | declared_defaults()
    options = Options.resolve(without_file_settings(stock_values(config)) | {"debias": "none"} | said, said)
    idle = said.keys() - settings_of(options.chain, options.as_published) - {"debias"}
    if ignored := sorted(key for key in idle if said[key] != defaults[key]):
        form = " as published" * (options.as_published and "as_published" not in idle)
        raise UserError(f"With debias={','.join(options.debias)}{form}, these have no effect: {list_names(ignored)}.")
    if options.chain:
        _check(config, options)
        config["model"] = ProtectedName(config["model"], list(options.chain))


def _check(config: Any, options: Options) -> None:
    _check_ranks(config)
    if not config["single_spec"]:
        raise UserError("Debiasers are fitted in one process. Train the base first, and name its checkpoint as base.")
    if options.training_seed != config["seed"]:
        raise UserError("RecBole splits the data and makes the model by seed, so model_seed goes with a run.")
    check_model_takes(config.model_class, options)


def _check_metrics(config: Any) -> None:
    named = {name.lower() for name in config["metrics"]}
    if named & {metric.__name__.lower() for metric in METRICS}:
        _check_ranks(config)
    if named & {"vectorleakage", "paperprobe"} and (reason := why_no_vectors(config.model_class)):
        raise UserError(f"{config['model']} has no user vectors: {reason}. ListLeakage and MGD work for it.")


def _check_ranks(config: Any) -> None:
    is_general, modes = issubclass(config.model_class, GeneralRecommender), set(config["eval_args"]["mode"].values())
    if not (is_general or is_supported(config.model_class)):
        raise UserError(f"Debiasers and the audit's metrics do not support {config['model']}. See: recbole-fair models")
    if "labeled" in modes or (modes != {"full"} and not is_general):
        raise UserError("Debiasers and the audit's metrics work on ranked lists. Set eval_args.mode to full.")
