"""The audit's measures as RecBole metrics, for `metrics: [NDCG, VectorLeakage, ...]` in a stock run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from recbole.evaluator.base_metric import AbstractMetric
from recbole.utils import EvaluatorType

from recbole_fairness.audit.auditor import Auditor
from recbole_fairness.audit.exposure_gaps import gaps_within_halves
from recbole_fairness.audit.item_shares import item_figures
from recbole_fairness.audit.results import ExposureGaps, ItemFigures
from recbole_fairness.audit.settings import AuditSettings
from recbole_fairness.audit.unfairness import unfairness
from recbole_fairness.data.attributes import AttributeSettings
from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.data.item_settings import ItemSettings, item_groups
from recbole_fairness.data.scoring import ScoreStream
from recbole_fairness.data.temperature import fit_temperature
from recbole_fairness.errors import UserError
from recbole_fairness.plugin.backbones import backbone_of
from recbole_fairness.plugin.corpus import corpus_of, stock_values, with_attributes, with_item_groups
from recbole_fairness.process import own_randomness


@dataclass
class Subject:
    """One evaluation's model and users. It is read only once RecBole has loaded the best weights."""

    config: Any
    model: Any
    eval_data: Any

    @cached_property
    def values(self) -> dict[str, Any]:
        return stock_values(self.config)

    @cached_property
    def corpus(self) -> Corpus:
        splits = getattr(self.eval_data._sampler, "datasets", None)
        if splits is None or not hasattr(self.model, "n_users"):
            raise UserError("The audit's metrics need a general recommender, with repeatable: False.")
        settings = AttributeSettings.pick(self.values)
        names = settings.audit_attribute or settings.attribute
        return with_attributes(corpus_of(self.config, splits), self.config, settings, names)

    @cached_property
    def settings(self) -> AuditSettings:
        return AuditSettings.pick(self.values)

    @cached_property
    def auditor(self) -> Auditor:
        return Auditor.of(self.corpus.attributes, self.settings, self.config["seed"])

    @cached_property
    def backbone(self) -> Backbone:
        return backbone_of(self.model, self.corpus)

    @cached_property
    def users(self) -> torch.Tensor:
        return torch.arange(len(self.corpus.user_ids), device=self.config["device"])

    def stream(self, phase: str) -> ScoreStream:
        seen = self.corpus.train if phase == "valid" else self.corpus.seen
        return ScoreStream(self.backbone.scores, seen.to(self.config["device"]), self.settings.chunk_cells)

    @cached_property
    def lists(self) -> torch.Tensor:
        return self.stream(self.eval_data._sampler.phase).top_k(self.users, self.settings.list_length)[0]

    @cached_property
    def exposure(self) -> dict[str, ExposureGaps]:
        temperature = fit_temperature(self.stream("valid"), self.corpus.valid.to(self.config["device"]))
        streams = 2 * [self.stream(self.eval_data._sampler.phase)]
        return gaps_within_halves(streams, self.lists, self.auditor.labels, self.auditor.halves, temperature)

    @property
    def vectors(self) -> torch.Tensor:
        if self.backbone.vectors is None:
            raise UserError(f"{self.config['model']} has no user vectors; ListLeakage and MGD work for it.")
        return self.backbone.vectors


class AuditMetric(AbstractMetric):
    """Gives one figure for each attribute, named like `vectorleakage@gender`. Lower is better."""

    metric_type = EvaluatorType.RANKING
    metric_need = ("rec.items",)
    smaller = True
    subject: Subject

    def calculate_metric(self, dataobject: Any) -> dict[str, float]:
        metric = type(self).__name__.lower()
        # Measuring must not move the random numbers that training goes on with.
        with own_randomness():
            figures = {name: self.measure(self.subject, name) for name in self.subject.corpus.attributes}
        return {f"{metric}@{name.lower()}": round(figure, self.decimal_place) for name, figure in figures.items()}

    def measure(self, subject: Subject, attribute: str) -> float:
        raise NotImplementedError


class PaperProbe(AuditMetric):
    def measure(self, subject: Subject, attribute: str) -> float:
        vectors = subject.vectors[:, : subject.backbone.paper_width]
        if not subject.settings.probe_epochs:
            raise UserError("The metric PaperProbe needs probe_epochs above 0.")
        return subject.auditor.probe(attribute, vectors, subject.corpus.train.counts, subject.settings)().bacc


class VectorLeakage(AuditMetric):
    def measure(self, subject: Subject, attribute: str) -> float:
        return subject.auditor.attack(attribute, "vectors", subject.vectors)().bacc


class ListLeakage(AuditMetric):
    def measure(self, subject: Subject, attribute: str) -> float:
        return subject.auditor.attack(attribute, "lists", subject.lists)().bacc


class MGD(AuditMetric):
    key = "mgd"

    def measure(self, subject: Subject, attribute: str) -> float:
        return getattr(subject.exposure[attribute], self.key)


class MaxGap(MGD):
    key = "max_gap"


class TopkMaxGap(MGD):
    key = "topk_max_gap"


class ValueUnfairness(AuditMetric):
    kind = "value"

    def measure(self, subject: Subject, attribute: str) -> float:
        relevant = getattr(subject.corpus, subject.eval_data._sampler.phase)
        found = unfairness(subject.lists.cpu(), relevant, subject.auditor.labels[attribute])
        return found[self.kind] if found else float("nan")


class AbsoluteUnfairness(ValueUnfairness):
    kind = "absolute"


class UnderUnfairness(ValueUnfairness):
    kind = "under"


class OverUnfairness(ValueUnfairness):
    kind = "over"


class NonParityUnfairness(ValueUnfairness):
    kind = "non_parity"


class ItemGroupMetric(AuditMetric):
    """For the groups of `item_attribute`, named like `mmf@popularity`."""

    def calculate_metric(self, dataobject: Any) -> dict[str, float]:
        subject, metric = self.subject, type(self).__name__.lower()
        settings = ItemSettings.pick(subject.values)
        settings.check_needed_by([type(self).__name__])
        corpus = with_item_groups(subject.corpus, subject.config, settings)
        groups = item_groups(settings, corpus.item_attributes.get(settings.column), corpus.train.popularity)
        ((name, figures),) = item_figures(groups, subject.lists, {}).items()
        return {
            f"{metric}@{key.lower()}": round(own, self.decimal_place) for key, own in self.of(name, figures).items()
        }

    def of(self, name: str, figures: ItemFigures) -> dict[str, float]:
        raise NotImplementedError


class MMF(ItemGroupMetric):
    smaller = False

    def of(self, name: str, figures: ItemFigures) -> dict[str, float]:
        return {name: figures.mmf}


class GroupGini(ItemGroupMetric):
    def of(self, name: str, figures: ItemFigures) -> dict[str, float]:
        return {name: figures.gini}


class ExposureShare(ItemGroupMetric):
    smaller = False

    def of(self, name: str, figures: ItemFigures) -> dict[str, float]:
        return figures.shares


METRICS: tuple[type[AuditMetric], ...] = (
    *(PaperProbe, VectorLeakage, ListLeakage, MGD, MaxGap, TopkMaxGap),
    *(ValueUnfairness, AbsoluteUnfairness, UnderUnfairness, OverUnfairness, NonParityUnfairness),
    *(MMF, GroupGini, ExposureShare),
)
