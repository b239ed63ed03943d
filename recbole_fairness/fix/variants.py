"""A served chain, with the further fits that show how it treats users whom it has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from recbole_fairness.audit.results import Fit
from recbole_fairness.data.groups import halves_of, users_of
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.source import Origin, Source
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.fitting import Fitter, Purpose
from recbole_fairness.fix.options import Options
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

    @property
    def judged(self) -> tuple[Recommender, ...]:
        """What to measure on each half of the users."""
        return self.held_out or (self.served, self.served)

    @property
    def has_new_users(self) -> bool:
        """Whether the half fits stand for users who arrive later. Parameters for each user have seen them all."""
        return bool(self.held_out) and self.served.chain.serves_new_users


def variants_of(options: Options) -> list[Hidden]:
    """Those besides the base: each attribute alone and, if there are several, all together."""
    attributes = options.attribute if options.chain else []
    alone = [Hidden.of([name]) for name in attributes]
    return [*alone, Hidden.of(attributes)] if len(attributes) > 1 else alone


def fit_variant(
    fitter: Fitter,
    source: Source,
    hidden: Hidden,
    audited: Source | None = None,
    *,
    before_halves: Callable[[Recommender], None] = lambda served: None,
) -> Variant:
    """Fit the served chain on `source`, and the others on the sample of it that is `audited`, if there is one.

    `before_halves` gets what is served, if fits on the halves are still to come.
    """
    audited = audited or source
    chain, served_fits = fitter.fit_chain(source, hidden)
    fits = list(served_fits)
    served = Recommender(audited, chain)
    held_out: tuple[Recommender, ...] = ()
    if _needs_half_fits(audited, chain):
        before_halves(served)
        held_out, half_fits = _fit_on_halves(fitter, audited, chain, served_fits)
        fits += half_fits
    earlier = None
    if source.backbone.earlier:
        before, earlier_fits = fitter.fit_chain(
            source.at_validation(), hidden, purpose=Purpose.BEFORE_LAST_ITEM, served=served_fits
        )
        earlier = Recommender(source, before, knows_users=not before.serves_new_users)
        fits += earlier_fits
    return Variant(served=served, held_out=held_out, earlier=earlier, fits=tuple(fits))


def _needs_half_fits(audited: Source, served: Chain) -> bool:
    shares_nothing = all(stage.per_user for stage in served.stages.values())
    # Only a run measures anything but new users on the halves.
    has_no_use = audited.origin is Origin.FILES and not served.serves_new_users
    return not (shares_nothing or has_no_use)


def _fit_on_halves(
    fitter: Fitter, audited: Source, served: Chain, served_fits: Sequence[Fit]
) -> tuple[tuple[Recommender, ...], list[Fit]]:
    # Stages for each user that stand ahead of the first shared one are the same for every half.
    common = dict(takewhile(lambda entry: entry[1].per_user, served.stages.items()))
    source = replace(audited, numbers=None)
    halves = halves_of(source.attributes, fitter.options.seed, fitter.options.only_audited)
    first, second = users_of(halves.to(source.device))
    start = replace(served, stages=common)
    recommenders, fits = [], []
    for purpose, users in ((Purpose.WITHOUT_FIRST_HALF, second), (Purpose.WITHOUT_SECOND_HALF, first)):
        chain, own_fits = fitter.fit_chain(
            source, served.hidden, purpose=purpose, users=users, start=start, served=served_fits
        )
        recommenders.append(Recommender(source, chain))
        fits += own_fits
    return tuple(recommenders), fits
