"""One use of a fix: from ids and labels to the chain's rows, with a summary of who got which protection."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.audit.refusals import clear
from recbole_fairness.data.by_id import Gap, Pairs, Ranked, Vectors, hashes_of
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.hidden import BASE, variant_named
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.items import NEAR_ENOUGH, ItemGroups
from recbole_fairness.data.preferences import Preferences
from recbole_fairness.data.scoring import NO_ITEM, best_first
from recbole_fairness.data.sharing import hashes_of_candidates, hashes_of_vectors
from recbole_fairness.data.user_labels import UserTable
from recbole_fairness.data.writing import list_table
from recbole_fairness.errors import UserError, caution, list_names
from recbole_fairness.fix.account import account_of
from recbole_fairness.fix.chain import NEW_USER, OUTPUT_OF, Rows
from recbole_fairness.fix.drift import DriftStatistics
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.serving import (
    UNMET_ITEM,
    about_another_model,
    about_few_candidates,
    about_item_vectors,
    about_missing_history,
    check_history,
    check_takes_candidates,
    check_takes_vectors,
    item_numbers,
    rescore_among_all,
    rescore_by_id,
)
from recbole_fairness.fix.summary import Summary, check_no_user_twice
from recbole_fairness.fix.treatment import Outcomes
from recbole_fairness.methods.base import Target

_USERS_FOR_SHARES = 100
"""The lists of fewer users cannot be expected to meet the items' targets."""
_MANY_UNMET = 0.1
"""The share of the best candidates that may be new items before the audit no longer stands for the lists."""


