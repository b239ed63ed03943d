"""audit_arrays, erase_vectors and constrain_scores."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import lenient
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax

from recbole_fairness import UserError, audit_arrays, constrain_scores, erase_vectors
from recbole_fairness.errors import Caution


@lenient
def test_an_inaccurate_cvxpy_solution_is_not_called_converged(monkeypatch):
    monkeypatch.setattr("cvxpy.Problem.status", property(lambda _: "optimal_inaccurate"))
    with pytest.warns(Caution, match="did not converge"):
        scores = np.random.default_rng(0).normal(size=(10, 4))
        constrain_scores(scores, np.arange(10) % 2, exposure_solver="cvxpy", as_published=True)


@pytest.mark.parametrize("temperature", [np.inf, np.nan, 0, -1])
def test_a_temperature_that_is_no_scale_is_refused(temperature):
    with pytest.raises(UserError, match="temperature"):
        constrain_scores(np.eye(8), np.arange(8) % 2, temperature=temperature)


KINDS = {
    "list": np.ndarray.tolist,
    "columns first": np.asfortranarray,
    "whole numbers": lambda x: x.astype(int),
    "table": pd.DataFrame,
    "sparse": sparse.csr_matrix,
    "sparse array": sparse.coo_array,
    "with gradient": lambda x: torch.tensor(x, requires_grad=True),
    "bfloat16": lambda x: torch.tensor(x).bfloat16(),
    "sparse tensor": lambda x: torch.tensor(x).to_sparse(),
}


@given(
    st.sampled_from(sorted(KINDS)),
    st.sampled_from([list, np.array, pd.Series, pd.Categorical, torch.tensor]),
    st.integers(0, 9),
)
def test_every_kind_of_array_gives_the_same_result(kind, labelled, seed):
    vectors, labels = np.random.default_rng(seed).integers(-9, 9, (40, 3)).astype(float), [0, 1] * 20
    given_as = KINDS[kind](vectors), labelled(labels)
    assert np.allclose(erase_vectors(*given_as)(given_as[0]), erase_vectors(vectors, labels)(vectors), atol=1e-5)
    found, expected = (audit_arrays(y, vectors=x, attackers=["lda"]) for x, y in (given_as, (vectors, labels)))
    assert found == expected


def test_many_small_groups_draw_only_our_own_warning():
    with warnings.catch_warnings(action="error"):
        found = audit_arrays(np.arange(80) % 20, vectors=np.eye(80), attackers=["linear", "kernel"], attack_folds=2)
    assert len(found["groups"]) == 20


@pytest.mark.parametrize("spell", [lambda x: f"{x}.0", np.float32, str])
@lenient
def test_an_eraser_reads_labels_alike_in_fitting_and_applying(spell):
    vectors, labels = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2
    spelt, expected = [*map(spell, labels)], erase_vectors(vectors, labels, method="transport")(vectors, labels)
    assert np.allclose(erase_vectors(vectors, spelt, method="transport")(vectors, spelt), expected)


@pytest.mark.parametrize("mask", [-1e9, np.finfo("float32").min, np.finfo("float64").min])
def test_a_stand_in_for_minus_infinity_masks_as_it_does(mask):
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    scores, seen = rng.normal(size=(100, 30)) + (labels[:, None] == np.arange(30) % 2), rng.random((100, 30)) < 0.1

    def chances(value):
        masked = np.where(seen, value, scores)
        return softmax(np.where(seen, -np.inf, constrain_scores(masked, labels)(masked, labels)), axis=1)

    assert np.allclose(chances(mask), chances(-np.inf), atol=1e-6)
