"""What a reader should know about the figures, and which attacks they do not cover."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import scipy

from recbole_fairness.audit.observations import DEEP_LIST
from recbole_fairness.audit.quality import paired_cost
from recbole_fairness.audit.results import (
    AttributeFigures,
    Fit,
    GroupCost,
    GroupSizes,
    Protocol,
    Results,
    Situation,
    VariantFigures,
)
from recbole_fairness.audit.settings import InUseSettings
from recbole_fairness.data.groups import ENOUGH_TO_JUDGE, SMALLEST_GROUP
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.items import NEAR_ENOUGH, NO_GROUP
from recbole_fairness.errors import list_names, listed

_DISAGREEMENT = 0.05
_LEAST_COST_ERROR = 1e-3
_MOST_TOWER_LOSS = 0.02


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
            found += about_fits(variant, figures.fits)
            found += _about_items_without_group(results.variants[BASE], figures)
    return found


def _about_variant(variant: Hidden, figures: VariantFigures, protocol: Protocol) -> Iterator[str]:
    for name, of_attribute in figures.attributes.items():
        if variant.covers(name) and protocol.hides:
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


def about_learning(model: np.ndarray, popularity: np.ndarray) -> list[str]:
    """From each user's validation NDCG@10. A model that has learnt nothing has nothing to leak."""
    if np.isnan(model).all() or paired_cost(model, popularity).ci[0] > 0:
        return []
    return [
        f"The base model does not clearly beat plain popularity on the validation items (NDCG@10 "
        f"{np.nanmean(model):.4f} against {np.nanmean(popularity):.4f}), so it may have learnt too little to audit. "
        "Try a higher --learning_rate, or more --epochs and --stopping_step."
    ]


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
                f"the groups of {name} pay unequally. NDCG@10 changes by {change_text(more.share, more.margin)} "
                f"for {first}, and by {change_text(less.share, less.margin)} for {second}."
            )


def about_fits(variant: Hidden, fits: Sequence[Fit]) -> Iterator[str]:
    """A warning for each fit that missed its target, found nothing to remove or did not converge."""
    yield from missed_targets(variant, fits)
    if (proxies := [dict(fit)["leans"] for fit in fits if "leans" in dict(fit)]) and not any(proxies):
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


def change_text(loss: float, margin: float) -> str:
    return f"{-loss:+z.1%} ±{margin:.1%}"


def missed_targets(variant: Hidden, fits: Sequence[Fit]) -> list[str]:
    """A sentence for each fit that stopped short of its target, or could not keep to its budget."""
    sentences = []
    for method, path in ((fit.method, fit.path) for fit in fits if fit.path):
        end, budget = path.end, f"a loss of {path.max_loss or 0:.1%}"
        if end.leak > end.limit:
            within = f" within {budget}" if path.is_over_budget else ""
            sentences.append(
                f"The target is out of reach{within}: hiding {variant} with {method} leaves {end.leak:.1%} in the "
                f"vectors by the fit's own attack, and the target was {end.limit:.1%}."
            )
        if path.max_loss is not None and (end.loss or 0) > path.max_loss:
            sentences.append(
                f"The budget of {budget} is out of reach: the cheapest fit of {method} for {variant} loses "
                f"{end.loss:.1%} on the validation items."
            )
    return sentences


def not_tested(results: Results, settings: InUseSettings) -> list[str]:
    """A sentence for the usual attackers that were left out, and for each attack in use that could not be run."""
    left_out = results.protocol.attackers_left_out
    weaker = [f"These attackers of the default audit were left out, and may find more: {listed(left_out)}."]
    brief = [
        f"{name} met only a few attackers. For all, add --audit_attribute={name}."
        for name in results.protocol.attacked_briefly
    ]
    return (weaker if left_out else []) + brief + _not_tested_in_use(results, settings.in_use)


def _not_tested_in_use(results: Results, in_use: bool) -> list[str]:
    is_audit = list(results.variants) == [BASE] and not results.references
    if not (is_audit or results.protocol.hides):
        return []
    if not in_use:
        return ["No attack in use was run, since in_use is false. The verdicts do not cover them."]
    served = list(results.variants)[-1]
    figures = results.variants[served].attributes
    leaks = figures[served.attributes[0] if served.attributes else next(iter(figures))].by_kind()
    leaks.pop("both", None)
    missing = {kind: set(Situation) - leak.readings().keys() for kind, leak in leaks.items()}
    sentences = ["Users who come later were not tried. A fit does that."] if is_audit else []
    if any(Situation.MANY_ITEMS in situations for situations in missing.values()):
        sentences.append("An attacker who knows some of a user's items was not tried. That needs --seen.")
    if "lists" not in leaks:
        needed = "--lists" if is_audit else "--lists_output" if results.protocol.release else "--item_vectors"
        sentences.append(f"The lists were not attacked, at any depth. That needs {needed}.")
    elif Situation.DEEP_LIST in missing["lists"] and results.protocol.list_length < DEEP_LIST:
        needed = "lists that go on below --list_length" if is_audit else "more items than a list holds"
        sentences.append(f"An attacker who reads down to rank {DEEP_LIST} was not tried. That needs {needed}.")
    lacking = [kind for kind, situations in missing.items() if Situation.TWO_RELEASES in situations]
    if lacking and not results.protocol.release:
        needed = "--earlier" if is_audit else "two fits, and 'recbole-fair audit --earlier' on their outputs"
        sentences.append(
            f"An attacker with another release of the {listed(lacking)} was not tried. That needs {needed}."
        )
    if without_base := [f"--base_{kind}" for kind, leak in leaks.items() if leak.base_bacc is None]:
        sentences.append(f"There is no verdict without a base to compare with. That needs {listed(without_base)}.")
    return sentences
