"""Fitted debiasers in a row. A chain holds parameters only: no model, and no user's data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_fairness.core.groups import UNKNOWN, segments_in
from recbole_fairness.core.hidden import BASE, Hidden
from recbole_fairness.debias.base import Audience, Debiaser, Target
from recbole_fairness.debias.rows import NEW_USER, Rows
from recbole_fairness.debias.treatment import Labels, Outcome, Outcomes, Treatment

_NUMBERS_AT_ONCE = 4_000_000
_MOST_USERS_SCORED = 4000

_Step = Callable[[Debiaser, Tensor, Tensor, Audience], Tensor]
"""Applies one stage to a batch, given its values, their places among all rows, and whose they are."""


@dataclass(frozen=True, kw_only=True)
class Chain:
    """Without stages it changes nothing, and stands for the base model."""

    hidden: Hidden = BASE
    table: Tensor = field(default_factory=lambda: torch.zeros(0, 0, dtype=torch.long))
    """Segments x hidden attributes: the group that each segment has in each."""
    stages: Mapping[str, Debiaser] = field(default_factory=dict)
    strength: float = 1.0
    """From 0, the input as it came, to 1, the stages' output."""

    def followed_by(self, name: str, stage: Debiaser) -> Self:
        return replace(self, stages={**self.stages, name: stage})

    def acting_on(self, target: Target | None) -> dict[str, Debiaser]:
        """The stages on vectors, those on scores, or for None all of them."""
        return {name: stage for name, stage in self.stages.items() if target in (None, stage.acts_on)}

    @property
    def needs_label(self) -> bool:
        return any(stage.needs_label for stage in self.stages.values())

    @property
    def hides(self) -> bool:
        return any(stage.hides for stage in self.stages.values())

    @property
    def is_label_free(self) -> bool:
        return all(stage.is_label_free for stage in self.stages.values())

    @property
    def serves_anyone(self) -> bool:
        """Whether it needs to know nothing of a user but their input."""
        return self.is_label_free and self.serves_new_users

    @property
    def is_blind(self) -> bool:
        """Whether it serves anyone, and need not even tell the users of its fit from the others."""
        return self.serves_anyone and any(stage.is_blind for stage in self.stages.values())

    @property
    def moving_by_label(self) -> list[str]:
        return [name for name, stage in self.stages.items() if stage.moves_by_label]

    @property
    def serves_new_users(self) -> bool:
        return not any(stage.per_user for stage in self.stages.values())

    def segments_of(self, codes: Tensor) -> Tensor:
        """From users x hidden attributes. A combination of groups that the fit never met is UNKNOWN."""
        return segments_in(self.table, codes.to(self.table.device))

    def move(self, vectors: Tensor, rows: Rows) -> Tensor:
        """The served vectors, from the base's. Both are rows x dimensions."""

        def step(stage: Debiaser, batch: Tensor, _: Tensor, audience: Audience) -> Tensor:
            return stage(batch.to(stage.precision or batch.dtype), audience).to(batch.dtype)

        return self._apply(Target.VECTORS, step, vectors, rows, vectors.shape[1])

    def adjust(self, scores: Tensor, rows: Rows) -> Tensor:
        """The served scores of all items, from the incoming ones. Both are rows x items."""

        def step(stage: Debiaser, batch: Tensor, _: Tensor, audience: Audience) -> Tensor:
            return stage(batch, audience)

        # The caller has chunked the scores, but few items make for many users, each with their candidates.
        return self._apply(Target.SCORES, step, scores, rows, width=_NUMBERS_AT_ONCE // _MOST_USERS_SCORED)

    def rescore(self, items: Tensor, scores: Tensor, rows: Rows, n_items: int) -> Tensor:
        """New scores in the places of the old, where only candidates are known. All are rows x candidates."""

        def step(stage: Debiaser, batch: Tensor, places: Tensor, audience: Audience) -> Tensor:
            ordered, order = batch.sort(dim=1, descending=True, stable=True)
            rescored = stage.rescore(items[places].gather(1, order), ordered, audience, n_items)
            return batch.scatter(1, order, rescored)

        each = max(stage.numbers_a_candidate for stage in self.stages.values())
        width = n_items if self.reads_all_scores else each * items.shape[1]
        rescored = self._apply(Target.SCORES, step, scores, rows, width)
        return rescored.where(scores.isfinite(), scores)

    @property
    def reads_all_scores(self) -> bool:
        """Whether a stage has no way of its own for candidates, and so gets a score for every item."""
        return any(type(stage).rescore is Debiaser.rescore for stage in self.acting_on(Target.SCORES).values())

    def _apply(self, target: Target, step: _Step, values: Tensor, rows: Rows, width: int) -> Tensor:
        """`width` is how many numbers a stage holds for one row, which bounds a batch."""
        if not self.acting_on(target) or self.strength == 0:
            return values
        batches = rows.batches(_NUMBERS_AT_ONCE // width + 1)
        if len(batches) == 1:
            return self._apply_to_batch(target, step, values, rows, batches[0])
        result = torch.empty_like(values)
        for places in batches:
            result[places] = self._apply_to_batch(target, step, values[places], rows.of(places), places)
        return result

    def _apply_to_batch(self, target: Target, step: _Step, values: Tensor, rows: Rows, places: Tensor) -> Tensor:
        audience = rows.audience(with_seen=target is Target.SCORES)
        changed = values
        for stage in self.acting_on(target).values():
            if audience.users is not None or not stage.per_user:
                changed = step(stage, changed, places, audience)
        if rows.strengths is not None:
            return torch.lerp(values, changed, self.strength * rows.strengths[:, None].to(values.dtype))
        return changed if self.strength == 1 else torch.lerp(values, changed, self.strength)

    def outcomes(self, rows: Rows, target: Target | None = None, k: int = 0) -> Outcomes:
        """What each row gets from the stages on `target`, or from all. `k` is the length of its list, if it has one."""
        stages = self.acting_on(target)
        labels = self._labels_of(rows.segments)
        is_known = (rows.users != NEW_USER) | self.is_blind
        # A user whose label came after the fit, or whom its sample left out, is as new to that stage.
        knowing = [is_known & (stage.was_fitted_on(rows.users) | (labels != Labels.ALL)) for stage in stages.values()]
        stale = torch.zeros_like(is_known) if rows.stale is None else rows.stale
        choices = torch.ones_like(labels) if rows.strengths is None else rows.strengths
        facts = torch.stack([own.double() for own in (labels, choices, stale, is_known, *knowing)], dim=1)
        distinct, case_of_row = np.unique(facts.cpu().numpy(), axis=0, return_inverse=True)
        cases = []
        for own_labels, choice, is_stale, known, *known_to in distinct.tolist():
            user = _User(
                labels=Labels(int(own_labels)),
                choice=choice,
                is_stale=bool(is_stale),
                is_new=not (known and all(known_to)),
            )
            reached = zip(stages.items(), known_to, strict=True)
            reaching = {name: stage for (name, stage), knows in reached if knows or not stage.per_user}
            cases.append(self._outcome(user, reaching, k))
        return Outcomes(cases=cases, case_of_row=case_of_row.ravel())

    def _labels_of(self, segments: Tensor) -> Tensor:
        is_whole = (self.table != UNKNOWN).all(dim=1).to(segments.device)
        of_segment = torch.where(is_whole, Labels.ALL.value, Labels.SOME.value)
        return torch.cat([of_segment, of_segment.new_tensor([Labels.NONE.value])])[segments]

    def _outcome(self, user: "_User", stages: Mapping[str, Debiaser], k: int) -> Outcome:
        strength = self.strength * user.choice
        plain = Outcome(
            treatment=Treatment.OPTED_OUT if user.choice == 0 else Treatment.UNTOUCHED,
            hidden=self.hidden,
            labels=user.labels,
            is_new=user.is_new,
            is_blind=self.is_blind,
            strength=strength,
        )
        if strength == 0:
            return plain
        hiding = {name: stage for name, stage in stages.items() if stage.hides}
        applied = [name for name, stage in hiding.items() if user.labels != Labels.NONE or not stage.needs_label]
        lacks_label = user.labels != Labels.ALL and any(stage.reads_labels for stage in hiding.values())
        return replace(
            plain,
            treatment=user.treatment(is_protected=bool(applied), lacks_label=lacks_label),
            hiding=tuple(applied),
            others=tuple(name for name in stages if name not in hiding),
            lacks_label=lacks_label,
            fallbacks=tuple(stage.without_label for stage in hiding.values() if stage.without_label),
            caveats="".join(stage.caveat(k) for stage in hiding.values() if k),
        )


@dataclass(frozen=True, kw_only=True)
class _User:
    """What decides a row's treatment."""

    labels: Labels
    choice: float
    is_stale: bool
    is_new: bool

    def treatment(self, *, is_protected: bool, lacks_label: bool) -> Treatment:
        if not is_protected:
            return Treatment.UNTOUCHED
        if self.is_stale:
            return Treatment.STALE
        if lacks_label:
            return Treatment.UNLABELLED
        return Treatment.NEW if self.is_new else Treatment.FITTED
