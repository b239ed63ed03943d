"""What a variant and its further fits serve, and how much of a list changes when only the user's attribute does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from recbole_fairness.audit.observations import ServedOutputs
from recbole_fairness.audit.quality import CUTOFF, per_user_quality
from recbole_fairness.audit.results import DirectUse
from recbole_fairness.data.groups import MANY_UNLABELLED, UNKNOWN
from recbole_fairness.data.population import sample_rows
from recbole_fairness.data.scoring import NO_ITEM, ScoreStream
from recbole_fairness.fix.fitting import Variant
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.treatment import Treatment
from recbole_fairness.methods.base import Target

Quality = dict[str, np.ndarray]
"""Each user's NDCG@10 and recall@10. Empty, if there are no lists or no items to find."""

_ENOUGH_LABELS_FOR_HALVES = 2000
_SLICE_NAMES = {
    Treatment.NEW: "the users who were not in the fit",
    Treatment.UNLABELLED: "the users whose label the fit did not have",
    Treatment.UNTOUCHED: "the users who got no protection",
}


@dataclass(frozen=True, kw_only=True)
class Output:
    variant: Variant
    served: ServedOutputs
    judged_lists: Tensor | None
    """Each half of the users under the fit on the other half, or the served lists where there are no such fits."""
    new_users: ServedOutputs
    """The same with the vectors, where those fits stand for users who arrive later."""
    under_each_fit: tuple[ServedOutputs, ...]
    next_item: ServedOutputs
    without_labels: ServedOutputs
    quality: Quality
    validation: Quality
    treated: dict[str, np.ndarray]
    """Masks of the users who did not get the chain as it was fitted, by name."""

    @property
    def ndcg(self) -> np.ndarray | None:
        return self.quality.get("ndcg@10")


def output_of(variant: Variant, halves: Sequence[Tensor], depth: int, *, served_depth: int) -> Output:
    """`halves` has the users of each half. Lists are `depth` items long, and the served ones `served_depth`."""
    served = variant.served
    test = served.population.test
    lists, scores = served.lists(served.users, served_depth) if served.has_lists else (None, None)
    judged_lists = lists
    if variant.held_out and served.has_lists:
        judged_lists = by_half(variant, halves, lambda fit, users: fit.lists(users, depth)[0])

    new_users = ServedOutputs()
    if variant.has_new_users:
        moves_vectors = served.chain.acting_on(Target.VECTORS) and "vectors" in variant.refitted
        vectors = by_half(variant, halves, Recommender.vectors) if moves_vectors else None
        new_users = ServedOutputs(vectors, judged_lists if "lists" in variant.refitted else None)

    next_item = ServedOutputs()
    if variant.earlier:
        next_item = ServedOutputs(variant.earlier.all_vectors, variant.earlier.lists(served.users, depth)[0])

    return Output(
        variant=variant,
        served=ServedOutputs(
            served.all_vectors, lists, scores=scores if served.chain.acting_on(Target.SCORES) else None
        ),
        judged_lists=judged_lists,
        new_users=new_users,
        under_each_fit=_under_each_fit(variant, new_users, depth),
        next_item=next_item,
        without_labels=_without_labels(variant, halves, depth),
        quality={} if lists is None or not len(test) else per_user_quality(lists, test),
        validation=_validation_quality(variant, halves),
        treated=_treated_otherwise(variant.served),
    )


def _under_each_fit(variant: Variant, new_users: ServedOutputs, depth: int) -> tuple[ServedOutputs, ...]:
    """A half of few labels teaches an attacker too little, and other users would seem safer than they are."""
    population, names = variant.served.population, variant.served.chain.hidden.attributes
    labelled = [population.n_users - population.attributes[name].unknown for name in names]
    if not variant.has_new_users or min(labelled) >= _ENOUGH_LABELS_FOR_HALVES:
        return ()
    return tuple(
        ServedOutputs(
            None if new_users.vectors is None else fit.all_vectors,
            None if new_users.lists is None else fit.lists(fit.users, depth)[0],
        )
        for fit in variant.held_out
    )


