"""Plain warnings about a run's figures."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import scipy

from recbole_fairness.audit.ranking import paired_cost
from recbole_fairness.audit.results import (
    AttributeFigures,
    Cause,
    Fit,
    GroupCost,
    GroupSizes,
    Leak,
    Protocol,
    Results,
    Situation,
    VariantFigures,
    found_no_difference,
)
from recbole_fairness.data.groups import ENOUGH_TO_JUDGE, SMALLEST_GROUP
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.item_groups import NEAR_ENOUGH
from recbole_fairness.data.item_settings import NO_GROUP
from recbole_fairness.errors import list_names
from recbole_fairness.report.objections import sentence_for
from recbole_fairness.report.summary import group_cost_text
from recbole_fairness.report.target import missed_targets
from recbole_fairness.report.wording import listed, situation_text

_DISAGREEMENT = 0.05
_LEAST_COST_ERROR = 1e-3
_MOST_TOWER_LOSS = 0.02
_NOT_SAID_ELSEWHERE = (Cause.DRIFTED, Cause.NO_ROTATION, Cause.ABOVE_LIMIT, Cause.SCORES_LEAK)


def warnings_about(results: Results, needs_label: bool) -> list[str]:
    hidden = {name for variant in results.variants for name in variant.attributes}
    found: list[str] = []
    for name, attribute in results.attributes.items():
        if "+" in name:
            continue
        found += _about_groups(name, attribute, needs_label and name in hidden)
        by_group = results.variants[BASE].attributes[name].ndcg_by_group
        if untested := [group for group, ndcg in by_group.items() if ndcg is None]:
            found.append(f"{name}: no user of {list_names(untested)} has a test item, so their NDCG is not measured.")
    for variant, figures in results.variants.items():
        if variant != BASE:
            subject = f"Hiding {variant}" if results.protocol.hides else f"With {','.join(results.protocol.debias)}"
            found += [f"{subject}: {text}" for text in _about_variant(variant, figures, results.protocol)]
            found += about_direct_use(results, variant)
            found += about_fits(variant, figures.fits)
            found += [sentence_for(own) for own in figures.concerns if own.cause in _NOT_SAID_ELSEWHERE]
            found += _about_items_without_group(results.variants[BASE], figures)
    return found + about_moving_by_label(results.protocol.moves_by_label)


def _about_variant(variant: Hidden, figures: VariantFigures, protocol: Protocol) -> Iterator[str]:
    for name, of_attribute in figures.attributes.items():
        is_hidden = variant.covers(name) and protocol.hides
        for kind, leak in of_attribute.by_kind().items():
            yield from _about_leak(name, kind, leak)
        if is_hidden:
            yield from _about_probe(name, of_attribute, protocol)
        if "+" not in name:
            yield from _about_cost(name, of_attribute.cost_by_group or {})
    yield from _about_stages(figures, protocol)


def _about_stages(figures: VariantFigures, protocol: Protocol) -> Iterator[str]:
    if figures.tower_cost and (figures.tower_cost.relative or 0) > _MOST_TOWER_LOSS:
        yield (
            f"the tower alone loses {figures.tower_cost.relative:.1%} of NDCG@10, since the histories do not give this "
            "model's vectors well. Check that they are all that the model learned from."
        )
    if "item_exposure" in protocol.debias and protocol.debias_strength == 1:
        for shortfall, group in (items.worst_shortfall for items in figures.item_groups.values()):
            if shortfall > NEAR_ENOUGH:
                yield f"the item group {group} is {shortfall:.3f} below its target."


def _about_items_without_group(base: VariantFigures, served: VariantFigures) -> Iterator[str]:
    for name, items in served.item_groups.items():
        before, after = (own.shares.get(NO_GROUP, 0) for own in (base.item_groups[name], items))
        if before - after > NEAR_ENOUGH and not items.targets[NO_GROUP]:
            yield (
                f"The items without a {name} have no target, and their share of the exposure falls from {before:.3f} "
                f"to {after:.3f}. To protect them, give them a group of their own."
            )


def about_direct_use(results: Results, variant: Hidden) -> list[str]:
    """The blind methods tell no more than their input, but here the label itself is a part of that."""
    protocol = results.protocol
    if "mask" in protocol.debias or not protocol.hides:
        return []
    figures = results.variants[variant].attributes
    return [
        f"Hiding {variant}: {protocol.model} reads {name} itself, so {listed(protocol.debias)} alone has no guarantee. "
        f"Changing only a user's {name} still changes {use.changed_share:.1%} of their top ten. Put mask first, as in "
        "--debias=mask,blind_lists."
        for name in variant.attributes
        if (use := figures[name].direct_use)
    ]


def about_moving_by_label(stages: Sequence[str]) -> list[str]:
    if not stages:
        return []
    return [
        f"Under {listed(stages)}, each user's move depends on their label. That suits one release of a table, to "
        "people who know nothing else about its users. Someone who knows a few of a user's items, or has several "
        "releases, may learn more than without protection."
    ]


def about_learning(model: np.ndarray, popularity: np.ndarray) -> list[str]:
    """From each user's validation NDCG@10. A model that has learnt nothing has nothing to leak."""
    if np.isnan(model).all() or paired_cost(model, popularity).ci[0] > 0:
        return []
    return [
        f"The base model does not clearly beat plain popularity on the validation items (NDCG@10 "
        f"{np.nanmean(model):.4f} against {np.nanmean(popularity):.4f}), so it may have learnt too little to audit. "
        "Try a higher --learning_rate, or more --epochs and --stopping_step."
    ]


