"""One use of a fix: from ids and labels to the chain's rows, with a summary of who got which protection."""

import copy
from dataclasses import dataclass, field, replace
from numbers import Integral

import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.data.by_id import Gap, Pairs, Ranked, Vectors
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.item_groups import NEAR_ENOUGH, ItemGroups
from recbole_fairness.data.scoring import NO_ITEM, best_first
from recbole_fairness.data.sharing import prints_of_candidates, prints_of_vectors
from recbole_fairness.data.user_labels import UserTable
from recbole_fairness.errors import UserError, list_names
from recbole_fairness.fix.fitted import UNMET_ITEM, FittedFix
from recbole_fairness.fix.resemblance import Marks
from recbole_fairness.fix.rows import NEW_USER, Rows
from recbole_fairness.fix.summary import Summary
from recbole_fairness.fix.treatment import Outcomes
from recbole_fairness.methods.base import Target
from recbole_fairness.report.lists import list_table

_USERS_FOR_SHARES = 100
"""The lists of fewer users cannot be expected to meet the items' targets."""
_MANY_UNMET = 0.1
"""The share of the best candidates that may be new items before the audit no longer stands for the lists."""


@dataclass(kw_only=True)
class Application:
    """Give it vectors, perhaps in several parts, or candidates. Then call `finish`."""

    fix: FittedFix
    users: UserTable | None
    has_ids: bool = True
    """Rows without ids cannot be told to be the fit's users, so they count as new."""
    notes: list[str] = field(default_factory=list)
    _parts: list[Summary] = field(default_factory=list)
    _losses: list[str] = field(default_factory=list)
    _met_ids: list[pd.Index] = field(default_factory=list)
    _known_but_unlisted: int = 0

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

    def afresh(self) -> "Application":
        """For another input, with the same fix and labels."""
        fresh = copy.copy(self)
        fresh.notes, fresh._parts, fresh._losses, fresh._met_ids = list(self.notes), [], [], []
        return fresh

    def vectors(self, vectors: Vectors) -> Tensor:
        fix = self.fix
        fix.check_takes_vectors(vectors.values.shape[1])
        vectors.check_columns(fix.facts.columns, "in the fit")
        rows = self._rows(vectors.ids)
        rows = replace(rows, stale=fix.known_users.have_changed(vectors, rows.users))
        marks = fix.resemblance.marks_of_vectors(vectors.values) if fix.resemblance else None
        self.notes += vectors.about_odd_columns("the vectors")
        if fix.chain.may_follow_label:
            rows = rows.nameless(fix.known_users.sharing(prints_of_vectors(vectors.values), vectors.ids))
        agreement = fix.agreement.marks(vectors.values, rows.segments) if fix.agreement else None
        self._count(fix.chain.outcomes(rows, Target.VECTORS), resemblance=marks, agreement=agreement)
        return fix.chain.move(vectors.values, rows)

    def scores(self, ranked: Ranked) -> Tensor:
        """New scores in the places of the old."""
        self._losses += self.fix.without_history()
        rows, _ = self._meet_candidates(ranked, k=0)
        return self.fix.rescore(self.fix.item_numbers(ranked), ranked.scores, rows)

    def lists(self, ranked: Ranked, seen: Pairs | None, k: int) -> pd.DataFrame:
        if not (isinstance(k, Integral) and k >= 1):
            raise UserError(f"k must be a whole number of at least 1, not {k}.")
        fix = self.fix
        unseen = ranked.without(seen) if seen else ranked
        rows, outcomes = self._meet_candidates(unseen, k)
        if seen:
            history = replace(seen.among(ranked.ids, fix.item_ids), n_items=fix.n_items)
            rows = replace(rows, seen=history, seen_rows=torch.arange(len(rows)))
        else:
            self._losses += fix.without_history()
            if fix.facts.used_seen and not fix.chain.acting_on(Target.VECTORS) and not fix.chain.reads_history:
                self.notes.append("The fit left out seen items. Give them here too, unless the candidates hold none.")
        if caveats := {outcome.caveats for outcome in outcomes.cases} - {""}:
            self._losses.append(f"The audit does not hold for lists of {k}{''.join(sorted(caveats))}.")
        if fix.reads_seen_scores:
            served = replace(ranked, scores=fix.rescore_among_all(fix.item_numbers(ranked), ranked.scores, rows))
            served = served.without(seen) if seen else served
        else:
            served = replace(unseen, scores=fix.rescore(fix.item_numbers(unseen), unseen.scores, rows))
        items, scores = best_first(served.items, served.scores)
        if fix.item_groups:
            in_fit = fix.item_numbers(replace(served, items=items[:, :k]))
            self._parts.append(_about_shares(fix.item_groups, in_fit))
        user_ids, item_ids = ranked.ids.to_numpy(), ranked.item_ids.to_numpy()
        return list_table(user_ids, item_ids, items[:, :k], scores[:, :k], outcomes.sentences())

    def _count(self, outcomes: Outcomes, **marks: Tensor | None) -> None:
        sums = {name: Marks.of(own) for name, own in marks.items() if own is not None}
        self._parts.append(Summary.model_validate({"counts": list(outcomes.counts().items()), **sums}))

    def _rows(self, ids: pd.Index) -> Rows:
        nobody = torch.full((len(ids),), NEW_USER)
        users = self.fix.known_users.numbers(ids) if self.has_ids else nobody
        listed_at = nobody if self.users is None else torch.from_numpy(self.users.values.index.get_indexer(ids))
        if not self.fix.chain.is_blind:  # to which ids mean nothing, so its memory need not grow with them
            self._met_ids.append(ids)
            self._known_but_unlisted += int(((listed_at < 0) & (users != NEW_USER)).sum())
        return Rows(segments=self._segments[listed_at], users=users)

    def _meet_candidates(self, ranked: Ranked, k: int) -> tuple[Rows, Outcomes]:
        fix = self.fix
        fix.check_takes_candidates()
        rows, items = self._rows(ranked.ids), fix.item_numbers(ranked)
        marks = agreement = None
        if not fix.facts.width:  # else it knows its users and its model by their vectors
            rows = replace(rows, stale=fix.known_users.have_changed(ranked, rows.users))
            marks = fix.resemblance.marks_of_candidates(items) if fix.resemblance else None
            agreement = fix.agreement.marks(items, rows.segments) if fix.agreement else None
        if fix.chain.may_follow_label:
            rows = rows.nameless(fix.known_users.sharing(prints_of_candidates(items, ranked.scores), ranked.ids))
        outcomes = fix.chain.outcomes(rows, Target.SCORES, k)
        self._count(outcomes, resemblance=marks, agreement=agreement)

        unmet = Gap.of(ranked.item_ids, fix.item_ids, "items", "the candidates", "the fit")
        are_many = (items[:, : fix.options.list_length] == UNMET_ITEM).float().mean() > _MANY_UNMET
        told = self._losses if are_many else self.notes
        told += unmet.checked("The fix does not even those out; fit again once they are many.")
        self._losses += fix.with_few_candidates(int((items != NO_ITEM).sum(dim=1).median()))
        if fix.chain.acting_on(Target.VECTORS) and not fix.chain.is_blind:
            self.notes.append(
                "This fix moves vectors first. Its audit holds for candidates that the moved vectors fetched."
            )
        return rows, outcomes

    def finish(self, where: object) -> Summary:
        """It refuses a failed join, so keep no output before."""
        if self._met_ids:
            self._check_ids(self._met_ids[0].append(self._met_ids[1:]), where)
        return Summary.joined([*self._parts, Summary(notes=self.notes, losses=self._losses)])

    def _check_ids(self, ids: pd.Index, where: object) -> None:
        repeated = ids[ids.duplicated()]
        if len(repeated):
            self.notes.append(
                f"{len(repeated):,} rows of {where} repeat an id ({list_names(repeated[:3])}). "
                "Each was treated by itself."
            )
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
