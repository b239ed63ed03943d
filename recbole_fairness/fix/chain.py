"""A fitted protection: its stages in order, and the users that it is applied to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from recbole_fairness.audit.results import FixName
from recbole_fairness.data.groups import UNKNOWN, segments_in
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.treatment import Labels, Outcome, Outcomes, Treatment
from recbole_fairness.formats.upgrades import with_stored_fields
from recbole_fairness.methods.base import Audience, Debiaser, LabelUse, Target
from recbole_fairness.methods.noise import CodeNoise
from recbole_fairness.methods.tower import USERS_WITH_HISTORIES, Tower
from recbole_fairness.tensors import digest, prefixed, under

NEW_USER = -1


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Each tensor has an entry for each row of the vectors or scores."""

    segments: Tensor
    """The user's combination of groups, as the chain numbers them, or UNKNOWN."""
    users: Tensor
    """The user's number in the fit, or NEW_USER."""
    strengths: Tensor | None = None
    """The user's own choice from 0 to 1, which multiplies the chain's strength."""
    stale: Tensor | None = None
    """Whether a user of the fit now comes with other input."""
    shared: Tensor | None = None
    """Whether other users have the same input, so that the row's label and id were set aside."""
    seen: Interactions | None = None
    """The items that lists leave out, for these users and perhaps others."""
    seen_rows: Tensor | None = None
    """The user's row in `seen`."""

    def __len__(self) -> int:
        return len(self.users)

    def of(self, places: Tensor) -> Self:
        """Only the rows at these places."""
        chosen = {name: value[places] for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **chosen)  # type: ignore[arg-type]

    def nameless(self, shared: Tensor) -> Self:
        """The rows that the mask marks become those of new users without a label."""
        segments, users = self.segments.masked_fill(shared, UNKNOWN), self.users.masked_fill(shared, NEW_USER)
        return replace(self, segments=segments, users=users, shared=shared)

    def batches(self, most: int) -> list[Tensor]:
        """The rows' places, at most `most` at a time. A batch has users of the fit or new users, never both."""
        is_new = self.users == NEW_USER
        kinds = [torch.nonzero(~is_new)[:, 0], torch.nonzero(is_new)[:, 0]]
        return [batch for places in kinds if len(places) for batch in places.split(most)]

    def audience(self, with_seen: bool = False) -> Audience:
        """One batch, as a debiaser is given it."""
        are_new = bool(self.users[0] == NEW_USER)
        seen = None
        if with_seen and self.seen is not None and self.seen_rows is not None:
            seen = self.seen.pairs(self.seen_rows)
        return Audience(self.segments, None if are_new else self.users, seen)


_NUMBERS_AT_ONCE = 4_000_000
_MOST_USERS_SCORED = 4000
OUTPUT_OF = {Target.VECTORS: "vectors", Target.SCORES: "lists"}


