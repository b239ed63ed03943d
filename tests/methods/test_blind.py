"""The blind methods: their guarantee, and what they hide."""

import functools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import BRIEF, QUICK, toy_tables
from hypothesis import given
from hypothesis import strategies as st
from populations import ITEMS, STEPS, candidates_of, fitted, leniently, population, wide
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_score

from recbole_fairness import Fix, UserError, audit_arrays, run_experiment


def accuracy(rows, labels):
    """By scikit-learn, on users that it did not learn from."""
    attacker = LogisticRegression(class_weight="balanced")
    return cross_val_score(attacker, rows, labels, scoring="balanced_accuracy", cv=3).mean()


def leak_of_lists(lists, labels):
    rows = np.zeros((len(lists), len(ITEMS)))
    np.put_along_axis(rows, lists.astype(int), 1, axis=1)
    return accuracy(rows, labels)


@given(st.integers(0, 1999), st.lists(st.integers(0, 1999), max_size=5), st.sampled_from([0, 1, None]))
def test_a_vector_is_served_alike_whatever_the_label_the_id_and_the_company(user, others, label):
    vectors, labels, _ = population()
    fix = fitted("blind")
    among_all = served_to_all()[user]
    batch = pd.DataFrame(vectors[[*others, user]].astype("f4"), [f"x{row}" for row in range(len(others) + 1)])
    assert np.array_equal(fix.transform(batch, [*labels[others], label]).to_numpy()[-1], among_all)


@functools.cache
def served_to_all():
    return fitted("blind").transform(population()[0].astype("f4"), population()[1])


def test_a_list_is_served_alike_whatever_the_label_the_id_and_the_company():
    vectors, labels, seen = population()
    fix, candidates = fitted("blind_lists"), candidates_of(vectors[:300])
    among_many = fix.transform(candidates, pd.Series(labels), seen=seen, k=50)
    for user in (0, 7, 299):
        alone, history = (own[own["user_id"] == user].assign(user_id="other") for own in (candidates, seen))
        found = fix.transform(alone, pd.Series({"other": 1 - labels[user]}), seen=history, k=50)
        assert found["item_id"].tolist() == wide(among_many)[user].tolist()
    assert fix.protection_ == ["1 users: label by blind_lists"]


@pytest.mark.parametrize("tolerance", [0.0, 0.1])
def test_new_users_vectors_leak_what_the_tolerance_allows(tolerance):
    vectors, labels, _ = population(20_000, seed=1)
    assert accuracy(vectors, labels) == pytest.approx(stats.norm.cdf(1.25**0.5 / 2), abs=0.01)
    stretched = ITEMS * [3, 0.5, 1, 1, 1, 1]  # so that one way of leaving a part is cheaper than another
    fix = Fix("blind", max_above_chance=tolerance, blind_steps=0, blind_keep=1)
    fix.fit(*population(8000)[:2], item_vectors=stretched, audit=False)
    assert accuracy(fix.transform(vectors), labels) == pytest.approx(0.5 + tolerance, abs=0.025)


def test_the_network_removes_a_difference_in_spread_that_goes_with_the_lean():
    rng = np.random.default_rng(0)
    labels = rng.random(4000) < 0.5
    vectors = rng.normal(size=(4000, 3)) * np.where(labels[:, None], [1, 2, 1], 1) + np.outer(labels, [3, 0, 0])

    def leak(steps):
        served = (
            Fix("blind", blind_steps=steps).fit(vectors[:2000], labels[:2000], audit=False).transform(vectors[2000:])
        )
        return audit_arrays(labels[2000:], vectors=served, attackers=["qda"])["vector_leakage"]["bacc"]

    assert leak(0) > 0.63 > 0.57 > leak(120)


def test_a_fit_tells_no_more_to_someone_who_has_the_base_vectors():
    vectors, labels, _ = population()
    both = np.hstack([vectors, fitted("blind").transform(vectors)])
    found, base = (
        audit_arrays(labels, vectors=own, attackers=["lda", "qda"])["vector_leakage"] for own in (both, vectors)
    )
    assert found["bacc"] < base["ci"][1]


