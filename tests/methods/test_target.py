"""Fitting to a target leak, or to a budget."""

import numpy as np
import pandas as pd
import pytest
from helpers import slow
from populations import ITEMS, population

from recbole_fairness import Fix, UserError

QUICK = {"attackers": ["lda", "qda"], "attack_folds": 2, "in_use": False, "blind_steps": 60}


def curved_population():
    """Dropping the direction between the means leaves a difference in spread, which only the network removes."""
    rng = np.random.default_rng(0)
    labels = rng.random(1500) < 0.5
    vectors = rng.normal(size=(1500, 6)) * np.where(labels[:, None], [1, 2, 1, 1, 1, 1], 1)
    vectors[:, 0] += 3 * labels
    liked = np.argsort(-vectors @ ITEMS.T - rng.gumbel(size=(1500, len(ITEMS))), axis=1)[:, :5]
    return vectors, labels, pd.DataFrame({"user_id": np.arange(1500).repeat(5), "item_id": liked.ravel()})


def fitted(debias="blind", **settings):
    vectors, labels, test = curved_population()
    fix = Fix(debias, **QUICK | settings).fit(vectors, labels, item_vectors=ITEMS, test=test)
    return fix.results_, fix.results_["variants"]["label"]["fits"][0].get("path")


def test_the_weight_rises_until_the_leak_is_within_the_target():
    _, strict = fitted(max_above_chance=0.03)
    _, loose = fitted(max_above_chance=0.2)
    weights = [point["weight"] for point in strict["points"]]
    end = strict["points"][strict["chosen"]]
    assert weights == sorted(set(weights))
    assert end["leak"] <= end["limit"] < 0.55
    assert len(loose["points"]) == 1 < len(weights)


def test_a_target_is_never_below_the_floor():
    _, path = fitted(max_above_chance=0, blind_steps=5)
    assert all(0.515 < point["limit"] < 0.55 for point in path["points"])


@pytest.mark.parametrize("debias", ["adv", *slow("blind", "mmd")])
def test_a_weight_that_is_given_is_used_as_it_is(debias):
    def leak(weight):
        results, path = fitted(debias, **{f"{debias}_lambda": weight})
        assert path is None
        return results["variants"]["label"]["attributes"]["label"]["vector_leakage"]["bacc"]

    assert leak(0) > 0.62 > 0.58 > leak(100 if debias == "mmd" else 8)


def test_a_budget_stops_the_fit_and_the_missed_target_is_said():
    _, free = fitted(max_loss=1)
    losses = [point["loss"] for point in free["points"]]
    budget = (min(losses) + losses[-1]) / 2
    results, path = fitted(max_loss=budget)
    assert any("target is out of reach within a loss of" in warning for warning in results["warnings"])
    end = path["points"][path["chosen"]]
    assert end["loss"] <= budget < path["points"][-1]["loss"]
    assert end["leak"] > end["limit"]


def test_a_budget_needs_test_items():
    with pytest.raises(UserError, match="max_loss is a budget of NDCG@10"):
        Fix(max_loss=0.05).fit(*population(200)[:2], audit=False)


def test_a_missed_target_stands_in_the_short_answer(cli):
    vectors, labels, _ = curved_population()
    np.savez("vectors.npz", user_id=np.arange(len(labels)).astype(str), vectors=vectors)
    pd.DataFrame({"user_id": np.arange(len(labels)), "gender": labels}).to_csv("users.csv", index=False)
    files = "--users=users.csv", "--attribute=gender", "--vectors=vectors.npz", "--output=fix"
    printed = cli(
        "fit", *files, "--debias=blind", "--blind_steps=0", "--attackers=qda", "--attack_folds=2", "--in_use=false"
    )
    assert "\nThe target is out of reach: hiding gender with blind leaves" in printed.out
