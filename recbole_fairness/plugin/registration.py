"""Making stock RecBole find the plugin's models, trainer, split, defaults and metrics."""

import functools
from typing import Any

import recbole.trainer
from recbole.config import Config
from recbole.evaluator import register

from recbole_fairness.plugin.catalogue import general_models, lineage, register_model
from recbole_fairness.plugin.config import RECBOLE, FairConfig, model_defaults
from recbole_fairness.plugin.metrics import METRICS, AuditCollector
from recbole_fairness.plugin.models.fair import FairTrainer
from recbole_fairness.plugin.models.most_pop import MostPop
from recbole_fairness.plugin.models.peers import FOCF, NFCF, PFCN, AdvMultVAE, FairGo
from recbole_fairness.plugin.models.protomf import ProtoMF
from recbole_fairness.plugin.models.protomf_trainer import ProtoMFTrainer
from recbole_fairness.plugin.population import register_dataset
from recbole_fairness.plugin.protecting import add_defaults, protect_if_asked

_FAIR_MODELS = (AdvMultVAE, PFCN, FairGo, FOCF, NFCF)
_OWN_MODELS = (ProtoMF, MostPop, *_FAIR_MODELS)


def register_plugin() -> None:
    for model in _OWN_MODELS:
        register_model(model)
    recbole.trainer.ProtoMFTrainer = ProtoMFTrainer
    for model in _FAIR_MODELS:
        setattr(recbole.trainer, f"{model.__name__}Trainer", FairTrainer)
    for name, general in general_models().items():
        register_dataset(name, general)
    for metric in METRICS:
        name = metric.__name__.lower()
        register.metrics_dict[name] = metric
        register.metric_information[name] = metric.metric_need
        register.metric_types[name] = metric.metric_type
        register.smaller_metrics.extend([name] * metric.smaller)
    _load_own_defaults()
    recbole.trainer.trainer.Collector = AuditCollector
    _protect_on_request()


def _load_own_defaults() -> None:
    """RecBole reads defaults from its own folder only."""
    load = Config._load_internal_config_dict

    @functools.wraps(load)
    def load_with_plugin(config: Config, model: str, model_class: type, dataset: str) -> None:
        load(config, model, model_class, dataset)
        if model_class in _OWN_MODELS:
            for parent in lineage(model)[:-1]:
                config._update_internal_config_dict(str(RECBOLE / "properties" / "model" / f"{parent}.yaml"))
            config.internal_config_dict.update(model_defaults(model))
        add_defaults(config)

    Config._load_internal_config_dict = load_with_plugin


def _protect_on_request() -> None:
    """`get_model` and `get_trainer` see only a model's name, so the configuration must name the protected model."""
    make = Config.__init__

    @functools.wraps(make)
    def make_protected(config: Config, *args: Any, **kwargs: Any) -> None:
        make(config, *args, **kwargs)
        if not isinstance(config, FairConfig):  # a run has resolved its settings already
            protect_if_asked(config)

    Config.__init__ = make_protected
