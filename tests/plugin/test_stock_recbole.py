"""Stock RecBole with the plugin imported, and each workaround in `compat`."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, slow, toy_tables, write_atomic_files
from recbole.config import Config
from recbole.data import create_dataset
from recbole.quick_start import load_data_and_model, run_recbole
from recbole.sampler import Sampler
from recbole.trainer import Trainer

from recbole_fairness import UserError, run_experiment
from recbole_fairness.plugin.population import Split
from recbole_fairness.plugin.sampling import QuickSampler
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import make_plan
from recbole_fairness.yaml_files import SHIPPED


def stock(model, toy, **settings):
    config = {"data_path": toy["data_path"], "epochs": 3, "show_progress": False, "state": "ERROR", "use_gpu": False}
    result = run_recbole(model, "toy", config_dict=config | {"metric_decimal_place": 8} | settings)
    return result["test_result"], next(Path("saved").iterdir())


@pytest.mark.parametrize("imports", ["recbole.config, recbole_fairness", *slow("recbole_fairness, recbole")])
def test_importing_the_package_is_enough_in_either_order(imports):
    script = f"""
import torch
load = torch.load
import {imports}
from recbole.quick_start import load_data_and_model, run_recbole
import glob, sys
settings = {{"epochs": 6, "user_inter_num_interval": "[200,inf)"}}
assert run_recbole("ProtoMF", "ml-100k", config_dict=settings)["test_result"]["ndcg@10"] > 0.05
assert load_data_and_model(glob.glob("saved/*")[0])[1].n_user_prototypes == 42
assert torch.load is load
from recbole.model.sequential_recommender import s3rec  # a model that is imported later reads its checkpoints too
assert s3rec.torch.load is recbole_fairness.plugin.pretrained.load_tensors
assert "ray" not in sys.modules and "kmeans_pytorch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.mark.parametrize("model", ["ProtoMF", "EASE", *slow("BPR", "LightGCN", "SimpleX")])
def test_a_stock_checkpoint_gives_stock_recboles_figures(toy, model):
    expected, checkpoint = stock(model, toy, seed=5, topk=[10, 20])
    run = run_experiment(base=checkpoint, debias="exposure", **QUICK)
    assert run.results["variants"]["base"]["ranking"] == pytest.approx(dict(expected), abs=1e-6)
    again = run_experiment(base=run.path, data_path=toy["data_path"], **QUICK)
    assert again.results["variants"]["base"]["ranking"] == run.results["variants"]["base"]["ranking"]


def test_a_checkpoint_of_other_data_is_refused_even_when_the_sizes_agree(toy, tmp_path):
    _, checkpoint = stock("BPR", toy, epochs=25, learning_rate=0.02)
    interactions, users, _ = toy_tables()
    other = write_atomic_files(tmp_path, "toy", interactions[::-1], users)
    with pytest.raises(UserError, match="other data"):
        run_experiment(base=checkpoint, **other, **QUICK)


def test_a_checkpoint_saved_on_a_gpu_opens_on_a_cpu(toy, monkeypatch):
    expected, path = stock("BPR", toy)
    checkpoint = torch.load(path, weights_only=False)
    checkpoint["config"]["device"] = torch.device("cuda")
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save(checkpoint, path)
    assert b"cuda:0" in path.read_bytes()
    found = run_experiment(base=path, **QUICK).results["variants"]["base"]["ranking"]
    assert found["ndcg@10"] == pytest.approx(expected["ndcg@10"])
    assert load_data_and_model(path)[1].user_embedding.weight.is_cuda == torch.cuda.is_available()


def test_the_audits_metrics_in_a_stock_run_and_on_its_reloaded_checkpoint(toy):
    metrics = ["NDCG", "ItemCoverage", "PaperProbe", "VectorLeakage", "ListLeakage", "MGD", "MaxGap", "TopkMaxGap"]
    audit = {key: QUICK[key] for key in ("attackers", "attack_folds", "probe_epochs")}
    found, checkpoint = stock("ProtoMF", toy, metrics=metrics, valid_metric="NDCG@10", epochs=9, **audit)
    ours = run_experiment(base=checkpoint, audit_attribute=[], **QUICK).results["variants"]["base"]
    gender = ours["attributes"]["gender"]
    assert found["vectorleakage@gender"] == pytest.approx(gender["vector_leakage"]["bacc"])
    assert found["listleakage@gender"] == pytest.approx(gender["list_leakage"]["bacc"])
    assert found["paperprobe@gender"] == pytest.approx(gender["paper_probe"]["bacc"])
    assert [found[f"{name}@gender"] for name in ("mgd", "maxgap", "topkmaxgap")] == pytest.approx(
        [*gender["exposure"].values()], abs=1e-6
    )
    assert found["itemcoverage@10"] == pytest.approx(ours["ranking"]["itemcoverage@10"])
    config, model, *_, test_data = load_data_and_model(checkpoint)
    config["metrics"] = ["NDCG", "VectorLeakage", "MGD"]
    reloaded = Trainer(config, model).evaluate(test_data, load_best_model=False)
    assert reloaded == {key: found[key] for key in ("ndcg@10", "vectorleakage@gender", "mgd@gender")}


def test_a_stock_run_can_use_the_papers_split():
    config = Config("BPR", "ml-100k", [str(SHIPPED / "dataset_configs" / "ml-100k.yaml")])
    assert [len(part) for part in create_dataset(config).build()] == [42699, 5857, 5857]


def test_ngcf_has_no_dropout_at_evaluation(toy):
    model = load_data_and_model(stock("NGCF", toy, epochs=1)[1])[1]
    assert torch.equal(model.eval().forward()[0], model.forward()[0])
    assert not torch.equal(model.train().forward()[0], model.forward()[0])


def test_torch_load_stays_safe_for_everyone_else():
    torch.save(Path("an object"), "object.pth")
    with pytest.raises(pickle.UnpicklingError):
        torch.load("object.pth")


def test_a_checkpoint_with_recboles_own_settings_for_ml_100k_is_taken():
    settings = {"epochs": 1, "user_inter_num_interval": "[300,inf)", "metric_decimal_place": 8, "show_progress": False}
    expected = run_recbole("BPR", "ml-100k", config_dict=settings | {"state": "ERROR"})["test_result"]["ndcg@10"]
    run = run_experiment(base=next(Path("saved").iterdir()), **QUICK, audit_attribute=[])
    assert run.results["variants"]["base"]["ranking"]["ndcg@10"] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("distribution", ["uniform", "popularity"])
def test_the_quick_sampler_draws_the_stock_samplers_items(toy, distribution):
    plan = make_plan(toy | {"model": "BPR"})
    dataset = Split(plan.config(), read_population(plan))
    drawn = []
    for kind in (Sampler, QuickSampler):
        sampler = kind("train", dataset, distribution).set_phase("train")
        np.random.seed(0)
        drawn.append(
            [sampler.sample_by_user_ids(users, None, 3).tolist() for users in (np.arange(1, 241), np.ones(9, int))]
        )
    assert drawn[0] == drawn[1]
