"""What the audit concludes: two-sided figures, the noise floor, and who pays."""

import numpy as np
import pytest
import torch
from helpers import QUICK, lenient
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.utils.class_weight import compute_sample_weight

from recbole_fairness import Fix, audit_arrays, run_experiment
from recbole_fairness.audit.attackers import Regression
from recbole_fairness.audit.cautions import _about_cost
from recbole_fairness.audit.quality import cost_by_group
from recbole_fairness.audit.statistics import auc
from recbole_fairness.data.groups import Attribute

CLOSED_FORMS = {"attackers": ["lda", "qda"]}


def test_an_eraser_whose_output_scores_below_chance_is_reported_as_leaking():
    rng = np.random.default_rng(0)
    labels, vectors = np.arange(1000) % 2, rng.normal(size=(1000, 40))
    erased = Fix("leace", as_published=True, strict=False).fit_transform(vectors, labels, audit=False)
    assert cross_val_score(LogisticRegression(), erased, labels, cv=5).mean() < 0.45
    found = audit_arrays(labels, vectors=erased, attackers=["linear"])["vector_leakage"]
    assert (found["inverted"], found["at_chance"]) == (True, False)
    assert found["bacc"] > 0.55


def test_shuffled_labels_are_at_chance_and_a_faint_planted_leak_is_not():
    rng = np.random.default_rng(1)
    labels, vectors = rng.random(4000) < 0.3, rng.normal(size=(4000, 5))
    vectors[:, 0] += 2 * stats.norm.ppf(0.55) * labels
    shuffled = [audit_arrays(rng.permutation(labels), vectors=vectors, **CLOSED_FORMS) for _ in range(20)]
    assert sum(found["vector_leakage"]["at_chance"] for found in shuffled) >= 18
    assert not audit_arrays(labels, vectors=vectors, **CLOSED_FORMS)["vector_leakage"]["at_chance"]


def test_the_estimated_floor_is_that_of_whole_refits():
    rng = np.random.default_rng(2)
    labels, vectors = rng.random(600) < 0.3, rng.normal(size=(600, 5))
    estimated, exact = (
        audit_arrays(labels, vectors=vectors, floor_refits=refits, **CLOSED_FORMS)["vector_leakage"]["floor"]
        for refits in (0, 299)
    )
    assert estimated - 0.5 == pytest.approx(exact - 0.5, rel=0.2)


def test_vectors_and_lists_together_leak_what_neither_does_alone():
    first, second = np.random.default_rng(3).integers(2, size=(2, 600))
    found = audit_arrays(first ^ second, vectors=first[:, None], lists=second[:, None], attackers=["trees"])
    assert max(found["vector_leakage"]["bacc"], found["list_leakage"]["bacc"]) < 0.58
    assert found["joint_leakage"]["bacc"] > 0.95


def test_an_attacker_with_a_tenth_of_the_labels_reaches_the_bayes_auc_of_a_plain_signal():
    rng = np.random.default_rng(4)
    labels = rng.random(3000) < 0.4
    found = audit_arrays(labels, vectors=rng.normal(size=(3000, 1)) + labels[:, None], few_labels=True, **CLOSED_FORMS)
    assert found["vector_leakage"]["few_labels"]["auc"] == pytest.approx(stats.norm.cdf(0.5**0.5), abs=0.02)


def test_the_auc_equals_scikit_learns_with_ties():
    rng = np.random.default_rng(5)
    truth, probabilities = rng.integers(3, size=200), rng.integers(1, 4, size=(200, 3))
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    assert auc(truth, probabilities) == pytest.approx(roc_auc_score(truth, probabilities, multi_class="ovr"))


@pytest.mark.parametrize("groups", [2, 4])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_batched_regression_equals_scikit_learns(groups):
    rng = np.random.default_rng(6)
    dense, items = rng.normal(size=(400, 5)), sparse.random(400, 30, 0.1, "csr", random_state=0)
    codes = (dense[:, :groups] + items[:, :groups].toarray() + rng.normal(size=(400, groups))).argmax(axis=1)
    weights, inputs, inverses = compute_sample_weight("balanced", codes), np.hstack([dense, items.toarray()]), [0.05, 2]
    rows = torch.tensor(weights / 400).float().repeat(2, 1)
    found = Regression(dense, items).probabilities(torch.tensor(codes), rows, 1 / (400 * torch.tensor(inverses)))
    for ours, inverse in zip(found.numpy(), inverses, strict=True):
        theirs = LogisticRegression(C=inverse, tol=1e-8).fit(inputs, codes, weights).predict_proba(inputs)
        assert np.abs(ours - theirs).mean() < 0.005


@pytest.mark.parametrize(("women_lose", "warned"), [(0.15, True), (0.03, False)])
def test_an_unequal_cost_draws_the_warning_and_an_equal_one_does_not(women_lose, warned):
    rng = np.random.default_rng(7)
    women, before = rng.random(4000) < 0.3, rng.exponential(0.06, 4000)
    after = before * (1 - np.where(women, women_lose, 0.03)) + rng.normal(0, 0.02, 4000)
    costs = cost_by_group(before, after, Attribute("gender", ("M", "F"), torch.tensor(women).long()))
    assert costs["F"].share == pytest.approx(1 - after[women].sum() / before[women].sum())
    assert costs["F"].ci[0] < women_lose < costs["F"].ci[1]
    assert any("pay unequally" in text for text in _about_cost("gender", costs)) == warned


@lenient
def test_a_debiaser_with_a_share_of_the_labels_leaves_the_others_exposed_and_says_so(base):
    run = run_experiment(base=base.path, debias="shift", label_share=0.5, **QUICK)
    protection = run.recommend(k=1)["protection"]
    assert 90 < protection.str.startswith("none").sum() < 150
    others = run.results["variants"]["gender"]["attributes"]["gender"]["vector_leakage"]["unlabelled"]
    assert others["bacc"] == pytest.approx(others["base_bacc"], abs=0.03)
    assert base.results["variants"]["base"]["attributes"]["gender"]["vector_leakage"]["unlabelled"] is None
