"""Carrying a fix over to a retrained model. The map is kept, since every fresh fit leaves a trace of its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.audit.results import Concern, VariantFigures
from recbole_fairness.data.by_id import Gap, Ranked
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.linear_algebra import regression
from recbole_fairness.data.source import Source, sample_rows
from recbole_fairness.errors import UserError, list_names
from recbole_fairness.fix.assembling import fingerprint_of, input_of, items_of
from recbole_fairness.fix.carry import Carry
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.concerns import about_carrying, leaks_in
from recbole_fairness.fix.findings import audited_part, findings_on
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.known_users import KnownUsers
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.resemblance import Resemblance
from recbole_fairness.fix.rows import Rows
from recbole_fairness.fix.variants import Variant
from recbole_fairness.methods.base import Target
from recbole_fairness.methods.vectors.tower import of_length
from recbole_fairness.progress import Progress

_USERS_TO_ALIGN = 20_000
_FIXED_BY_THE_FIT = (
    "debias",
    "as_published",
    "debias_strength",
    "label_share",
    "list_length",
    "attributes",
    "temperature",
)


@dataclass(frozen=True)
class _Carried(Recommender):
    """The new model behind the old stages, which number the items as the old model did."""

    fix: FittedFix = field(kw_only=True)

    def rescored(self, items: Tensor, scores: Tensor, rows: Rows) -> Tensor:
        item_ids = pd.Index(self.source.item_ids)
        history = replace(_renumbered(self.source.seen, item_ids, self.fix.item_ids), n_items=self.fix.n_items)
        in_fit = self.fix.item_numbers(Ranked(item_ids[:0], item_ids, items, scores))
        return self.fix.rescore(in_fit, scores, replace(rows, seen=history))


def options_for(previous: FittedFix, settings: Mapping[str, Any], command: str) -> Options:
    """The previous fix's, with changes to the audit alone."""
    previous.check_serves_anyone(command)
    before = previous.options.for_files()
    options = Options.of_files(before | dict(settings))
    fixed = [*_FIXED_BY_THE_FIT, *(key for own in previous.options.chain.values() for key in type(own).model_fields)]
    if changed := [key for key in fixed if options.for_files().get(key) != before[key]]:
        raise UserError(f"{command} keeps the first fit's map, so these cannot change: {list_names(changed)}.")
    return options


def check_can_align(previous: FittedFix, *, has_vectors: bool, has_item_vectors: bool) -> None:
    if not previous.chain.acting_on(Target.VECTORS):
        return
    if previous.anchors is None and not previous.chain.tower:
        raise UserError(
            "The previous fix was fitted without --item_vectors, or by an earlier release, so it has no items to align "
            "the new model by. Fit afresh, with --item_vectors."
        )
    if not (has_vectors and has_item_vectors):
        raise UserError("--previous aligns the two models by their items, so it needs --vectors and --item_vectors.")


def carry_over(previous: FittedFix, options: Options, source: Source, noise: float, progress: Progress) -> FittedFix:
    """With its audit."""
    fix, misfit = (with_read_out(previous, source), None) if previous.chain.tower else _turned(previous, source, noise)
    fix = for_model(fix, options, source)
    hidden, served = fix.chain.hidden, carried(fix, audited_part(options, replace(source, given=None)))

    def when_stale(figures: VariantFigures) -> Iterator[Concern]:
        return about_carrying(previous.facts.first_leaks, leaks_in(figures, hidden), misfit)

    variants = {hidden: Variant(served=served)}
    return fix.with_findings(findings_on(options, source, served.source, variants, progress, more_concerns=when_stale))


def _turned(previous: FittedFix, source: Source, noise: float) -> tuple[FittedFix, float | None]:
    """And how far the new model is from a rotation of the first."""
    chain, items, vectors = previous.chain, items_of(source), source.backbone.vectors
    if not (previous.anchors and items and vectors is not None):
        return previous, None
    previous.check_takes_vectors(source.backbone.width)
    turn, misfit = previous.anchors.turn_from(items)
    some = vectors[sample_rows(source.n_users, _USERS_TO_ALIGN)]
    in_first_space = replace(previous, chain=replace(chain, carry=None, strength=1, unit_length=False))
    carry = Carry.of(turn, in_first_space.move_anyone(some.double() @ turn), noise)
    return replace(previous, chain=replace(chain, carry=carry)), misfit