def _without_labels(variant: Variant, halves: Sequence[Tensor], depth: int) -> ServedOutputs:
    """An estimate for the users whose label nobody has. `--label_share` measures the same directly."""
    served, population = variant.served, variant.served.population
    if population.given is not None or not served.chain.may_follow_label:
        return ServedOutputs()
    unknown = max(population.attributes[name].unknown for name in served.chain.hidden.attributes)
    if unknown < MANY_UNLABELLED * population.n_users:
        return ServedOutputs()
    nobody = torch.zeros(population.n_users, dtype=torch.bool)
    fits = tuple(replace(fit.with_population(given=nobody), knows_users=False) for fit in variant.judged)
    unlabelled = replace(variant, held_out=fits)
    vectors = None if served.model.vectors is None else by_half(unlabelled, halves, Recommender.vectors)
    lists = by_half(unlabelled, halves, lambda fit, users: fit.lists(users, depth)[0]) if served.has_lists else None
    return ServedOutputs(vectors, lists)


def _treated_otherwise(served: Recommender) -> dict[str, np.ndarray]:
    outcomes = served.chain.outcomes(served.rows(served.users))
    masks = {name: outcomes.rows_with(treatment) for treatment, name in _SLICE_NAMES.items()}
    return {name: mask for name, mask in masks.items() if mask.any() and not mask.all()}


def by_half(variant: Variant, halves: Sequence[Tensor], rows_of: Callable[[Recommender, Tensor], Tensor]) -> Tensor:
    """A row for each user, from the recommender that is judged on their half."""
    parts = [rows_of(recommender, users) for recommender, users in zip(variant.judged, halves, strict=True)]
    return torch.cat(parts)[torch.cat(list(halves)).argsort()]


def _validation_quality(variant: Variant, halves: Sequence[Tensor]) -> Quality:
    """Under the half fits, since the served one was fitted with these users' validation items masked."""
    valid = variant.served.population.valid
    if not len(valid):
        return {}
    lists = by_half(variant, halves, lambda fit, users: fit.at_validation().lists(users, CUTOFF)[0])
    return per_user_quality(lists, valid)


def popular_lists(base: Recommender, k: int) -> Tensor:
    """For each user, the most popular items that they have not seen."""
    # Breaking the many ties here spares a full sort of every row.
    scores = -base.population.train.popularity.argsort(descending=True, stable=True).argsort().float()
    stream = ScoreStream(lambda users: scores.repeat(len(users), 1), base.population.seen, base.chunk_cells)
    return stream.top_k(base.users, k)[0]


_MOST_USERS = 500


def direct_use(served: Recommender, name: str, seed: int) -> DirectUse | None:
    """Each of a sample of users is given the attribute of someone in another group. None, if the model ignores it."""
    population = served.population
    if name not in population.inputs_by_attribute:
        return None
    users = torch.from_numpy(sample_rows(population.n_users, _MOST_USERS, seed)).to(population.device)
    changed = _with_attribute_of(served, name, _lenders(population.attributes[name].codes, seed))
    # The kept scores may be from another machine, whose rounding would show as a change where there is none.
    as_it_is = _with_attribute_of(served, name, population.users.cpu()) if served.masked else served
    before, _ = as_it_is.lists(users, CUTOFF)
    after, _ = changed.lists(users, CUTOFF)
    has_stayed = (before[:, :, None] == after[:, None]).any(dim=2)
    is_filled = before != NO_ITEM
    return DirectUse(changed_share=float((~has_stayed)[is_filled].float().mean()), users=len(users))


def _lenders(codes: Tensor, seed: int) -> Tensor:
    """For each user, a random one whose group is known, and is not theirs."""
    generator = torch.Generator().manual_seed(seed)
    lenders = torch.empty_like(codes)
    for group in codes.unique():
        members = codes == group
        others = (~members & (codes != UNKNOWN)).nonzero()[:, 0]
        lenders[members] = others[torch.randint(len(others), (int(members.sum()),), generator=generator)]
    return lenders


def _with_attribute_of(served: Recommender, name: str, lenders: Tensor) -> Recommender:
    """For the model, and for any debiaser that reads labels."""
    population = served.population
    assert served.model.inputs is not None
    feature = population.inputs_by_attribute[name]
    alike = [other for other, read in population.inputs_by_attribute.items() if read == feature]
    lent = {other: population.attributes[other].of(lenders) for other in alike}
    relabelled = served.with_population(attributes={**population.attributes, **lent}, sharing=served.sharing)
    return replace(relabelled, model=served.model.inputs.borrowed(feature, lenders.to(population.device)))
