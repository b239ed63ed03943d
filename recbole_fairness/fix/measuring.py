"""Every measure of every variant. A measure is left out where the source lacks what it needs."""

from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from recbole_fairness.audit.auditor import Auditor, Pending
from recbole_fairness.audit.exposure_gaps import gaps_within_halves
from recbole_fairness.audit.item_shares import item_figures
from recbole_fairness.audit.leaks import order_leaks
from recbole_fairness.audit.machine import Machine, versions
from recbole_fairness.audit.observations import DEEP_LIST, Observations, Release, Shown
from recbole_fairness.audit.own_measures import own_figures
from recbole_fairness.audit.pool import attack_pool
from recbole_fairness.audit.ranking import CUTOFF, attribute_figures, means_of, paired_cost, per_user_quality
from recbole_fairness.audit.results import (
    AUDIT_VERSION,
    RESULTS_FORMAT,
    AttributeFigures,
    GroupSizes,
    Leaks,
    Probe,
    Protocol,
    References,
    Results,
    VariantFigures,
)
from recbole_fairness.audit.settings import AttackSettings
from recbole_fairness.audit.unfairness import unfairness
from recbole_fairness.data.groups import Attribute, conjunction_of, users_of
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.source import Origin, Source
from recbole_fairness.fix.concerns import concerns_about
from recbole_fairness.fix.direct_use import direct_use
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.outputs import Output, by_popularity, output_of
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.variants import Variant
from recbole_fairness.methods.vectors.scaling import ScalingWeights
from recbole_fairness.progress import Progress


