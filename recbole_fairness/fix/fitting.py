"""The one loop that fits a chain, and the further fits that show how it treats users whom it has not seen."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from recbole_fairness.audit.quality import CUTOFF, per_user_quality
from recbole_fairness.audit.results import Fit
from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.groups import Segments, enough_labels, halves_of, users_of
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.population import Population, sample_rows
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.methods.base import Debiaser, Target, Task
from recbole_fairness.methods.noise import CodeNoise
from recbole_fairness.methods.training import Callbacks
from recbole_fairness.process import own_randomness
from recbole_fairness.settings import Settings
from recbole_fairness.store import Store
from recbole_fairness.tensors import on_device, seed_for

MOST_USERS_RANKED = 50_000
"""Stages on candidates are fitted on a sample of this many users, since each takes a pass over all items."""
_MOST_USERS_VALIDATED = 10_000


def task_for(
    options: Options, name: str, so_far: Recommender, segments: Segments, users: Tensor | None, callbacks: Callbacks
) -> Task:
    """For the stage `name`. `users` are those that shared parameters may be fitted on; None is everyone."""
    target, loss = options.debiasers[name].acts_on, _validation_loss(so_far, name)
    allowed = so_far.users if users is None else users
    on_candidates = target == Target.SCORES and not so_far.ranks_all_items
    if on_candidates:
        rows = sample_rows(so_far.population.n_users, MOST_USERS_RANKED)
        so_far, segments = so_far.sample(rows), segments.of_users(torch.from_numpy(rows))
        allowed = torch.isin(torch.from_numpy(rows), allowed).nonzero()[:, 0]
    population = so_far.population
    item_groups = population.item_groups if options.needing_item_groups else None
    task = Task(
        backbone=so_far.model,
        users=allowed,
        segments=segments,
        train=population.train,
        seen=population.seen,
        temperature=so_far.temperature,
        chunk_size=so_far.chunk_cells,
        callbacks=callbacks,
        list_length=options.list_length,
        item_groups=item_groups.to(population.device) if item_groups else None,
        validation_loss=loss,
    )
    if on_candidates:
        return _with_candidates(task, so_far)
    return replace(
        task, backbone=_as_backbone(so_far), history=population.history if target == Target.VECTORS else None
    )


def _validation_loss(so_far: Recommender, name: str) -> Callable[[Debiaser], float] | None:
    valid, earlier = so_far.population.valid, so_far.at_validation()
    if not len(valid):
        return None
    with_items = valid.counts.nonzero()[:, 0]
    users = with_items[sample_rows(len(with_items), _MOST_USERS_VALIDATED)]

    def ndcg(recommender: Recommender) -> float:
        lists, _ = recommender.lists(users, CUTOFF)
        return float(np.mean(per_user_quality(lists, valid.of_users(users))["ndcg@10"]))

    of_base = cache(lambda: ndcg(earlier.base))

    def loss(stage: Debiaser) -> float:
        return 1 - ndcg(earlier.behind(so_far.chain.followed_by(name, stage))) / of_base() if of_base() else 0.0

    return loss


def _as_backbone(so_far: Recommender) -> Backbone:
    backbone = so_far.model
    vectors = so_far.all_vectors
    if vectors is not None and backbone.head is not None:
        vectors = vectors.float()  # as the items' are
    return replace(backbone, scores=so_far.scores, vectors=vectors)


def _with_candidates(task: Task, so_far: Recommender) -> Task:
    population = so_far.population
    items, scores = so_far.candidates(population.users)
    n_items = so_far.n_scored_items
    has_candidates = items[task.users, 0] != NO_ITEM
    return replace(
        task,
        backbone=Backbone.of_candidates(items, scores, n_items),
        users=task.users[has_candidates],
        train=replace(population.train, n_items=n_items),
        history=replace(population.seen, n_items=n_items),
        seen=Interactions.none(population.n_users, n_items),  # candidates hold no seen items
        item_groups=replace(task.item_groups, n_items=n_items) if task.item_groups else None,
    )


if TYPE_CHECKING:  # serving reads this module, and importing rich draws from Python's random generator
    from recbole_fairness.progress import Progress


_USERS_FOR_NOISE = 20_000


class Purpose(Enum):
    """Why a chain is fitted. The values are part of stored runs, and of each stage's seed."""

    SERVING = None
    WITHOUT_FIRST_HALF = 0
    WITHOUT_SECOND_HALF = 1
    BEFORE_LAST_ITEM = 2


_REMARKS = {
    Purpose.SERVING: "",
    Purpose.WITHOUT_FIRST_HALF: ", without half 1 of the users",
    Purpose.WITHOUT_SECOND_HALF: ", without half 2 of the users",
    Purpose.BEFORE_LAST_ITEM: ", one item earlier",
}


