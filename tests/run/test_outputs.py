"""Runs are never damaged or mixed, and users' files keep their kind."""

import json
import os
import shutil
import stat
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest
from helpers import BRIEF, flags

from recbole_fairness import UserError, load_run, run_experiment
from recbole_fairness.files import locked
from recbole_fairness.run.folder import RunFolder

TOGETHER = """
import json, os, sys
from recbole_fairness import run_experiment
from recbole_fairness.cli import main
for folder, flags in json.loads(sys.argv[1]).items():
    children = []
    for seed in (1, 2):
        if not (child := os.fork()):
            os._exit(main([*flags, f"--seed={seed}", f"--output_dir={folder}"]))
        children.append(child)
    print("exits", *sorted(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children), flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, so that both start in the same moment")
def test_two_commands_on_one_folder_leave_exactly_one_whole_run(toy, base):
    shutil.copytree(base.path, "old")
    command = flags(**toy | BRIEF)
    folders = {"new": command, "forced": [*command, "--overwrite"], "old": [*command, "--overwrite"]}
    done = subprocess.run([sys.executable, "-c", TOGETHER, json.dumps(folders)], capture_output=True, text=True)
    exits = [line for line in done.stdout.splitlines() if line.startswith("exits")]
    assert exits[0] == "exits 0 2"
    assert set(exits[1:]) <= {"exits 0 2", "exits 0 0"}
    assert sorted(path.name for path in Path().iterdir()) == sorted(folders)
    for folder in folders:
        run = load_run(folder)
        seed = run.results["protocol"]["seed"]
        assert seed in (1, 2)
        assert RunFolder(run.path).settings()["seed"] == run.results["protocol"]["seed"] == seed


def test_overwrite_is_refused_while_another_process_writes(toy, base):
    shutil.copytree(base.path, "run")
    with locked(Path("run")), pytest.raises(UserError, match="Another process"):
        run_experiment(output_dir="run", overwrite=True, **toy)


def test_a_resumed_replacement_takes_the_old_runs_place(toy, base, monkeypatch):
    shutil.copytree(base.path, "run")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("recbole_fairness.api.experiment.trainer_in", mock.Mock(side_effect=KeyboardInterrupt))
        run_experiment(output_dir="run", overwrite=True, **toy | BRIEF | {"model": "MostPop"})
    assert run_experiment(resume="run.new").path.name == "run"
    assert load_run("run").results["protocol"]["model"] == "MostPop"
    assert not Path("run.new").exists()


def test_output_goes_into_a_pipe_and_through_a_link_and_keeps_its_mode(cli, base):
    def write(name):
        cli("recommend", base.path, "--user=u050", f"--output={name}")

    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    write("link.csv")
    assert Path("link.csv").is_symlink()
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600

    os.mkfifo("pipe.csv")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe.csv").read_text()), daemon=True)
    reader.start()
    write("pipe.csv")
    reader.join(10)
    assert Path("pipe.csv").is_fifo()
    assert received == [Path("private.csv").read_text()]
    assert len(received[0].splitlines()) == 11


def test_a_refused_run_leaves_no_folder(cli, base, toy):
    shutil.copytree(base.path, "run")
    Path("empty").mkdir()
    refused = flags(
        **{key: toy[key] for key in toy.keys() - {"epochs"}}, model="MostPop", debias="blind_lists", list_length=90
    )
    for place in (["--output_dir=run", "--overwrite"], ["--output_dir=new"], ["--output_dir=empty"]):
        cli(*refused, *place, status=2)
    assert sorted(path.name for path in Path().iterdir()) == ["empty", "run"]
    assert load_run("run").results == base.results
