"""Turning a stock configuration with `model=X, debias=Y` into that of the protected model."""

from collections.abc import Sequence
from typing import Any, Self

import recbole.data.dataset
import recbole.trainer

from recbole_fairness.errors import UserError, list_names
from recbole_fairness.fix.options import Options
from recbole_fairness.methods.registry import all_settings, declared_defaults, settings_of
from recbole_fairness.plugin.catalogue import make_findable, settings_read_by_class
from recbole_fairness.plugin.corpus import stock_values
from recbole_fairness.plugin.dataset import dataset_for
from recbole_fairness.plugin.protected import Protected
from recbole_fairness.plugin.stock_data import check_is_general
from recbole_fairness.plugin.support import check_model_takes
from recbole_fairness.plugin.trainers import trainer_for
from recbole_fairness.retired import refuse_retired
from recbole_fairness.settings import shipped_defaults


class ProtectedName(str):
    """Such as `BPR_adv`. RecBole finds a model, its data set and its trainer by name, so making one registers those.

    Unpickling makes it again, and so a checkpoint opens in a new process.
    """

    parts: tuple[str, tuple[str, ...]]

    def __new__(cls, base: str, chain: Sequence[str]) -> Self:
        name = super().__new__(cls, "_".join([base, *chain]))
        name.parts = base, tuple(chain)
        make_findable(str(name), Protected)
        setattr(recbole.data.dataset, f"{name}Dataset", dataset_for)
        setattr(recbole.trainer, f"{name}Trainer", trainer_for(chain))
        return name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.parts


def protect_if_asked(config: Any) -> None:
    """A configuration that names no debiaser and none of their settings is left as it is."""
    of_model = {*settings_read_by_class(config.model_class), *config.internal_config_dict}
    refuse_retired(config.external_config_dict.keys() - of_model)
    ours = {"debias", *all_settings()} - of_model
    said = {key: value for key, value in config.external_config_dict.items() if key in ours}
    if not said:
        return
    defaults = shipped_defaults() | declared_defaults()
    options = Options.of_run(stock_values(config) | {"debias": "none"} | said)
    options.check_form(said)
    idle = said.keys() - settings_of(options.chain, options.as_published) - {"debias"}
    if ignored := sorted(key for key in idle if said[key] != defaults[key]):
        form = " as published" * (options.as_published and "as_published" not in idle)
        raise UserError(f"With debias={','.join(options.debias)}{form}, these have no effect: {list_names(ignored)}.")
    if options.chain:
        _check(config, options)
        config.final_config_dict.update(said, model=ProtectedName(config["model"], list(options.chain)))


def _check(config: Any, options: Options) -> None:
    check_is_general(config)
    if not config["single_spec"]:
        raise UserError("Debiasers are fitted in one process. Train the base first, and name its checkpoint as base.")
    options.check()
    check_model_takes(config.model_class, options)