@dataclass(frozen=True, kw_only=True)
class HostMetrics:
    """Ranking metrics besides NDCG@10 and recall@10."""

    measure: Callable[[Tensor, Interactions, Interactions], dict[str, float]]
    """From lists, the test items and the training items."""
    depth: int
    """How long a list they need."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """What else there is of the same users."""

    base: Shown | None = None
    """Where the source is itself some protection's output."""
    releases: tuple[Release, ...] | None = None
    treated: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Masks of users who are to be looked at by themselves, by name."""
    number: int | None = None
    """Of a release in its series. Only its vectors leave, so only they are attacked."""


@dataclass(kw_only=True)
class Evaluation:
    """Attacks are ordered first and collected later, so that a pool works on them while the caller fits."""

    source: Source
    auditor: Auditor
    options: Options
    machine: Machine
    host_metrics: HostMetrics | None = None
    context: Context
    outputs: dict[Hidden, Output] = field(default_factory=dict)
    _figures: dict[Hidden, Pending[VariantFigures]] = field(default_factory=dict)
    _references: Pending[dict[str, References]] = dict
    _hidden_by_model: Collection[str] = ()

    def order_base(self, hidden: Collection[str], *, by_model: bool = False) -> None:
        """All that needs no debiaser, with the attacks that those on the attributes `hidden` will be compared with.

        `by_model` says that the base model itself was trained to hide them.
        """
        self._hidden_by_model = hidden if by_model else ()
        self.order({BASE: Variant(served=Recommender(self.source))})
        if self.source.origin is Origin.RUN:
            self._references = self._order_references()
        if self.options.chain:
            base = self._attacked(self.outputs[BASE].served)
            to_compare_with = Observations(
                served=base,
                held_out=base if self.options.serves_new_users and not self.context.releases else Shown(),
                not_held_out=self.options.unasked,
                in_use=self._covered_by(hidden) if self.options.in_use and self.options.hides else (),
                history=self.source.history,
            )
            order_leaks(self.auditor, to_compare_with)

    def order_served(self, served: Recommender) -> None:
        """The attacks that need no further fit, so that the pool has work while those are made."""
        if self.auditor.pool is None:
            return
        lists, _ = served.lists(self.source.users, max(self.options.list_length, DEEP_LIST))
        observations = Observations(
            served=Shown(served.all_vectors, lists).cut(self.options.list_length),
            base=self.shown(BASE),
            in_use=self._covered_by(served.chain.hidden.attributes)
            if self.options.in_use and served.chain.hides
            else (),
            history=self.source.history,
        )
        order_leaks(self.auditor, observations)

    def order(self, variants: Mapping[Hidden, Variant]) -> None:
        halves = users_of(self.auditor.halves.to(self.source.device))
        depth = max(CUTOFF, self.options.list_length, self.host_metrics.depth if self.host_metrics else 0)
        for hidden, variant in variants.items():
            self.outputs[hidden] = output_of(
                variant, halves, depth, served_depth=max(depth, DEEP_LIST) if self.options.in_use else depth
            )
            self._figures[hidden] = self._order_figures(hidden)

    def measure(self, progress: Progress, model: str, groups: Mapping[str, Attribute]) -> Results:
        """Wait for all that was ordered. `groups` are of all users, of whom these may be a sample."""
        with progress.task("Auditing") as advance:
            ordered = self.auditor.awaited
            self.auditor.on_result = lambda awaited: advance(ordered - awaited, ordered)
            variants = {hidden: pending() for hidden, pending in self._figures.items()}
            references = self._references()
        return Results(
            format=RESULTS_FORMAT,
            dataset=self.source.sizes,
            attributes={
                name: GroupSizes.of(attribute) for name, attribute in {**self.source.attributes, **groups}.items()
            },
            variants=variants,
            references=references,
            protocol=self._protocol(model),
        )

    def _protocol(self, model: str) -> Protocol:
        options, backbone, lists = self.options, self.source.backbone, self.shown(BASE).lists
        *_, last = self.outputs.values()
        scaled = ScalingWeights in options.debiasers.values()
        return Protocol(
            model=model,
            **options.model_dump(include={"debias", "as_published", "debias_strength", "label_share", "seed"}),
            audit_version=AUDIT_VERSION,
            hides=options.hides,
            moves_by_label=last.variant.served.chain.moving_by_label(),
            list_length=0 if lists is None else lists.shape[1],
            vector_size=backbone.width,
            probe_sees=backbone.paper_width if self.source.origin is Origin.RUN else 0,
            scales_part_of_vector=scaled and backbone.paper_width < backbone.width,
            temperature=self.source.temperature,
            device=self.source.device.type,
            versions=versions(),
            machine=self.machine,
            outputs=last.variant.served.chain.outputs,
            release=self.context.number,
            attackers_left_out=[name for name in AttackSettings.defaults().attackers if name not in options.attackers],
        )

    def shown(self, hidden: Hidden) -> Shown:
        return self.outputs[hidden].served.cut(self.options.list_length)

    @property
    def needs_label(self) -> bool:
        return any(output.variant.served.chain.needs_label for output in self.outputs.values())

    def _order_references(self) -> Pending[dict[str, References]]:
        """What the raw history reveals, and what lists do that differ only by leaving out seen items."""
        lists, _ = by_popularity(self.source).lists(self.source.users, self.options.list_length)
        history = {name: self.auditor.attack_history(name, self.source.train) for name in self.source.attributes}
        popular = {name: self.auditor.attack(name, "lists", lists) for name in history}
        return lambda: {name: References(history=history[name](), popularity_lists=popular[name]()) for name in history}

    def _order_figures(self, hidden: Hidden) -> Pending[VariantFigures]:
        output = self.outputs[hidden]
        leaks = order_leaks(self.auditor, self._observations(hidden))
        probes = self._order_probes(output)
        of_exposure = self._exposure_figures(output)
        base_ndcg = None if hidden == BASE else self.outputs[BASE].ndcg
        figures = self._ranking_figures(hidden)
        direct = {name: direct_use(output.variant.served, name, self.auditor.seed) for name in leaks}

        def figures_of(name: str) -> AttributeFigures:
            found = attribute_figures(leaks[name](), self.source.attributes[name], output.ndcg, base_ndcg)
            found.paper_probe = probes[name]() if name in probes else None
            found.direct_use = direct[name]
            found.measures = own_figures(self.options.measures, self.source, self.shown(hidden), name)
            if hidden == BASE and self.context.base is None:
                _clear_verdicts(found)
            return found.model_copy(update=of_exposure.get(name))

        def all_figures() -> VariantFigures:
            figures.attributes = {name: figures_of(name) for name in leaks}
            figures.concerns = concerns_about(output.variant.served.chain, figures)
            return figures

        return all_figures

    def _attacked(self, shown: Shown) -> Shown:
        return Shown(shown.vectors) if self.context.number else shown.cut(self.options.list_length)

    def _observations(self, hidden: Hidden) -> Observations:
        output, context = self.outputs[hidden], self.context
        if context.base is not None:
            return Observations(
                served=self._attacked(output.served),
                base=self._attacked(context.base),
                in_use=self.source.attributes if self.options.in_use else (),
                history=self.source.history,
                releases=context.releases,
            )
        return Observations(
            served=self._attacked(output.served),
            base=self._attacked(self.outputs[BASE].served),
            held_out=self._attacked(output.new_users),
            not_held_out=self.options.unasked,
            without_labels=self._attacked(output.without_labels),
            releases=context.releases,
            given=self.source.given,
            next_item=self._attacked(output.next_item),
            in_use=self._protected_in(output) if self.options.in_use else (),
            history=self.source.history,
            treated={**output.treated, **context.treated},
        )

    def _order_probes(self, output: Output) -> dict[str, Pending[Probe]]:
        vectors = output.served.vectors
        if vectors is None or not self.options.probe_epochs:
            return {}
        probed = vectors[:, : self.source.backbone.paper_width]
        counts = self.source.train.counts
        names = [name for name in self.source.attributes if "+" not in name and name not in self.options.unasked]
        probes = {name: self.auditor.probe(name, probed, counts, self.options) for name in names}
        for name in set(names).intersection(self._protected_in(output)):
            probes[name] = partial(
                _with_floor, probes[name], self.auditor.probe_floor(name, probed, counts, self.options)
            )
        return probes

    def _protected_in(self, output: Output) -> Collection[str]:
        chain = output.variant.served.chain
        return self._covered_by(chain.hidden.attributes if chain.hides else self._hidden_by_model)

    def _covered_by(self, hidden: Collection[str]) -> list[str]:
        return list(filter(Hidden.of(hidden).covers, self.source.attributes))

    def _exposure_figures(self, output: Output) -> dict[str, dict[str, Any]]:
        """For each attribute, the measures that need a score for every item."""
        source, labels = self.source, self.auditor.labels
        if source.origin is not Origin.RUN:
            return {}
        assert output.served.lists is not None and output.judged_lists is not None and source.test is not None
        streams = [recommender.stream() for recommender in output.variant.judged]
        judged_lists = output.judged_lists[:, : self.options.list_length]
        gaps = gaps_within_halves(streams, judged_lists, labels, self.auditor.halves, source.temperature)
        lists = output.served.lists[:, : self.options.list_length]
        return {
            name: {"exposure": gaps[name], "unfairness": unfairness(lists, source.test, codes.to(source.device))}
            for name, codes in labels.items()
        }

    def _ranking_figures(self, hidden: Hidden) -> VariantFigures:
        """All but the attributes' figures."""
        source, output = self.source, self.outputs[hidden]
        figures = VariantFigures(
            ranking=means_of(output.quality),
            validation=means_of(output.validation) or None,
            cost=None,
            attributes={},
            fits=list(output.variant.fits),
            item_groups=item_figures(source.item_groups, self.shown(hidden).lists, source.attributes),
        )
        if source.test is None or output.served.lists is None:
            return figures
        if self.host_metrics:
            figures.ranking = (
                self.host_metrics.measure(output.served.lists, source.test, source.train) | figures.ranking
            )
        if hidden != BASE:
            figures.cost = paired_cost(self.outputs[BASE].quality["ndcg@10"], output.quality["ndcg@10"])
        if (served := output.variant.served).chain.tower:
            alone = replace(
                served, chain=replace(served.chain, stages={"tower": served.chain.tower}, carry=None, strength=1)
            )
            of_tower = per_user_quality(alone.lists(source.users, CUTOFF)[0], source.test)
            figures.tower_cost = paired_cost(self.outputs[BASE].quality["ndcg@10"], of_tower["ndcg@10"])
        if output.new_users.lists is not None:
            figures.held_out = {"ndcg@10": means_of(per_user_quality(output.new_users.lists, source.test))["ndcg@10"]}
        return figures