def with_read_out(previous: FittedFix, source: Source) -> FittedFix:
    """The tower gets rows for the new items. The read-out is fitted on its output as it is before any protection."""
    tower, items = previous.chain.tower, items_of(source)
    assert tower is not None and items is not None and source.history is not None
    tonight = pd.Index(source.history_ids)
    was_seen = pd.Index(source.seen_ids)
    Gap.of(previous.history_ids, was_seen, "items", "the first fit", "the seen items").check_spelling()
    ids = previous.history_ids.append(was_seen.difference(previous.history_ids, sort=False))
    history = _renumbered(source.history, tonight, ids)
    item_vectors = functional.pad(items.values, (0, 0, 0, 1))[items.ids.get_indexer(ids)]
    is_seen = torch.from_numpy(ids.isin(was_seen))
    is_new = is_seen & (functional.pad(tower.rows[:-1, -1], (0, len(ids) - len(previous.history_ids))) == 0)
    tower = tower.with_new_items(is_seen, history.popularity, item_vectors)
    groups = [functional.one_hot(own.codes + 1, len(own.groups) + 1)[:, 1:] for own in source.given_attributes.values()]
    tower = tower.without_lean(is_new, history, torch.cat(groups, dim=1).double())

    some = source.sample(sample_rows(source.n_users, _USERS_TO_ALIGN))
    assert some.history is not None and some.backbone.vectors is not None
    vectors = some.backbone.vectors.double()
    vectors = of_length(vectors, vectors.norm(dim=1).mean() * (tower.length > 0))
    some = replace(
        some, history=_renumbered(some.history, tonight, ids), backbone=replace(some.backbone, vectors=vectors)
    )
    of_tower = Recommender(some, Chain(stages={"tower": tower})).vectors(some.users)
    slopes = regression(of_tower, vectors)
    read_out = torch.cat([slopes, (vectors - of_tower @ slopes).mean(dim=0, keepdim=True)])
    stages = {**previous.chain.stages, "tower": tower}
    chain = replace(previous.chain, stages=stages, read_out=read_out, unit_length=source.has_unit_vectors)
    return replace(previous, chain=chain).with_facts(history_ids=list(ids), width=source.backbone.width)


def for_model(fix: FittedFix, options: Options, source: Source) -> FittedFix:
    """With what it takes to tell the new model from any other."""
    if fix.chain.acting_on(Target.SCORES):
        unmet = Gap.of(pd.Index(source.item_ids), fix.item_ids, "items", source.sizes.name, "the previous fix")
        source.notes.extend(unmet.checked("The fix does not even those out."))
    resemblance = Resemblance.of(input_of(Recommender(source, fix.chain)), fix.item_ids)
    fix = replace(fix, options=options, resemblance=resemblance, known_users=KnownUsers.nobody())
    return fix.with_facts(columns=source.columns, matrix="", fingerprint=fingerprint_of(source))


def carried(fix: FittedFix, source: Source) -> Recommender:
    """The new model behind the old stages."""
    if fix.chain.tower and source.history is not None:
        history = _renumbered(source.history, pd.Index(source.history_ids), fix.history_ids)
        source = replace(source, history=history, history_ids=fix.history_ids.to_numpy())
    return _Carried(source, fix.chain, knows_users=False, fix=fix)


def _renumbered(pairs: Interactions, ids: pd.Index, new_ids: pd.Index) -> Interactions:
    """Without the items that `new_ids` lacks."""
    numbers = torch.from_numpy(new_ids.get_indexer(ids))[pairs.items]
    return Interactions.of(pairs.users[numbers >= 0], numbers[numbers >= 0], pairs.n_users, len(new_ids))
