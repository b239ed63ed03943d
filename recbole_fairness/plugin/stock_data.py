"""The data and the settings of a run that stock RecBole drives."""

import copy
from collections.abc import Sequence
from typing import Any

from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import init_seed

from recbole_fairness.data.corpus import Corpus
from recbole_fairness.data.scoring import ScoreStream
from recbole_fairness.data.source import Source
from recbole_fairness.data.temperature import fit_temperature
from recbole_fairness.errors import UserError
from recbole_fairness.fix.from_model import source_of
from recbole_fairness.fix.options import Options
from recbole_fairness.plugin.backbones import backbone_of
from recbole_fairness.plugin.corpus import corpus_of, with_attributes, with_item_groups
from recbole_fairness.plugin.dataset import dataset_for
from recbole_fairness.process import undisturbed

OTHER_SPLIT = (
    "The data is not split as its settings and its seed give. Call init_seed(config['seed'], True) before "
    "create_dataset, as run_recbole does."
)


def changed(config: Any, **changes: Any) -> Any:
    """A copy of RecBole's configuration."""
    other = copy.copy(config)
    other.final_config_dict = config.final_config_dict | changes
    return other


def names_protection(config: Any) -> bool:
    """Whether its model is a protected one, whose name is not that of its base's class."""
    return bool(config["model"].startswith(f"{config.model_class.__name__}_"))


def check_is_general(config: Any) -> None:
    if not issubclass(config.model_class, GeneralRecommender) or config["repeatable"]:
        raise UserError(
            "In RecBole's own loop, debiasers and the audit's metrics need a general recommender, with repeatable: "
            "False. Sequential and context-aware models are protected and served by recbole-fair and run_experiment."
        )


@undisturbed()
def stock_corpus(config: Any, options: Options, attributes: Sequence[str]) -> Corpus:
    """RecBole shows a model its training part alone, and a collector nothing. So the split is made again."""
    check_is_general(config)
    init_seed(config["seed"], config["reproducibility"])
    corpus = corpus_of(config, dataset_for(config).build())
    return with_item_groups(with_attributes(corpus, config, options, attributes), config, options)


@undisturbed()
def stock_source(model: Any, options: Options, corpus: Corpus) -> Source:
    """The model as it is now."""
    backbone, temperature = backbone_of(model, corpus), 1.0
    if len(corpus.valid):
        stream = ScoreStream(backbone.scores, corpus.train.to(model.device), options.chunk_cells)
        temperature = fit_temperature(stream, corpus.valid.to(model.device))
    return source_of(options, corpus, backbone, temperature, model.device)
