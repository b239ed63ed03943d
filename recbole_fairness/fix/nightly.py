"""A series' chain, from night to night. Its code is frozen: a night only maps it to the new model, or builds on it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.backbone import Backbone, DotHead
from recbole_fairness.data.by_id import Ranked
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.linear_algebra import regression
from recbole_fairness.data.population import sample_rows
from recbole_fairness.fix.assembling import fingerprint_of, input_of, items_of, usual_candidate_count
from recbole_fairness.fix.chain import Chain, Rows
from recbole_fairness.fix.drift import DriftDetector
from recbole_fairness.fix.findings import audited_part
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.fitting import Fitter, Variant, fit_variant
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.serving import item_numbers, rescore_by_id
from recbole_fairness.methods.base import Debiaser, Target
from recbole_fairness.methods.blind_lists import BlindLists
from recbole_fairness.methods.tower import of_length
from recbole_fairness.progress import Progress

_USERS_FOR_READ_OUT = 20_000
LIST_STAGE = "blind_lists"


@dataclass(frozen=True, kw_only=True)
class _Nightly(Recommender):
    """Tonight's model behind the series' stages, which have their own numbering of the items."""

    fix: FittedFix

    def in_series(self, items: Tensor, scores: Tensor, rows: Rows) -> tuple[Tensor, Rows]:
        item_ids = pd.Index(self.population.item_ids)
        seen = _renumbered(self.population.seen, item_ids, self.fix.item_ids)
        numbers = item_numbers(self.fix, Ranked(item_ids[:0], item_ids, items, scores))
        return numbers, replace(rows, seen=replace(seen, n_items=self.fix.facts.n_items))

    def rescored(self, items: Tensor, scores: Tensor, rows: Rows) -> Tensor:
        numbers, rows = self.in_series(items, scores, rows)
        return rescore_by_id(self.fix, numbers, scores, rows)


def behind_series(fix: FittedFix, base: Recommender) -> _Nightly:
    assert base.population.history is not None
    history = _renumbered(base.population.history, pd.Index(base.population.history_ids), fix.history_ids)
    base = base.with_population(history=history, history_ids=fix.history_ids.to_numpy())
    parts = {own.name: getattr(base, own.name) for own in fields(Recommender)}
    return replace(_Nightly(**parts, fix=fix), chain=fix.chain, knows_users=False)


def _renumbered(pairs: Interactions, ids: pd.Index, new_ids: pd.Index) -> Interactions:
    """Without the items that `new_ids` lacks."""
    numbers = torch.from_numpy(new_ids.get_indexer(ids))[pairs.items]
    return Interactions.of(pairs.users[numbers >= 0], numbers[numbers >= 0], pairs.n_users, len(new_ids))


def for_tonight(fix: FittedFix, base: Recommender, audited: Recommender) -> FittedFix:
    """With rows for the new items, the map into tonight's model, and what tells that model from any other."""
    fix = _with_read_out(_with_new_items(fix, base), base)
    fix = fix.changed(
        width=base.model.width,
        columns=list(base.model.columns),
        fingerprint=fingerprint_of(base),
        drift=DriftDetector.of(input_of(base.behind(fix.chain)), fix.item_ids),
    )
    return _with_lists_extended(fix, audited) if LIST_STAGE in fix.chain.stages else fix


def _with_stages(fix: FittedFix, stages: Mapping[str, Debiaser], **facts: Any) -> FittedFix:
    return fix.changed(chain=replace(fix.chain, stages={**fix.chain.stages, **stages}), **facts)


def _with_new_items(fix: FittedFix, base: Recommender) -> FittedFix:
    tower, items, population = fix.chain.tower, items_of(base), base.population
    assert tower is not None and items is not None and population.history is not None
    tonight = pd.Index(population.history_ids)
    ids = fix.history_ids.append(tonight.difference(fix.history_ids, sort=False))
    history = _renumbered(population.history, tonight, ids)
    item_vectors = functional.pad(items.values, (0, 0, 0, 1))[items.ids.get_indexer(ids)]
    is_seen = torch.from_numpy(ids.isin(population.seen_ids))
    has_row = functional.pad(tower.rows[:-1, -1], (0, len(ids) - len(fix.history_ids))) > 0
    groups = [
        functional.one_hot(own.codes + 1, len(own.groups) + 1)[:, 1:] for own in population.given_attributes.values()
    ]
    tower = tower.with_new_items(is_seen, history.popularity, item_vectors)
    tower = tower.without_proxy(is_seen & ~has_row, history, torch.cat(groups, dim=1).double())
    return _with_stages(fix, {"tower": tower}, history_ids=list(ids))


