"""Models that read features: their inputs, their direct use of the attribute, and `mask`."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import BRIEF, QUICK, flags, served_recall, toy_tables, warned, write_atomic_files
from recbole.quick_start import run_recbole

from recbole_fairness import Fix, UserError, load_run, run_experiment
from recbole_fairness.data.features import Kind, Side, make_feature
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.kept_scores import KeptScores
from recbole_fairness.data.scoring import ScoreStream
from recbole_fairness.plugin.catalogue import context_aware_models, make_model
from recbole_fairness.plugin.context import FedModel
from recbole_fairness.plugin.defaults import known_settings
from recbole_fairness.plugin.population import Split
from recbole_fairness.process import undisturbed
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import make_plan

SMALL = {"embedding_size": 8, "mlp_hidden_size": [16], "cin_layer_size": [4], "low_rank": 4, "order_list": [4]}


def small(model):
    return {"model": model} | {key: value for key, value in SMALL.items() if key in known_settings(model)}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    rows, users, items = toy_tables()
    rows["device"] = np.random.default_rng(0).choice(["phone", "desk"], len(rows))
    users["income"] = np.arange(len(users)) * 1.5
    items["genres"] = [("a|b", "b", "", "c|a")[number % 4] for number in range(len(items))]
    data = write_atomic_files(tmp_path_factory.mktemp("data"), "shop", rows, users, items)
    return QUICK | BRIEF | data | {"in_use": False, "item_features": ["genres"], "epochs": 6, "train_batch_size": 512}


@pytest.fixture(scope="module")
def masked(shop, tmp_path_factory):
    return run_experiment(output_dir=tmp_path_factory.mktemp("run"), debias="mask,blind_lists", **shop | small("FM"))


def direct_use(run, variant):
    return run.results["variants"][variant]["attributes"]["gender"]["direct_use"]["changed_share"]


def fed_model(settings):
    plan = make_plan(settings)
    population = read_population(plan)
    with undisturbed():
        model = make_model(plan.config(), Split(plan.config(), population))
    for parameter in model.parameters():
        parameter.data.add_(0.1 * torch.randn_like(parameter))
    return FedModel.of(model, population)


def test_mask_ends_the_direct_use_and_serves_what_was_audited(masked, monkeypatch):
    assert direct_use(masked, "base") > 0.1
    assert direct_use(masked, "gender") == 0
    assert not warned(masked, "no guarantee")
    assert "train without gender" in (masked.path / "report.html").read_text()
    monkeypatch.delattr(FedModel, "scores")  # all that serving needs is kept
    assert served_recall(masked) == pytest.approx(masked.results["variants"]["gender"]["ranking"]["recall@10"])
    run = load_run(masked.path)
    assert set(run.recommend("u010", k=3)["protection"]) == {"gender by mask+blind_lists"}
    assert run.recommend(strength=0)["item_id"].equals(run.recommend(hide="none")["item_id"])


def test_a_blind_method_alone_leaves_the_direct_use_and_is_refused(masked):
    run = run_experiment(base=masked.path, debias="blind_lists", **QUICK | BRIEF | {"in_use": False})
    assert direct_use(run, "gender") > 0
    with pytest.raises(UserError, match="reads gender itself"):
        run.recommend("u010")


def test_a_debiaser_that_reads_the_label_is_a_direct_use_after_mask_too(masked):
    run = run_experiment(
        base=masked.path, debias="mask,exposure", as_published=True, **QUICK | BRIEF | {"in_use": False}
    )
    assert direct_use(run, "gender") > 0


def test_a_masked_fm_scores_the_mean_over_everyones_value(shop):
    """An FM's logit is linear in each feature's embedding."""
    fed, user = fed_model(shop | small("FM")), torch.tensor([7])
    values, counts = fed.users["gender"].unique(return_counts=True)
    by_value = [
        FedModel(**vars(fed) | {"users": fed.users | {"gender": value.expand(240)}}).scores(user) for value in values
    ]
    mean = sum(scores * count for scores, count in zip(by_value, counts, strict=True)) / counts.sum()
    assert not torch.allclose(by_value[1], by_value[2], atol=0.01)
    assert torch.allclose(fed.masked({"gender"}).scores(user), mean, atol=1e-4)


@pytest.mark.parametrize("name", context_aware_models())
def test_every_model_reads_the_attribute_until_it_is_masked(shop, name):
    fed, users = fed_model(shop | small(name)), torch.arange(4, 12)
    other = FedModel(**vars(fed) | {"users": fed.users | {"gender": 3 - fed.users["gender"].clamp(min=1)}})
    assert not torch.equal(fed.scores(users), other.scores(users))
    assert torch.equal(fed.masked({"gender"}).scores(users), other.masked({"gender"}).scores(users))


def test_dssm_has_vectors_that_give_its_scores_and_take_debiasers(shop):
    fed, users = fed_model(shop | small("DSSM")), torch.arange(20)
    assert torch.allclose(fed.backbone().scores(users), fed.scores(users), atol=1e-4)
    run = run_experiment(debias="mask,leace", **shop | small("DSSM") | {"epochs": 1})
    assert direct_use(run, "gender") == 0 < direct_use(run, "base")
    assert "gender by mask+leace" in run.export("vectors")[0]


def test_kept_scores_give_the_models_lists_before_and_after_the_validation_items(monkeypatch):
    monkeypatch.setattr("recbole_fairness.data.kept_scores.KEPT", 5)
    scores, part, users = torch.randn(30, 40).round(decimals=1), torch.randint(5, (30, 40)), torch.arange(30)
    train, valid, test = (Interactions.of(*(part == number).nonzero().T, 30, 40) for number in range(3))
    kept = KeptScores.of(ScoreStream(scores.__getitem__, train, 200), valid | test, users)
    kept = KeptScores.from_tensors(kept.tensors(), 40)
    assert len(kept.pairs) < 30 * 15
    for seen in (train, train | valid, train | valid | test):
        found, expected = (ScoreStream(scorer, seen, 200).top_k(users, 5) for scorer in (kept, scores.__getitem__))
        assert all(map(torch.equal, found, expected))


def test_features_are_read_as_people_write_them():
    feature = make_feature("genres", Side.ITEM, ["Drama|War", " war ", "", "N/A"], is_number=False)
    assert (feature.kind, feature.size) == (Kind.CATEGORIES, 3)
    assert feature.values.tolist() == [[1, 2], [2, 0], [0, 0], [0, 0]]
    prices = [str(price) for price in range(200)] + [""]
    assert make_feature("price", Side.ITEM, prices, is_number=False).values.bincount().tolist() == [1] + [10] * 20
    assert make_feature("price", Side.ITEM, ["2", "", "4"], is_number=True).values[:, 0].tolist() == [0, 0.5, 1]


@pytest.mark.parametrize(("decimal_mark", "is_noted"), [(".", False), (",", True)])
def test_numbers_that_are_taken_as_categories_are_named(tmp_path, decimal_mark, is_noted):
    rows, users, items = toy_tables()
    users["income"] = [f"{number}{decimal_mark}5" for number in range(len(users))]
    data = write_atomic_files(tmp_path, "shop", rows, users, items)
    notes = read_population(make_plan(data | {"model": "FM", "user_features": ["income"]})).notes
    assert any("'income' is not all plain numbers" in note for note in notes) == is_noted


def test_by_default_the_columns_with_few_values_are_read(shop):
    population = read_population(make_plan(shop | {"model": "FM"}))
    assert list(population.features) == ["user_id", "item_id", "gender", "age", "genres"]
    assert "FM reads of each user: the id, gender, age" in " ".join(population.notes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"user_features": "gender,device"}, "'device' is a column of the interactions. A list ranks items"),
        ({"load_col.inter": ["user_id", "item_id", "device"]}, "cannot read device. A list ranks items"),
        ({"numerical_features": ["timestamp"]}, "no feature of the users or the items. A list ranks items"),
        ({"numerical_features": ["gender"]}, "which is no number"),
        ({"item_features": "genre"}, "Did you mean 'genres'"),
        ({"user_features": "age", "debias": "mask"}, "does not read gender"),
        ({"debias": "blind_lists,mask"}, "mask comes first"),
        ({"debias": "blind"}, "FM has none"),
        ({"debias": "blind_lists", "blind_candidates": 400}, "300 best items"),
        ({"train_neg_sample_args": None}, "what users do not like"),
        ({"model": "KD_DAGFM", "phase": "finetuning"}, "unpickle"),
    ],
)
def test_what_cannot_work_is_refused_with_its_reason(shop, settings, message):
    with pytest.raises(UserError, match=message):
        run_experiment(**shop | {"model": "FM"} | settings)
    assert not Path("runs").exists()


def test_mask_is_refused_where_it_would_do_nothing(toy, masked):
    with pytest.raises(UserError, match="reads no features"):
        run_experiment(debias="mask", **toy)
    with pytest.raises(UserError, match="a fix only sees"):
        masked.export_fix("fix")
    with pytest.raises(UserError, match="a fix only sees"):
        Fix("mask,blind_lists")


def test_one_flat_table_keeps_the_columns_of_users_and_of_items(cli):
    rows, users, _ = toy_tables()
    table = rows.merge(users).assign(brand=lambda own: own["item_id"].str[-1], device=np.arange(len(rows)) % 3)
    table.to_csv("orders.csv", index=False)
    assert "Not used: device" in cli("import", "table", "--name=flat", "--interactions=orders.csv").out
    assert list(read_population(make_plan({"model": "FM", "dataset": "flat"})).features)[2:] == [
        "gender",
        "age",
        "brand",
    ]


def stock_checkpoint(name, data, **settings):
    settings = {
        "epochs": 2,
        "eval_step": 2,
        "state": "ERROR",
        "metric_decimal_place": 8,
        "eval_batch_size": 10**5,
    } | settings
    found = run_recbole(name, data["dataset"], config_dict=settings | {"data_path": data.get("data_path", "none")})
    return next(Path("saved").iterdir()), found["test_result"]


RANKING = {
    "train_neg_sample_args": {"distribution": "uniform", "sample_num": 1},
    "eval_args": {"mode": "full", "group_by": "user"},
    "metrics": ["NDCG"],
    "valid_metric": "NDCG@10",
    "learning_rate": 0.02,
    "show_progress": False,
}


def test_a_stock_checkpoint_has_its_stock_ndcg_and_can_be_masked(tmp_path):
    rows, users, items = toy_tables()
    items = items.assign(genres=[("a b", "b", "c a")[number % 3] for number in range(len(items))]).drop(columns="title")
    data = write_atomic_files(tmp_path, "toy", rows[["item_id", "user_id"]], users.assign(age=users["age"] / 60), items)
    for suffix, old, new in (("user", "age:token", "age:float"), ("item", "genres:token", "genres:token_seq")):
        path = tmp_path / "toy" / f"toy.{suffix}"
        path.write_text(path.read_text().replace(old, new))
    (tmp_path / "toy/toy.yaml").write_text("attributes: {gender: {}, age: {bins: [0.6]}}")
    columns = {"inter": ["user_id", "item_id"], "user": ["user_id", "gender", "age"], "item": ["item_id", "genres"]}
    checkpoint, stock = stock_checkpoint(
        "DeepFM", data, load_col=columns, numerical_features=["age"], **RANKING | small("DeepFM")
    )
    run = run_experiment(base=checkpoint, debias="mask", attribute="gender,age", **QUICK | BRIEF | {"in_use": False})
    assert run.results["variants"]["base"]["ranking"]["ndcg@10"] == pytest.approx(stock["ndcg@10"], abs=1e-6)
    both = run.results["variants"]["gender+age"]["attributes"]
    assert [both[name]["direct_use"]["changed_share"] for name in ("gender", "age")] == [0, 0]
    assert direct_use(run, "age") > 0


@pytest.mark.slow
def test_a_checkpoint_that_was_trained_to_predict_clicks_is_audited():
    checkpoint, _ = stock_checkpoint("FM", {"dataset": "ml-100k"}, show_progress=False)
    run = run_experiment(base=checkpoint, **QUICK | BRIEF)
    assert direct_use(run, "base") > 0
    assert warned(run, "have the label 0")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["FM", "DSSM"])
def test_on_ml_100k_a_stock_checkpoint_has_its_stock_ndcg(name):
    checkpoint, stock = stock_checkpoint(name, {"dataset": "ml-100k"}, **RANKING | small(name))
    run = run_experiment(base=checkpoint, **QUICK | BRIEF)
    assert run.results["variants"]["base"]["ranking"]["ndcg@10"] == pytest.approx(stock["ndcg@10"], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", context_aware_models())
def test_every_model_trains_serves_and_is_audited_on_ml_100k(cli, name):
    cli(*flags(**QUICK | BRIEF | small(name), epochs=2, eval_step=0), "--output_dir=run")
    run = load_run("run")
    assert served_recall(run) == pytest.approx(run.results["variants"]["base"]["ranking"]["recall@10"])
    assert run.results["variants"]["base"]["attributes"]["gender"]["list_leakage"]["users"] == 938
    assert isinstance(run.recommend("196", k=20), pd.DataFrame)
    with pytest.raises(UserError, match="300 best") if name != "DSSM" else nullcontext():
        run.recommend("196", k=301)
