"""One use of a fix: from ids and labels to the chain's rows, with an account of who got which protection."""

from collections import Counter
from dataclasses import dataclass, field, replace
from numbers import Integral

import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.core.groups import UNKNOWN
from recbole_fairness.core.scoring import NO_ITEM, best_first
from recbole_fairness.data.by_id import Gap, Pairs, Ranked, Vectors
from recbole_fairness.data.user_labels import UserTable
from recbole_fairness.debias.base import Target
from recbole_fairness.debias.rows import NEW_USER, Rows
from recbole_fairness.debias.treatment import Outcome, Outcomes
from recbole_fairness.fixes.fitted import FittedFix
from recbole_fairness.report.account import account_of, losses_in
from recbole_fairness.report.cautions import about_moving_by_label
from recbole_fairness.report.lists import list_table
from recbole_fairness.support.errors import UserError, caution, list_names


@dataclass(kw_only=True)
class Application:
    """Give it vectors, perhaps in several parts, or candidates. Then call `finish`."""

    fix: FittedFix
    users: UserTable
    has_ids: bool = True
    """Rows without ids cannot be told to be the fit's users, so they count as new."""
    notes: list[str] = field(default_factory=list)
    _tally: Counter[Outcome] = field(default_factory=Counter)
    _met_ids: list[pd.Index] = field(default_factory=list)
    _known_but_unlisted: int = 0

    def __post_init__(self) -> None:
        columns = []
        for name, labelling in self.fix.facts.labellings.items():
            codes, strangers = labelling.apply(self.users.values[name])
            columns.append(codes)
            if strangers:
                self.notes.append(
                    f"The fix was not fitted for these groups of {name}, whose users count as without a label: "
                    f"{list_names(sorted(strangers))}."
                )
        listed = self.fix.chain.segments_of(torch.stack(columns, dim=1))
        self._segments = torch.cat([listed, listed.new_tensor([UNKNOWN])])  # the last is for users who are not listed

    def vectors(self, vectors: Vectors) -> Tensor:
        self.fix.check_takes_vectors(vectors)
        rows = self._rows(vectors.ids)
        rows = replace(rows, stale=self.fix.known_users.have_changed(vectors, rows.users))
        self._tally += self.fix.chain.outcomes(rows, Target.VECTORS).counts()
        return self.fix.chain.move(vectors.values, rows)

    def scores(self, ranked: Ranked) -> Tensor:
        """New scores in the places of the old."""
        self._check_history(given=False)
        rows, _ = self._meet_candidates(ranked, k=0)
        return self.fix.rescore(self.fix.item_numbers(ranked), ranked.scores, rows)

    def lists(self, ranked: Ranked, seen: Pairs | None, k: int) -> pd.DataFrame:
        if not (isinstance(k, Integral) and k >= 1):
            raise UserError(f"k must be a whole number of at least 1, not {k}.")
        fix = self.fix
        if seen is None and fix.facts.used_seen and not fix.chain.acting_on(Target.VECTORS):
            self.notes.append("The fit left out seen items. Give them here too, unless the candidates hold none.")
        unseen = ranked.without(seen) if seen else ranked
        self._check_history(given=seen is not None)
        rows, outcomes = self._meet_candidates(unseen, k)
        if seen:
            history = replace(seen.among(ranked.ids, fix.item_ids), n_items=fix.n_items)
            rows = replace(rows, seen=history, seen_rows=torch.arange(len(rows)))
        if fix.reads_seen_scores:
            served = replace(ranked, scores=fix.rescore_among_all(fix.item_numbers(ranked), ranked.scores, rows))
            served = served.without(seen) if seen else served
        else:
            served = replace(unseen, scores=fix.rescore(fix.item_numbers(unseen), unseen.scores, rows))
        items, scores = best_first(served.items, served.scores)
        user_ids, item_ids = ranked.ids.to_numpy(), ranked.item_ids.to_numpy()
        return list_table(user_ids, item_ids, items[:, :k], scores[:, :k], outcomes.sentences())

    def _check_history(self, given: bool) -> None:
        if not given and any(stage.reads_history for stage in self.fix.chain.stages.values()):
            self.notes.append(
                "The fit and its audit read the users' histories. Without their seen items, the lists hide less."
            )

    def _rows(self, ids: pd.Index) -> Rows:
        listed_at = torch.from_numpy(self.users.values.index.get_indexer(ids))
        users = self.fix.known_users.numbers(ids) if self.has_ids else torch.full((len(ids),), NEW_USER)
        self._met_ids.append(ids)
        self._known_but_unlisted += int(((listed_at < 0) & (users != NEW_USER)).sum())
        return Rows(segments=self._segments[listed_at], users=users)

    def _meet_candidates(self, ranked: Ranked, k: int) -> tuple[Rows, Outcomes]:
        fix = self.fix
        fix.check_takes_candidates()
        rows = self._rows(ranked.ids)
        if not fix.facts.width:  # else it knows its users by their vectors
            rows = replace(rows, stale=fix.known_users.have_changed(ranked, rows.users))
        outcomes = fix.chain.outcomes(rows, Target.SCORES, k)
        self._tally += outcomes.counts()

        unmet_items = Gap.of(ranked.item_ids, fix.item_ids, "items", "the candidates", "the fit")
        self.notes += unmet_items.checked("The fix does not even those out; fit again once they are many.")
        count = int((ranked.items != NO_ITEM).sum(dim=1).median())
        if count < fix.facts.candidates:
            self.notes.append(f"Users have {count} candidates. The fit and its audit were for {fix.facts.candidates}.")
        if fix.chain.acting_on(Target.VECTORS):
            self.notes.append(
                "This fix moves vectors first. Its audit holds for candidates that the moved vectors fetched."
            )
        return rows, outcomes

    def finish(self, target: Target, where: object) -> list[str]:
        """Warn of what went amiss, and return the account. It refuses a failed join, so keep no output before."""
        chain = self.fix.chain
        self._check_ids(where)
        if chain.hides:
            self.notes += losses_in(self._tally)
        if not self.fix.facts.tried_with_known_items:
            self.notes += about_moving_by_label(chain.moving_by_label)
        later = chain.acting_on(Target.SCORES)
        if target is Target.VECTORS and later:
            self.notes.append(
                f"{', '.join(later)} is not in the vectors. Fetch candidates with them, and apply the fix to those."
            )
        of_audit = self.fix.facts.rises.get("vectors" if target is Target.VECTORS else "lists", [])
        for note in self.notes + of_audit:
            caution(note)
        return account_of(self._tally)

    def _check_ids(self, where: object) -> None:
        ids = self._met_ids[0].append(self._met_ids[1:])
        repeated = ids[ids.duplicated()]
        if len(repeated):
            self.notes.append(
                f"{len(repeated):,} rows of {where} repeat an id ({list_names(repeated[:3])}). "
                "Each was treated by itself."
            )
        if self.users.values.empty:
            return
        unlisted = Gap.of(ids.unique(), self.users.values.index, "users", where, self.users.where)
        # New users are rightly missing. Users of the fit, or of another spelling, show that the join has failed.
        has_failed = 2 * max(len(unlisted.respelt), self._known_but_unlisted) > len(unlisted.missing)
        result = "They count as without a label."
        self.notes += unlisted.checked(result) if has_failed else unlisted.notes(result)