@dataclass(kw_only=True)
class Application:
    """Give it vectors, perhaps in several parts, or candidates. Then call `finish` and `conclude`."""

    fix: FittedFix
    users: UserTable | None
    strict: bool
    preferences: Preferences | None = None
    has_ids: bool = True
    """Rows without ids cannot be told to be the fit's users, so they count as new."""
    must_know_model: bool = False
    """Whether to refuse vectors that are too few to show their model. A service's requests add up in `Traffic`."""
    notes: list[str] = field(default_factory=list)
    row_hashes: list[np.ndarray] = field(default_factory=list)
    """For `check_no_user_twice`."""
    _parts: list[Summary] = field(default_factory=list)
    _losses: list[str] = field(default_factory=list)
    _met_ids: list[pd.Index] = field(default_factory=list)
    _known_but_unlisted: int = 0
    _is_of_the_model: bool = False

    @staticmethod
    def preferences_for(
        fix: FittedFix, source: Path | str | pd.DataFrame | None, encoding: str | None
    ) -> Preferences | None:
        variant_of = partial(variant_named, variants=[BASE, fix.chain.hidden])
        return None if source is None else Preferences.read(source, encoding, variant_of)

    def __post_init__(self) -> None:
        self._segments = torch.tensor([UNKNOWN])  # the last is for users who are not listed
        if self.users is None:
            return
        columns = []
        for name, labelling in self.fix.facts.labellings.items():
            codes, strangers = labelling.apply(self.users.values[name])
            columns.append(codes)
            if strangers:
                self.notes.append(
                    f"The fix was not fitted for these groups of {name}, whose users count as without a label: "
                    f"{list_names(sorted(strangers))}."
                )
        self._segments = torch.cat([self.fix.chain.segments_of(torch.stack(columns, dim=1)), self._segments])

    def afresh(self) -> Self:
        """For another input, with the same fix and labels."""
        fresh = copy.copy(self)
        fresh.notes = list(self.notes)
        fresh.row_hashes, fresh._parts, fresh._losses, fresh._met_ids = [], [], [], []
        return fresh

    def check_model(self, items: Vectors) -> None:
        """By its item vectors, which tell more surely than any users'."""
        self._losses += about_item_vectors(self.fix, items)
        self._is_of_the_model = not self._losses

    def vectors(self, vectors: Vectors, seen: Pairs | None = None) -> Tensor:
        fix = self.fix
        check_history(fix, has_history=seen is not None)
        check_takes_vectors(fix, vectors.values.shape[1])
        vectors.check_columns(fix.facts.columns, "in the fit")
        rows = self._rows(vectors.ids)
        if seen:
            rows = replace(rows, seen=self._histories(vectors.ids, seen), seen_rows=torch.arange(len(rows)))
        of_ids = hashes_of(vectors.ids).view(np.int64)
        self.row_hashes.append(np.stack([of_ids, hashes_of_vectors(vectors.values).numpy()], axis=1))
        rows = replace(rows, stale=fix.facts.known_users.have_changed(vectors, rows.users))
        telling = vectors.values[vectors.values.any(dim=1)]  # a vector of zeros fits any model
        statistics = fix.facts.drift.statistics_of_vectors(telling) if fix.facts.drift else None
        self.notes += vectors.about_odd_columns("the vectors")
        if fix.chain.may_follow_label:
            rows = rows.nameless(fix.facts.known_users.sharing(hashes_of_vectors(vectors.values), vectors.ids))
        self._count(fix.chain.outcomes(rows, Target.VECTORS), statistics)
        return fix.chain.move(vectors.values, rows)

    def _histories(self, ids: pd.Index, seen: Pairs) -> Interactions:
        known = self.fix.history_ids
        Gap.of(ids, seen.ids, "users", "the vectors", seen.where).check_spelling()
        Gap.of(seen.item_ids, known, "items", seen.where, "the fit").check_spelling()
        distinct = ids.unique()
        histories = seen.among(distinct, known).of_users(torch.from_numpy(distinct.get_indexer(ids)))
        self._parts.append(Summary(without_history=int((histories.counts == 0).sum())))
        return histories

    def scores(self, ranked: Ranked) -> Tensor:
        """New scores in the places of the old."""
        self._losses += about_missing_history(self.fix)
        rows, _ = self._meet_candidates(ranked, k=0)
        return rescore_by_id(self.fix, item_numbers(self.fix, ranked), ranked.scores, rows)

    def lists(self, ranked: Ranked, seen: Pairs | None, k: int | None) -> pd.DataFrame:
        k = self.fix.options.list_length if k is None else k
        if not (isinstance(k, Integral) and k >= 1):
            raise UserError(f"k must be a whole number of at least 1, not {k}.")
        fix = self.fix
        unseen = ranked.without(seen) if seen else ranked
        rows, outcomes = self._meet_candidates(unseen, k)
        if seen:
            history = replace(seen.among(ranked.ids, fix.item_ids), n_items=fix.facts.n_items)
            self._parts.append(Summary(without_history=int((history.counts == 0).sum())))
            rows = replace(rows, seen=history, seen_rows=torch.arange(len(rows)))
        else:
            self._losses += about_missing_history(fix)
            if fix.facts.used_seen and not fix.chain.acting_on(Target.VECTORS) and not fix.chain.lists_read_history:
                self.notes.append("The fit left out seen items. Give them here too, unless the candidates hold none.")
        if fix.chain.reads_all_scores and not fix.facts.has_spare_item:  # in its fit, it read seen items' scores too
            served = replace(ranked, scores=rescore_among_all(fix, item_numbers(fix, ranked), ranked.scores, rows))
            served = served.without(seen) if seen else served
        else:
            served = replace(unseen, scores=rescore_by_id(fix, item_numbers(fix, unseen), unseen.scores, rows))
        items, scores = best_first(served.items, served.scores)
        if fix.facts.item_groups:
            in_fit = item_numbers(fix, replace(served, items=items[:, :k]))
            self._parts.append(_about_shares(fix.facts.item_groups, in_fit))
        user_ids, item_ids = ranked.ids.to_numpy(), ranked.item_ids.to_numpy()
        return list_table(user_ids, item_ids, items[:, :k], scores[:, :k], outcomes.sentences())

    def _count(self, outcomes: Outcomes, statistics: Tensor | None) -> None:
        drift = DriftStatistics() if statistics is None else DriftStatistics.of(statistics)
        self._parts.append(Summary(counts=list(outcomes.counts().items()), drift=drift))

    def _rows(self, ids: pd.Index) -> Rows:
        nobody = torch.full((len(ids),), NEW_USER)
        users = self.fix.facts.known_users.numbers(ids) if self.has_ids else nobody
        listed_at = nobody if self.users is None else torch.from_numpy(self.users.values.index.get_indexer(ids))
        if not self.fix.chain.is_blind:  # to which ids mean nothing, so its memory need not grow with them
            self._met_ids.append(ids)
            self._known_but_unlisted += int(((listed_at < 0) & (users != NEW_USER)).sum())
        strengths = None
        if self.preferences:
            strengths = self.preferences.of(ids, self.fix.chain.hidden).strengths_in_effect
            self._parts.append(Summary(with_preference=int(ids.isin(self.preferences.ids).sum())))
        return Rows(segments=self._segments[listed_at], users=users, strengths=strengths)

    def _meet_candidates(self, ranked: Ranked, k: int) -> tuple[Rows, Outcomes]:
        fix = self.fix
        check_takes_candidates(fix)
        rows, items = self._rows(ranked.ids), item_numbers(fix, ranked)
        statistics = None
        if not fix.facts.width:  # else it knows its users and its model by their vectors
            rows = replace(rows, stale=fix.facts.known_users.have_changed(ranked, rows.users))
            statistics = fix.facts.drift.statistics_of_candidates(items) if fix.facts.drift else None
        if fix.chain.may_follow_label:
            rows = rows.nameless(fix.facts.known_users.sharing(hashes_of_candidates(items, ranked.scores), ranked.ids))
        outcomes = fix.chain.outcomes(rows, Target.SCORES, k)
        self._count(outcomes, statistics)

        unmet = Gap.of(ranked.item_ids, fix.item_ids, "items", "the candidates", "the fit")
        are_many = (items[:, : fix.options.list_length] == UNMET_ITEM).float().mean() > _MANY_UNMET
        told = self._losses if are_many else self.notes
        told += unmet.checked("The fix does not even those out; fit again once they are many.")
        self._losses += about_few_candidates(fix, int((items != NO_ITEM).sum(dim=1).median()))
        if fix.chain.acting_on(Target.VECTORS) and not fix.chain.is_blind:
            self.notes.append(
                "This fix moves vectors first. Its audit holds for candidates that the moved vectors fetched."
            )
        return rows, outcomes

    def finish(self, where: object) -> Summary:
        """It refuses a failed join, so keep no output before."""
        if self._met_ids:
            self._check_ids(self._met_ids[0].append(self._met_ids[1:]), where)
        repeats = check_no_user_twice(np.concatenate(self.row_hashes), where) if self.row_hashes else []
        return Summary.joined([*self._parts, Summary(notes=self.notes + repeats, losses=self._losses)])

    def conclude(self, summary: Summary, target: Target) -> list[str]:
        """Refuse the output, or warn of what went amiss. Returns the account of who gets which protection."""
        fix = self.fix
        for note in [*summary.notes, *self._standing_notes(summary, target)]:
            caution(note)
        losses = [*self._about_the_model(summary.drift, target), *summary.all_losses(fix)]
        clear(fix.facts.concerns, [OUTPUT_OF[target]], list(dict.fromkeys(self._losses + losses)), strict=self.strict)
        return account_of(summary.tally) + summary.reports

    def _about_the_model(self, statistics: DriftStatistics, target: Target) -> Iterator[str]:
        fix, drift = self.fix, self.fix.facts.drift
        if self._is_of_the_model or not (drift and fix.chain.hides):
            return
        if drift.is_missed_by(statistics):
            yield about_another_model(fix, "The input no longer resembles what the fix was fitted on")
        elif self.must_know_model and target is Target.VECTORS and not drift.can_tell(statistics.count):
            remedy = "Give its" if fix.facts.fingerprint else "Give more at once, or fit and apply with its"
            yield f"{statistics.count:,} vectors cannot show that they are of the fit's model. {remedy} --item_vectors."

    def _standing_notes(self, summary: Summary, target: Target) -> Iterator[str]:
        later = self.fix.chain.acting_on(Target.SCORES)
        if target is Target.VECTORS and later and not self.fix.chain.is_blind:
            yield f"{', '.join(later)} is not in the vectors. Fetch candidates with them, and apply the fix to those."
        if summary.without_history and target is Target.VECTORS:
            yield f"{summary.without_history:,} users have no item that the tower knows, so all get the same vector."
        if self.preferences and (absent := len(self.preferences.ids) - summary.with_preference) > 0:
            yield f"{absent:,} users of {self.preferences.where} are not in the input."

    def _check_ids(self, ids: pd.Index, where: object) -> None:
        if self.users is None or self.users.values.empty:
            return
        unlisted = Gap.of(ids.unique(), self.users.values.index, "users", where, self.users.where)
        # New users are rightly missing. Users of the fit, or of another spelling, show that the join has failed.
        has_failed = 2 * max(len(unlisted.respelt), self._known_but_unlisted) > len(unlisted.missing)
        result = "They count as without a label."
        self.notes += unlisted.checked(result) if has_failed else unlisted.notes(result)


def _about_shares(groups: ItemGroups, lists: Tensor) -> Summary:
    """`lists` are in the fit's numbering. Items that it never met take exposure, and are in no group."""
    if len(lists) < _USERS_FOR_SHARES:
        return Summary()
    with_unmet = replace(groups, n_items=groups.n_items + 1)
    shares = with_unmet.shares(lists.masked_fill(lists == UNMET_ITEM, groups.n_items)).tolist()
    reached = list(zip(groups.groups, shares, groups.targets.tolist(), strict=True))
    texts = (f"{group} {share:.3f} (target {target:.3f})" for group, share, target in reached)
    missed = [group for group, share, target in reached if target - share > NEAR_ENOUGH]
    notes = [
        f"These groups of {groups.name} miss their targets: {list_names(missed)}. Fit again on today's candidates."
    ]
    return Summary(reports=[f"exposure by {groups.name}: {list_names(texts)}"], notes=notes if missed else [])
