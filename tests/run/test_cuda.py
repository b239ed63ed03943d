"""Training, fitting and serving on a GPU: a real one if there is one, and else a pretend one."""

import contextlib

import pytest
import torch
from helpers import BRIEF, ON_OUTPUTS, PUBLISHED, figures, slow
from pretend_gpu import DeviceError, pretend_gpu

from recbole_fairness import load_run, run_experiment
from recbole_fairness.methods.tower import Tower

HAS_GPU = torch.cuda.is_available()
gpu = contextlib.nullcontext if HAS_GPU else pretend_gpu
FEW_STEPS = {"blind_steps": 2, "blind_list_steps": 1, "tower_steps": 2}
FEW_STEPS |= {"pco_epochs": 1, "pco_rounds": 1, "epochs": 1}
IN_CI = [
    ("ProtoMF", "tower,blind,blind_lists", {"in_use": True}),
    ("BPR", "adv,exposure", PUBLISHED | {"adv_epochs": 1}),
]
OTHERS = [
    ("FM", "mask,item_exposure", {"probe_epochs": 1}),
    ("SASRec", "shift", {}),
    *(("ProtoMF", name, {}) for name in ON_OUTPUTS),
    ("DSSM", "mask,blind", {}),
    ("LightGCN", "shift", {}),
    ("MultiVAE", "adv", {}),
    ("EASE", "pco", {}),
    *((name, "none", {}) for name in ("AdvMultVAE", "PFCN", "FairGo", "FOCF", "NFCF")),
]


def on_the_gpu(toy, model, debias, more):
    settings = {"use_gpu": True, "model": model, "debias": debias, "item_attribute": "popularity", "strict": False}
    with gpu():
        return run_experiment(**toy | BRIEF | FEW_STEPS | settings | more)


@pytest.mark.parametrize(("model", "debias", "more"), [*IN_CI, *slow(*OTHERS)])
def test_a_gpu_run_serves_there_and_on_a_cpu(toy, model, debias, more):
    run = on_the_gpu(toy, model, debias, more)
    assert run.results["protocol"]["device"] == "cuda"
    with gpu():
        there = run.recommend("u050")
    assert load_run(run.path, strict=False).recommend("u050")["item_id"].tolist() == there["item_id"].tolist()


def test_a_tensor_that_is_left_on_the_cpu_is_caught(toy, monkeypatch):
    pooled = Tower._inputs
    monkeypatch.setattr(Tower, "_inputs", lambda *given: pooled(*given).cpu())
    with pytest.raises((DeviceError, RuntimeError), match=r"device|on the CPU"):
        on_the_gpu(toy, "BPR", "tower,leace", {})


@pytest.mark.skipif(not HAS_GPU, reason="it is about real kernels")
@pytest.mark.parametrize(("model", "debias", "more"), IN_CI)
def test_real_kernels_repeat_their_figures(toy, model, debias, more):
    assert figures(on_the_gpu(toy, model, debias, more)) == figures(on_the_gpu(toy, model, debias, more))
