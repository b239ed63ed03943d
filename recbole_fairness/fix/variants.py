"""A served chain, with the further fits that show how it treats users whom it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from recbole_fairness.audit.results import Fit
from recbole_fairness.data.groups import halves_of, users_of
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.fitting import Fitter, Purpose
from recbole_fairness.fix.recommender import Recommender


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
