"""Plain warnings about a run's figures."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import scipy

from recbole_fairness.audit.ranking import paired_cost
from recbole_fairness.audit.results import (
    AttributeFigures,
    Fit,
    GroupCost,
    GroupSizes,
    Leak,
    Protocol,
    Results,
)
from recbole_fairness.core.groups import SMALLEST_GROUP
from recbole_fairness.core.hidden import BASE, Hidden
from recbole_fairness.core.item_groups import NEAR_ENOUGH
from recbole_fairness.report.summary import group_cost_text
from recbole_fairness.support.errors import list_names

_ENOUGH_TO_JUDGE = 50
_DISAGREEMENT = 0.05
_REMEDIES = {"vectors": "decoy", "lists": "decoy_lists"}
_LEAST_COST_ERROR = 1e-3


def warnings_about(results: Results, needs_label: bool) -> list[str]:
    hidden = {name for variant in results.variants for name in variant.attributes}
    found: list[str] = []
    for name, attribute in results.attributes.items():
        found += _about_groups(name, attribute, needs_label and name in hidden)
        by_group = results.variants[BASE].attributes[name].ndcg_by_group
        if untested := [group for group, ndcg in by_group.items() if ndcg is None]:
            found.append(f"{name}: no user of {list_names(untested)} has a test item, so their NDCG is not measured.")
    for variant, measures in results.variants.items():
        for name, figures in measures.attributes.items():
            found += _about_leakage(variant, name, figures, results.protocol) if variant != BASE else ()
            found += _about_cost(variant, name, figures.cost_by_group or {})
        found += about_fits(variant, measures.fits)
        evened = (
            "item_exposure" in results.protocol.debias and results.protocol.debias_strength == 1 and variant != BASE
        )
        for shortfall, group in (own.worst_shortfall for own in measures.item_groups.values() if evened):
            found += [f"Hiding {variant}: the item group {group} is {shortfall:.3f} below its target."] * (
                shortfall > NEAR_ENOUGH
            )
    return found if results.protocol.hides else [re.sub("^Hiding [^:]*", "With item_exposure", text) for text in found]


def about_learning(model: np.ndarray, popularity: np.ndarray) -> list[str]:
    """From each user's validation NDCG@10. A model that has learnt nothing has nothing to leak."""
    if np.isnan(model).all() or paired_cost(model, popularity).ci[0] > 0:
        return []
    return [
        f"The base model does not clearly beat plain popularity on the validation items (NDCG@10 "
        f"{np.nanmean(model):.4f} against {np.nanmean(popularity):.4f}), so it may have learnt too little to audit. "
        "Try a higher --learning_rate, or more --epochs and --stopping_step."
    ]


def repeated_warnings(results: Results, variant: Hidden) -> dict[str, list[str]]:
    """For vectors and for lists, the warnings that are given again whenever those are served."""
    return {kind: rises(results, variant, kind) for kind in _REMEDIES}


def rises(results: Results, variant: Hidden, kind: str) -> list[str]:
    """For each hidden attribute that leaks more than before from this kind of output, a warning."""
    if not results.protocol.hides:
        return []
    warnings = []
    for name in variant.attributes:
        leak = results.variants[variant].attributes[name].by_kind().get(kind)
        if leak and not leak.at_chance and leak.bacc > (leak.base_bacc or 1):
            remedy = f"The {kind} are not protected; see --debias={_REMEDIES[kind]}."
            warnings.append(f"{_rise(variant, name, kind, leak)} {remedy}")
    return warnings


def _rise(variant: Hidden, name: str, kind: str, leak: Leak) -> str:
    return f"Hiding {variant}: {name} leakage rose in the {kind}, from {leak.base_bacc:.3f} to {leak.bacc:.3f}."


def _about_groups(name: str, attribute: GroupSizes, needs_label: bool) -> Iterator[str]:
    small = {group: size for group, size in attribute.groups.items() if size < _ENOUGH_TO_JUDGE}
    if small:
        left_out = f" Those under {SMALLEST_GROUP} users are left out of the attack." * (
            min(small.values()) < SMALLEST_GROUP
        )
        yield (
            f"{name}: with fewer than {_ENOUGH_TO_JUDGE} users, these groups are too small to judge: "
            f"{list_names(f'{group} ({size})' for group, size in small.items())}.{left_out}"
        )
    if attribute.unknown:
        unprotected = " This debiaser needs the label, so it does not protect them." * needs_label
        yield f"{name}: {attribute.unknown:,} users of unknown label are left out of the attack.{unprotected}"


def _about_leakage(variant: Hidden, name: str, figures: AttributeFigures, protocol: Protocol) -> Iterator[str]:
    is_hidden = name in variant.attributes
    advice = ""
    if protocol.scales_part_of_vector:
        advice = (
            " The published weights change only part of the vector, and the mismatch with the rest gives the "
            "group away. Use --debias=decoy to protect the vectors."
        )
    for kind, leakage in figures.by_kind().items():
        # For what was to be hidden, any rise is a failure; elsewhere it must stand out from the noise.
        rose = (leakage.bacc if is_hidden else leakage.ci[0]) > (leakage.base_bacc or 1)
        later = leakage.next_item
        if is_hidden and kind != "both" and later and not later.at_chance and later.bacc > (later.base_bacc or 1):
            yield (
                f"Hiding {variant}: after one more item, the {kind} leak more of {name} than the base's do "
                f"({later.bacc:.3f} against {later.base_bacc:.3f}). Fit again whenever the histories change."
            )
        if kind == "both" or leakage.at_chance:
            continue
        if rose:
            yield _rise(variant, name, kind, leakage) + (advice if kind == "vectors" else "")
            advice = ""
        if leakage.inverted:
            yield (
                f"Hiding {variant}: the groups of {name} are too alike in the {kind}. A classifier scores below "
                f"chance there, so an attacker who bets against it reaches {leakage.bacc:.3f}."
            )
    probe, vectors = figures.paper_probe, figures.vector_leakage
    if is_hidden and probe and vectors and vectors.ci[0] > probe.bacc + _DISAGREEMENT:
        yield (
            f"Hiding {variant}: the probe and the audit disagree on {name}. The published probe reads "
            f"{probe.bacc:.3f}, but an attacker with the whole vector reaches {vectors.bacc:.3f}. "
            f"Trust the audit.{advice}"
        )


def _about_cost(variant: Hidden, name: str, costs: Mapping[str, GroupCost | None]) -> Iterator[str]:
    """The clearest difference of two groups, if it stands out at the 5% level, corrected for the number of pairs."""
    pairs = list(itertools.permutations([(group, cost) for group, cost in costs.items() if cost], 2))

    def clarity(more: GroupCost, less: GroupCost) -> float:
        error = math.hypot(more.margin, less.margin) / scipy.stats.norm.isf(0.025)
        return (more.share - less.share) / max(error, _LEAST_COST_ERROR)

    if pairs:
        (first, more), (second, less) = max(pairs, key=lambda pair: clarity(pair[0][1], pair[1][1]))
        if clarity(more, less) > scipy.stats.norm.isf(0.05 / len(pairs)):
            yield (
                f"Hiding {variant}: the groups of {name} pay unequally. NDCG@10 changes by {group_cost_text(more)} "
                f"for {first}, and by {group_cost_text(less)} for {second}."
            )


def about_fits(variant: Hidden, fits: Sequence[Fit]) -> Iterator[str]:
    """A warning for each debiaser that reported `converged` as false."""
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
