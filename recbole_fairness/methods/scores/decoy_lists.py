"""The `decoy_lists` debiaser: each group's real top-k lists get the statistics of a random set of users of its size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import scipy
import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.item_groups import ItemGroups
from recbole_fairness.data.linear_algebra import covariance, main_factors
from recbole_fairness.data.scoring import NO_ITEM, top_k
from recbole_fairness.errors import UserError
from recbole_fairness.methods.base import Audience, Debiaser, Task
from recbole_fairness.methods.decoys import (
    DecoyGroupSettings,
    deal,
    group_weights,
    is_in,
    numbering,
    place_in,
    roll_of,
    shuffled_users,
    whole_segments,
)
from recbole_fairness.methods.scores.list_balance import (
    Bonuses,
    Candidates,
    Lists,
    Statistics,
    Subjects,
    fit_bonuses,
    fit_smooth_bonuses,
)

_LEVELS = 2
_LAST_DIGITS = 4 * torch.finfo(torch.float32).eps
_SMALLEST_BIN = 50


class DecoyListSettings(DecoyGroupSettings):
    decoy_candidates: int = Field(ge=2, le=10_000)
    """How many of each user's best unseen items are reordered. Lists that are longer are not protected past them."""
    decoy_patterns: int = Field(ge=0, le=256)
    """How many main patterns of the lists are matched in pairs, so that what comes together tells nothing either."""
    decoy_list_rounds: int = Field(ge=1, le=10_000)
    """Rounds of adjusting the groups' bonuses."""


