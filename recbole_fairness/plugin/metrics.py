"""The audit's measures as RecBole metrics, for `metrics: [NDCG, VectorLeakage, ...]` in a stock run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from recbole.evaluator import Collector
from recbole.evaluator.base_metric import AbstractMetric
from recbole.utils import EvaluatorType
from torch import Tensor

from recbole_fairness.audit.attacks import Auditor
from recbole_fairness.audit.exposure import gaps_within_halves, item_figures
from recbole_fairness.audit.quality import unfairness
from recbole_fairness.audit.results import ExposureGaps, ItemFigures
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.population import Population
from recbole_fairness.errors import UserError
from recbole_fairness.fix.options import Options, without_file_settings
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.plugin.backbones import frozen
from recbole_fairness.plugin.config import changed, names_protection, stock_values
from recbole_fairness.plugin.population import OTHER_SPLIT, read_split, with_labels
from recbole_fairness.plugin.protected import Protected
from recbole_fairness.process import own_randomness

SUBJECT = "audit.subject"
"""Its key in RecBole's data object."""


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What a model serves in one evaluation, with the users' labels. Each part is worked out when it is first read."""

    served: Recommender
    relevant: Interactions
    auditor: Auditor
    options: Options

    @cached_property
    def lists(self) -> Tensor:
        return self.served.lists(self.served.users, self.options.list_length)[0]

    @cached_property
    def exposure(self) -> dict[str, ExposureGaps]:
        streams, auditor = 2 * [self.served.stream()], self.auditor
        return gaps_within_halves(streams, self.lists, auditor.labels, auditor.halves, self.served.temperature)

    @property
    def vectors(self) -> Tensor:
        if self.served.all_vectors is None:
            raise UserError("This model has no user vectors; ListLeakage and MGD work for it.")
        return self.served.all_vectors


class AuditCollector(Collector):
    """Every trainer's collector. It also keeps a model without protection from being reported under `debias`."""

    _first_user: tuple[int, list[int]] | None = None
    """Of this evaluation, with the items to find for them. These tell validation from testing."""

    def eval_batch_collect(self, scores: Tensor, interaction: Any, positive_u: Tensor, positive_i: Tensor) -> None:
        super().eval_batch_collect(scores, interaction, positive_u, positive_i)
        if self.register.need(SUBJECT) and self._first_user is None:
            user, items = interaction[self.config["USER_ID_FIELD"]][0], positive_i[positive_u == 0]
            self._first_user = int(user) - 1, (items - 1).unique().tolist()

    def model_collect(self, model: torch.nn.Module) -> None:
        super().model_collect(model)
        served = model.served if isinstance(model, Protected) else None
        if served is None and names_protection(self.config):
            raise UserError("debias is set, and this model has no protection. Make it with get_model(config['model']).")
        if self.register.need(SUBJECT):
            self.data_struct.set(SUBJECT, self._subject(served or self._frozen(model)))

    @cached_property
    def _data(self) -> tuple[Options, Population]:
        options = Options.resolve(without_file_settings(stock_values(self.config)))
        return options, with_labels(
            read_split(self.config), self.config, options, options.audit_attribute or options.attribute
        )

    def _frozen(self, model: torch.nn.Module) -> Recommender:
        options, population = self._data
        return frozen(model, population, options.chunk_cells)

    def _subject(self, served: Recommender) -> Subject:
        options, population = self._data
        relevant = self._relevant(population)
        if relevant is population.valid:
            served = served.at_validation()
        auditor = Auditor.of(population.attributes, options, options.seed)
        return Subject(served=served, relevant=relevant, auditor=auditor, options=options)

    def _relevant(self, population: Population) -> Interactions:
        assert self._first_user is not None
        (user, items), self._first_user = self._first_user, None
        for part in (population.test, population.valid):
            if part.pairs(torch.tensor([user]))[1].tolist() == items:
                return part
        raise UserError(OTHER_SPLIT)


class AuditMetric(AbstractMetric):
    """Gives one figure for each attribute, named like `vectorleakage@gender`. Lower is better."""

    metric_type = EvaluatorType.RANKING
    metric_need = (SUBJECT,)
    smaller = True

    def calculate_metric(self, dataobject: Any) -> dict[str, float]:
        metric = type(self).__name__.lower()
        # Measuring must not move the random numbers that training goes on with.
        with own_randomness():
            figures = self.figures(dataobject.get(SUBJECT))
        return {f"{metric}@{name.lower()}": round(figure, self.decimal_place) for name, figure in figures.items()}

    def figures(self, subject: Subject) -> dict[str, float]:
        return {name: self.measure(subject, name) for name in subject.auditor.labels}

    def measure(self, subject: Subject, attribute: str) -> float:
        raise NotImplementedError


class PaperProbe(AuditMetric):
    def measure(self, subject: Subject, attribute: str) -> float:
        served = subject.served
        vectors = subject.vectors[:, : served.model.paper_width]
        if not subject.options.probe_epochs:
            raise UserError("The metric PaperProbe needs probe_epochs above 0.")
        return subject.auditor.probe(attribute, vectors, served.population.train.counts, subject.options).run().bacc


class VectorLeakage(AuditMetric):
    def measure(self, subject: Subject, attribute: str) -> float:
        return subject.auditor.leak(attribute, "vectors", subject.vectors).bacc


class ListLeakage(AuditMetric):
    def measure(self, subject: Subject, attribute: str) -> float:
        return subject.auditor.leak(attribute, "lists", subject.lists).bacc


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
        found = unfairness(subject.lists.cpu(), subject.relevant, subject.auditor.labels[attribute])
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

    def figures(self, subject: Subject) -> dict[str, float]:
        subject.options.check_needed_by([type(self).__name__])
        ((name, figures),) = item_figures(subject.served.population.item_groups, subject.lists, {}).items()
        return self.of(name, figures)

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


def without_audit(config: Any) -> Any:
    """For training a base, whose epochs are chosen by how well they rank."""
    of_audit = {metric.__name__.lower() for metric in METRICS}
    metrics = [name for name in config["metrics"] if name.lower() not in of_audit]
    if config["valid_metric"].partition("@")[0].lower() not in of_audit:
        return changed(config, metrics=metrics)
    return changed(config, metrics=["NDCG"], valid_metric=f"NDCG@{max(config['topk'])}", valid_metric_bigger=True)
