import warnings

import cvxpy
import numpy as np
import pytest
import torch
from helpers import lenient, stream_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import rel_entr, softmax

from recbole_fairness import Fix, UserError
from recbole_fairness.data.groups import Segments
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.temperature import fit_temperature
from recbole_fairness.methods.base import Audience
from recbole_fairness.methods.exposure import ExposureProblem, ExposureSettings
from recbole_fairness.methods.pco import GroupProgram, GroupStudent, PcoSettings, progressive_optimisation
from recbole_fairness.methods.proxy_exposure import ProxyExposureSettings, ProxyProgram
from recbole_fairness.methods.solver import solve_program
from recbole_fairness.methods.training import Callbacks
from recbole_fairness.run.plan import make_plan

UNSHRUNK = {"exposure_shrinkage": 0, "exposure_item_shrinkage": 0}
EXACT = ExposureSettings.defaults(exposure_precision=1e-10, exposure_max_rounds=3000, **UNSHRUNK)


def problem(seed, groups, n_users=30, n_items=8):
    rng = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(3 * groups) % groups, rng.integers(groups, size=n_users - 3 * groups)])
    mask = rng.random((n_users, n_items)) < 0.15
    mask[:groups] = False
    return rng.normal(size=(n_users, n_items)) + 0.7 * rng.normal(size=(groups, n_items))[labels], mask, labels


def solve(scores, mask, labels, share, settings=EXACT, chunk_cells=10**6):
    segments = Segments.of([torch.tensor(labels)])
    program = ExposureProblem(stream_of(scores, mask, chunk_cells), torch.arange(len(labels)), segments, 1.0)
    solution = program.solve(program.tolerance(ExposureSettings.defaults(exposure_tolerance=share)), settings)
    offsets = np.where(labels[:, None] >= 0, solution.offsets.numpy()[labels], 0)
    return softmax(np.where(mask, -np.inf, scores + offsets), axis=1), solution


def gaps(y, labels):
    return np.ptp([y[labels == g].mean(axis=0) for g in np.unique(labels[labels >= 0])], axis=0)


@given(st.integers(0, 9999), st.integers(2, 5), st.sampled_from([0, 0.25, 0.5, 0.9]))
def test_dual_solver_reaches_cvxpys_optimum(seed, groups, share):
    scores, mask, labels = problem(seed, groups)
    p = softmax(np.where(mask, -np.inf, scores), axis=1)
    y, solution = solve(scores, mask, labels, share)
    reference = solve_program(p, labels, share * gaps(p, labels))[0].clip(min=0) * ~mask
    assert solution.converged
    assert rel_entr(y, p).sum(axis=1).mean() == pytest.approx(rel_entr(reference, p).sum(axis=1).mean(), abs=1e-6)
    assert (gaps(y, labels) <= share * gaps(p, labels) + 1e-8).all()
    assert np.allclose(y.sum(axis=1), 1)
    assert not y[mask].any()


def test_cvxpys_multipliers_give_the_same_offsets():
    arguments = (*problem(3, 3), 0.5)
    assert np.allclose(
        solve(*arguments)[0], solve(*arguments, EXACT.model_copy(update={"exposure_solver": "cvxpy"}))[0], atol=1e-4
    )


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("solver", ["dual", "cvxpy"])
def test_the_program_with_leans_reaches_the_optimum_of_its_definition(solver, share):
    scores, mask, labels = problem(0, 2)
    proxy_scores = labels - labels.mean() + np.random.default_rng(0).normal(size=len(labels))
    proxy_scores = proxy_scores - proxy_scores.mean()
    p = softmax(np.where(mask, -np.inf, scores), axis=1)
    best = cvxpy.Variable(p.shape, nonneg=True)
    rules = [best.sum(axis=1) == 1, best[mask] == 0, cvxpy.abs(proxy_scores @ best) <= share * np.abs(proxy_scores @ p)]
    cvxpy.Problem(cvxpy.Minimize(cvxpy.sum(cvxpy.rel_entr(best[~mask], p[~mask]))), rules).solve()

    exact = {"exposure_precision": 1e-9, "exposure_max_rounds": 3000}
    settings = ProxyExposureSettings.defaults(exposure_solver=solver, exposure_tolerance=share, **exact)
    stream, users = stream_of(scores, mask), torch.arange(len(labels))
    program = ProxyProgram(
        stream=stream, users=users, proxy_scores=torch.tensor(proxy_scores)[:, None], temperature=1.0, settings=settings
    )
    bonuses = program.bonuses(program.solve_for(stream, program.tolerance()).offsets, users).numpy()
    assert np.allclose(softmax(np.where(mask, -np.inf, scores + bonuses), axis=1), best.value, atol=1e-3)


def test_a_case_worked_out_on_paper():
    # Two users who must get the same y: the nearest one in KL is their normalised geometric mean.
    y, _ = solve(np.log([[0.8, 0.2], [0.5, 0.5]]), np.zeros((2, 2), bool), np.array([0, 1]), 0)
    assert np.allclose(y, [[2 / 3, 1 / 3]] * 2)