@dataclass(frozen=True, kw_only=True)
class Chain:
    """Without stages it changes nothing, and stands for the base model."""

    hidden: Hidden = BASE
    table: Tensor = field(default_factory=lambda: torch.zeros(0, 0, dtype=torch.long))
    """Segments x hidden attributes: the group that each segment has in each."""
    stages: Mapping[str, Debiaser] = field(default_factory=dict)
    strength: float = 1.0
    """From 0, the input as it came, to 1, the stages' output."""
    unit_length: bool = False
    """Whether vectors came with a length of 1, as for a search by cosine, and so are served with it."""
    noise: CodeNoise | None = None
    """Behind a tower, it is added to the stages' output."""
    read_out: Tensor | None = None
    """Behind a tower: the linear map from the code and a 1 into the retrained model's space."""

    def followed_by(self, name: str, stage: Debiaser) -> Self:
        return replace(self, stages={**self.stages, name: stage})

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Its tensors and its facts, as a run, a fix and a checkpoint all hold them."""
        tensors = {"table": self.table}
        for name, stage in self.stages.items():
            tensors |= prefixed(name, stage.tensors())
        # A debiaser's name has no colon, so these cannot clash with one.
        tensors |= prefixed(":carry", vars(self.noise) if self.noise else {})
        if self.read_out is not None:
            tensors[":read_out"] = self.read_out
        return tensors, {"stages": list(self.stages), "unit_length": self.unit_length}

    @classmethod
    def restored(
        cls, tensors: Mapping[str, Tensor], facts: Mapping[str, Any], hidden: Hidden, options: Options
    ) -> Self:
        """From what `stored` gave. A later fit of the same method is named like `blind.2`."""
        noise = under(":carry", tensors)
        return cls(
            hidden=hidden,
            table=tensors["table"],
            stages={
                name: with_stored_fields(options.debiasers[name.partition(".")[0]], under(name, tensors))
                for name in facts["stages"]
            },
            strength=options.debias_strength,
            unit_length=facts["unit_length"],
            noise=CodeNoise(**noise) if noise else None,
            read_out=tensors.get(":read_out"),
        )

    def acting_on(self, target: Target | None) -> dict[str, Debiaser]:
        """The stages on this target, or for None all of them."""
        return {name: stage for name, stage in self.stages.items() if target in (None, stage.acts_on)}

    @property
    def hides(self) -> bool:
        return any(stage.hides for stage in self.stages.values())

    @property
    def label_uses(self) -> set[LabelUse]:
        return {stage.label_use for stage in self.stages.values()}

    @property
    def may_follow_label(self) -> bool:
        """Whether two users with the same input may be served differently because of their labels."""
        return bool(self.label_uses - {LabelUse.NONE})

    @property
    def serves_anyone(self) -> bool:
        """Whether it needs to know nothing of a user but their input."""
        return self.serves_new_users and not self.may_follow_label

    @property
    def is_blind(self) -> bool:
        """Whether it serves anyone, and need not even tell the users of its fit from the others."""
        return self.serves_anyone and (self.hides or self.tower is not None)

    @cached_property
    def tower(self) -> Tower | None:
        return next((stage for stage in self.stages.values() if isinstance(stage, Tower)), None)

    @cached_property
    def lists_read_history(self) -> bool:
        return any(stage.reads_history for stage in self.acting_on(Target.SCORES).values())

    def moving_by_label(self, target: Target | None = None) -> list[str]:
        return [name for name, stage in self.acting_on(target).items() if stage.label_use.moves_users]

    @property
    def serves_new_users(self) -> bool:
        return not any(stage.per_user for stage in self.stages.values())

    @property
    def outputs(self) -> list[str]:
        return [output for target, output in OUTPUT_OF.items() if self.acting_on(target)]

    @property
    def hash(self) -> str:
        """By which a report names its fix."""
        maps = [self.read_out, self.noise.turn if self.noise else None]
        return digest(
            self.strength, *maps, *(own for stage in self.stages.values() for own in stage.tensors().values())
        )[:12]

    def named_today(self) -> FixName:
        return FixName(date=date.today().isoformat(), hash=self.hash)

    def segments_of(self, codes: Tensor) -> Tensor:
        """From users x hidden attributes. A combination of groups that the fit never met is UNKNOWN."""
        return segments_in(self.table, codes.to(self.table.device))

    def move(self, vectors: Tensor, rows: Rows) -> Tensor:
        """The served vectors, from the base's. Both are rows x dimensions."""
        if self._is_idle(Target.VECTORS):
            return vectors

        def move_batch(batch: Tensor, own: Rows) -> Tensor:
            return self.move_batch(batch, own.audience(with_seen=bool(self.tower)), own.strengths)

        return _in_batches(move_batch, rows, [vectors], most=USERS_WITH_HISTORIES if self.tower else None)

    def move_batch(self, vectors: Tensor, audience: Audience, strengths: Tensor | None = None) -> Tensor:
        moved = vectors
        if self.tower:
            moved = vectors.double()
        elif self.noise:
            moved = vectors.double() @ self.noise.turn
        for stage in self._reaching(audience, Target.VECTORS):
            moved = stage(moved.to(stage.precision or moved.dtype), audience).to(moved.dtype)
        if self.noise:
            moved = self.noise(moved)
        if self.read_out is not None:
            moved = moved @ self.read_out[:-1] + self.read_out[-1]
        served = self.blend(vectors, moved.to(vectors.dtype), strengths)
        if self.unit_length:
            return served / served.square().sum(dim=1, keepdim=True).sqrt().clamp(min=1e-12)
        return served

    def adjust(self, scores: Tensor, rows: Rows) -> Tensor:
        """The served scores of all items, from the incoming ones. Both are rows x items."""

        def adjust_batch(batch: Tensor, own: Rows) -> Tensor:
            audience, adjusted = own.audience(with_seen=True), batch
            for stage in self._reaching(audience, Target.SCORES):
                adjusted = stage(adjusted, audience)
            return self.blend(batch, adjusted, own.strengths)

        if self._is_idle(Target.SCORES):
            return scores
        # The caller has chunked the scores, but few items make for many users, each with their candidates.
        return _in_batches(adjust_batch, rows, [scores], most=_MOST_USERS_SCORED)

    def rescore(self, items: Tensor, scores: Tensor, rows: Rows, n_items: int) -> Tensor:
        """New scores in the places of the old, where only candidates are known. All are rows x candidates."""

        def rescore_batch(own_scores: Tensor, own_items: Tensor, own: Rows) -> Tensor:
            return self.rescore_batch(own_items, own_scores, own.audience(with_seen=True), n_items, own.strengths)

        if self._is_idle(Target.SCORES):
            return scores
        each = max(stage.numbers_a_candidate for stage in self.stages.values())
        width = n_items if self.reads_all_scores else each * items.shape[1]
        return _in_batches(rescore_batch, rows, [scores, items], most=_NUMBERS_AT_ONCE // width + 1)

    def rescore_batch(
        self, items: Tensor, scores: Tensor, audience: Audience, n_items: int, strengths: Tensor | None = None
    ) -> Tensor:
        is_candidate = scores > -torch.inf
        items, rescored = items.where(is_candidate, NO_ITEM), scores
        for stage in self._reaching(audience, Target.SCORES):
            ordered, order = rescored.sort(dim=1, descending=True, stable=True)
            rescored = rescored.scatter(1, order, stage.rescore(items.gather(1, order), ordered, audience, n_items))
        return self.blend(scores, rescored, strengths).where(is_candidate, scores)

    @property
    def reads_all_scores(self) -> bool:
        """Whether a stage has no way of its own for candidates, and so gets a score for every item."""
        return any(type(stage).rescore is Debiaser.rescore for stage in self.acting_on(Target.SCORES).values())

    def _is_idle(self, target: Target) -> bool:
        return not self.acting_on(target) or self.strength == 0

    def _reaching(self, audience: Audience, target: Target) -> list[Debiaser]:
        """A stage with parameters for each user has none for new ones."""
        are_known = audience.users is not None
        return [stage for stage in self.acting_on(target).values() if are_known or not stage.per_user]

    def blend(self, incoming: Tensor, changed: Tensor, strengths: Tensor | None) -> Tensor:
        """Between the two, by the chain's strength times each row's own."""
        if strengths is not None:
            return torch.lerp(incoming, changed, self.strength * strengths[:, None].to(incoming.dtype))
        return changed if self.strength == 1 else torch.lerp(incoming, changed, self.strength)

    def outcomes(self, rows: Rows, target: Target | None = None, k: int = 0) -> Outcomes:
        """What each row gets from the stages on `target`, or from all. `k` is the length of its list, if it has one."""
        stages = self.acting_on(Target.FEATURES) | self.acting_on(target)
        labels = self._labels_of(rows.segments)
        is_known = (rows.users != NEW_USER) | self.is_blind
        # A user whose label came after the fit, or whom its sample left out, is as new to that stage.
        knowing = [is_known & (stage.was_fitted_on(rows.users) | (labels != Labels.ALL)) for stage in stages.values()]
        stale, shared = (torch.zeros_like(is_known) if mask is None else mask for mask in (rows.stale, rows.shared))
        choices = torch.ones_like(labels) if rows.strengths is None else rows.strengths
        facts = torch.stack([own.double() for own in (labels, choices, stale, shared, is_known, *knowing)], dim=1)
        distinct, case_of_row = np.unique(facts.cpu().numpy(), axis=0, return_inverse=True)
        cases = []
        for own_labels, choice, is_stale, is_shared, known, *known_to in distinct.tolist():
            user = _User(
                labels=Labels(int(own_labels)),
                choice=choice,
                is_stale=bool(is_stale),
                is_shared=bool(is_shared),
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
        applied = [
            name
            for name, stage in hiding.items()
            if user.labels != Labels.NONE or stage.label_use is not LabelUse.NEEDED
        ]
        lacks_label = user.labels != Labels.ALL and any(stage.label_use.is_read for stage in hiding.values())
        return replace(
            plain,
            treatment=user.treatment(is_protected=bool(applied), lacks_label=lacks_label),
            hiding=tuple(applied),
            others=tuple(name for name in stages if name not in hiding),
            lacks_label=lacks_label,
            fallbacks=tuple(stage.without_label for stage in hiding.values() if stage.without_label),
            caveats="".join(stage.caveat(k) for stage in hiding.values() if k),
        )


def _in_batches(apply: Callable[..., Tensor], rows: Rows, inputs: list[Tensor], most: int | None = None) -> Tensor:
    """`apply` takes a batch of each input and its rows, and gives new values for the first input."""
    batches = rows.batches(most or _NUMBERS_AT_ONCE // inputs[0].shape[1] + 1)
    if len(batches) == 1:
        return apply(*inputs, rows)
    result = None
    for places in batches:
        part = apply(*(own[places] for own in inputs), rows.of(places))
        result = part.new_empty(len(rows), part.shape[1]) if result is None else result  # a tower may change the width
        result[places] = part
    return inputs[0] if result is None else result


@dataclass(frozen=True, kw_only=True)
class _User:
    """What decides a row's treatment."""

    labels: Labels
    choice: float
    is_stale: bool
    is_shared: bool
    is_new: bool

    def treatment(self, *, is_protected: bool, lacks_label: bool) -> Treatment:
        if self.is_shared:
            return Treatment.SHARED
        if not is_protected:
            return Treatment.UNTOUCHED
        if self.is_stale:
            return Treatment.STALE
        if lacks_label:
            return Treatment.UNLABELLED
        return Treatment.NEW if self.is_new else Treatment.FITTED
