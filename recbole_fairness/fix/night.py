"""One night of a series: whether its files can be right, its audit, and a further stage if that clearly helps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd
from torch import Tensor

from recbole_fairness.audit.attacks import Auditor
from recbole_fairness.audit.leaks import can_be_attacked
from recbole_fairness.audit.observations import AttackInput, ServedOutputs
from recbole_fairness.audit.pairs import Pair
from recbole_fairness.audit.pool import AttackPool
from recbole_fairness.audit.quality import history_agreement
from recbole_fairness.audit.results import Cause, Concern, Reading, Results, Situation, VariantFigures
from recbole_fairness.data.by_id import Gap, Ranked
from recbole_fairness.data.groups import UNKNOWN, judged, users_of
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.errors import UserError, listed
from recbole_fairness.fix.assembling import fix_of, items_of
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.decision import judged_in
from recbole_fairness.fix.findings import audit_variants, audited_part
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.fitting import Fitter, Variant, fit_variant
from recbole_fairness.fix.nightly import LIST_STAGE, behind_series, for_tonight, with_further_stage, with_list_stage
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.outputs import by_half
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.series import Night, Past, count_labels
from recbole_fairness.fix.serving import item_numbers
from recbole_fairness.progress import Progress
from recbole_fairness.tensors import digest

_MORE_LABELS = 1.5
"""Times those of the last fit. With fewer, a further stage would cost as much and gain next to nothing."""
_OTHERS_TO_JUDGE = 500
_LEAST_OF_LAST_AGREEMENT = 0.6
_CURED_BY_A_STAGE = {Cause.LEAK_LEFT, Cause.NOTHING_REMOVED, Cause.ABOVE_LIMIT}

_LEAST_RELEASED_AGREEMENT = 0.52
"""Just above chance. Hiding takes some agreement away, so this asks less than is asked of the model."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The user's own, for this night."""

    max_leak: float | None = None
    max_loss: float | None = None

    def concerns(self, figures: VariantFigures, chain: Chain) -> Iterator[Concern]:
        for name, kind, situation, reading, _ in judged_leaks(figures, chain):
            if self.max_leak is not None and reading.bacc > self.max_leak:
                yield Concern(
                    output="vectors" if kind == "vectors" else "lists",
                    cause=Cause.ABOVE_LIMIT,
                    attribute=name,
                    situation=situation,
                    leak=reading.bacc,
                    against=self.max_leak,
                    detail=" together with the vectors" * (kind == "both"),
                )
        loss = figures.cost.relative if figures.cost else None
        if self.max_loss is not None and loss is not None and loss > self.max_loss:
            yield Concern(output="vectors", cause=Cause.OVER_BUDGET, leak=loss, against=self.max_loss)


def judged_leaks(figures: VariantFigures, chain: Chain) -> Iterator[tuple[str, str, Situation, Reading, float]]:
    """Each reading that a night is judged by: its attribute, its kind, its situation, itself and its limit."""
    for name in chain.hidden.attributes:
        for kind, leak in figures.attributes[name].by_kind().items():
            for situation, reading in judged_in(leak, series=True).items():
                yield name, kind, situation, reading, reading.limit(leak.chance)


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """A release that is fitted and audited, and not yet written."""

    fix: FittedFix
    past: Past
    """With this night."""
    is_tightened: bool = False
    has_worn_out: bool = False

    @property
    def results(self) -> Results:
        assert self.fix.results is not None
        return self.fix.results

    @property
    def figures(self) -> VariantFigures:
        return self.results.variants[self.fix.chain.hidden]

    def reasons(self, outputs: Sequence[str]) -> list[Cause]:
        return list(dict.fromkeys(cause for own in outputs for cause in self.fix.facts.decision[own].reasons))


