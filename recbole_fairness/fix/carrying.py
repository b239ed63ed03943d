"""Carrying a fix over to a retrained model. The map is kept, since every fresh fit leaves a trace of its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.audit.results import Concern, VariantFigures
from recbole_fairness.data.by_id import Gap, Ranked
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.linear_algebra import regression
from recbole_fairness.data.population import sample_rows
from recbole_fairness.errors import UserError, list_names
from recbole_fairness.fix.assembling import fingerprint_of, input_of, items_of
from recbole_fairness.fix.carry import Carry
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.concerns import about_carrying, leaks_in
from recbole_fairness.fix.estimator import Fix
from recbole_fairness.fix.findings import audited_part, findings_on
from recbole_fairness.fix.known_users import KnownUsers
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.resemblance import Resemblance
from recbole_fairness.fix.rows import Rows
from recbole_fairness.fix.serving import (
    check_serves_anyone,
    check_takes_vectors,
    item_numbers,
    move_anyone,
    rescore_by_id,
)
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


@dataclass(frozen=True, kw_only=True)
class _Carried(Recommender):
    """The new model behind the old stages, which number the items as the old model did."""

    fix: Fix

    def rescored(self, items: Tensor, scores: Tensor, rows: Rows) -> Tensor:
        item_ids = pd.Index(self.population.item_ids)
        history = replace(
            _renumbered(self.population.seen, item_ids, self.fix.item_ids), n_items=self.fix.facts.n_items
        )
        in_fit = item_numbers(self.fix, Ranked(item_ids[:0], item_ids, items, scores))
        return rescore_by_id(self.fix, in_fit, scores, replace(rows, seen=history))


def options_for(previous: Fix, settings: Mapping[str, Any], command: str) -> Options:
    """The previous fix's, with changes to the audit alone."""
    check_serves_anyone(previous, command)
    before = previous.options.for_files()
    options = Options.of_files(before | dict(settings))
    fixed = [*_FIXED_BY_THE_FIT, *(key for own in previous.options.chain.values() for key in type(own).model_fields)]
    if changed := [key for key in fixed if options.for_files().get(key) != before[key]]:
        raise UserError(f"{command} keeps the first fit's map, so these cannot change: {list_names(changed)}.")
    return options


def check_can_align(previous: Fix, *, has_vectors: bool, has_item_vectors: bool) -> None:
    if not previous.chain.acting_on(Target.VECTORS):
        return
    if previous.facts.anchors is None and not previous.chain.tower:
        raise UserError(
            "The previous fix was fitted without --item_vectors, or by an earlier release, so it has no items to align "
            "the new model by. Fit afresh, with --item_vectors."
        )
    if not (has_vectors and has_item_vectors):
        raise UserError("--previous aligns the two models by their items, so it needs --vectors and --item_vectors.")


def carry_over(previous: Fix, options: Options, base: Recommender, noise: float, progress: Progress) -> Fix:
    """With its audit."""
    fix, misfit = (with_read_out(previous, base), None) if previous.chain.tower else _turned(previous, base, noise)
    fix = for_model(fix, options, base)
    hidden, audited = fix.chain.hidden, audited_part(options, base.with_population(given=None))

    def when_stale(figures: VariantFigures) -> Iterator[Concern]:
        return about_carrying(previous.facts.first_leaks, leaks_in(figures, hidden), misfit)

    variants = {hidden: Variant(served=carried(fix, audited))}
    return fix.with_findings(
        findings_on(options, base.population, audited, variants, progress, more_concerns=when_stale)
    )


def _turned(previous: Fix, base: Recommender, noise: float) -> tuple[Fix, float | None]:
    """And how far the new model is from a rotation of the first."""
    chain, items, vectors = previous.chain, items_of(base), base.model.vectors
    if not (previous.facts.anchors and items and vectors is not None):
        return previous, None
    check_takes_vectors(previous, base.model.width)
    turn, misfit = previous.facts.anchors.turn_from(items)
    some = vectors[sample_rows(base.population.n_users, _USERS_TO_ALIGN)]
    in_first_space = previous.changed(chain=replace(chain, carry=None, strength=1, unit_length=False))
    carry = Carry.of(turn, move_anyone(in_first_space, some.double() @ turn), noise)
    return previous.changed(chain=replace(chain, carry=carry)), misfit


