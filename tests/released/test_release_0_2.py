"""Runs and fixes that release 0.2.0 stored, and what it served from them. Never remake the fixtures."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import QUICK, assert_same, lenient, read_served

from recbole_fairness import Fix, load_run, run_experiment

RELEASE = Path(__file__).parents[1] / "fixtures" / "release_0.2"
RUNS = ["chain", "exact", "item_exposure", "sequential"]
ACCOUNTS = json.loads((RELEASE / "served/accounts.json").read_text())


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("who", ["known", "unlabelled", "new", "new and unlabelled"])
@lenient
def test_a_run_serves_what_it_served(name, who):
    served = read_served(RELEASE / "runs/served.csv").query("run == @name and who == @who")
    run = load_run(RELEASE / "runs" / name)
    if who.startswith("new"):
        groups = {"gender": "F"} if who == "new" else {}
        found = run.recommend_for_history(served["history"].iloc[0].split(), groups=groups)
    else:
        found = run.recommend(served["user_id"].unique())
    assert_same(found, served.drop(columns=["run", "who", "history"]))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_works_as_a_base(name):
    old = load_run(RELEASE / "runs" / name)
    new = run_experiment(base=old.path, debias="leace", **QUICK)
    assert new.results["variants"]["base"]["ranking"] == pytest.approx(old.results["variants"]["base"]["ranking"])


@pytest.mark.parametrize("case", ACCOUNTS)
@lenient
def test_a_fix_serves_known_new_and_unlabelled_users_what_it_served(cli, case):
    name, kind = case.split("-")
    files = f"--users={RELEASE}/files/users.csv", f"--{kind}={RELEASE}/files/all_{kind}.csv"
    printed = cli("apply", RELEASE / "fixes" / name, *files, "--output=served.csv")
    assert_same(read_served("served.csv"), read_served(RELEASE / "served" / f"{case}.csv"))
    assert [line.strip() for line in printed.out.splitlines()[1:]] == ACCOUNTS[case]


def flattened(figures):
    return pd.json_normalize(figures).iloc[0].to_dict()


@lenient
def test_a_fix_keeps_its_audit_when_it_is_saved_again():
    shutil.copytree(RELEASE / "fixes/decoy", "old")
    Path("old/report.html").touch()  # the fixtures leave out the pages, for their size
    Fix.load("old").save("new")
    before = json.loads(Path("old/results.json").read_text())["variants"]["gender"]["attributes"]["gender"]
    after = Fix.load("new").results_["variants"]["gender"]["attributes"]["gender"]
    assert flattened(before).items() <= flattened(after).items()
    vectors, users = read_served(RELEASE / "files/all_vectors.csv"), read_served(RELEASE / "files/users.csv")
    assert_same(Fix.load("new").transform(vectors, users), read_served(RELEASE / "served/decoy-vectors.csv"))
