"""The table `per_user.csv`, from which methods are compared user by user."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from recbole_fairness.audit.leakage import unpack
from recbole_fairness.audit.results import VariantFigures
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.fix.evaluation import Evaluation


def per_user_table(evaluation: Evaluation, figures: Mapping[Hidden, VariantFigures]) -> pd.DataFrame:
    """One row for each user and variant."""
    population = evaluation.base.population
    groups = {
        f"group_{name}": np.array([*attribute.groups, ""], dtype=object)[attribute.codes.numpy()]
        for name, attribute in population.attributes.items()
    }
    tables = []
    for hidden, output in evaluation.outputs.items():
        table = pd.DataFrame({"user_id": population.user_ids, "variant": str(hidden), **output.quality, **groups})
        tables.append(table.assign(**_hits(evaluation, figures[hidden])))
    return pd.concat(tables, ignore_index=True)


def _hits(evaluation: Evaluation, figures: VariantFigures) -> dict[str, pd.Series]:
    """Whether the strongest attacker was right. Users who were not attacked are left empty."""
    everyone = range(evaluation.base.population.n_users)
    columns = {}
    for name, leaks in figures.attributes.items():
        attacked = np.flatnonzero(evaluation.auditor.labels[name] != UNKNOWN)
        for kind, leak in leaks.by_kind().items():
            columns[f"guessed_{name}_from_{kind}"] = pd.Series(unpack(leak.hits), attacked, "Int8").reindex(everyone)
    return columns
