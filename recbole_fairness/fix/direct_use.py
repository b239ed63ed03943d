"""How much of a list changes when only the user's attribute does."""

from dataclasses import replace

import torch
from torch import Tensor

from recbole_fairness.audit.ranking import CUTOFF
from recbole_fairness.audit.results import DirectUse
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.population import sample_rows
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.fix.recommender import Recommender

_MOST_USERS = 500


def direct_use(served: Recommender, name: str, seed: int) -> DirectUse | None:
    """Each of a sample of users is given the attribute of someone in another group. None, if the model ignores it."""
    population = served.population
    if name not in population.inputs_by_attribute:
        return None
    users = torch.from_numpy(sample_rows(population.n_users, _MOST_USERS, seed)).to(population.device)
    changed = _with_attribute_of(served, name, _lenders(population.attributes[name].codes, seed))
    # The kept scores may be from another machine, whose rounding would show as a change where there is none.
    as_it_is = _with_attribute_of(served, name, population.users.cpu()) if served.masked else served
    before, _ = as_it_is.lists(users, CUTOFF)
    after, _ = changed.lists(users, CUTOFF)
    has_stayed = (before[:, :, None] == after[:, None]).any(dim=2)
    is_filled = before != NO_ITEM
    return DirectUse(changed_share=float((~has_stayed)[is_filled].float().mean()), users=len(users))


def _lenders(codes: Tensor, seed: int) -> Tensor:
    """For each user, a random one whose group is known, and is not theirs."""
    generator = torch.Generator().manual_seed(seed)
    lenders = torch.empty_like(codes)
    for group in codes.unique():
        members = codes == group
        others = (~members & (codes != UNKNOWN)).nonzero()[:, 0]
        lenders[members] = others[torch.randint(len(others), (int(members.sum()),), generator=generator)]
    return lenders


def _with_attribute_of(served: Recommender, name: str, lenders: Tensor) -> Recommender:
    """For the model, and for any debiaser that reads labels."""
    population = served.population
    assert served.model.inputs is not None
    feature = population.inputs_by_attribute[name]
    alike = [other for other, read in population.inputs_by_attribute.items() if read == feature]
    lent = {other: population.attributes[other].of(lenders) for other in alike}
    relabelled = served.with_population(attributes={**population.attributes, **lent}, sharing=served.sharing)
    return replace(relabelled, model=served.model.inputs.borrowed(feature, lenders.to(population.device)))