@dataclass(frozen=True, kw_only=True)
class DecoyLists(Debiaser):
    acts_on: ClassVar[Literal["features", "vectors", "scores"]] = "scores"
    without_label: ClassVar[str] = "group guessed"

    lengths: Tensor
    """The lists' length, and the number of candidates."""
    group_of: Tensor
    """For each segment, and last for none, its group here or UNKNOWN."""
    patterns: Tensor
    """Items x patterns."""
    centre: Tensor
    guesser: Tensor
    """From a list's centred factors, and a 1, to the groups' logits."""
    sure: Tensor
    """For each group, the probability above which a guess of it counts as sure."""
    bins: Tensor
    """Groups x (unsure, sure): whose bonuses a user without a label gets."""
    entry: Tensor
    rank: Tensor
    coupling: Tensor
    """These three have a row for each group of the fit's users, and then one for each group of new users."""
    roll: Tensor

    @classmethod
    def candidates_wanted(cls, settings: DecoyListSettings) -> int:
        return settings.decoy_candidates

    @classmethod
    def check_place(cls, settings: DecoyListSettings, *, later: Sequence[str], list_length: int) -> None:
        if later:
            raise UserError("decoy_lists must come last in a chain, since a later stage would change the lists again.")
        if settings.decoy_candidates < 2 * list_length:
            raise UserError(
                f"Lists of {list_length} need --decoy_candidates of at least {2 * list_length} to choose from."
            )

    @classmethod
    def fit(cls, task: Task, settings: DecoyListSettings) -> Self:
        users = shuffled_users(task, task.users, settings.decoy_fit_users)
        group_of = numbering(whole_segments(task.segments, users))
        items, scores = task.best(users, settings.decoy_candidates)
        _refuse_equal_scores(items, scores, task.seen.n_items)
        candidates = Candidates.of(items, scores)
        k = min(task.list_length, items.shape[1])

        incoming = candidates.lists(k)
        patterns = _main_patterns(incoming, task.seen.n_items, settings.decoy_patterns)
        factors = incoming.factors(patterns)
        centre = factors.mean(dim=0)
        taste = factors - centre

        labels = group_of[task.segments.members[users]]
        guesser, sure, bins = _fit_guesser(taste, labels)
        groups = labels.where(labels != UNKNOWN, _binned(taste, guesser, sure, bins))
        sizes = groups.bincount()
        is_true_group = torch.arange(len(sizes), device=sizes.device) < len(sure)
        weights = group_weights(sizes * is_true_group, settings.decoy_balance)

        subjects = Subjects(candidates=candidates, groups=groups, patterns=patterns, taste=taste, k=k)
        bonuses = _toward_decoys(subjects, weights, task.item_groups, settings.decoy_list_rounds)
        for_new_users = fit_smooth_bonuses(candidates, groups, weights, len(patterns), k)
        task.facts.update(users=len(users), candidates=items.shape[1])
        return cls(
            lengths=users.new_tensor([k, items.shape[1]]),
            group_of=group_of,
            patterns=patterns,
            centre=centre,
            guesser=guesser,
            sure=sure,
            bins=bins,
            entry=torch.cat([bonuses.entry, for_new_users]),
            rank=torch.cat([bonuses.rank, torch.zeros_like(bonuses.rank)]),
            coupling=torch.cat([bonuses.coupling, torch.zeros_like(bonuses.coupling)]),
            roll=roll_of(task, users),
        )

    def was_fitted_on(self, users: Tensor) -> Tensor:
        return is_in(self.roll, users)

    def caveat(self, k: int) -> str:
        fitted, candidates = self.lengths.tolist()
        if k > candidates:
            return f" (fitted for lists of {fitted}; no protection past rank {candidates})"
        return "" if k == fitted else f" (fitted for lists of {fitted})"

    def rescore(self, items: Tensor, scores: Tensor, audience: Audience, n_items: int) -> Tensor:
        """The candidates swap scores, so they stay above all other items, and no score shows a bonus."""
        k, count = self.lengths.clamp(max=items.shape[1]).tolist()
        best = scores[:, :count]
        candidates = Candidates.of(items[:, :count], best)
        taste = candidates.lists(k).factors(self.patterns) - self.centre
        labels = self.group_of[audience.segments]
        groups = labels.where(labels != UNKNOWN, _binned(taste, self.guesser, self.sure, self.bins))
        is_new = place_in(self.roll, audience) == UNKNOWN
        bonus_rows = groups + is_new * (len(self.entry) // 2)
        subjects = Subjects(candidates=candidates, groups=bonus_rows, patterns=self.patterns, taste=taste, k=k)
        order = Bonuses(self.entry, self.rank, self.coupling).order(subjects, count)
        # A ramp in the last digits parts equal scores, whose order would otherwise be that of the items.
        digit = _LAST_DIGITS * best.nan_to_num(neginf=0).abs().amax(dim=1, keepdim=True).clamp(min=1e-20)
        return scores.scatter(1, order, best + digit * torch.arange(count, 0, -1, device=items.device))

    def __call__(self, values: Tensor, audience: Audience) -> Tensor:
        unseen = values if audience.seen is None else values.index_put(audience.seen, values.new_tensor(-torch.inf))
        items, scores = top_k(unseen, int(self.lengths[1]))
        scores, (rows, places) = self.rescore(items, scores, audience, values.shape[1]), (items != NO_ITEM).nonzero().T
        return values.index_put((rows, items[rows, places]), scores[rows, places])


def _toward_decoys(subjects: Subjects, weights: Tensor, item_groups: ItemGroups | None, rounds: int) -> Bonuses:
    """The decoys are drawn from a pool in which all groups have met, at a place that `weights` chooses."""
    groups, patterns = subjects.groups, subjects.patterns
    sizes = groups.bincount()
    incoming = Statistics.of(subjects.candidates.lists(subjects.k), groups, patterns)
    meeting = incoming.blend(sizes, weights)
    if item_groups is not None:
        meeting = meeting.with_shares_of(incoming, item_groups)

    n_items, n_patterns = patterns.shape
    no_bonus = patterns.new_zeros(len(sizes), n_items)
    start = Bonuses(no_bonus, no_bonus, patterns.new_zeros(len(sizes), n_patterns, n_patterns))
    met, pool = fit_bonuses(start, meeting, subjects, rounds // 2)
    of_decoys = Statistics.of(pool, deal(groups), patterns)
    return fit_bonuses(met, of_decoys, subjects, rounds)[0]


def _refuse_equal_scores(items: Tensor, scores: Tensor, n_items: int) -> None:
    items, scores = items[items != NO_ITEM], scores[items != NO_ITEM]
    if (scores.new_zeros(n_items).scatter_reduce(0, items, scores, "amax", include_self=False)[items] == scores).all():
        raise UserError(
            "decoy_lists cannot protect this model: it gives all users the same scores, so a bonus would move a whole "
            "group at once and mark it. Such lists differ only by the seen items that they leave out."
        )


def _main_patterns(lists: Lists, n_items: int, count: int) -> Tensor:
    """Items x patterns: the lists' main axes, scaled so that the factors are uncorrelated and of unit variance."""
    n_users, k = lists.items.shape
    parts = lists.filled.flatten().cpu().numpy(), lists.items.flatten().cpu().numpy(), range(0, n_users * k + 1, k)
    axes = main_factors(scipy.sparse.csr_matrix(parts, shape=(n_users, n_items)), count + 1)[2]
    patterns = torch.from_numpy(axes.T.copy()).to(lists.items.device)
    variances, turn = torch.linalg.eigh(covariance(lists.factors(patterns).double()))
    kept = variances[1:] > 1e-4 * variances[-1]  # the faintest is the lists' length, which is the same for all
    return patterns @ (turn[:, 1:][:, kept] / variances[1:][kept].sqrt()).float()


def _fit_guesser(taste: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Nearest group mean, as the factors are white. A bin with enough users gets bonuses and decoys of its own."""
    count = int(labels.max()) + 1
    means = torch.stack([taste[labels == group].mean(dim=0) for group in range(count)])
    guesser = torch.cat([means.T, -means.square().sum(dim=1)[None] / 2])
    chance, guess = torch.addmm(guesser[-1], taste, guesser[:-1]).softmax(dim=1).max(dim=1)
    sure = torch.stack([chance[guess == group].nanmedian().nan_to_num() for group in range(count)])
    numbers = torch.arange(count * _LEVELS, device=taste.device).view(count, _LEVELS)
    large = (
        _binned(taste[labels == UNKNOWN], guesser, sure, numbers).bincount(minlength=numbers.numel()) >= _SMALLEST_BIN
    )
    return guesser, sure, torch.where(large, count + large.cumsum(0) - 1, numbers.flatten() // _LEVELS).view_as(numbers)


def _binned(taste: Tensor, guesser: Tensor, sure: Tensor, bins: Tensor) -> Tensor:
    chance, guess = torch.addmm(guesser[-1], taste, guesser[:-1]).softmax(dim=1).max(dim=1)
    return bins[guess, (chance > sure[guess]).long()]