def test_several_attributes_a_continuous_one_and_a_part_of_the_labels():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"kind": rng.integers(3, size=6000), "years": rng.normal(40, 10, 6000)})
    vectors = rng.normal(size=(6000, 8))
    vectors[:, :3] += np.eye(3)[table["kind"]] * 1.5
    vectors[:, 3] += table["years"] / 10
    settings = {"attributes": {"years": {"continuous": True}}, "blind_steps": 10, "max_above_chance": 0.01}
    known = table.where(rng.random(table.shape) < 0.5)
    served = Fix("blind", "kind,years", **settings).fit(vectors, known, audit=False).transform(vectors)
    assert accuracy(served, table["kind"]) < 0.38 < 0.7 < accuracy(vectors, table["kind"])
    assert LinearRegression().fit(served, table["years"]).score(served, table["years"]) < 0.01
    assert np.linalg.matrix_rank(served - served.mean(axis=0), tol=1e-6) == 8 - 3


@pytest.mark.parametrize("with_history", [True, False])
def test_new_users_lists_hide_the_group_at_every_depth_and_with_half_of_the_items_gone(with_history):
    vectors, labels, seen = population(3000, seed=1)
    fix, seen = leniently(fitted("blind_lists", with_history, max_above_chance=0)), seen if with_history else None
    assert leak_of_lists(np.argsort(-vectors @ ITEMS.T)[:, :10], labels) > 0.66
    lists = wide(fix.transform(candidates_of(vectors), seen=seen, k=100))
    in_stock = np.take_along_axis(lists, np.argsort(lists.astype(int) % 2, axis=1, kind="stable"), axis=1)
    with warnings.catch_warnings(action="ignore"):
        filtered_first = wide(fix.transform(candidates_of(vectors, slice(0, None, 2)), seen=seen))
    for shown in (lists[:, :3], lists[:, :10], lists[:, :50], in_stock[:, :10]):
        assert leak_of_lists(shown, labels) < 0.575
    # Without a history the guess is made from the candidates, and filtering them first weakens it.
    assert leak_of_lists(filtered_first, labels) < (0.575 if with_history else 0.625)


def test_the_scores_are_the_same_for_all_users():
    vectors, _, seen = population(50)
    scores = wide(leniently(fitted("blind_lists")).transform(candidates_of(vectors), seen=seen, k=220), "score")
    assert (scores == scores[0]).all()
    assert (np.diff(scores[0]) < 0).all()


def test_lists_without_the_history_that_the_fit_had_are_refused():
    with pytest.raises(UserError, match="read the users' histories"):
        fitted("blind_lists").transform(candidates_of(population(5)[0]))


def test_too_few_candidates_and_a_later_stage_are_refused():
    vectors, labels, _ = population(100)
    with pytest.raises(UserError, match="most users have 10"):
        Fix("blind_lists").fit(candidates_of(vectors, slice(10)), pd.Series(labels))
    with pytest.raises(UserError, match="must come last"):
        Fix("blind_lists,exposure")


@pytest.mark.parametrize("debias", STEPS)
def test_a_fix_holds_nothing_of_any_user_and_does_not_grow_with_them(debias):
    sizes = []
    for users in (600, 6000):
        vectors, labels, seen = population(users)
        fix = Fix(debias, **dict.fromkeys(STEPS[debias], 1))
        fix.fit(vectors, labels, item_vectors=ITEMS, seen=seen, audit=False).save(f"fix{users}")
        sizes.append(Path(f"fix{users}/fix.safetensors").stat().st_size)
    assert sizes[0] == sizes[1]


def test_a_run_serves_a_newcomer_without_a_label_and_a_sequential_model_too(toy):
    small = {"model": "GRU4Rec", "MAX_ITEM_LIST_LENGTH": 5, "hidden_size": 16, "epochs": 2, "learning_rate": 0.01}
    run = run_experiment(**toy | QUICK | BRIEF | small | {"debias": "blind,blind_lists"})
    history = toy_tables()[0]["item_id"][:4].tolist()
    plain, labelled = (run.recommend_for_history(history, groups=groups) for groups in ({}, {"gender": "F"}))
    assert plain.equals(labelled)
    assert set(plain["protection"]) == set(run.recommend()["protection"]) == {"gender by blind+blind_lists"}
    assert run.results["variants"]["gender"]["attributes"]["gender"]["vector_leakage"]["next_item"]
