"""The examples and commands of the manual of release 0.3.0, as they were. Training and audit are cut short."""

import functools
import runpy
import shlex
from pathlib import Path

import pytest
from helpers import QUICK, flags

import recbole_fairness

MANUAL = Path(__file__).parents[1] / "fixtures" / "release_0.3" / "manual"
BRIEF = QUICK | {"epochs": 2, "audit_attribute": [], "in_use": False, "probe_epochs": 0}


def test_the_commands_run(cli):
    for line in (MANUAL / "commands.txt").read_text().splitlines():
        _, *arguments = shlex.split(line.replace("RUN", "runs/safe"))
        printed = cli(*arguments, *(flags(**BRIEF | {"epochs": 30}) if arguments[0].startswith("--") else []))
    assert printed.out.count("gender by blind+blind_lists") == 10
    assert Path("fix/fix.json").is_file()


def test_the_example_of_a_run_from_python_runs_with_the_successor_of_its_debiaser(monkeypatch, capsys):
    brief = {key: value for key, value in BRIEF.items() if key != "audit_attribute"} | {"strict": False}
    monkeypatch.setattr(recbole_fairness, "run_experiment", functools.partial(recbole_fairness.run_experiment, **brief))
    Path("use_a_run.py").write_text((MANUAL / "use_a_run.py").read_text().replace("transport", "leace"))
    runpy.run_path("use_a_run.py")
    assert "gender by leace" in capsys.readouterr().out


@pytest.mark.usefixtures("own_registry")
def test_the_examples_of_an_own_model_and_an_own_debiaser_run(cli, toy):
    for name in ("own_model.py", "own_debiaser.py"):
        runpy.run_path(str(MANUAL / name))
    assert "UnitBPR on toy, debias centre" in cli(*flags(**toy | BRIEF | {"model": "UnitBPR", "debias": "centre"})).out
