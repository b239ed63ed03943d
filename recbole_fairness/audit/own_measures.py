"""Taking the user's own measures."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
from torch import Tensor

from recbole_fairness.audit.observations import ServedOutputs
from recbole_fairness.audit.own import OWN_MEASURES, Sight
from recbole_fairness.data.population import Population
from recbole_fairness.errors import UserError
from recbole_fairness.process import own_randomness


def own_figures(
    names: Sequence[str], population: Population, shown: ServedOutputs, attribute: str
) -> dict[str, float | None]:
    figures: dict[str, float | None] = {}
    for name in names:
        with own_randomness():
            value = OWN_MEASURES[name](_sight(population, shown, attribute))
        if not isinstance(value, Real | None):
            raise UserError(f"The measure '{name}' must return one number or None, not a {type(value).__name__}.")
        figures[name] = float(value) if value is not None and math.isfinite(value) else None
    return figures


def _sight(population: Population, shown: ServedOutputs, attribute: str) -> Sight:
    """Of copies, so that a measure cannot change what is audited."""

    def copied(values: Tensor | None) -> np.ndarray | None:
        return None if values is None else values.cpu().numpy().copy()

    return Sight(
        lists=copied(shown.lists),
        vectors=copied(shown.vectors),
        groups=population.attributes[attribute].codes.cpu().numpy().copy(),
        group_names=population.attributes[attribute].groups,
        seen=population.seen.matrix().copy(),
        test=population.test.matrix().copy() if len(population.test) else None,
    )
