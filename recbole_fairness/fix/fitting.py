"""The one loop that fits a chain, for runs and files alike."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recbole_fairness.audit.results import Fit
from recbole_fairness.data.groups import Segments, enough_labels
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.population import Population, sample_rows
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.tasks import task_for
from recbole_fairness.methods.base import Debiaser, Target, Task
from recbole_fairness.methods.supervision import Supervision
from recbole_fairness.methods.vectors.code_noise import CodeNoise
from recbole_fairness.process import own_randomness
from recbole_fairness.settings import Settings
from recbole_fairness.store import Store
from recbole_fairness.tensors import on_device, seed_for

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
            task = task_for(self.options, name, so_far, segments, users, self._supervision(name, hidden, purpose))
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

    def _supervision(self, name: str, hidden: Hidden, purpose: Purpose) -> Supervision:
        seed = seed_for(self.options.seed, hidden, name, purpose.value)
        entry = f"unfinished/{name}-{seed}"
        return Supervision(seed=seed, rate_setting=f"{name}_learning_rate", store=self.store, entry=entry)

    def _fit(self, name: str, task: Task, hidden: Hidden, purpose: Purpose) -> tuple[Debiaser, Fit]:
        debiaser, settings, supervision = self.options.debiasers[name], self.options.chain[name], task.supervision
        debiaser.check(settings, len(task.users), task.seen.n_items)
        title, started = f"{name} for {hidden}", time.process_time()
        with own_randomness(), self.progress.task(f"Fitting {title}{_REMARKS[purpose]}") as supervision.on_epoch:
            torch.manual_seed(supervision.seed)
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