def _with_read_out(fix: FittedFix, base: Recommender) -> FittedFix:
    """It is fitted on the tower's output as that is before any protection, so it cannot undo the protection."""
    tower, some = (
        fix.chain.tower,
        behind_series(fix, base.sample(sample_rows(base.population.n_users, _USERS_FOR_READ_OUT))),
    )
    assert tower is not None and some.model.vectors is not None
    vectors = some.model.vectors.double()
    vectors = of_length(vectors, vectors.norm(dim=1).mean() * (tower.length > 0))
    some = replace(some, model=replace(some.model, vectors=vectors))
    of_tower = some.behind(Chain(stages={"tower": tower})).vectors(some.users)
    slopes = regression(of_tower, vectors)
    read_out = torch.cat([slopes, (vectors - of_tower @ slopes).mean(dim=0, keepdim=True)])
    return fix.changed(chain=replace(fix.chain, read_out=read_out, unit_length=base.has_unit_vectors))


def _in_one_numbering(fix: FittedFix, stage: Debiaser, item_ids: pd.Index) -> FittedFix:
    """With this list stage, which numbers the items as `item_ids` does, in the tower's numbering."""
    assert isinstance(stage, BlindLists)
    renumbered = stage.renumbered(torch.from_numpy(item_ids.get_indexer(fix.history_ids)))
    return _with_stages(fix, {LIST_STAGE: renumbered}, item_ids=list(fix.history_ids), has_spare_item=True)


def _with_lists_extended(fix: FittedFix, audited: Recommender) -> FittedFix:
    """Two list stages together would give the leak back, so the one that there is only learns the new items."""
    fix = _in_one_numbering(fix, fix.chain.stages[LIST_STAGE], fix.item_ids)
    served, stage = behind_series(fix, audited), fix.chain.stages[LIST_STAGE]
    assert isinstance(stage, BlindLists)
    items, scores = served.behind(replace(fix.chain, stages=fix.chain.acting_on(Target.VECTORS))).candidates(
        served.users
    )
    numbers, rows = served.in_series(items, scores, served.rows(served.users))
    return _with_stages(fix, {LIST_STAGE: stage.extended(numbers, scores, rows.audience(with_seen=True))})


def _only(options: Options, names: Iterable[str]) -> Options:
    """Later fits have no validation items, and so no budget."""
    chain = {name: options.chain[name].model_copy(update={"max_loss": None}) for name in names}
    return options.model_copy(update={"chain": chain, "debiasers": {name: options.debiasers[name] for name in chain}})


def _fitted_on(model: Backbone, options: Options, base: Recommender, progress: Progress) -> Variant:
    on_model = replace(base, model=model)
    fitter = Fitter(options=options, progress=progress)
    return fit_variant(fitter, on_model, Hidden.of(base.population.attributes), audited_part(options, on_model))


def _extended_by(
    fitted: Variant, extend: Callable[[Chain], FittedFix], audited: Recommender, output: str
) -> tuple[FittedFix, Variant]:
    """`fitted` is of new stages alone. Its folds stand for other users only in the output that those change."""
    fix, *folds = (extend(own.chain) for own in (fitted.served, *fitted.held_out))
    held_out = tuple(behind_series(own, audited) for own in folds)
    return fix, Variant(served=behind_series(fix, audited), held_out=held_out, fits=fitted.fits, refitted=(output,))


def with_further_stage(
    fix: FittedFix, base: Recommender, audited: Recommender, progress: Progress
) -> tuple[FittedFix, Variant]:
    """On top of the code, for more labels or another attribute. It reads nothing else, so it reveals no more."""
    chain, items = fix.chain, items_of(base)
    assert chain.read_out is not None and items is not None
    in_code_space = fix.changed(chain=replace(chain, read_out=None, noise=None, unit_length=False))
    codes = behind_series(in_code_space, base).vectors(base.users)
    head = DotHead((items.values.double() @ chain.read_out[:-1].T).float())
    hiding = [name for name in fix.options.acting_on(Target.VECTORS) if name != "tower"]
    fitted = _fitted_on(Backbone.of_vectors(codes.float(), head), _only(fix.options, hiding), base, progress)

    def extend(added: Chain) -> FittedFix:
        stages = {f"{name}.{len(chain.stages)}": stage for name, stage in added.stages.items()}
        longer = replace(chain, hidden=added.hidden, table=added.table, stages={**chain.stages, **stages})
        return fix.changed(chain=longer, labellings=dict(base.population.labellings) | fix.facts.labellings)

    return _extended_by(fitted, extend, audited, "vectors")


def with_list_stage(
    fix: FittedFix, base: Recommender, audited: Recommender, progress: Progress
) -> tuple[FittedFix, Variant]:
    """For a series that began without one. It is fitted on the candidates that the released vectors retrieve."""
    vectors = behind_series(fix, base).vectors(base.users)
    assert base.model.head is not None
    fitted = _fitted_on(
        Backbone.of_vectors(vectors.float(), base.model.head), _only(fix.options, [LIST_STAGE]), base, progress
    )
    fix = fix.changed(candidates=usual_candidate_count(base, fix.options))

    def extend(added: Chain) -> FittedFix:
        return _in_one_numbering(fix, added.stages[LIST_STAGE], pd.Index(base.population.item_ids))

    return _extended_by(fitted, extend, audited, "lists")
