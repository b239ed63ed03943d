"""What a fix takes, and how it serves in its own numbering of the items."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from recbole_fairness.data.by_id import Ranked, Vectors
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.scoring import NO_ITEM, spread_out
from recbole_fairness.errors import UserError
from recbole_fairness.fix.chain import Rows
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.methods.base import Audience, LabelUse, Target
from recbole_fairness.methods.list_proxy import ProxyDebiaser

UNMET_ITEM = -2
"""Stands for an item that the fit never met."""


def check_takes_vectors(fix: FittedFix, width: int) -> None:
    if not fix.chain.acting_on(Target.VECTORS):
        raise UserError(f"This fix ({', '.join(fix.chain.stages)}) changes no vectors. Give it candidates.")
    if width != fix.facts.width:
        raise UserError(f"The debiaser was fitted on {fix.facts.width} columns, not {width}.")


def check_history(fix: FittedFix, *, has_history: bool) -> None:
    """For a use on vectors."""
    if fix.chain.tower and not has_history:
        raise UserError("This fix makes each vector from the user's history, so give their seen items too.")
    if has_history and not fix.chain.tower:
        raise UserError("Seen items go with candidates, or with the vectors of a fix that has a tower.")


def check_takes_candidates(fix: FittedFix) -> None:
    if not fix.chain.acting_on(Target.SCORES):
        raise UserError(f"This fix ({', '.join(fix.chain.stages)}) changes no candidates. Give it vectors.")


def item_numbers(fix: FittedFix, ranked: Ranked) -> Tensor:
    """The candidates in the fit's numbering, with NO_ITEM and UNMET_ITEM."""
    numbers = torch.from_numpy(fix.item_ids.get_indexer(ranked.item_ids))
    numbers[numbers < 0] = UNMET_ITEM
    return numbers[ranked.items].masked_fill(ranked.items == NO_ITEM, NO_ITEM)


def check_serves_anyone(fix: FittedFix, purpose: str) -> None:
    for name, stage in fix.chain.stages.items():
        if stage.per_user:
            raise UserError(f"{purpose} takes a fix that serves anyone, and {name} has parameters for each user.")
        if stage.label_use is not LabelUse.NONE:
            raise UserError(
                f"{purpose} takes a fix that reads no labels, and {name} reads them. Use blind or blind_lists."
            )


def about_another_model(fix: FittedFix, symptom: str) -> str:
    remedy = (
        "Protect a model that is retrained with 'recbole-fair release'." if fix.chain.serves_anyone else "Fit again."
    )
    return f"{symptom}, so its audit does not hold. The model may have been retrained. {remedy}"


def about_item_vectors(fix: FittedFix, items: Vectors, *, have_ids: bool = True) -> list[str]:
    """The refusal, if they are another model's."""
    fingerprint = fix.facts.fingerprint
    if fingerprint is None:
        raise UserError("This fix was fitted without item vectors, so it cannot tell its model by them.")
    mismatch = fingerprint.mismatch(items)
    if mismatch is None or (not have_ids and fingerprint.is_among(items)):
        return []
    return [about_another_model(fix, f"These item vectors are not those of the fix: {mismatch}")]


def about_missing_history(fix: FittedFix) -> list[str]:
    """The warning, if there is one, for candidates that come without the users' seen items."""
    if not fix.chain.lists_read_history:
        return []
    return ["The fit and its audit read the users' histories. Without their seen items, the lists hide less."]


def about_few_candidates(fix: FittedFix, count: int) -> list[str]:
    if count >= fix.facts.candidates:
        return []
    return [f"Users have {count} candidates. The audit was for {fix.facts.candidates}, so fetch that many."]


def rescore_by_id(fix: FittedFix, items: Tensor, scores: Tensor, rows: Rows) -> Tensor:
    """New scores for candidates in the fit's numbering."""
    return _around_unmet(fix, items, scores, partial(fix.chain.rescore, rows=rows, n_items=fix.facts.n_items))


def move_anyone(fix: FittedFix, vectors: Tensor, seen: Tensor | None = None) -> Tensor:
    """For a chain that serves anyone. One request and an ONNX file both go through this.

    For a tower, `seen` has a row of distinct item numbers for each user, in which negative ones are padding.
    """
    pairs = None if seen is None else _pairs(seen, len(fix.facts.history_ids))
    return fix.chain.move_batch(vectors, _anyone(vectors, pairs))


def rescore_anyone(fix: FittedFix, items: Tensor, scores: Tensor, seen: Tensor) -> Tensor:
    """Likewise."""
    times_seen = (items[:, :, None] == seen[:, None]).float().sum(dim=2)  # ONNX sums floats fastest
    scores = scores.where(((times_seen == 0) | (items == UNMET_ITEM)) & (items != NO_ITEM), -torch.inf)
    audience = _anyone(scores, _pairs(seen, fix.facts.n_items))
    return _around_unmet(
        fix, items, scores, partial(fix.chain.rescore_batch, audience=audience, n_items=fix.facts.n_items)
    )


def _around_unmet(fix: FittedFix, items: Tensor, scores: Tensor, rescore: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    is_unmet = items == UNMET_ITEM
    if fix.facts.has_spare_item:
        return rescore(items.masked_fill(is_unmet, fix.facts.n_items - 1), scores)
    if all(
        isinstance(stage, ProxyDebiaser) for stage in fix.chain.acting_on(Target.SCORES).values()
    ):  # these have a spare row
        return rescore(items.masked_fill(is_unmet, fix.facts.n_items), scores)
    # Other stages that were fitted on all items have no place for new items, so those keep their scores.
    return rescore(items, scores.masked_fill(is_unmet, -torch.inf)).where(~is_unmet, scores)


def rescore_among_all(fix: FittedFix, items: Tensor, scores: Tensor, rows: Rows) -> Tensor:
    """As `rescore_by_id`, by way of a score for every item. The candidates may still hold seen items."""
    is_met = items >= 0
    met_items = items.masked_fill(~is_met, NO_ITEM)
    result = scores.clone()
    for places in rows.batches(fix.options.chunk_cells // fix.facts.n_items + 1):
        incoming = spread_out(met_items[places], scores[places], fix.facts.n_items)
        served = fix.chain.adjust(incoming, rows.of(places))
        result[places] = served.gather(1, met_items[places].clamp(min=0))
    return result.where(is_met, scores)


def _pairs(seen: Tensor, spare_item: int) -> tuple[Tensor, Tensor]:
    rows = torch.arange(seen.shape[0])[:, None].expand_as(seen)
    return rows.flatten(), seen.where(seen >= 0, spare_item).flatten()


def _anyone(rows: Tensor, seen: tuple[Tensor, Tensor] | None) -> Audience:
    return Audience(torch.full((rows.shape[0],), UNKNOWN), None, seen)
