"""Arrays of every kind, in `audit_arrays` and `Fix`."""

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

from recbole_fairness import Fix, UserError, audit_arrays
from recbole_fairness.errors import Caution


def test_an_inaccurate_cvxpy_solution_is_not_called_converged(monkeypatch):
    monkeypatch.setattr("cvxpy.Problem.status", property(lambda _: "optimal_inaccurate"))
    scores = np.random.default_rng(0).normal(size=(20, 4))
    with pytest.warns(Caution, match="did not converge"):
        Fix("exposure", exposure_solver="cvxpy", as_published=True).fit(scores, np.arange(20) % 2, audit=False)


@pytest.mark.parametrize("temperature", [np.inf, np.nan, 0, -1])
def test_a_temperature_that_is_no_scale_is_refused(temperature):
    with pytest.raises(UserError, match="temperature"):
        Fix("exposure", temperature=temperature)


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
    fix = Fix("leace", as_published=True, strict=False)
    erased, expected = (fix.fit(*own, audit=False).transform(vectors) for own in (given_as, (vectors, labels)))
    assert np.allclose(erased, expected, atol=1e-4)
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
    spelt, expected = [*map(spell, labels)], Fix("shift").fit_transform(vectors, labels, audit=False)
    assert np.allclose(Fix("shift").fit_transform(vectors, spelt, audit=False), expected)


@pytest.mark.parametrize("mask", [-1e9, np.finfo("float32").min, np.finfo("float64").min])
def test_a_stand_in_for_minus_infinity_masks_as_it_does(mask):
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    scores, seen = rng.normal(size=(100, 30)) + (labels[:, None] == np.arange(30) % 2), rng.random((100, 30)) < 0.1

    def chances(value):
        masked = np.where(seen, value, scores)
        return softmax(
            np.where(seen, -np.inf, Fix("exposure", strict=False).fit_transform(masked, labels, audit=False)), axis=1
        )

    assert np.allclose(chances(mask), chances(-np.inf), atol=1e-6)
