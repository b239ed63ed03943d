"""Every measure of every variant. A measure is left out where the data lacks what it needs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from torch import Tensor

from recbole_fairness.audit.attacks import Auditor
from recbole_fairness.audit.audit import AuditPlan, ReferencePlan
from recbole_fairness.audit.exposure import gaps_within_halves, item_figures
from recbole_fairness.audit.machine import Machine, versions
from recbole_fairness.audit.observations import DEEP_LIST, Observations, Release, ServedOutputs
from recbole_fairness.audit.own_measures import own_figures
from recbole_fairness.audit.pool import AttackPool
from recbole_fairness.audit.quality import (
    CUTOFF,
    attribute_figures,
    means_of,
    paired_cost,
    per_user_quality,
    unfairness,
)
from recbole_fairness.audit.results import (
    AUDIT_VERSION,
    RESULTS_FORMAT,
    AttributeFigures,
    GroupSizes,
    Leaks,
    Protocol,
    Results,
    VariantFigures,
)
from recbole_fairness.audit.settings import AttackSettings
from recbole_fairness.data.groups import Attribute, conjunction_of, users_of
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.fix.decision import decide
from recbole_fairness.fix.fitting import Variant
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.outputs import Output, direct_use, output_of, popular_lists
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.methods.base import LabelUse, Target
from recbole_fairness.methods.omega import ScalingWeights
from recbole_fairness.progress import Progress

HostMetrics = Callable[[Tensor], dict[str, float]]
"""From every user's list to ranking metrics besides NDCG@10 and recall@10."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """What else there is of the same users."""

    base: ServedOutputs | None = None
    """Where the base is itself some protection's output."""
    releases: tuple[Release, ...] | None = None
    newcomers: tuple[Tensor, ...] = ()
    is_training: Mapping[str, Tensor] = field(default_factory=dict)
    last_leaks: Mapping[str, Leaks] = field(default_factory=dict)
    """These three are as in `Observations`."""
    hidden_by_model: Collection[str] = ()
    """The attributes that the base model itself was trained to hide."""
    number: int | None = None
    """Of a release in its series. Its lists are attacked only if it protects them, since only then they leave."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    base: Recommender
    """Its attributes include the conjunction of the hidden ones."""
    options: Options
    auditor: Auditor
    context: Context
    outputs: dict[Hidden, Output]

    @classmethod
    def of(
        cls,
        options: Options,
        base: Recommender,
        variants: Mapping[Hidden, Variant],
        context: Context,
        depth: int = 0,
    ) -> Self:
        """Has each variant serve all users. Their lists are at least `depth` long."""
        attributes = base.population.attributes
        if both := conjunction_of([attributes[name] for name in options.attribute]):
            base = base.with_population(attributes={**attributes, both.name: both})
        auditor = Auditor.of(base.population.attributes, options, options.seed)
        halves = users_of(auditor.halves.to(base.population.device))
        depth = max(CUTOFF, options.list_length, depth)
        served_depth = max(depth, DEEP_LIST) if options.in_use else depth
        outputs = {
            hidden: output_of(variant, halves, depth, served_depth=served_depth)
            for hidden, variant in {BASE: Variant(served=base), **variants}.items()
        }
        return cls(base=base, options=options, auditor=auditor, context=context, outputs=outputs)

    def shown(self, hidden: Hidden) -> ServedOutputs:
        return self.outputs[hidden].served.cut(self.options.list_length)

    @property
    def served_vectors(self) -> Tensor | None:
        """Of the last variant."""
        return list(self.outputs.values())[-1].served.vectors

    def plan(self) -> AuditPlan:
        observed = {hidden: self._observations(hidden) for hidden in self.outputs}
        return AuditPlan(self.auditor, observed, self._references())

    def results(
        self,
        pool: AttackPool,
        progress: Progress,
        *,
        groups: Mapping[str, Attribute] | None = None,
        host_metrics: HostMetrics | None = None,
    ) -> Results:
        """`groups` are of all users, where these are a sample."""
        population, plan = self.base.population, self.plan()
        with progress.task("Auditing") as advance:
            measured = pool.run(plan.attacks, advance)
        leaks = {hidden: plan.figures(measured, hidden) for hidden in self.outputs}
        attributes = {**population.attributes, **(groups or {})}
        return Results(
            format=RESULTS_FORMAT,
            dataset=population.sizes,
            attributes={name: GroupSizes.of(attribute) for name, attribute in attributes.items()},
            variants={hidden: self._figures(hidden, leaks[hidden], host_metrics) for hidden in self.outputs},
            references={name: own.figures(measured) for name, own in plan.references.items()},
            protocol=self._protocol(),
            mismatches=population.mismatches,
        )

    @property
    def needs_label(self) -> bool:
        return any(LabelUse.NEEDED in output.variant.served.chain.label_uses for output in self.outputs.values())

    @property
    def _brief(self) -> list[str]:
        return self.options.unasked if self.options.hides else []

    def _references(self) -> dict[str, ReferencePlan]:
        if not self.base.ranks_all_items:
            return {}
        train, lists = self.base.population.train, popular_lists(self.base, self.options.list_length)
        return {
            name: ReferencePlan(self.auditor, name, train, lists)
            for name in self.auditor.labels
            if name not in self._brief
        }

    def _attacked(self, shown: ServedOutputs) -> ServedOutputs:
        is_without_lists = self.context.number and not self.options.acting_on(Target.SCORES)
        return ServedOutputs(shown.vectors) if is_without_lists else shown.cut(self.options.list_length)

    def _observations(self, hidden: Hidden) -> Observations:
        output, context, population = self.outputs[hidden], self.context, self.base.population
        chain, vectors = output.variant.served.chain, output.served.vectors
        meant = Hidden.of(chain.hidden.attributes if chain.hides else context.hidden_by_model)
        protected = [name for name in population.attributes if meant.covers(name) or context.base is not None]
        probed = None
        if vectors is not None and self.options.probe_epochs:
            probed = vectors[:, : self.base.model.paper_width], population.train.counts, self.options
        return Observations(
            served=self._attacked(output.served),
            base=self._attacked(context.base or self.outputs[BASE].served),
            held_out=self._attacked(output.new_users),
            under_each_fit=tuple(map(self._attacked, output.under_each_fit)),
            not_held_out=self.options.unasked,
            brief=self._brief,
            probed=probed,
            protected=protected,
            without_labels=self._attacked(output.without_labels),
            releases=context.releases,
            given=population.given,
            next_item=self._attacked(output.next_item),
            in_use=protected if self.options.in_use else (),
            history=population.history,
            newcomers=context.newcomers,
            is_training=context.is_training,
            last_leaks=context.last_leaks if hidden != BASE else {},
            target=self.options.target,
            treated=output.treated,
        )

    def _figures(
        self, hidden: Hidden, leaks: Mapping[str, AttributeFigures], host_metrics: HostMetrics | None
    ) -> VariantFigures:
        population, output = self.base.population, self.outputs[hidden]
        figures = self._ranking_figures(hidden, host_metrics)
        base_ndcg = None if hidden == BASE else self.outputs[BASE].ndcg
        of_exposure = self._exposure_figures(output)
        for name, own in leaks.items():
            found = attribute_figures(own, population.attributes[name], output.ndcg, base_ndcg)
            found.direct_use = direct_use(output.variant.served, name, self.auditor.seed)
            found.measures = own_figures(self.options.measures, population, self.shown(hidden), name)
            if hidden == BASE and self.context.base is None:
                _clear_verdicts(found)
            figures.attributes[name] = found.model_copy(update=of_exposure.get(name))
        figures.concerns = decide(
            output.variant.served.chain, figures, population.mismatches, series=bool(self.context.releases)
        )
        return figures

    def _exposure_figures(self, output: Output) -> dict[str, dict[str, Any]]:
        """For each attribute, the measures that need a score for every item."""
        population, labels = self.base.population, self.auditor.labels
        if not self.base.ranks_all_items:
            return {}
        assert output.served.lists is not None and output.judged_lists is not None
        streams = [recommender.stream() for recommender in output.variant.judged]
        judged_lists = output.judged_lists[:, : self.options.list_length]
        gaps = gaps_within_halves(streams, judged_lists, labels, self.auditor.halves, self.base.temperature)
        lists = output.served.lists[:, : self.options.list_length]
        return {
            name: {"exposure": gaps[name], "unfairness": unfairness(lists, population.test, codes.to(lists.device))}
            for name, codes in labels.items()
        }

    def _ranking_figures(self, hidden: Hidden, host_metrics: HostMetrics | None) -> VariantFigures:
        """All but the attributes' figures."""
        population, output = self.base.population, self.outputs[hidden]
        test, base_ndcg = population.test, self.outputs[BASE].ndcg
        figures = VariantFigures(
            ranking=means_of(output.quality),
            validation=means_of(output.validation) or None,
            cost=None,
            attributes={},
            fits=list(output.variant.fits),
            item_groups=item_figures(population.item_groups, self.shown(hidden).lists, population.attributes),
        )
        if base_ndcg is None or output.served.lists is None:
            return figures
        if host_metrics:
            figures.ranking = host_metrics(output.served.lists) | figures.ranking
        if hidden != BASE:
            figures.cost = paired_cost(base_ndcg, output.quality["ndcg@10"])
        if tower := (served := output.variant.served).chain.tower:
            alone = served.behind(replace(served.chain, stages={"tower": tower}, noise=None, strength=1))
            figures.tower_cost = paired_cost(
                base_ndcg, per_user_quality(alone.lists(served.users, CUTOFF)[0], test)["ndcg@10"]
            )
        if output.new_users.lists is not None:
            figures.held_out = {"ndcg@10": means_of(per_user_quality(output.new_users.lists, test))["ndcg@10"]}
        return figures

    def _protocol(self) -> Protocol:
        options, model, lists = self.options, self.base.model, self.shown(BASE).lists
        chain, device = list(self.outputs.values())[-1].variant.served.chain, self.base.population.device
        return Protocol(
            model="",
            **options.model_dump(include={"debias", "as_published", "debias_strength", "label_share", "seed"}),
            audit_version=AUDIT_VERSION,
            hides=options.hides,
            moves_by_label=chain.moving_by_label(),
            list_length=0 if lists is None else lists.shape[1],
            vector_size=model.width,
            probe_sees=model.paper_width,
            scales_part_of_vector=ScalingWeights in options.debiasers.values() and model.paper_width < model.width,
            temperature=self.base.temperature,
            device=device.type,
            versions=versions(),
            machine=Machine.here(device),
            outputs=chain.outputs,
            release=self.context.number,
            system=options.system_name,
            hidden_by_model=list(self.context.hidden_by_model),
            attacked_briefly=self._brief,
            attackers_left_out=[name for name in AttackSettings.defaults().attackers if name not in options.attackers],
        )


def _clear_verdicts(of_base: Leaks) -> None:
    """The base is what verdicts are measured against, so it has none."""
    for leak in of_base.by_kind().values():
        leak.verdict = leak.worse_than_base = leak.has_fallen = None
        for reading in leak.readings().values():
            reading.worse_than_base = reading.base_bacc = reading.has_fallen = None
