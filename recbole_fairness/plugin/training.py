"""Training any recommender through its own RecBole trainer, and ranking with it."""

import math
from collections import Counter
from typing import Any

import torch
from recbole.data.utils import get_dataloader
from recbole.evaluator import Evaluator
from recbole.evaluator.collector import DataStruct
from torch import Tensor

from recbole_fairness.data.corpus import Corpus
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.scoring import ScoreStream
from recbole_fairness.methods.supervision import Supervision
from recbole_fairness.plugin.backbones import validation_scores
from recbole_fairness.plugin.catalogue import explaining_refusals, make_model
from recbole_fairness.plugin.corpus import TrainingSet
from recbole_fairness.plugin.sampling import QuickSampler
from recbole_fairness.plugin.supervision import fit_supervised

# Past this, evenly spaced users stand for all in choosing the epoch.
_SCORES_IN_A_VALIDATION, _LEAST_JUDGES = 200_000_000, 4000
_PAIRS_IN_A_VALIDATION, _LEAST_JUDGES_OF_PAIRS = 3_000_000, 500  # where each pair passes through the model


def recbole_metrics(config: Any, lists: Tensor, relevant: Interactions, train: Interactions) -> dict[str, float]:
    """The run's `metrics` at its `topk`, by RecBole's own code, over the users who have something to find."""
    users = relevant.counts.nonzero()[:, 0]
    depth = max(config["topk"])
    lists = torch.nn.functional.pad(lists[users, :depth], (0, max(0, depth - lists.shape[1])), value=-1)
    hits = torch.cat([relevant.contains(users, lists), relevant.counts[users, None]], dim=1)
    struct = DataStruct()
    struct.set("rec.topk", hits.cpu())
    struct.set("rec.items", lists.cpu() + 1)
    struct.set("data.num_items", train.n_items + 1)
    struct.set("data.count_items", Counter({i + 1: n for i, n in enumerate(train.popularity.tolist()) if n}))
    evaluator = Evaluator(config)
    for metric in evaluator.metric_class.values():
        metric.decimal_place = 12
    return {name: float(value) for name, value in evaluator.evaluate(struct).items()}


def _most_judges(corpus: Corpus) -> int:
    if corpus.features:
        return max(_LEAST_JUDGES_OF_PAIRS, _PAIRS_IN_A_VALIDATION // len(corpus.item_ids))
    return max(_LEAST_JUDGES, _SCORES_IN_A_VALIDATION // len(corpus.item_ids))


def train_model(config: Any, corpus: Corpus, supervision: Supervision, chunk_cells: int) -> Any:
    dataset = TrainingSet(config, corpus)
    sampling = config["train_neg_sample_args"]
    sampler = None
    if sampling["distribution"] != "none":
        sampler = QuickSampler("train", dataset, sampling["distribution"], sampling["alpha"]).set_phase("train")
    loader = get_dataloader(config, "train")(config, dataset, sampler, shuffle=config["shuffle"])
    model = make_model(config, dataset, supervision.seed)
    train, valid = corpus.train.to(config["device"]), corpus.valid.to(config["device"])

    seen = corpus.seen_at_validation.to(config["device"])
    judges = valid.counts.nonzero()[:, 0]
    judges = judges[:: math.ceil(len(judges) / _most_judges(corpus)) or 1]
    valid = Interactions.of(*valid.pairs(judges), len(judges), valid.n_items)

    def validate() -> dict[str, float]:
        stream = ScoreStream(validation_scores(model, corpus), seen, chunk_cells)
        lists, scores = stream.top_k(judges, max(config["topk"]))
        if scores.isnan().any():
            raise supervision.diverged("the scores are no longer numbers")
        return recbole_metrics(config, lists, valid, train)

    with explaining_refusals(config):
        fit_supervised(config, model, loader, supervision, validate if len(valid) else None)
    return model