@given(st.integers(0, 9999), st.integers(2, 5), st.booleans())
@lenient
def test_scores_that_meet_the_tolerance_keep_their_order_and_as_published_their_values(seed, groups, as_published):
    scores, mask, labels = problem(seed, groups, n_users=200)
    labels[: 4 * groups] = np.arange(4 * groups) % groups
    scores[mask] = -np.inf
    with warnings.catch_warnings(action="ignore"):  # few of these draws show a clear difference
        fix = Fix("exposure", exposure_tolerance=1, as_published=as_published).fit(scores, labels, audit=False)
        served = fix.transform(scores, labels)
    assert np.array_equal(served.argsort(axis=1, kind="stable"), scores.argsort(axis=1, kind="stable"))
    assert np.allclose(served, scores, atol=1e-6) == as_published


@pytest.mark.parametrize(("seed", "chunk_cells"), [(0, 1), (1, 37), (2, 100)])
def test_the_chunk_size_changes_nothing(seed, chunk_cells):
    arguments = (*problem(seed, 3), 0.3, ExposureSettings.defaults())
    assert np.allclose(solve(*arguments, chunk_cells)[0], solve(*arguments)[0], atol=1e-5)


@pytest.mark.parametrize("share", [0, 0.5])
def test_an_item_that_a_whole_group_has_seen(share):
    scores, mask, labels = problem(0, 3)
    mask[labels == 1, 2] = True
    p = softmax(np.where(mask, -np.inf, scores), axis=1)
    y, solution = solve(scores, mask, labels, share)
    assert solution.converged
    assert (gaps(y, labels) <= share * gaps(p, labels) + 1e-8).all()


def test_a_group_of_one_unknown_labels_and_a_user_who_has_seen_everything():
    scores, mask, labels = problem(1, 2)
    labels[-1], labels[-2], mask[-1] = 2, -1, False
    y, solution = solve(scores, mask, labels, 0)
    assert gaps(y, labels).max() < 1e-8
    assert np.allclose(y[-2], softmax(np.where(mask[-2], -np.inf, scores[-2])))
    mask[5] = True
    with np.errstate(invalid="ignore"):
        solution = solve(scores, mask, labels, 0)[1]
    assert solution.converged
    assert solution.offsets.isfinite().all()


def test_impossible_constraints_are_reported_and_stay_finite():
    solution = solve(np.zeros((2, 2)), np.eye(2, dtype=bool), np.array([0, 1]), 0)[1]
    assert not solution.converged
    assert solution.violation == pytest.approx(1)
    assert solution.offsets.isfinite().all()


def test_cvxpy_refuses_a_large_problem():
    with pytest.raises(UserError, match="exposure_solver=dual"):
        solve_program(np.ones((500, 100)), np.arange(500) % 2, np.zeros(100))


@pytest.mark.parametrize("scale", [0.01, 1, 50])
def test_the_temperature_is_recovered_on_any_scale(scale):
    torch.manual_seed(0)
    logits = 1.5 * torch.randn(900, 60)
    valid = Interactions.of(torch.arange(900), torch.multinomial(logits.softmax(1), 1)[:, 0], 900, 60)
    assert fit_temperature(stream_of(logits * scale + 7), valid) == pytest.approx(scale, rel=0.1)


@pytest.mark.parametrize("told", [True, False])
def test_the_network_starts_as_the_base_and_learns_the_solution(told):
    torch.manual_seed(0)
    scores, _, labels = problem(0, 2, n_users=400, n_items=12)
    scores, users, segments = torch.tensor(scores).float(), torch.arange(400), Segments.of([torch.tensor(labels)])
    settings = PcoSettings.defaults(pco_uses_attribute=told, pco_epochs=80, pco_learning_rate=0.02, **UNSHRUNK)
    program = GroupProgram(ExposureProblem(stream_of(scores), users, segments, 1.0), settings)
    student = GroupStudent(program, settings)
    assert torch.equal(student.network()(scores, Audience(segments.members)), scores)
    progressive_optimisation(program, student, settings, Callbacks(0, "rate"), rounds=settings.rounds)
    network = student.network()
    after = network(scores, Audience(segments.members if told else torch.full((400,), -1)))
    assert network.label_use.is_read == told
    assert gaps(after.detach().softmax(1).numpy(), labels).sum() < 0.2 * gaps(scores.softmax(1).numpy(), labels).sum()


def test_the_papers_tolerance_is_half_of_the_largest_gap_for_all_items():
    scores, _, labels = problem(0, 2, n_users=400, n_items=12)
    own = ExposureProblem(stream_of(scores), torch.arange(400), Segments.of([torch.tensor(labels)]), 1.0)
    settings = make_plan({"debias": "exposure", "config_files": "paper/exposure.yaml"}).options.chain["exposure"]
    largest = gaps(torch.tensor(scores).softmax(1).numpy(), labels).max()
    assert own.tolerance(settings).tolist() == pytest.approx([largest / 2] * 12)
