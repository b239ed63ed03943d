"""What each label-free debiaser must do with no setting given, as scikit-learn sees it."""

import numpy as np
import pandas as pd
import pytest
from populations import ITEMS, candidates_of, population, wide
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from recbole_fairness import Fix, audit_arrays

ON_VECTORS, ON_LISTS = ["blind", "adv", "mmd", "leace"], ["blind_lists", "exposure", "pco"]


def by_svm(vectors, labels):
    rank = np.linalg.matrix_rank(vectors - vectors.mean(axis=0), tol=1e-4)
    attacker = make_pipeline(PCA(rank, whiten=True), SVC(class_weight="balanced"))
    return cross_val_score(attacker, vectors, labels, scoring="balanced_accuracy", cv=3).mean()


def by_regression(lists, labels):
    rows = np.zeros((len(lists), len(ITEMS)))
    np.put_along_axis(rows, lists.astype(int), 1, axis=1)
    attacker = LogisticRegression(class_weight="balanced")
    return cross_val_score(attacker, rows, labels, scoring="balanced_accuracy", cv=3).mean()


@pytest.mark.parametrize("debias", ON_VECTORS)
def test_a_leak_planted_in_vectors_falls_for_new_users_without_labels(debias):
    fix = Fix(debias).fit(*population()[:2], item_vectors=ITEMS, audit=False)
    vectors, labels, _ = population(2400, seed=1)
    assert by_svm(fix.transform(vectors), labels) < 0.555 < 0.68 < by_svm(vectors, labels)


@pytest.mark.parametrize("debias", ON_LISTS)
def test_a_leak_planted_in_lists_falls_for_new_users_without_labels(debias):
    vectors, labels, seen = population(1000)
    fix = Fix(debias).fit(candidates_of(vectors), pd.Series(labels), seen=seen, audit=False)
    vectors, labels, seen = population(2400, seed=1)
    served = wide(fix.transform(candidates_of(vectors), seen=seen))
    assert by_regression(served, labels) < 0.615 < 0.66 < by_regression(np.argsort(-vectors @ ITEMS.T)[:, :10], labels)


@pytest.mark.parametrize("debias", ["blind", "adv", "mmd"])
def test_groups_that_differ_only_in_their_spread_are_hidden(debias):
    rng = np.random.default_rng(0)
    labels = rng.random(4000) < 0.5
    vectors = rng.normal(size=(4000, 4)) * np.where(labels[:, None], [1, 3, 1, 1], 1)
    served = Fix(debias).fit(vectors[:2000], labels[:2000], audit=False).transform(vectors[2000:])
    assert by_svm(served, labels[2000:]) < 0.55 < 0.7 < by_svm(vectors[2000:], labels[2000:])


@pytest.mark.parametrize("debias", [*ON_VECTORS, *ON_LISTS])
def test_labels_that_are_noise_leave_no_trace(debias):
    vectors, _, seen = population(600)
    data, history = (vectors, {}) if debias in ON_VECTORS else (candidates_of(vectors), {"seen": seen})
    outputs = []
    for labels in np.random.default_rng(5).integers(2, size=(2, len(vectors))):
        with pytest.warns(UserWarning, match="found no clear difference"):
            fix = Fix(debias).fit(data, pd.Series(labels), **history, audit=False)
        outputs.append(np.asarray(fix.transform(data, **history)))
    # What does not depend on the labels tells nothing of them, whatever else an attacker knows.
    assert np.array_equal(*outputs)


def test_leace_does_not_make_many_small_groups_too_alike():
    rng = np.random.default_rng(0)
    vectors, labels = rng.normal(size=(900, 40)), rng.integers(15, size=900)
    vectors[:, 0] += 2 * (labels == 0)

    def leak(**form):
        served = Fix("leace", **form).fit(vectors, labels, audit=False).transform(vectors)
        return audit_arrays(labels, vectors=served, attackers=["lda"])["vector_leakage"]["bacc"]

    assert leak() < 0.12 < 0.3 < leak(as_published=True)


def test_a_fix_without_a_name_is_blind():
    assert Fix().get_params()["debias"] == Fix("blind").get_params()["debias"]