def _rises(name: str, kind: str, leak: Leak) -> list[str]:
    """Only what stands out from the noise, as in the verdict."""
    output = "vectors and lists together" if kind == "both" else kind
    readings = leak.readings()
    del readings[Situation.PLAIN]
    texts = []
    if leak.worse_than_base:
        texts.append(f"{name} leakage rose in the {output}, from {leak.base_bacc:.3f} to {leak.bacc:.3f}.")
    worse = [
        f"{situation_text(situation, leak)} ({reading.bacc:.3f} against {reading.base_bacc:.3f})"
        for situation, reading in readings.items()
        if reading.worse_than_base
    ]
    if worse and not leak.worse_than_base:
        texts.append(f"the {output} leak more of {name} than without protection: {listed(worse)}.")
    return texts


def _about_groups(name: str, attribute: GroupSizes, needs_label: bool) -> Iterator[str]:
    small = {group: size for group, size in attribute.groups.items() if size < ENOUGH_TO_JUDGE}
    if small:
        left_out = f" Those under {SMALLEST_GROUP} users are left out of the attack." * (
            min(small.values()) < SMALLEST_GROUP
        )
        yield (
            f"{name}: with fewer than {ENOUGH_TO_JUDGE} users, these groups are too small to judge: "
            f"{list_names(f'{group} ({size})' for group, size in small.items())}.{left_out}"
        )
    if attribute.unknown:
        unprotected = " This debiaser needs the label, so it does not protect them." * needs_label
        yield f"{name}: {attribute.unknown:,} users of unknown label are left out of the attack.{unprotected}"


def _about_leak(name: str, kind: str, leak: Leak) -> Iterator[str]:
    repeats_a_part = kind == "both" and ":" in leak.attacker
    if repeats_a_part:
        return
    yield from _rises(name, kind, leak)
    if leak.inverted and not leak.at_chance and kind != "both":
        yield (
            f"the groups of {name} are too alike in the {kind}. A classifier does worse than chance there, so an "
            f"attacker who bets against it reaches {leak.bacc:.3f}."
        )


def _about_probe(name: str, figures: AttributeFigures, protocol: Protocol) -> Iterator[str]:
    probe, vectors = figures.paper_probe, figures.vector_leakage
    if not (probe and vectors and vectors.ci[0] > probe.bacc + _DISAGREEMENT):
        return
    text = (
        f"the probe and the audit disagree on {name}. The published probe reads {probe.bacc:.3f}, but an attacker "
        f"with the whole vector reaches {vectors.bacc:.3f}. Trust the audit."
    )
    if protocol.scales_part_of_vector:
        text += (
            " The published weights change only part of the vector, and the mismatch with the rest gives the "
            "group away. Leave out --as_published to protect the vectors."
        )
    yield text


def _about_cost(name: str, costs: Mapping[str, GroupCost | None]) -> Iterator[str]:
    """The clearest difference of two groups, if it stands out at the 5% level, corrected for the number of pairs."""
    pairs = list(itertools.permutations([(group, cost) for group, cost in costs.items() if cost], 2))

    def clarity(more: GroupCost, less: GroupCost) -> float:
        error = math.hypot(more.margin, less.margin) / scipy.stats.norm.isf(0.025)
        return (more.share - less.share) / max(error, _LEAST_COST_ERROR)

    if pairs:
        (first, more), (second, less) = max(pairs, key=lambda pair: clarity(pair[0][1], pair[1][1]))
        if more.share > more.margin and clarity(more, less) > scipy.stats.norm.isf(0.05 / len(pairs)):
            yield (
                f"the groups of {name} pay unequally. NDCG@10 changes by {group_cost_text(more)} "
                f"for {first}, and by {group_cost_text(less)} for {second}."
            )


def about_fits(variant: Hidden, fits: Sequence[Fit]) -> Iterator[str]:
    """A warning for each fit that missed its target, found nothing to remove or did not converge."""
    yield from missed_targets(variant, fits)
    if found_no_difference(fits):
        yield (
            f"Hiding {variant}: the fit found no clear difference between the groups, so it removes none. Either there "
            "is none that matters, or there are too few labels to show it."
        )
    failed = [dict(fit) for fit in fits if not getattr(fit, "converged", True)]
    for method in dict.fromkeys(facts["method"] for facts in failed):
        own = [facts for facts in failed if facts["method"] == method]
        if method not in ("exposure", "pco"):
            yield f"Hiding {variant}: the fit of {method} did not converge, so it may hide less than it could."
            continue
        yield (
            f"Hiding {variant}: the exposure solver did not converge in {own[0]['rounds']} rounds (largest "
            f"violation {max(facts['violation'] for facts in own):.2g}). Raise --exposure_tolerance or, for "
            "--exposure_solver=dual, --exposure_max_rounds; seen items can make equal exposure impossible."
        )
