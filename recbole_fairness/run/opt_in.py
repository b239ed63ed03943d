"""What an attacker learns when only some users hide something."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from recbole_fairness.audit.auditor import Auditor
from recbole_fairness.audit.leaks import order_leaks
from recbole_fairness.audit.observations import Observations, Shown
from recbole_fairness.audit.results import Leaks, OptIn
from recbole_fairness.data.groups import UNKNOWN, halves_of
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.run.served import Choices, Served


def audit_choices(served: Served, choices: Choices) -> OptIn:
    """Can an attacker tell who hides, which attributes they hide, and the hidden groups themselves?

    A figure is None where there are not two large enough groups to tell apart.
    """
    corpus, seed = served.corpus, served.options.seed
    chosen = [name if on else BASE for name, on in zip(choices.variants, choices.strengths > 0, strict=True)]
    names = sorted(set(chosen))
    which, halves = torch.tensor([names.index(name) for name in chosen]), halves_of(corpus.attributes, seed)
    observations = Observations(served=_shown(served, choices))

    def attack(labels: Tensor, among: Callable[[Hidden], object] = bool) -> Leaks:
        labels = labels.masked_fill(torch.tensor([not among(name) for name in names])[which], UNKNOWN)
        return order_leaks(Auditor({"": labels}, halves, served.options, seed), observations)[""]()

    return OptIn(
        users={"none" if name == BASE else name: chosen.count(name) for name in names},
        who_hides=attack(torch.tensor([int(name != BASE) for name in chosen])),
        which_attributes=attack(which, lambda name: name.attributes),
        hidden_groups={
            key: attack(attribute.codes, partial(_hides, key))
            for key, attribute in corpus.attributes.items()
            if any(_hides(key, name) for name in names)
        },
    )


def _hides(attribute: str, hidden: Hidden) -> bool:
    return attribute in hidden.attributes


def _shown(served: Served, choices: Choices) -> Shown:
    k, known = min(served.options.list_length, len(served.corpus.item_ids)), served.base.backbone.vectors
    lists, vectors = torch.empty(len(choices.variants), k, dtype=torch.long), None if known is None else known.clone()
    for name in set(choices.variants):
        users, recommender = torch.from_numpy(choices.variants == name).nonzero()[:, 0], served.recommenders[name]
        lists[users] = recommender.lists(users, k, choices.strengths)[0]
        if vectors is not None:
            vectors[users] = recommender.vectors(users, choices.strengths)
    return Shown(vectors, lists)
