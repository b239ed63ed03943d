"""Runs, fixes and grid files of release 0.3.0, and what it served from them. Never remake the fixtures."""

from pathlib import Path

import pytest
from helpers import BRIEF, QUICK, assert_same, lenient, read_served

from recbole_fairness import load_run, run_experiment
from recbole_fairness.compare.file import GridFile

RELEASE = Path(__file__).parents[1] / "fixtures" / "release_0.3"
RUNS = ["blind", "masked", "towers"]


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("hide", ["gender", "none"])
def test_a_run_serves_what_it_served(name, hide):
    served = (
        read_served(RELEASE / "runs/served.csv").query("run == @name and hide == @hide").drop(columns=["run", "hide"])
    )
    assert_same(load_run(RELEASE / "runs" / name).recommend(served["user_id"].unique(), k=4, hide=hide), served)


@pytest.mark.parametrize("name", ["papers", "leace"])
@lenient
def test_a_run_of_the_papers_methods_opens_as_published(name):
    served = read_served(RELEASE / "runs/served_published.csv").query("run == @name").drop(columns="run")
    assert_same(load_run(RELEASE / "runs" / name).recommend(served["user_id"].unique(), k=4), served)


@pytest.mark.parametrize("name", ["masked", "towers"])
def test_a_model_that_reads_features_works_as_a_base(name):
    old = load_run(RELEASE / "runs" / name)
    new = run_experiment(base=old.path, debias="mask", **QUICK | BRIEF)
    before, now = (run.results["variants"]["base"] for run in (old, new))
    assert now["ranking"] == pytest.approx(before["ranking"])
    assert now["attributes"]["gender"]["direct_use"] == pytest.approx(
        before["attributes"]["gender"]["direct_use"], abs=0.01
    )


@pytest.mark.parametrize("served", sorted(RELEASE.glob("served/*.csv")), ids=lambda path: path.stem)
@lenient
def test_a_fix_serves_what_it_served(cli, served):
    name, kind, file = served.stem.split("-")
    labels = [f"--users={RELEASE}/files/users.csv"] if name in ("decoy", "papers") else []
    cli("apply", RELEASE / "fixes" / name, f"--{kind}={RELEASE}/files/{file}.csv", *labels, "--output=served.csv")
    assert_same(read_served("served.csv"), read_served(served))


def test_every_key_of_a_grid_file_is_taken():
    file = GridFile.read(RELEASE / "grid.yaml")
    assert file.model_fields_set == {"modules", "settings", "grid", "also", "cases", "tune", "dials", "table", "figure"}
