"""Sequential models, from training to a newcomer's list."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import BRIEF, QUICK, lenient, served_recall, slow, toy_tables, write_atomic_files
from recbole.quick_start import run_recbole
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

from recbole_fairness import UserError, audit_arrays, load_run, run_experiment
from recbole_fairness.audit.refusals import sentence_for
from recbole_fairness.audit.results import Results
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.decision import decide
from recbole_fairness.fix.fitting import Purpose, entry_of
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import make_plan

SMALL = {"MAX_ITEM_LIST_LENGTH": 5, "hidden_size": 16, "epochs": 2, "learning_rate": 0.01}


def test_the_next_item_is_audited_as_history_serves_it(toy):
    run = run_experiment(**toy | SMALL | BRIEF | {"model": "GRU4Rec", "debias": "shift"})
    stored = run.folder.store.read(entry_of(run.options, Hidden("gender"), Purpose.BEFORE_LAST_ITEM))
    as_new = run.variants["base"].behind(Chain.restored(*stored, Hidden("gender"), run.options)).all_vectors
    labels = toy_tables()[1]["gender"]
    expected = audit_arrays(labels, vectors=as_new, seed=2020, attackers=["lda"], attack_folds=2)["vector_leakage"]
    found = run.results["variants"]["gender"]["attributes"]["gender"]["vector_leakage"]["next_item"]
    assert found["bacc"] == expected["bacc"]
    results = Results.model_validate(run.results)
    later = results.variants["gender"].attributes["gender"].vector_leakage.next_item
    for later.worse_than_base in (False, True):
        concerns = decide(run.variants["gender"].chain, results.variants["gender"])
        assert (
            any("one more item" in sentence_for(own) and own.cause == "worse" for own in concerns)
            == later.worse_than_base
        )


def history_of(user):
    rows = toy_tables()[0].query("user_id == @user").sort_values("timestamp")
    return rows["item_id"].tolist()[:-1]


@pytest.mark.parametrize("model", ["SASRec", *slow("GRU4Rec", "BERT4Rec")])
@lenient
def test_a_sequential_model_is_debiased_served_and_exported(toy, model):
    run = load_run(run_experiment(**toy | SMALL | BRIEF | {"model": model, "debias": "shift,blind_lists"}).path)
    assert run.results["protocol"]["split"] == "leave-one-out by time; seen items are ranked too"
    assert "leave-one-out" in (run.path / "report.html").read_text()
    assert run.results["dataset"]["test"] == 240
    hidden = run.results["variants"]["gender"]
    assert served_recall(run) == pytest.approx(hidden["ranking"]["recall@10"])
    leak = hidden["attributes"]["gender"]["vector_leakage"]
    assert leak["next_item"]["base_bacc"] == leak["base_bacc"]
    own, history = run.recommend("u050", hide="none"), history_of("u050")
    assert run.recommend_for_history(history, hide="none")["score"].tolist() == pytest.approx(
        own["score"].tolist(), abs=1e-4
    )
    assert not run.recommend_for_history(history[::-1], hide="none")["score"].equals(own["score"])
    assert "Wrote out/item_vectors.npz." in run.export("out")


def test_a_stock_checkpoint_gives_stock_recboles_ndcg(toy):
    stock = SMALL | {"data_path": toy["data_path"], "train_neg_sample_args": None, "metric_decimal_place": 8}
    stock |= {"load_col": {"inter": ["user_id", "item_id", "timestamp"]}, "show_progress": False, "state": "ERROR"}
    expected = run_recbole("SASRec", "toy", config_dict=stock)["test_result"]["ndcg@10"]
    run = run_experiment(base=next(Path("saved").iterdir()), **QUICK | BRIEF)
    assert run.results["variants"]["base"]["ranking"]["ndcg@10"] == pytest.approx(expected, abs=1e-7)


def test_a_grid_ranks_only_cells_of_one_protocol_together(cli, toy):
    def compare(settings, status):
        grid = {"settings": toy | SMALL | BRIEF | settings, "grid": {"model": ["GRU4Rec", "MostPop"]}}
        Path("grid.yaml").write_text(yaml.safe_dump(grid))
        return cli("compare", "grid.yaml", status=status)

    assert "two protocols" in compare({}, 2).err
    assert "GRU4Rec" in compare({"eval_args.split.LS": "valid_and_test", "repeatable": False}, 0).out


def test_data_without_times_is_refused(toy, tmp_path):
    rows, users, _ = toy_tables()
    with pytest.raises(UserError, match="no times were read"):
        run_experiment(
            **toy | write_atomic_files(tmp_path, "toy", rows.drop(columns="timestamp"), users) | {"model": "SASRec"}
        )


def test_a_continuous_attribute_is_audited_by_regression_and_erased_directly(base, toy):
    settings = toy | BRIEF | {"base": base.path, "attribute": "age", "attributes.age.continuous": True}
    run, ages = run_experiment(debias="leace", as_published=True, **settings), toy_tables()[1]["age"].to_numpy()
    assert len(run.results["attributes"]["age"]["groups"]) == 8
    run.export("after")
    run.export("before", hide="none")
    before, after = (np.load(f"{name}/user_vectors.npz")["vectors"] for name in ("before", "after"))
    assert np.abs(np.corrcoef(ages, after.T)[0, 1:]).max() < 1e-3
    assert np.linalg.matrix_rank(after - before, tol=1e-2) == 1
    found = run.results["variants"]["base"]["attributes"]["age"]["vector_leakage"]["regression"]
    expected = cross_val_score(Ridge(100), scale(before), ages, cv=2).mean()
    assert 0.05 < expected - 0.05 < found["plain_r2"] <= found["r2"] < expected + 0.15


def test_a_column_of_histories_and_dropped_repeats_are_warned_of(tmp_path):
    rows, users, _ = toy_tables()
    again = rows.head(50).assign(timestamp=1_700_000_000)
    data = write_atomic_files(tmp_path, "again", pd.concat([rows, again]).assign(item_id_list="001"), users)
    for model, is_warned in (("GRU4Rec", True), ("BPR", False)):
        warnings = " ".join(read_population(make_plan(data | {"model": model})).warnings)
        assert ("item_id_list is not used" in warnings) == ("--rm_dup_inter" in warnings) == is_warned
