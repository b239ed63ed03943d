import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import PUBLISHED, QUICK, brief_training, figures, slow

from recbole_fairness import UserError, load_run, run_experiment
from recbole_fairness.plugin import training
from recbole_fairness.tensors import read_tensors

KILLED = """
import json, os, signal, sys
from recbole_fairness import run_experiment
from recbole_fairness.methods import training
training.SECONDS_BETWEEN_SAVES = 0
left, rename = int(sys.argv[2]), os.replace
def replace(source, target):
    global left
    left -= sys.argv[1] in str(target)
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)
    rename(source, target)
os.replace = replace
run_experiment(output_dir="run", **json.loads(sys.argv[3]))
"""


@pytest.mark.parametrize("file", ["unfinished/adv", *slow("unfinished/model", "measures.json")])
def test_a_killed_run_resumes_to_the_figures_of_an_unbroken_one(toy, file):
    settings = toy | PUBLISHED | {"debias": "adv,leace"}
    assert subprocess.run([sys.executable, "-c", KILLED, file, "5", json.dumps(settings)]).returncode == -signal.SIGKILL
    with pytest.raises(UserError, match="--resume"):
        load_run("run")
    if file.startswith("unfinished"):
        assert read_tensors(next(Path("run").glob(f"{file}*.safetensors")))[1][0]["start_epoch"] == 4
    assert figures(run_experiment(resume="run")) == figures(run_experiment(**settings))
    assert not list(Path("run").rglob(".partial*"))


@pytest.mark.parametrize("model", ["BPR", "DiffRec", *slow("MultiVAE", "LightGCN")])
def test_ctrl_c_then_resume_with_recboles_own_trainer(toy, cli, monkeypatch, model):
    settings, epochs = toy | brief_training(model) | {"epochs": 6}, []
    unbroken, start = run_experiment(**settings), training._WithCallbacks._start_epoch

    def interrupt_once(trainer, data, epoch):
        start(trainer, data, epoch)
        epochs.append(epoch)
        if len(epochs) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr("recbole_fairness.methods.training.SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(training._WithCallbacks, "_start_epoch", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        run_experiment(output_dir="run", **settings)
    cli("--resume", "run")
    assert epochs == [0, 1, 2, 3, 3, 4, 5]
    assert figures(load_run("run")) == figures(unbroken)


def test_a_run_interrupted_before_it_has_copied_its_base_resumes(base, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr("recbole_fairness.api.experiment.write_bytes", lambda *_: (_ for _ in ()).throw(OSError("full")))
        run_experiment(output_dir="run", base=base.path, debias="leace", **QUICK)
    resumed, first = (run.results["variants"]["base"] for run in (run_experiment(resume="run"), base))
    assert (resumed["ranking"], resumed["attributes"]["gender"]) == (first["ranking"], first["attributes"]["gender"])


@pytest.mark.parametrize(
    "name",
    [
        "model.safetensors",
        "data.json",
        "config.yaml",
        "results.json",
        "manifest.json",
        "debiasers/variant0.safetensors",
    ],
)
def test_a_damaged_run_is_refused(debiased, cli, name):
    shutil.copytree(debiased("adv").path, "run")
    path = Path("run", name)
    path.write_bytes(path.read_bytes()[:-40])
    assert "damaged" in cli("recommend", "run", "--all", status=2).err


def test_a_newer_format_is_refused(base, cli):
    shutil.copytree(base.path, "run")
    Path("run/results.json").write_text(json.dumps(base.results | {"format": 2}))
    assert "newer" in cli("recommend", "run", "--all", status=2).err
    assert "newer" in cli("--base=run", status=2).err
