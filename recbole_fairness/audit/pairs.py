"""An attack on what is served, always beside the same attack on the base."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from torch import Tensor

from recbole_fairness.audit.leakage import AttackResult, strongest_of, unpack
from recbole_fairness.audit.pool import Attack, Measured
from recbole_fairness.audit.results import Leak, Reading
from recbole_fairness.audit.statistics import Difference, standard_error
from recbole_fairness.data.groups import UNKNOWN

_ERRORS_OF_HITS = 4

Attacks = Mapping[str, Attack[AttackResult]]
"""The ways in which an attacker may use what it has, of which the best counts. Empty, if it has nothing."""


def results_of(attacks: Attacks, measured: Measured) -> dict[str, AttackResult]:
    return {key: measured[attack] for key, attack in attacks.items()}


@dataclass(frozen=True, kw_only=True)
class Pair:
    labels: Tensor
    on_served: Attacks
    on_base: Attacks = field(default_factory=dict)

    def outcome(self, measured: Measured) -> "PairOutcome":
        served = strongest_of(results_of(self.on_served, measured))
        base = strongest_of(results_of(self.on_base, measured)) if self.on_base else None
        return PairOutcome(labels=self.labels, served=served, base=base)


@dataclass(frozen=True, kw_only=True)
class PairOutcome:
    labels: Tensor
    served: Leak
    base: Leak | None

    @property
    def truth(self) -> np.ndarray:
        """The attacked users' groups, numbered as the attackers' guesses are."""
        return np.unique(self.labels[self.labels != UNKNOWN].numpy(), return_inverse=True)[1]

    @cached_property
    def difference(self) -> Difference | None:
        """Served less base, paired over the users."""
        if self.base is None:
            return None
        return Difference.of(unpack(self.served.hits) - unpack(self.base.hits), self.truth)

    def is_worse(self, attacks: int) -> bool | None:
        """`attacks` is how many are tested together. None, without a base."""
        if self.difference is None:
            return None
        return (self.difference.is_rise(attacks) or self._finds_more_for_sure) and not self.served.at_chance

    @property
    def _finds_more_for_sure(self) -> bool:
        """In hits at 1% false alarms. Few users set that threshold, so the rate must have doubled too."""
        assert self.base is not None
        rates = np.array([self.served.tpr_at_1pct or 0, self.base.tpr_at_1pct or 0])
        error = 2 * standard_error(rates, np.full(2, np.bincount(self.truth).min()))
        return bool(rates[0] > 2 * rates[1] and rates[0] - rates[1] > _ERRORS_OF_HITS * error)

    def reading(self, attacks: int) -> Reading:
        return Reading(
            bacc=self.served.bacc,
            base_bacc=self.base.bacc if self.base else None,
            floor=self.served.floor,
            at_chance=self.served.at_chance,
            worse_than_base=self.is_worse(attacks),
            ci=self.served.ci,
            base_floor=self.base.floor if self.base else None,
            has_fallen=self.difference.is_fall if self.difference else None,
        )