def variants_of(options: Options) -> list[Hidden]:
    """Those besides the base: each attribute alone and, if there are several, all together."""
    attributes = options.attribute if options.chain else []
    alone = [Hidden.of([name]) for name in attributes]
    return [*alone, Hidden.of(attributes)] if len(attributes) > 1 else alone


def entry_of(options: Options, hidden: Hidden, purpose: Purpose = Purpose.SERVING) -> str:
    """A chain's name in a store. It is numbered, since an attribute's name may not be a valid file name."""
    ending = "" if purpose is Purpose.SERVING else f"-held-out{purpose.value}"
    return f"debiasers/variant{variants_of(options).index(hidden)}{ending}"


@dataclass(frozen=True, kw_only=True)
class Fitter:
    options: Options
    progress: "Progress"
    store: Store | None = None
    """Keeps each finished stage, so that an interrupted fit goes on from the last one."""
    fit_stage: Callable[[str, type[Debiaser], Task, Settings], Debiaser] | None = None
    """For a RecBole model, that of its trainer."""

    def fit_chain(
        self,
        base: Recommender,
        hidden: Hidden,
        *,
        purpose: Purpose = Purpose.SERVING,
        users: Tensor | None = None,
        start: Mapping[str, Debiaser] | None = None,
        served: Sequence[Fit] = (),
    ) -> tuple[Chain, list[Fit]]:
        """Fit each stage on what those before it give at full strength. Also returns the facts of each fit.

        `users` are those that shared parameters may be fitted on; None is everyone. `start` holds the first stages,
        where they have been fitted already. `served` has the facts of the served fit, if this one stands for it.
        """
        labelled = _without_sharing(base, hidden) if self.options.may_follow_label else base
        segments = segments_of(labelled.population, hidden)
        chain = Chain(hidden=hidden, table=segments.table, stages=start or {}, unit_length=base.has_unit_vectors)
        chain, fits = self._taken_up(chain, purpose)
        paths = {fit.method: fit.path for fit in served}
        for name in list(self.options.chain)[len(chain.stages) :]:
            so_far = base.behind(chain)
            task = task_for(self.options, name, so_far, segments, users, self._callbacks(name, hidden, purpose))
            task = replace(task, is_served=purpose is Purpose.SERVING, served_path=paths.get(name))
            stage, fit = self._fit(name, task, hidden, purpose)
            chain, fits = chain.followed_by(name, stage), [*fits, fit]
            if chain.tower and chain.hides and name == self.options.acting_on(Target.VECTORS)[-1]:
                chain = _with_noise(base.behind(chain))
            self._keep(chain, fits, purpose)
        return replace(chain, strength=self.options.debias_strength), fits

    def _taken_up(self, empty: Chain, purpose: Purpose) -> tuple[Chain, list[Fit]]:
        """As far as an earlier fit got."""
        if not (self.store and self.store.has(entry := entry_of(self.options, empty.hidden, purpose))):
            return empty, []
        tensors, facts = self.store.read(entry)
        chain = Chain.restored(on_device(tensors, empty.table.device), facts, empty.hidden, self.options)
        return replace(chain, strength=1), [Fit(**fit) for fit in facts["fits"]]

    def _keep(self, chain: Chain, fits: list[Fit], purpose: Purpose) -> None:
        if self.store:
            tensors, facts = chain.stored()
            facts["fits"] = [fit.as_json() | {"seconds": fit.seconds} for fit in fits]
            self.store.write(entry_of(self.options, chain.hidden, purpose), tensors, facts)

    def _callbacks(self, name: str, hidden: Hidden, purpose: Purpose) -> Callbacks:
        seed = seed_for(self.options.seed, hidden, name, purpose.value)
        entry = f"unfinished/{name}-{seed}"
        return Callbacks(seed=seed, rate_setting=f"{name}_learning_rate", store=self.store, entry=entry)

    def _fit(self, name: str, task: Task, hidden: Hidden, purpose: Purpose) -> tuple[Debiaser, Fit]:
        debiaser, settings, callbacks = self.options.debiasers[name], self.options.chain[name], task.callbacks
        debiaser.check(settings, len(task.users), task.seen.n_items)
        title, started = f"{name} for {hidden}", time.process_time()
        with own_randomness(), self.progress.task(f"Fitting {title}{_REMARKS[purpose]}") as callbacks.on_epoch:
            torch.manual_seed(callbacks.seed)
            stage = self.fit_stage(title, debiaser, task, settings) if self.fit_stage else debiaser.fit(task, settings)
        fit = Fit.model_validate(
            {"method": name, "hides": hidden, "held_out_half": purpose.value}
            | task.facts
            | {"seconds": time.process_time() - started}
        )
        return _as_stored(stage), fit


