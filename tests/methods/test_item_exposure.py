"""Shares of exposure for groups of items."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import BRIEF, lenient, slow, task_of, toy_tables, write_atomic_files
from recbole.quick_start import run_recbole

from recbole_fairness import Audience, UserError, run_experiment
from recbole_fairness.audit.exposure import item_figures
from recbole_fairness.data.items import ItemSettings, item_groups
from recbole_fairness.methods.item_exposure import ItemExposure, ItemExposureSettings
from recbole_fairness.methods.solver import best_mean_score


def groups_of(column, target=None):
    return item_groups(ItemSettings(item_attribute="own", item_target=target), column, torch.zeros(len(column)))


def test_the_measures_of_a_case_worked_out_on_paper():
    groups = groups_of(["a", "A|b", "b; c", ""])
    (found,) = item_figures(groups, torch.tensor([[0, -1, 1], [0, -1, 2]]), {}).values()
    # Rank 1 weighs 1 and rank 3 a half, so the items get 2, 1/2 and 1/2 of 3.
    assert list(found.shares.values()) == pytest.approx([2.25 / 3, 0.5 / 3, 0.25 / 3, 0])
    assert found.targets == pytest.approx(dict(zip(found.shares, [1 / 3, 1 / 3, 1 / 3, 0], strict=True)))
    assert (found.mmf, found.gini, found.coverage) == pytest.approx((0.25 / 3, 7 / 12, 0.75))
    assert groups_of(["a", "a|b", "b", "b"], "catalogue").targets.tolist() == [0.375, 0.625]


@pytest.mark.parametrize("seed", range(4))
def test_the_score_is_within_half_a_percent_of_cvxpys_bound(seed):
    torch.manual_seed(seed)
    vectors, items, k = torch.rand(150, 4), torch.rand(30, 4) * torch.linspace(1, 0.3, 30)[:, None], 4
    groups = groups_of(
        [f"{item // 8}" + "|0" * (item % 7 == seed) for item in range(30)], [None, "catalogue"][seed % 2]
    )
    task = replace(task_of(vectors, torch.arange(150) % 2, items), item_groups=groups, list_length=k)
    stage, scores = ItemExposure.fit(task, ItemExposureSettings.defaults()), vectors @ items.T
    lists = stage(scores, Audience(task.users)).topk(k).indices
    assert (groups.targets - groups.shares(scores.topk(k).indices)).max() > 0.1
    assert (groups.targets - groups.shares(lists)).max() < 0.01
    parts = torch.stack([groups.by_item(one) for one in torch.eye(4).double()], dim=1)
    bound = best_mean_score(scores.numpy(), parts.numpy(), groups.targets.numpy(), k)
    assert (scores.gather(1, lists).numpy() / np.log2(np.arange(2, k + 2))).sum() / 150 == pytest.approx(
        bound, rel=0.005
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_group_that_is_among_nobodys_candidates_gets_its_share(seed):
    torch.manual_seed(seed)
    vectors, items = torch.randn(400, 5), torch.randn(1000, 5)
    vectors[:, 0], items[:, 0], items[0, 0] = 1, (torch.arange(1000) < 200) * 12.0, -300  # the outlier widens the steps
    groups = groups_of(["head"] * 200 + ["tail"] * 800)
    task = replace(task_of(vectors, torch.arange(400) % 2, items), item_groups=groups)
    lists = ItemExposure.fit(task, ItemExposureSettings.defaults())(vectors @ items.T, Audience(task.users)).topk(10)
    assert groups.shares(lists.indices).tolist() == pytest.approx([0.5, 0.5], abs=0.01)


@pytest.fixture
def genres(toy, tmp_path):
    rows, users, items = toy_tables()
    items["genre"] = [["Drama", "Comedy|Drama", "Horror"][item % 3] if item else "Rare" for item in range(90)]
    return toy | BRIEF | write_atomic_files(tmp_path, "toy", rows, users, items) | {"item_attribute": "genre"}, items


def shares_in(lists, items):
    rows = lists.merge(items.assign(genre=items["genre"].str.split("|")), on="item_id")
    rows = rows.assign(exposure=1 / np.log2(rows["rank"] + 1) / rows["genre"].str.len()).explode("genre")
    return dict(rows.groupby("genre")["exposure"].sum() / rows["exposure"].sum())


@pytest.mark.parametrize("debias", ["item_exposure", *slow("blind_lists,item_exposure")])
@lenient
def test_the_served_lists_hold_the_targets_of_a_file(genres, base, debias, open_page):
    Path("targets.csv").write_text("Genre;Share\nhorror;55 %\nComedy;0,1\n")
    settings = genres[0] | {"base": base.path, "debias": debias, "item_target": "targets.csv"}
    run = run_experiment(**settings)
    Path("targets.csv").unlink()
    lists, variants = run.recommend(), run.results["variants"]
    before, after = (variants[name]["item_groups"]["genre"] for name in ("base", "gender"))
    assert shares_in(lists, genres[1]) == pytest.approx({name: own for name, own in after["shares"].items() if own})
    assert before["shares"]["Horror"] < 0.45 < 0.54 < after["shares"]["Horror"] < 0.57
    half = shares_in(run.recommend(strength=0.5), genres[1])["Horror"]
    assert before["shares"]["Horror"] < half < after["shares"]["Horror"]
    hides = "gender by blind_lists" if "blind_lists" in debias else "none"
    assert lists["protection"].iloc[-1] == f"{hides}; item_exposure"
    text = open_page(run.path / "report.html").inner_text("body")
    assert "Exposure of items by genre" in text
    assert ("Hiding gender" not in text) == (hides == "none")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"item_target": "equal"}, r"'Rare' cannot be met: its items can take at most 0\.220"),
        ({"item_target": {"Drama": 0.7, "Horror": 0.7}}, "71.4% of each"),
        ({"item_target": {"Comedy": 0.45, "Horror": 0.5}}, "The best that was reached: .* of 0"),
        ({"item_target": {"Dramma": 0.1}}, "Did you mean 'Drama'"),
        ({"item_attribute": None}, "needs --item_attribute"),
        ({"item_attribute": "genr"}, "Did you mean 'genre'"),
    ],
)
def test_impossible_targets_are_refused_with_the_best_that_can_be_reached(genres, base, settings, message):
    with pytest.raises(UserError, match=message):
        run_experiment(**genres[0] | {"base": base.path, "debias": "item_exposure"} | settings)


def test_it_works_on_candidates_and_serves_new_users(cli, genres, base):
    base.recommend(k=60).to_csv("candidates.csv", index=False)
    toy_tables()[1].to_csv("users.csv", index=False)
    genres[1].to_csv("items.csv", index=False)
    given = "--users=users.csv", "--candidates=candidates.csv"
    more = "--items=items.csv", "--item_attribute=genre", "--item_target={Horror: 0.55}", "--attackers=lda"
    cli("fit", *given, *more, "--attribute=gender", "--debias=item_exposure", "--output=fix")
    Path("candidates.csv").write_text(Path("candidates.csv").read_text().replace("\nu1", "\nnew"))
    cli("apply", "fix", *given, "--output=lists.csv")
    assert shares_in(pd.read_csv("lists.csv", dtype={"item_id": str}), genres[1])["Horror"] == pytest.approx(
        0.55, abs=0.01
    )


def test_the_measures_are_recbole_metrics_too(toy):
    metrics = ["NDCG", "MMF", "GroupGini", "ExposureShare", "ValueUnfairness", "NonParityUnfairness"]
    settings = {"data_path": toy["data_path"], "epochs": 1, "metrics": metrics, "item_attribute": "popularity"}
    found = run_recbole("PFCN", "toy", config_dict=settings | {"valid_metric": "NDCG@10", "state": "ERROR"})[
        "test_result"
    ]
    head, tail = found["exposureshare@head"], found["exposureshare@tail"]
    assert (head + tail, min(head, tail), abs(head - tail) / 2) == pytest.approx(
        (1, found["mmf@popularity"], found["groupgini@popularity"]), abs=2e-4
    )
    assert 0 < found["nonparityunfairness@gender"] < 2
