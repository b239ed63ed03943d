"""A stock checkpoint is checked against the data."""

from pathlib import Path

import pytest
from helpers import BRIEF, QUICK, toy_tables, warned, write_atomic_files
from recbole.quick_start import run_recbole

from recbole_fairness import UserError, run_experiment


@pytest.mark.parametrize("mode", ["full", "uni20"])
def test_a_checkpoint_is_checked_against_its_data_in_every_mode(tmp_path, mode):
    rows, users, _ = toy_tables()
    data = write_atomic_files(tmp_path, "toy", rows, users)
    write_atomic_files(tmp_path, "renamed", rows.replace({"u010": "u011", "u011": "u010"}), users)
    write_atomic_files(tmp_path, "shuffled", rows.sample(frac=1, random_state=0), users)
    stock = {"epochs": 6, "eval_step": 6, "learning_rate": 0.03, "eval_args": {"mode": mode}, "state": "ERROR"}
    run_recbole("BPR", "toy", config_dict=stock | {"data_path": data["data_path"], "show_progress": False})
    settings = QUICK | BRIEF | {"base": next(Path("saved").iterdir())}
    run = run_experiment(**settings)
    assert warned(run, "holds no ids")
    assert warned(run, "replaced by full ranking") == (mode != "full")
    assert warned(run_experiment(dataset="renamed", **settings), "trained on toy, not on renamed")
    with pytest.raises(UserError, match="trained on other data"):
        run_experiment(dataset="shuffled", **settings)
