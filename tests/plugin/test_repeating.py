"""A stored model serves the audited lists every time."""

import pytest
from helpers import BRIEF, QUICK, brief_training, served_recall, slow, toy_tables, write_atomic_files

from recbole_fairness import UserError, load_run, run_experiment
from recbole_fairness.plugin.catalogue import general_models


def assert_repeats(settings):
    """Through training, saving, loading, a derived run and serving."""
    run = run_experiment(**settings)
    lists = run.recommend(k=40)
    derived = run_experiment(base=run.path, **QUICK | BRIEF | {"seed": 1})
    for again in (load_run(run.path), derived):
        assert again.recommend(k=40).equals(lists)
    assert (
        load_run(run.path).recommend("u050")["item_id"].tolist()
        == lists.query("user_id == 'u050'")["item_id"][:10].tolist()
    )
    assert derived.results["variants"]["base"]["ranking"] == run.results["variants"]["base"]["ranking"]
    assert served_recall(run) == pytest.approx(run.results["variants"]["base"]["ranking"]["recall@10"])


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "NCEPLRec", "rank": 20},
        *slow({"model": "ADMMSLIM"}),
        pytest.param({"model": "DiffRec", "sampling_steps": 2, "dims_dnn": [8]}, marks=pytest.mark.slow),
        {"model": "DiffRec", "sampling_noise": True, "dims_dnn": [8], "steps": 3},
    ],
    ids=str,
)
def test_a_model_that_draws_random_numbers_serves_the_audited_lists_every_time(toy, tmp_path, settings):
    few = write_atomic_files(tmp_path, "few", *toy_tables(n_users=52, n_items=70))  # each user is scored alone
    assert_repeats(toy | BRIEF | few | {"epochs": 1} | settings)


@pytest.mark.slow
@pytest.mark.parametrize("model", sorted(general_models()))
def test_every_general_recommender_repeats_or_is_refused_with_the_reason(toy, model):
    try:
        assert_repeats(toy | BRIEF | brief_training(model))
    except UserError as error:
        assert "needs a package" in str(error)
