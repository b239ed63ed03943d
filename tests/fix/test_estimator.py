"""A fix from Python."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import BRIEF, ON_OUTPUTS, QUICK, lenient, toy_tables
from scipy import sparse

from recbole_fairness import Fix, UserError, run_experiment
from recbole_fairness.methods.registry import DEBIASERS

RNG = np.random.default_rng(0)
LABELS = RNG.choice(["F", "M"], 300)
VECTORS, ITEMS = RNG.normal(size=(300, 4)) + (LABELS == "F")[:, None], RNG.normal(size=(60, 4))
POSSIBLE = [name for name in ON_OUTPUTS if not DEBIASERS[name].debiaser.needs_training_data and name != "item_exposure"]


def gap(rows):
    return np.linalg.norm(rows[LABELS == "F"].mean(axis=0) - rows[LABELS == "M"].mean(axis=0))


@pytest.mark.parametrize("debias", POSSIBLE)
@lenient
def test_every_debiaser_without_training_data_is_fitted_saved_and_applied(debias):
    ids = pd.Index([f"u{user}" for user in range(300)])
    on_vectors = DEBIASERS[debias].debiaser.acts_on == "vectors"
    data, labels = (
        (pd.DataFrame(VECTORS, ids), pd.Series(LABELS, ids)[::-1]) if on_vectors else (VECTORS @ ITEMS.T, LABELS)
    )
    own = DEBIASERS[debias].settings.model_fields.keys() - {"lego_steps"}
    brief = {key: value for key, value in QUICK.items() if key in own}
    fix = Fix(debias, attackers=["lda"], **brief).fit(data, labels, audit=debias in ("leace", "exposure"))
    fix.save("fix")
    found = np.asarray(fix.transform(data, labels))
    assert np.array_equal(Fix.load("fix").transform(data, labels), found)
    assert Fix.load("fix").results_ == fix.results_
    assert not np.allclose(found, data)
    assert debias in ("noise", "u2u") or gap(found) < 0.7 * gap(np.asarray(data))


@lenient
def test_each_kind_of_input_comes_back_in_its_form():
    fix = Fix("shift").fit(VECTORS, LABELS, item_vectors=ITEMS, audit=False)
    expected = fix.transform(VECTORS, LABELS)
    assert torch.equal(fix.transform(torch.tensor(VECTORS, requires_grad=True), LABELS), torch.tensor(expected))
    assert fix.protection_[0].startswith("300 known users")
    assert np.array_equal(fix.transform(sparse.csr_matrix(VECTORS), LABELS), expected)
    table = pd.DataFrame(VECTORS).assign(user_id=range(300))
    assert np.array_equal(fix.transform(table, pd.Series(LABELS)).drop(columns="user_id"), expected)
    assert fix.protection_[0] == "300 known users: label by shift"
    fix.transform(VECTORS[:5], LABELS[:5])
    assert fix.protection_[0].startswith("5 new users")


@lenient
def test_candidates_give_the_same_lists_as_a_table_and_as_a_sparse_matrix():
    scores = VECTORS @ ITEMS.T
    matrix = sparse.coo_matrix(np.where(scores > np.median(scores, axis=1, keepdims=True), scores, 0))
    table = pd.DataFrame({"user_id": matrix.row, "item_id": matrix.col, "score": matrix.data})
    fix = Fix("blind_lists", seed=1).fit(table, pd.Series(LABELS), audit=False)
    new = Fix("blind_lists", seed=1).fit_transform(matrix, LABELS, audit=False).toarray()
    firsts = fix.transform(table, pd.Series(LABELS)).query("rank == 1")["item_id"].astype(int)
    assert firsts.tolist() == np.where(new == 0, -np.inf, new).argmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: (
                Fix("leace")
                .fit(pd.DataFrame(VECTORS), LABELS, audit=False)
                .transform(pd.DataFrame(VECTORS)[[1, 0, 2, 3]])
            ),
            "another order",
        ),
        (lambda: Fix("adv", as_published=True), "needs the training data"),
        (lambda: Fix("blind", blind_step=3), "Did you mean 'blind_steps'"),
        (lambda: Fix().fit(pd.DataFrame(VECTORS).assign(Label=1), LABELS), "'Label' of the vectors would be"),
        (lambda: Fix().transform(VECTORS), "not fitted"),
        (lambda: Fix().fit(VECTORS, LABELS[1:]), "one row for each label"),
        (lambda: Fix("leace").fit(VECTORS, LABELS, audit=False).transform(VECTORS[:, 1:]), "fitted on 4 columns"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(UserError, match=message):
        call()


@pytest.mark.parametrize(("debias", "rows"), [("shift", VECTORS), ("exposure", VECTORS @ ITEMS.T)])
@lenient
def test_known_users_whose_input_has_changed_draw_a_warning(debias, rows, recwarn):
    today, labels = pd.DataFrame(rows).rename(index="u{}".format), pd.Series(LABELS).rename("u{}".format)
    if debias == "exposure":
        today = today.stack().rename_axis(["user_id", "item_id"]).reset_index(name="score")
    fix, tomorrow = Fix(debias, as_published=True).fit(today, labels, audit=False), today.copy()
    fix.transform(today.round(5), labels)
    assert not [warning for warning in recwarn if "than in the fit" in str(warning.message)]
    tomorrow.iloc[0, -1] += 5
    with pytest.warns(UserWarning, match="^1 known users have other"):
        fix.transform(tomorrow, labels)


@lenient
def test_the_strength_blends_a_chain_that_was_fitted_at_full_strength():
    def fitted(strength):
        fix = Fix("shift,exposure", debias_strength=strength).fit(VECTORS, LABELS, item_vectors=ITEMS, audit=False)
        lists = fix.transform(candidates, pd.Series(LABELS), k=60).astype({"user_id": int, "item_id": int})
        return fix.transform(VECTORS, LABELS), lists.pivot(index="user_id", columns="item_id", values="score")

    candidates = pd.DataFrame(VECTORS @ ITEMS.T).stack().rename_axis(["user_id", "item_id"]).reset_index(name="score")
    for half, full, base in zip(fitted(0.5), fitted(1), (VECTORS, VECTORS @ ITEMS.T), strict=True):
        assert np.allclose(half, (full + base) / 2, atol=1e-5)


def test_a_share_of_the_labels_is_that_of_the_same_users_as_in_a_run(base):
    run = run_experiment(base=base.path, debias="shift", label_share=0.5, **QUICK | BRIEF)
    base.export("base")
    stored, users = np.load("base/user_vectors.npz"), toy_tables()[1]
    fix = Fix("shift", "gender", label_share=0.5, attackers=["lda"], attack_folds=2)
    fix.fit(pd.DataFrame(stored["vectors"], stored["user_id"]), users)
    on_files, in_run = (own["variants"]["gender"]["attributes"]["gender"] for own in (fix.results_, run.results))
    assert on_files["vector_leakage"]["unlabelled"] == in_run["vector_leakage"]["unlabelled"]


def test_an_attribute_whose_name_starts_with_none_is_protected_without_a_warning():
    with warnings.catch_warnings(action="error"):
        Fix("leace", attribute="nonexempt").fit_transform(VECTORS, LABELS, audit=False)


@lenient
def test_users_whose_label_came_after_a_fit_for_each_user_count_as_unprotected():
    fix = Fix("u2u", u2u_steps=2).fit(VECTORS, [*LABELS[:100], *[None] * 200], audit=False)
    with pytest.warns(UserWarning, match="No protection reaches 200 "):
        assert np.array_equal(fix.transform(VECTORS, LABELS)[100:], VECTORS[100:])


@pytest.mark.parametrize("change", [np.fliplr, lambda rows: rows @ np.linalg.qr(ITEMS[:4])[0]])
@lenient
def test_vectors_that_changed_and_kept_their_length_draw_the_warning(change):
    fix = Fix("shift").fit(pd.DataFrame(VECTORS), LABELS, audit=False)
    with pytest.warns(UserWarning, match="^300 known users have other"):
        fix.transform(pd.DataFrame(change(VECTORS)), LABELS)
