"""A researcher's own model and critic, and a grid that sets them beside ours."""

import json
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import torch
import yaml
from helpers import BRIEF, QUICK, toy_tables
from service import IS_WOMAN, TASTES

from recbole_fairness import Critic, Fix, UserError, register_backbone, register_critic, run_experiment
from recbole_fairness.methods.critics import CRITICS

# isort: split
from recbole.model.general_recommender import BPR
from recbole.quick_start import run_recbole

EXAMPLES = Path(__file__).parents[2] / "examples"
WITH_GENDER = {"load_col": {"inter": ["user_id", "item_id", "timestamp"], "user": ["user_id", "gender"]}}


class Reading(BPR):
    """Notes what it is given."""

    given = None

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.of_users = dataset.get_user_feature()["gender"]
        tokens = dataset.id2token("gender", self.of_users[1:].numpy())
        type(self).given = dict(zip(dataset.field2id_token["user_id"][1:], tokens, strict=True))

    def calculate_loss(self, interaction):
        assert interaction["gender"].equal(self.of_users[interaction[self.USER_ID]])
        return super().calculate_loss(interaction)


class Unknown(BPR):
    def calculate_loss(self, interaction):
        return 2 * super().calculate_loss(interaction)


def compare(cli, grid):
    Path("grid.yaml").write_text(yaml.safe_dump(grid))
    cli("compare", "grid.yaml", "--output_dir=out", "--runs_dir=grids")
    return pd.read_csv("out/table.csv")


def test_a_model_gets_the_labels_that_stock_recbole_gives_it_or_its_share_of_them(toy):
    register_backbone(Reading)
    run_recbole(
        "Reading",
        "toy",
        config_dict=WITH_GENDER | {"data_path": toy["data_path"], "epochs": 1, "state": "ERROR", "embedding_size": 8},
    )
    in_stock = Reading.given
    assert in_stock == toy_tables()[1].set_index("user_id")["gender"].replace("", "[PAD]").to_dict()
    settings = toy | BRIEF | WITH_GENDER | {"model": "Reading", "epochs": 1}
    run = run_experiment(**settings)
    assert Reading.given == in_stock
    assert run.results["protocol"]["hidden_by_model"] == ["gender"]
    run_experiment(**settings, label_share=0.3)
    assert 0.6 < list(Reading.given.values()).count("[PAD]") / len(in_stock) < 0.8


@pytest.mark.parametrize(("model", "trainings"), [("Unknown", 4), ("BPR", 1)])
def test_a_grid_shares_a_training_only_if_it_knows_that_the_model_reads_no_labels(cli, toy, model, trainings):
    register_backbone(Unknown)
    swept = {"attribute": ["gender", "age"], "label_share": [0.5, 1.0]}
    compare(
        cli,
        {
            "settings": toy
            | BRIEF
            | {"model": model, "epochs": 1, "debias": "blind_lists", "blind_list_steps": 2, "blind_candidates": 60},
            "grid": swept,
        },
    )
    assert len(list(Path("grids/bases").glob(f"{model}-*"))) == trainings


def test_one_critic_gets_the_true_groups_as_published_and_the_proxy_otherwise(base, toy):
    class Noting(Critic):
        def forward(self, points, groups):
            given.append(groups)
            return (points.T @ (groups - groups.mean(dim=0)) / len(points)).square().sum()

    def distinct_values(fit):
        given.clear()
        fit()
        return len(given[0].unique())

    given, own = [], {"critic": "noting", "debias": "adv"}
    in_stock = own | {"data_path": toy["data_path"], "epochs": 10, "state": "ERROR", "strict": False}
    published = {"as_published": True, "adv_epochs": 1}
    with mock.patch.dict(CRITICS):
        with pytest.raises(UserError, match="register_critic"):
            Fix(**own)
        register_critic("noting", Noting)
        with pytest.raises(UserError, match="built-in"):
            register_critic("mmd", Noting)
        assert distinct_values(lambda: run_experiment(base=base.path, **QUICK | BRIEF | own)) > 100
        assert distinct_values(lambda: Fix(**own, blind_steps=2).fit(TASTES, IS_WOMAN, audit=False)) > 100
        assert distinct_values(lambda: run_experiment(base=base.path, **QUICK | BRIEF | own | published)) == 2
        assert distinct_values(lambda: run_recbole("BPR", "toy", config_dict=in_stock | published)) == 2
        assert given[0].sum(dim=1).equal(torch.ones(len(given[0])))


def test_the_example_sets_a_fair_model_and_a_critic_against_one_base_in_one_plot(cli, toy, open_page):
    grid = yaml.safe_load((EXAMPLES / "own_fairness.yaml").read_text())
    grid["modules"] = [str(EXAMPLES / name) for name in grid["modules"]]
    grid["settings"] |= toy | BRIEF | {"epochs": 8, "learning_rate": 0.03, "embedding_size": 8}
    grid["also"].append({"model": ["PFCN"], "debias": ["none"], "critic": [None]})
    grid["table"]["columns"].append("vector_leakage.tpr_at_1pct")
    with mock.patch.dict(CRITICS):
        table = compare(cli, grid)
    cells = json.loads(Path("out/grid.json").read_text())["cells"]
    runs = [json.loads(Path("out", cell["run"], "results.json").read_text())["variants"] for cell in cells]
    adversary, moments, fair, _ = (list(variants.values())[-1] for variants in runs)
    assert adversary["ranking"] != moments["ranking"]
    of_fair, leak = (
        table[table["model"] == "CloseMeans"].set_index("measure")["mean"],
        fair["attributes"]["gender"]["vector_leakage"],
    )
    assert of_fair["change"] == pytest.approx(fair["ranking"]["ndcg@10"] / runs[0]["base"]["ranking"]["ndcg@10"] - 1)
    assert list(of_fair[["AUC", "vector_leakage.tpr_at_1pct"]]) == pytest.approx([leak["auc"], leak["tpr_at_1pct"]])
    assert "| none | PFCN | gender |" in Path("out/table.md").read_text()
    assert r"\enspace PFCN &" in Path("out/table.tex").read_text()
    page = open_page(Path("out/report.html"))
    assert page.locator(".chart [id^=axes_]").count() == 1
    assert {"BPR", "BPR + blind", "CloseMeans", "PFCN"} <= set(page.locator(".chart text").all_text_contents())
    assert "Not tested: the attackers" in page.inner_text(".reservation")


def test_r2_is_a_column(cli, toy):
    settings = (
        toy | BRIEF | {"model": "BPR", "epochs": 1, "attribute": "age", "attributes": {"age": {"continuous": True}}}
    )
    table = compare(cli, {"settings": settings, "grid": {"debias": ["leace"]}, "table": {"columns": ["r2"]}})
    assert (table["measure"] == "r2").sum() == 2
