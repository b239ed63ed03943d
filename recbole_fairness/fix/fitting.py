"""The one loop that fits a chain, for runs and files alike."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import torch
from torch import Tensor

from recbole_fairness.audit.results import Fit, FitPath
from recbole_fairness.data.groups import Segments, enough_labels
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.source import Origin, Source, sample_rows
from recbole_fairness.fix.carry import Carry
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.tasks import task_for, validation_loss
from recbole_fairness.methods.base import Debiaser, Target, Task
from recbole_fairness.methods.supervision import Supervision
from recbole_fairness.process import own_randomness
from recbole_fairness.settings import Settings
from recbole_fairness.tensors import seed_for

if TYPE_CHECKING:  # serving reads this module, and importing rich draws from Python's random generator
    from recbole_fairness.progress import Progress


_NOISE_OF_A_CODE, _USERS_FOR_NOISE = 0.2, 20_000


class Purpose(Enum):
    """Why a chain is fitted. The values are part of stored runs, and of each fit's seed."""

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


@dataclass(frozen=True, kw_only=True)
class Slot:
    """One stage of one fit."""

    hidden: Hidden
    name: str
    purpose: Purpose


class StageStore(Protocol):
    """Keeps finished stages, so that an interrupted fit goes on from the last one."""

    def has(self, slot: Slot) -> bool: ...

    def read(self, slot: Slot) -> tuple[Debiaser, Fit]: ...

    def write(self, slot: Slot, stage: Debiaser, fit: Fit) -> None: ...

    def state_file(self, slot: Slot) -> Path:
        """Where a stage that learns keeps its last epoch."""


@dataclass(frozen=True, kw_only=True)
class Fitter:
    options: Options
    progress: "Progress"
    store: StageStore | None = None
    trainer: Callable[[Slot, type[Debiaser], Task, Settings], Debiaser] | None = None
    """For a RecBole model: the `fit_stage` of its trainer."""

    def fit_chain(
        self,
        source: Source,
        hidden: Hidden,
        *,
        purpose: Purpose = Purpose.SERVING,
        users: Tensor | None = None,
        start: Chain | None = None,
        served: Sequence[Fit] = (),
    ) -> tuple[Chain, list[Fit]]:
        """Fit each stage on what those before it give at full strength. Also returns the facts of each fit.

        `users` are those that shared parameters may be fitted on; None is everyone. `start` holds the first stages,
        where they have been fitted already. `served` has the facts of the served fit, if this one stands for it.
        """
        segments = segments_of(_without_sharing(source, hidden) if self.options.may_follow_label else source, hidden)
        stages = start.stages if start else {}
        chain = Chain(hidden=hidden, table=segments.table, stages=stages, unit_length=source.has_unit_vectors)
        paths = {fit.method: fit.path for fit in served}
        fits = []
        for name in list(self.options.chain)[len(chain.stages) :]:
            slot = Slot(hidden=hidden, name=name, purpose=purpose)
            if self.store and self.store.has(slot):
                stage, fit = self.store.read(slot)
            else:
                stage, fit = self._fit_stage(slot, Recommender(source, chain), segments, users, paths.get(name))
            chain = chain.followed_by(name, stage)
            fits.append(fit)
        if chain.tower and chain.hides and source.origin is Origin.FILES:
            chain = _with_noise(chain, source)
        return replace(chain, strength=self.options.debias_strength), fits

    def _fit_stage(
        self, slot: Slot, so_far: Recommender, segments: Segments, users: Tensor | None, served_path: FitPath | None
    ) -> tuple[Debiaser, Fit]:
        debiaser = self.options.debiasers[slot.name]
        settings = self.options.chain[slot.name]
        origin = so_far.source.origin
        supervision = Supervision(
            seed=self._seed(slot, origin),
            rate_setting=f"{slot.name}_learning_rate",
            state_file=self.store.state_file(slot) if self.store else None,
        )
        task = task_for(Target(debiaser.acts_on), so_far, segments=segments, users=users, supervision=supervision)
        task = replace(
            task,
            list_length=self.options.list_length,
            item_groups=task.item_groups if self.options.needing_item_groups else None,
            is_served=slot.purpose is Purpose.SERVING,
            validation_loss=validation_loss(so_far, slot.name),
            served_path=served_path,
        )
        debiaser.check(settings, len(task.users), task.seen.n_items)
        label = f"Fitting {slot.name} for {slot.hidden}{_REMARKS[slot.purpose]}"
        started = time.process_time()
        with own_randomness(), self.progress.task(label) as supervision.on_epoch:
            torch.manual_seed(supervision.seed)
            fitted = self.trainer(slot, debiaser, task, settings) if self.trainer else debiaser.fit(task, settings)
        fit = Fit.model_validate(
            {"method": slot.name, "hides": slot.hidden, "held_out_half": slot.purpose.value}
            | task.facts
            | {"curve": supervision.curve, "seconds": time.process_time() - started}
        )
        stage = _as_stored(fitted, origin)
        if self.store:
            self.store.write(slot, stage, fit)
        return stage, fit

    def _seed(self, slot: Slot, origin: Origin) -> int:
        """Released figures rest on these seeds. On files, all fits of a stage share one."""
        if origin is Origin.FILES:
            return seed_for(self.options.seed, slot.hidden, slot.name)
        return seed_for(self.options.seed, slot.hidden, slot.name, slot.purpose.value)


def _with_noise(chain: Chain, source: Source) -> Chain:
    """The difference of two nights' codes points at the items in between. The noise covers a small one."""
    some = source.sample(sample_rows(source.n_users, _USERS_FOR_NOISE))
    codes = Recommender(some, replace(chain, unit_length=False)).vectors(some.users).double()
    return replace(chain, carry=Carry.of(torch.eye(codes.shape[1]).double(), codes, _NOISE_OF_A_CODE))


def _without_sharing(source: Source, hidden: Hidden) -> Source:
    """Users who share their input will be served without their labels, so those must not shape the fit."""
    if not source.sharing.any():
        return source
    alone = ~source.sharing.cpu()
    rest = replace(source, given=alone if source.given is None else alone & source.given)
    return rest if all(enough_labels(rest.given_attributes[name]) for name in hidden.attributes) else source


def segments_of(source: Source, hidden: Hidden) -> Segments:
    attributes = [source.given_attributes[name] for name in hidden.attributes]
    return Segments.of_attributes(attributes).to(source.device)


def _as_stored(stage: Debiaser, origin: Origin) -> Debiaser:
    """Laid out as it will be read from its file, so that both give the same last digits.

    On files, vectors are moved in double precision, so that a user's does not depend on who else is in the file.
    """
    in_double = origin is Origin.FILES and stage.acts_on == Target.VECTORS
    tensors = {}
    for name, tensor in stage.tensors().items():
        dtype = torch.float64 if in_double and tensor.is_floating_point() else tensor.dtype
        tensors[name] = tensor.detach().to(dtype, copy=True).contiguous()
    return type(stage)(**tensors)
