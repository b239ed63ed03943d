"""The convex programs of `exposure` and `item_exposure` in cvxpy, as the reference for the dual solvers."""

import numpy as np

from recbole_fairness.errors import UserError, caution, own_filters

MAX_VARIABLES = 20_000


def check_program_size(n_users: int, n_items: int) -> None:
    if n_users * n_items > MAX_VARIABLES:
        raise UserError(
            f"cvxpy has a variable for each user and item: {n_users:,} x {n_items:,} is past its limit of "
            f"{MAX_VARIABLES:,}. Use --exposure_solver=dual, which finds the same optimum."
        )


def solve_program(p: np.ndarray, groups: np.ndarray, tolerance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve the exposure program of Zhang et al. exactly, with cvxpy. It warns if the solution is inaccurate.

    Args:
        p: Users x items: each user's probabilities.
        groups: Each user's group, numbered from 0.
        tolerance: For each item, how far the groups' mean probabilities may differ.

    Returns:
        The nearest probabilities within the tolerance, and the groups x items offsets that give them from ln p.

    Raises:
        UserError: If there are more than 20,000 users times items, or cvxpy fails.
    """
    y, offsets, accurate = attempt_program(p, groups, tolerance)
    if not accurate:
        caution("cvxpy did not converge to its full accuracy.")
    return y, offsets


def attempt_program(p: np.ndarray, groups: np.ndarray, tolerance: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Equation 6 of Zhang et al.: minimise mean_i KL(y_i || p_i), subject to |m_sj - m_s'j| <= C_j.

    That is for all groups s, s' and items j.
    m_sj is the mean of y_ij over the users of group s, and C is `tolerance`. Where p_ij is 0 (a
    seen item), so is y_ij. Returns y, the groups x items offsets that turn ln p into ln y, and
    whether the solver reached its full accuracy.
    """
    members = np.eye(groups.max() + 1)[groups].T
    sizes = members.sum(axis=1, keepdims=True)
    first, second = np.triu_indices(len(sizes), 1)
    pairs = np.eye(len(sizes))[first] - np.eye(len(sizes))[second]
    y, multipliers, accurate = attempt_contrasts(p, pairs @ (members / sizes), np.tile(tolerance, (len(pairs), 1)))
    return y, pairs.T @ multipliers / sizes, accurate


def attempt_contrasts(
    p: np.ndarray, contrasts: np.ndarray, tolerance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The same, subject to |contrasts @ y| <= tolerance. `contrasts` has a column for each user.

    In place of the offsets, it returns the multipliers m, for which ln y is ln p + contrasts.T @ m and a constant.
    """
    check_program_size(*p.shape)
    import cvxpy as cp  # slow to import, and most runs never need it

    allowed = p > 0
    y = cp.Variable(p.shape, nonneg=True)
    above, below = contrasts @ y <= tolerance, -contrasts @ y <= tolerance
    simplex = [cp.sum(y, axis=1) == 1, *([] if allowed.all() else [y[~allowed] == 0])]
    problem = cp.Problem(cp.Minimize(cp.sum(cp.rel_entr(y[allowed], p[allowed]))), [above, below, *simplex])
    try:
        with own_filters(action="ignore", category=UserWarning):
            problem.solve(solver=cp.CLARABEL)
    except cp.SolverError as error:
        raise UserError("cvxpy failed on this problem. Use --exposure_solver=dual.") from error
    if y.value is None:
        raise UserError(f"cvxpy found the exposure constraints {problem.status}. Raise --exposure_tolerance.")
    return np.asarray(y.value), below.dual_value - above.dual_value, problem.status == cp.OPTIMAL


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