def _with_noise(served: Recommender) -> Chain:
    some = served.sample(sample_rows(served.population.n_users, _USERS_FOR_NOISE))
    codes = some.behind(replace(served.chain, unit_length=False)).vectors(some.users).double()
    return replace(served.chain, noise=CodeNoise.of(codes))


def _without_sharing(base: Recommender, hidden: Hidden) -> Recommender:
    """Users who share their input will be served without their labels, so those must not shape the fit."""
    if not base.sharing.any():
        return base
    alone, given = ~base.sharing.cpu(), base.population.given
    rest = base.with_population(given=alone if given is None else alone & given)
    return rest if all(enough_labels(rest.population.given_attributes[name]) for name in hidden.attributes) else base


def segments_of(population: Population, hidden: Hidden) -> Segments:
    attributes = [population.given_attributes[name] for name in hidden.attributes]
    return Segments.of_attributes(attributes).to(population.device)


def _as_stored(stage: Debiaser) -> Debiaser:
    """Laid out as it will be read from its file, so that both give the same last digits.

    Vectors are moved in double precision, so that a user's does not depend on who is served with them.
    """
    tensors = {}
    for name, tensor in stage.tensors().items():
        dtype = torch.float64 if stage.acts_on == Target.VECTORS and tensor.is_floating_point() else tensor.dtype
        tensors[name] = tensor.detach().to(dtype, copy=True).contiguous()
    return type(stage)(**tensors)


@dataclass(frozen=True, kw_only=True)
class Variant:
    """One choice of what to hide. All its recommenders serve the users that are audited."""

    served: Recommender
    held_out: tuple[Recommender, ...] = ()
    """For each half of the users, the same chain fitted on the other half. Empty if nothing is shared."""
    earlier: Recommender | None = None
    """For a sequential model, the same chain fitted before each user's last item."""
    fits: tuple[Fit, ...] = ()
    refitted: tuple[str, ...] = ("vectors", "lists")
    """The outputs for which `held_out` holds no stage that has seen everyone."""

    @property
    def judged(self) -> tuple[Recommender, ...]:
        """What to measure on each half of the users."""
        return self.held_out or (self.served, self.served)

    @property
    def has_new_users(self) -> bool:
        """Whether the half fits stand for users who arrive later. Parameters for each user have seen them all."""
        return bool(self.held_out) and self.served.chain.serves_new_users


def fit_variant(fitter: Fitter, base: Recommender, hidden: Hidden, audited: Recommender | None = None) -> Variant:
    """Fit the served chain on `base`, and the others on the sample of it that is `audited`, if there is one."""
    audited = audited or base
    chain, served_fits = fitter.fit_chain(base, hidden)
    fits = list(served_fits)
    held_out: tuple[Recommender, ...] = ()
    if not all(stage.per_user for stage in chain.stages.values()):
        held_out, half_fits = _fit_on_halves(fitter, audited, chain, served_fits)
        fits += half_fits
    earlier = None
    if base.model.earlier:
        before, earlier_fits = fitter.fit_chain(
            base.at_validation(), hidden, purpose=Purpose.BEFORE_LAST_ITEM, served=served_fits
        )
        earlier = replace(base, chain=before, knows_users=not before.serves_new_users)
        fits += earlier_fits
    return Variant(served=audited.behind(chain), held_out=held_out, earlier=earlier, fits=tuple(fits))


def _fit_on_halves(
    fitter: Fitter, audited: Recommender, served: Chain, served_fits: Sequence[Fit]
) -> tuple[tuple[Recommender, ...], list[Fit]]:
    # Stages for each user that stand ahead of the first shared one are the same for every half.
    common = dict(takewhile(lambda entry: entry[1].per_user, served.stages.items()))
    # Those still know a sample's users by their numbers among all. Later ones are fitted on the sample alone.
    base = audited if common else audited.with_population(numbers=None)
    halves = halves_of(base.population.attributes, fitter.options.seed, fitter.options.only_audited)
    first, second = users_of(halves.to(base.population.device))
    recommenders, fits = [], []
    for purpose, users in ((Purpose.WITHOUT_FIRST_HALF, second), (Purpose.WITHOUT_SECOND_HALF, first)):
        chain, own_fits = fitter.fit_chain(
            base, served.hidden, purpose=purpose, users=users, start=common, served=served_fits
        )
        recommenders.append(base.behind(chain))
        fits += own_fits
    return tuple(recommenders), fits