@dataclass(frozen=True, kw_only=True)
class Tonight:
    options: Options
    base: Recommender
    previous: FittedFix | None
    past: Past
    limits: Limits
    outputs: list[str]
    progress: Progress

    @cached_property
    def audited(self) -> Recommender:
        return audited_part(self.options, self.base)

    @cached_property
    def inputs(self) -> str:
        population, items = self.base.population, items_of(self.base)
        assert population.history is not None and items is not None
        labels = [own.codes for own in population.attributes.values()]
        ids = list(population.user_ids), list(population.history_ids)
        return digest(*ids, self.base.model.vectors, items.values, population.history.items, *labels)

    @property
    def is_a_repeat(self) -> bool:
        return bool(self.past.nights) and self.past.nights[-1].inputs == self.inputs

    def _agreement(self, vectors: Tensor | None) -> float | None:
        items = items_of(self.audited)
        assert vectors is not None and items is not None
        return history_agreement(vectors, items.values, self.audited.population.seen)

    def mismatches(self) -> Iterator[str]:
        """Signs that the model's files have gone wrong. They are looked for before any long work."""
        population = self.base.population
        yield from population.mismatches
        if self.previous is None or population.mismatches:
            return
        assert population.history is not None
        unknown = Gap.of(pd.Index(population.history_ids), self.previous.history_ids, "items", "tonight", "the series")
        is_unknown = pd.Index(population.history_ids).isin(unknown.missing)[population.history.items.numpy()]
        if is_unknown.mean() > 0.5:
            yield unknown.said("They make up most of the histories, so check how the ids are spelt.")
        now, last = self._agreement(self.audited.model.vectors), self.past.nights[-1].agreement
        if now and last and now - 0.5 < _LEAST_OF_LAST_AGREEMENT * (last - 0.5):
            yield (
                f"The model agrees with the histories {now:.0%} of the time, and the last one did {last:.0%}, where "
                "chance is 50%. The user and item vectors may be of two models."
            )

    def propose(self) -> Proposal:
        if self.previous is None:
            return self._first()
        fix = self.previous.changed(options=self.options)
        fix = fix if self.is_a_repeat else for_tonight(fix, self.base, self.audited)
        further = [name for name in self.base.population.attributes if name not in fix.chain.hidden.attributes]
        adds_lists = LIST_STAGE in self.options.chain and LIST_STAGE not in fix.chain.stages
        if further and adds_lists:
            raise UserError("Add an attribute on one night and the lists on another, so that each can be judged.")
        if adds_lists:
            return self._judged(*with_list_stage(fix, self.base, self.audited, self.progress))
        if further:
            self.base.population.warnings.append(
                f"Whoever has an earlier release can still learn {listed(further)} from that one."
            )
            return self._judged(*with_further_stage(fix, self.base, self.audited, self.progress))
        return self._tightened_if_that_helps(self._judged(fix, Variant(served=behind_series(fix, self.audited))))

    def _first(self) -> Proposal:
        self.options.check_labels_left(self.base.population.given_attributes.values())
        fitter = Fitter(options=self.options, progress=self.progress)
        variant = fit_variant(fitter, self.base, Hidden.of(self.base.population.attributes), self.audited)
        fix = fix_of(self.options, self.base.behind(variant.served.chain))
        fix = for_tonight(fix, self.base, self.audited)
        return self._judged(fix, replace(variant, served=behind_series(fix, self.audited)))

    @cached_property
    def _past_of_audited(self) -> Past:
        return self.past.of(pd.Index(self.audited.population.user_ids))

    def _judged(self, fix: FittedFix, variant: Variant) -> Proposal:
        is_the_same = self.is_a_repeat and self.previous is not None and fix.chain.hash == self.previous.chain.hash
        number = (self.past.nights[-1].number if self.past.nights else 0) + (not is_the_same)
        context = self._past_of_audited.context(self.previous.results if self.previous else None, number)
        variants, served = {fix.chain.hidden: variant}, variant.served
        results = audit_variants(
            self.options, self.base.population, self.audited, variants, self.progress, context=context
        )
        results.protocol.max_leak = self.limits.max_leak
        figures = results.variants[fix.chain.hidden]
        figures.concerns += self.limits.concerns(figures, fix.chain)
        if (self._agreement(served.all_vectors) or 1) < _LEAST_RELEASED_AGREEMENT:
            detail = "The released vectors would rank the users' own seen items no better than chance."
            figures.concerns.append(Concern(output="vectors", cause=Cause.MISMATCH, detail=detail))

        population = self.audited.population
        night = Night(
            number=number,
            hides=fix.chain.hidden.attributes,
            inputs=self.inputs,
            agreement=self._agreement(self.audited.model.vectors),
        )
        is_fitted = bool(variant.fits) and "vectors" in variant.refitted
        is_training = {name: own.codes != UNKNOWN for name, own in population.given_attributes.items() if is_fitted}
        past = self.past.followed_by(night, pd.Index(population.user_ids), self._shown(fix, served), is_training)
        past = replace(past, labels_tried=count_labels(results.attributes, fix.chain.hidden)) if is_fitted else past
        return Proposal(fix=fix.changed(release=number).with_results(results), past=past)

    def _shown(self, fix: FittedFix, served: Recommender) -> ServedOutputs:
        """Lists are kept in the series' numbering."""
        if LIST_STAGE not in fix.chain.stages:
            return ServedOutputs(served.all_vectors)
        item_ids = pd.Index(served.population.item_ids)
        lists = Ranked(item_ids[:0], item_ids, *served.lists(served.users, self.options.list_length))
        return ServedOutputs(served.all_vectors, item_numbers(fix, lists))

    def _tightened_if_that_helps(self, plain: Proposal) -> Proposal:
        assert self.previous is not None
        reasons, labels = (
            set(plain.reasons(self.outputs)),
            count_labels(plain.results.attributes, plain.fix.chain.hidden),
        )
        is_due = labels >= _MORE_LABELS * self.past.labels_tried or self.options.target < self.previous.options.target
        if not reasons <= _CURED_BY_A_STAGE or not (reasons or is_due):
            return plain
        fix, variant = with_further_stage(plain.fix, self.base, self.audited, self.progress)
        fall = self._fall_for_others(plain.fix, variant)
        tighter = self._judged(fix, variant) if fall else None
        if tighter is None or tighter.reasons(self.outputs):
            plain.results.warnings.append("A further stage was tried, and not kept, since it did not clearly help.")
            return replace(plain, past=replace(plain.past, labels_tried=labels), has_worn_out=bool(reasons))
        losses = [f"{own.figures.cost.relative or 0:.1%}" for own in (plain, tighter) if own.figures.cost]
        cost = f"The loss of NDCG@10 goes from {' to '.join(losses)}." if losses else "Give --test to see the cost."
        tighter.results.warnings.append(
            f"The series was tightened by a further stage. For users outside its fit, {fall}. {cost}"
        )
        return replace(tighter, is_tightened=True)

    def _fall_for_others(self, before: FittedFix, after: Variant) -> str:
        """In words, if some attribute's leak clearly falls. Those whose labels earlier fits had would flatter both."""
        auditor = Auditor.of(self.audited.population.attributes, self.options, self.options.seed)
        by_folds = by_half(after, users_of(auditor.halves), Recommender.vectors)
        views = [
            AttackInput("vectors", (own,))
            for own in (by_folds, behind_series(before, self.audited).vectors(self.audited.users))
        ]
        falls = []
        for name, labels in auditor.labels.items():
            others = judged(labels.masked_fill(self._past_of_audited.fitted[name], UNKNOWN))
            labels = others if can_be_attacked(others) and (others != UNKNOWN).sum() >= _OTHERS_TO_JUDGE else labels
            attacks = [auditor.attack(labels, view, by_halves=True) for view in views]
            pair = Pair(labels=labels, on_served={"": attacks[0]}, on_base={"": attacks[1]})
            with AttackPool(len(labels)) as pool:
                outcome = pair.outcome(pool.run(attacks))
            assert outcome.difference is not None and outcome.base is not None
            if outcome.difference.value < -outcome.difference.error:
                falls.append(f"{name} falls from {outcome.base.bacc:.1%} to {outcome.served.bacc:.1%}")
        return listed(falls)