def _with_floor(probe: Pending[Probe], on_shuffled: Pending[Probe]) -> Probe:
    return probe().model_copy(update={"floor": on_shuffled().bacc})


def _clear_verdicts(of_base: Leaks) -> None:
    """The base is what verdicts are measured against, so it has none."""
    for leak in of_base.by_kind().values():
        leak.verdict = leak.worse_than_base = None
        for reading in leak.readings().values():
            reading.worse_than_base = reading.base_bacc = None


@contextmanager
def evaluating(
    source: Source,
    options: Options,
    *,
    host_metrics: HostMetrics | None = None,
    store: MutableMapping[str, Any] | None = None,
    context: Context | None = None,
) -> Iterator[Evaluation]:
    """An evaluation whose pool lives as long as the block. `store` keeps finished attacks."""
    hidden = options.attribute if source.origin is Origin.RUN else list(source.attributes)
    if both := conjunction_of([source.attributes[name] for name in hidden]):
        source = replace(source, attributes={**source.attributes, both.name: both})
    machine = Machine.here(source.device)  # the pool takes some of the threads
    with attack_pool(source.n_users) as pool:
        yield Evaluation(
            source=source,
            auditor=Auditor.of(source.attributes, options, options.seed, store=store, pool=pool),
            options=options,
            machine=machine,
            host_metrics=host_metrics,
            context=context or Context(),
        )