def with_read_out(previous: Fix, base: Recommender) -> Fix:
    """The tower gets rows for the new items. The read-out is fitted on its output as it is before any protection."""
    tower, items = previous.chain.tower, items_of(base)
    assert tower is not None and items is not None and base.population.history is not None
    tonight = pd.Index(base.population.history_ids)
    was_seen = pd.Index(base.population.seen_ids)
    Gap.of(previous.history_ids, was_seen, "items", "the first fit", "the seen items").check_spelling()
    ids = previous.history_ids.append(was_seen.difference(previous.history_ids, sort=False))
    history = _renumbered(base.population.history, tonight, ids)
    item_vectors = functional.pad(items.values, (0, 0, 0, 1))[items.ids.get_indexer(ids)]
    is_seen = torch.from_numpy(ids.isin(was_seen))
    is_new = is_seen & (functional.pad(tower.rows[:-1, -1], (0, len(ids) - len(previous.history_ids))) == 0)
    tower = tower.with_new_items(is_seen, history.popularity, item_vectors)
    groups = [
        functional.one_hot(own.codes + 1, len(own.groups) + 1)[:, 1:]
        for own in base.population.given_attributes.values()
    ]
    tower = tower.without_lean(is_new, history, torch.cat(groups, dim=1).double())

    some = base.sample(sample_rows(base.population.n_users, _USERS_TO_ALIGN))
    assert some.population.history is not None and some.model.vectors is not None
    vectors = some.model.vectors.double()
    vectors = of_length(vectors, vectors.norm(dim=1).mean() * (tower.length > 0))
    some = some.with_population(history=_renumbered(some.population.history, tonight, ids))
    some = replace(some, model=replace(some.model, vectors=vectors))
    of_tower = some.behind(Chain(stages={"tower": tower})).vectors(some.users)
    slopes = regression(of_tower, vectors)
    read_out = torch.cat([slopes, (vectors - of_tower @ slopes).mean(dim=0, keepdim=True)])
    stages = {**previous.chain.stages, "tower": tower}
    chain = replace(previous.chain, stages=stages, read_out=read_out, unit_length=base.has_unit_vectors)
    return previous.changed(chain=chain, history_ids=list(ids), width=base.model.width)


def for_model(fix: Fix, options: Options, base: Recommender) -> Fix:
    """With what it takes to tell the new model from any other."""
    if fix.chain.acting_on(Target.SCORES):
        unmet = Gap.of(
            pd.Index(base.population.item_ids), fix.item_ids, "items", base.population.sizes.name, "the previous fix"
        )
        base.population.warnings.extend(unmet.checked("The fix does not even those out."))
    resemblance = Resemblance.of(input_of(base.behind(fix.chain)), fix.item_ids)
    of_model: dict[str, Any] = {
        "columns": list(base.model.columns),
        "fingerprint": fingerprint_of(base),
        "resemblance": resemblance,
    }
    return fix.changed(options=options, known_users=KnownUsers.nobody(), matrix="", **of_model)


def carried(fix: Fix, base: Recommender) -> Recommender:
    """The new model behind the old stages."""
    if fix.chain.tower and base.population.history is not None:
        history = _renumbered(base.population.history, pd.Index(base.population.history_ids), fix.history_ids)
        base = base.with_population(history=history, history_ids=fix.history_ids.to_numpy())
    parts = {own.name: getattr(base, own.name) for own in fields(Recommender)}
    return replace(_Carried(**parts, fix=fix), chain=fix.chain, knows_users=False)


def _renumbered(pairs: Interactions, ids: pd.Index, new_ids: pd.Index) -> Interactions:
    """Without the items that `new_ids` lacks."""
    numbers = torch.from_numpy(new_ids.get_indexer(ids))[pairs.items]
    return Interactions.of(pairs.users[numbers >= 0], numbers[numbers >= 0], pairs.n_users, len(new_ids))
