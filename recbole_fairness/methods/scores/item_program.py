"""The program of `item_exposure`, stated in cvxpy. It is the reference for small cases."""

import numpy as np

from recbole_fairness.errors import UserError
from recbole_fairness.methods.scores.program import check_program_size


def best_mean_score(scores: np.ndarray, parts: np.ndarray, targets: np.ndarray, k: int) -> float:
    """The most rank-weighted score that a user can get on average, if lists may be mixed in any proportion.

    `parts` is items x groups, and each of its rows sums to 1. Real lists cannot do better.
    """
    check_program_size(len(scores), scores.shape[1] * k)
    import cvxpy as cp  # slow to import

    weights, at_rank = 1 / np.log2(np.arange(2, k + 2)), [cp.Variable(scores.shape, nonneg=True) for _ in range(k)]
    exposure = sum(weight * chosen for weight, chosen in zip(weights, at_rank, strict=True)) / len(scores)
    lists = [cp.sum(chosen, axis=1) == 1 for chosen in at_rank] + [sum(at_rank) <= 1]
    shares = cp.sum(exposure, axis=0) @ parts / weights.sum()
    problem = cp.Problem(cp.Maximize(cp.sum(cp.multiply(scores, exposure))), [*lists, shares >= targets - 1e-9])
    problem.solve()
    if problem.status != cp.OPTIMAL:
        raise UserError(f"cvxpy found the targets {problem.status}.")
    return float(np.asarray(problem.value))
