"""Runs and data that release 0.1 stored. Never remake the fixtures: they stand for users' folders."""

import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import QUICK, lenient

from recbole_fairness import load_run, run_experiment

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
KINDS = FIXTURES / "format1_kinds"


@pytest.fixture(scope="module", autouse=True)
def own_model():
    runpy.run_path(ROOT / "examples/own_model.py")


def base_ranking(run):
    return run.results["variants"]["base"]["ranking"]


def assert_serves(run, lists):
    for hide, expected in lists.groupby("hide"):
        found = run.recommend(expected["user_id"].unique(), k=3, hide=hide)
        assert found["score"].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-4)
        assert all(found[key].tolist() == expected[key].tolist() for key in ("item_id", "protection") if key in lists)
    assert base_ranking(run_experiment(base=run.path, debias="exposure", **QUICK)) == pytest.approx(base_ranking(run))


@lenient
def test_a_run_with_a_long_chain_opens_whole():
    run = load_run(FIXTURES / "format1")
    assert_serves(run, pd.read_csv(FIXTURES / "format1_lists.csv", dtype={"item_id": str}))
    assert len(run.explain("u010")["prototypes"]) == 3
    assert len(run.export("vectors")) >= 2


@pytest.mark.parametrize("kind", ["trained", "closed_form", "checkpoint", "registered"])
@lenient
def test_each_kind_of_model_serves_its_lists_and_works_as_a_base(kind):
    assert_serves(
        load_run(KINDS / kind), pd.read_csv(KINDS / "lists.csv", dtype={"item_id": str}).query("run == @kind")
    )


@pytest.mark.parametrize("kind", ["trained", "closed_form", "registered"])
def test_a_stored_config_repeats_its_run_on_the_stored_import(kind):
    shutil.copytree(KINDS / "dataset", "dataset")
    run, old = run_experiment(config_files=KINDS / kind / "config.yaml"), load_run(KINDS / kind)
    assert (run.results["dataset"], run.results["attributes"]) == (old.results["dataset"], old.results["attributes"])
    assert base_ranking(run) == pytest.approx(base_ranking(old), abs=0.03)
