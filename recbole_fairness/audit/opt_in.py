"""What an attacker learns when only some users hide something."""

from collections.abc import Mapping

import torch
from torch import Tensor

from recbole_fairness.audit.attacks import Auditor
from recbole_fairness.audit.audit import leaks_of
from recbole_fairness.audit.observations import Observations, ServedOutputs
from recbole_fairness.audit.results import Leaks, OptIn
from recbole_fairness.audit.settings import AttackSettings
from recbole_fairness.data.groups import UNKNOWN, Attribute
from recbole_fairness.data.hidden import BASE
from recbole_fairness.data.preferences import Choices


def audit_choices(
    choices: Choices,
    shown: ServedOutputs,
    attributes: Mapping[str, Attribute],
    halves: Tensor,
    settings: AttackSettings,
    seed: int,
) -> OptIn:
    """Can an attacker tell who hides, which attributes they hide, and the groups of those who do?

    A figure is None where there are not two large enough groups to tell apart.
    """
    chosen = choices.in_effect
    names = sorted(set(chosen))

    def attack(labels: Tensor, among: Tensor) -> Leaks:
        auditor = Auditor({"": labels.masked_fill(~among, UNKNOWN)}, halves, settings, seed)
        return leaks_of(auditor, Observations(served=shown), "")

    hiding = choices.hiding()
    return OptIn(
        users={"none" if name == BASE else name: chosen.count(name) for name in names},
        who_hides=attack(hiding.long(), torch.ones_like(hiding)),
        which_attributes=attack(torch.tensor([names.index(name) for name in chosen]), hiding),
        hidden_groups={
            name: attack(attribute.codes, choices.hiding(name))
            for name, attribute in attributes.items()
            if choices.hiding(name).any()
        },
    )
