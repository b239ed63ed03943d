"""Runs, fixes, a series and a checkpoint of release 0.4.0, and what it served from them. Never remake the fixtures."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import assert_same, read_served
from recbole.quick_start import load_data_and_model
from recbole.utils.case_study import full_sort_topk

from recbole_fairness import load_run

RELEASE = Path(__file__).parents[1] / "fixtures" / "release_0.4"
FILES = RELEASE / "files"


@pytest.mark.parametrize("name", ["adv", "exposure", "whole_vector", "retired"])
def test_a_run_serves_what_it_served(name):
    run = load_run(RELEASE / "runs" / name, strict=name in ("adv", "exposure"))
    for who, served in read_served(RELEASE / "runs/served.csv").query("run == @name").groupby("who"):
        if who == "new":
            found = run.recommend_for_history(["003", "017", "040"], k=5, groups={"gender": "F"})
        else:
            found = run.recommend(served["user_id"].unique(), k=5)
        assert_same(found, served.drop(columns=["run", "who"]))


@pytest.mark.parametrize("served", sorted(RELEASE.glob("served/*-*.csv")), ids=lambda path: path.stem)
def test_a_fix_serves_what_it_served(cli, served):
    name, kind, file = served.stem.split("-")
    more = [f"--seen={FILES}/seen_of_candidates.csv"] if kind == "candidates" else []
    more += [f"--users={FILES}/users.csv", "--no-strict"] if name == "transport" else []
    cli("apply", RELEASE / "fixes" / name, f"--{kind}={FILES}/{file}.csv", *more, "--output=served.csv")
    assert_same(read_served("served.csv"), read_served(served))


def test_a_series_serves_its_last_night_and_goes_on(cli):
    shutil.copytree(RELEASE / "series", "series")
    tonight = f"--vectors={FILES}/retrained_vectors.csv", f"--seen={FILES}/seen.csv"
    cli("apply", "series", *tonight, "--output=again.csv")
    assert_same(read_served("again.csv"), read_served(RELEASE / "served/night2.csv"))
    who = f"--users={FILES}/users.csv", "--attribute=gender", "--attackers=lda"
    model = f"--vectors={FILES}/vectors.csv", f"--item_vectors={FILES}/item_vectors.csv", f"--seen={FILES}/seen.csv"
    assert "Release 3" in cli("release", "series", *who, *model, "--output=night3.csv").out


def test_a_protected_checkpoint_serves_what_it_served():
    shutil.copytree(RELEASE / "dataset", "dataset")
    _, model, dataset, _, _, test = load_data_and_model(RELEASE / "protected.pth")
    _, items = full_sort_topk(dataset.token2id("user_id", ["u010", "u011", "u012"]), model, test, 5, "cpu")
    assert dataset.id2token("item_id", items).tolist() == json.loads((RELEASE / "served/protected.json").read_text())
