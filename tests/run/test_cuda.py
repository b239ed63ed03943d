import pytest
import torch
from helpers import ON_OUTPUTS, figures

from recbole_fairness import load_run, run_experiment

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize(
    ("model", "debias"),
    [
        *(("ProtoMF", name) for name in ON_OUTPUTS),
        ("FM", "mask,blind_lists"),
        ("DSSM", "mask,blind"),
        ("LightGCN", "transport"),
        ("MultiVAE", "adv"),
        ("EASE", "pco"),
        ("SASRec", "decoy"),
        *((name, "none") for name in ("AdvMultVAE", "PFCN", "FairGo", "FOCF", "NFCF")),
    ],
)
def test_a_gpu_run_repeats_and_opens_on_a_cpu(toy, model, debias):
    settings = toy | {"use_gpu": True, "model": model, "debias": debias, "item_attribute": "popularity"}
    run = run_experiment(**settings)
    assert run.results["protocol"]["device"] == "cuda"
    assert figures(run_experiment(**settings)) == figures(run)
    assert len(load_run(run.path).recommend("u050")) == 10
    on_cpu = run_experiment(**settings | {"use_gpu": False, "base": run.path}).results
    assert on_cpu["protocol"]["device"] == "cpu"
    assert on_cpu["variants"]["base"]["ranking"] == pytest.approx(run.results["variants"]["base"]["ranking"], abs=1e-3)
