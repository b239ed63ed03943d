"""A folder is read whole or refused, and nothing that a user has stored is written over."""

import os
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from service import FEW_ATTACKS, FIT, MODEL, TASTES, night, said

from recbole_fairness import Fix
from recbole_fairness.files import locked

pytestmark = pytest.mark.usefixtures("in_service")


def partitioned(folder, **columns):
    pd.read_csv("1/vectors.csv").assign(**columns).to_parquet(folder, partition_cols=list(columns), index=False)
    return f"--vectors={folder}"


@pytest.mark.parametrize("key", ["gender", "GENDER", "sex"])
def test_a_folder_whose_names_give_the_labels_away_is_refused_by_every_command(cli, key):
    vectors = partitioned("parts", **{key: pd.read_csv("1/users.csv")["gender"]})
    gate = "audit", "--users=1/users.csv", "--attribute=gender", *FEW_ATTACKS, "--max_above_chance=0.45"
    for command in (["apply", "fix", "--output=out"], [*night(1), "--output=out"], gate):
        assert "partitioned by gender" in said(cli(*command, vectors, status=3))
    assert not Path("out").exists()


def test_a_partition_behind_a_link_is_read_and_a_broken_link_is_refused(cli):
    vectors = partitioned("parts", day=np.arange(1200) % 2)
    Path("parts/day=1").rename("elsewhere")
    Path("parts/day=1").symlink_to(Path("elsewhere").resolve())
    cli("apply", "fix", vectors, "--output=out")
    assert len(pd.read_parquet("out")) == 1200
    Path("elsewhere").rename("gone")
    assert "day=1" in cli("apply", "fix", vectors, "--output=out", status=2).err


@pytest.mark.parametrize("log", ["_delta_log", ".hoodie", "_spark_metadata", "metadata/v1.metadata.json"])
def test_a_table_with_a_log_is_refused_from_above_and_from_within(cli, log):
    partitioned("lake/table", night=1)
    Path("lake/table", log).mkdir(parents=True)
    for folder in ("lake", "lake/table", "lake/table/night=1"):
        assert "removed rows" in cli("apply", "fix", f"--vectors={folder}", "--output=out", status=2).err


def test_no_output_is_written_over_a_part_of_a_stored_folder(cli, debiased):
    run = debiased("leace").path
    for command in (
        ["apply", "fix", "--vectors=1/vectors.csv", "--output=fix/fix.json"],
        ["apply", "fix", "--vectors=1/vectors.csv", "--output=series/releases.safetensors"],
        ["export", "fix", "--onnx=fix/fix.safetensors", "--overwrite"],
        ["export", run, f"--checkpoint={run}/model.safetensors", "--overwrite"],
        ["recommend", run, "--all", f"--output={run}/per_user.csv"],
    ):
        assert "would damage" in cli(*command, status=2).err


def test_a_fix_that_is_being_replaced_loads_as_the_old_or_the_new():
    fixes = [Fix.load("fix", strict=False) for _ in range(2)]
    fixes[1].facts.matrix = "another"
    fixes[1].chain.stages["blind"].centre.add_(1)
    expected, stop = {fix.facts.matrix: fix.chain.hash for fix in fixes}, threading.Event()
    fixes[0].save("shared")

    def save_in_turn():
        while not stop.is_set():
            fixes.reverse()
            fixes[0].save("shared", overwrite=True)

    with pytest.warns(UserWarning, match="two such fits"):
        (writer := threading.Thread(target=save_in_turn)).start()
        try:
            loaded = [Fix.load("shared") for _ in range(25)]
        finally:
            stop.set()
            writer.join()
    assert {fix.facts.matrix: fix.chain.hash for fix in loaded}.items() <= expected.items()
    assert all(expected[fix.facts.matrix] == fix.chain.hash for fix in loaded)


def test_a_lock_lies_outside_its_folder_and_any_account_may_take_it():
    before = os.umask(0o077)
    try:
        with locked(Path("fix")):
            assert Path(".fix.lock").stat().st_mode & 0o777 == 0o666
            assert not list(Path("fix").glob("*lock"))
    finally:
        os.umask(before)


@pytest.mark.parametrize("fault", ["mount point", "read-only", "no folder"])
def test_an_output_that_cannot_be_written_is_refused_before_the_work(cli, monkeypatch, fault):
    monkeypatch.setattr("recbole_fairness.fix.from_files.join", None)
    output = "1/users.csv/new" if fault == "no folder" else "new"
    Path("new").mkdir()
    if fault == "mount point":
        monkeypatch.setattr(Path, "is_mount", lambda path: path.name == "new")
    if fault == "read-only":  # the tests may run as root, who can write anywhere
        monkeypatch.setattr(os, "access", lambda path, mode: Path(path) != Path.cwd())
    assert fault in cli(*FIT, *MODEL, "--debias=blind", f"--output={output}", status=2).err
    assert fault in cli("apply", "fix", partitioned("parts", day=1), f"--output={output}", status=2).err


def test_a_table_without_ids_and_ids_that_are_formulas_are_named(cli):
    pd.DataFrame(TASTES).to_csv("no_ids.csv", index=False)
    assert "no column of ids" in cli("apply", "fix", "--vectors=no_ids.csv", "--output=out.csv", status=2).err
    pd.read_csv("1/vectors.csv", dtype=str).replace({"user_id": {"7": "=1+1"}}).to_csv("odd.csv", index=False)
    assert "a spreadsheet would run =1+1" in cli("apply", "fix", "--vectors=odd.csv", "--output=out.csv").err
