"""The audit's measures as RecBole metrics, for `metrics: [NDCG, VectorLeakage, ...]` in a stock run."""

from typing import Any

from recbole.evaluator.base_metric import AbstractMetric
from recbole.utils import EvaluatorType

from recbole_fairness.audit.item_shares import item_figures
from recbole_fairness.audit.results import ItemFigures
from recbole_fairness.audit.unfairness import unfairness
from recbole_fairness.errors import UserError
from recbole_fairness.plugin.collector import SUBJECT, Subject
from recbole_fairness.plugin.config import changed
from recbole_fairness.process import own_randomness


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
