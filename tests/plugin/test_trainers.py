"""Debiasers in stock RecBole's own loop."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import BRIEF, QUICK, lenient, toy_tables, write_atomic_files
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender import BPR
from recbole.quick_start import load_data_and_model, objective_function, run_recbole
from recbole.trainer import HyperTuning, Trainer
from recbole.utils import get_model, get_trainer, init_seed
from recbole.utils.case_study import full_sort_scores, full_sort_topk
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from recbole_fairness import (
    Critic,
    DebiasTrainer,
    ExposureTrainer,
    Fix,
    Protected,
    ScalingTrainer,
    UserError,
    run_experiment,
)
from recbole_fairness.methods.critics import AdversaryCritic, KernelCritic

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def plain(toy):
    training = {"epochs": 6, "learning_rate": 0.03, "embedding_size": 8, "eval_step": 3, "use_gpu": False}
    return training | {
        "data_path": toy["data_path"],
        "show_progress": False,
        "state": "ERROR",
        "metric_decimal_place": 8,
    }


def stock(model, settings):
    result = run_recbole(model, "toy", config_dict=settings)
    return result, max(Path("saved").iterdir(), key=lambda path: path.stat().st_mtime_ns)


def parts(model, settings):
    config = Config(model, "toy", config_dict=settings)
    init_seed(config["seed"], True)
    loaders = data_preparation(config, create_dataset(config))
    return config, get_model(config["model"])(config, loaders[0].dataset), *loaders


def curves(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_run_recbole_evaluates_and_saves_the_same_base_behind_its_debiaser(plain):
    audit = {"metrics": ["NDCG", "VectorLeakage"], "valid_metric": "NDCG@10", "attackers": ["lda"]}
    before, base_file = stock("BPR", plain | audit)
    after, protected_file = stock("BPR", plain | audit | {"debias": "adv", "blind_steps": 20})
    assert after["test_result"]["vectorleakage@gender"] < 0.62 < 0.72 < before["test_result"]["vectorleakage@gender"]
    assert after["test_result"]["ndcg@10"] != before["test_result"]["ndcg@10"]
    assert after["best_valid_score"] != before["best_valid_score"]
    assert protected_file.name.startswith("BPR_adv-")
    assert len(list(Path("saved").iterdir())) == 2

    config, model, *_, test_data = load_data_and_model(protected_file)
    assert isinstance(model, Protected)
    assert torch.equal(model.base.user_embedding.weight, load_data_and_model(base_file)[1].user_embedding.weight)
    assert Trainer(config, model).evaluate(test_data, load_best_model=False) == after["test_result"]
    logged = {tag for folder in Path("log_tensorboard").iterdir() for tag in curves(folder)}
    assert {"adv for gender/ranking loss", "BPR/loss"} <= logged


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("MultiVAE", {"debias": "shift,pco", "latent_dimension": 16, "mlp_hidden_size": [32], "epochs": 2}),
        ("EASE", {"debias": "blind_lists", "blind_list_steps": 2}),
        ("ProtoMF", {"debias": "mmd,blind_lists", "as_published": True, "mmd_epochs": 2}),
    ],
)
def test_other_models_and_chains_reload_to_the_same_figures(plain, model, settings):
    result, file = stock(model, plain | settings | {"strict": False})
    config, protected, _, _, valid_data, test_data = load_data_and_model(file)
    trainer = get_trainer(config["MODEL_TYPE"], config["model"])(config, protected)
    assert trainer.evaluate(test_data, load_best_model=False) == result["test_result"]
    assert trainer.evaluate(valid_data, load_best_model=False) == result["best_valid_result"]
    # Were the validation items taken as seen, a debiaser of lists would leave them out.
    assert result["best_valid_result"]["recall@10"] > 0.5 * result["test_result"]["recall@10"]


@pytest.mark.parametrize(
    ("debias", "trainer"),
    [
        ("adv", ScalingTrainer),
        ("blind,blind_lists", ScalingTrainer),
        ("pco", ExposureTrainer),
        ("leace", DebiasTrainer),
    ],
)
def test_get_trainer_goes_by_the_debiaser(plain, debias, trainer):
    config = Config("BPR", "toy", config_dict=plain | {"debias": debias})
    assert get_trainer(config["MODEL_TYPE"], config["model"]) is trainer
    assert issubclass(trainer, Trainer)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("BPR", {"adv_lambda": 3}, "With debias=none, these have no effect: adv_lambda"),
        ("BPR", {"as_published": True}, "no effect: as_published"),
        ("BPR", {"debias": "leace", "max_above_chance": 0.1}, "no effect: max_above_chance"),
        ("BPR", {"debias": "adv", "as_published": True, "max_loss": 0.1}, "as published, these have no effect"),
        ("BPR", {"debias": "avd"}, "Did you mean 'adv'"),
        ("BPR", {"debias": "mask"}, "nothing to mask"),
        ("EASE", {"debias": "adv"}, "EASE has none"),
        ("FM", {"debias": "blind_lists"}, "Set eval_args.mode to full"),
        (
            "BPR",
            {"debias": "leace", "eval_args": {"mode": "labeled"}, "metrics": ["AUC"]},
            "Set eval_args.mode to full",
        ),
        ("EASE", {"metrics": ["NDCG", "VectorLeakage"]}, "EASE has no user vectors"),
        ("BPR", {"base": "missing.pth"}, "Without debias, base has no effect"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(plain, model, settings, message):
    with pytest.raises(UserError, match=message):
        Config(model, "toy", config_dict=plain | settings)


def test_a_model_keeps_a_setting_that_it_reads_itself(plain):
    class Own(BPR):
        def __init__(self, config, dataset):
            super().__init__(config, dataset)
            self.cap = config["max_loss"]

    assert Config(Own, "toy", config_dict=plain | {"max_loss": 7})["model"] == "Own"


def test_nothing_without_protection_is_reported_under_a_debiasers_name(plain):
    config, protected, train, valid, test = parts("BPR", plain | {"debias": "leace"})
    for call, message in (
        (lambda: Trainer(config, BPR(config, train.dataset)).fit(train, valid), "this model has no protection"),
        (lambda: DebiasTrainer(config, BPR(config, train.dataset)).fit(train, valid), "get_model"),
        (lambda: Trainer(config, protected).fit(train, valid), "fitted by a DebiasTrainer"),
        (lambda: full_sort_topk([1], protected, test, 3), "not fitted yet"),
    ):
        with pytest.raises(UserError, match=message):
            call()


def test_data_that_the_seed_does_not_give_is_refused(plain):
    config = Config("BPR", "toy", config_dict=plain | {"debias": "leace"})
    init_seed(1, True)
    train, *_ = data_preparation(config, create_dataset(config))
    with pytest.raises(UserError, match="Call init_seed"):
        Protected(config, train.dataset)


def test_sampled_evaluation_reads_the_protected_scores(plain):
    config, model, train, valid, test = parts("BPR", plain | {"debias": "exposure"})
    ExposureTrainer(config, model).fit(train, valid, saved=False)
    pairs = test.dataset.inter_feat[:50]
    scores = full_sort_scores(pairs["user_id"].numpy(), model, test)
    assert torch.allclose(model.predict(pairs), scores[torch.arange(50), pairs["item_id"]], atol=1e-5)
    assert not torch.allclose(model.predict(pairs), model.base.predict(pairs), atol=1e-2)


def test_a_protected_models_fix_serves_its_vectors_outside_recbole(plain):
    config, model, train, valid, _ = parts("BPR", plain | {"debias": "leace"})
    DebiasTrainer(config, model).fit(train, valid, saved=False)
    model.fix.save("fix")
    served = Fix.load("fix").transform(model.base.user_embedding.weight[1:])
    scores = model.full_sort_predict({"user_id": torch.arange(1, model.n_users)}).view(len(served), -1)
    assert torch.allclose(served @ model.base.item_embedding.weight[1:].T, scores[:, 1:], atol=1e-4)


def test_a_subclass_takes_each_epoch_and_brings_its_own_critic(plain):
    class Recording(Critic):
        calls = 0

        def forward(self, points, proxy_scores):
            Recording.calls += 1
            return (points.T @ proxy_scores / len(points)).square().sum()

    class Own(ScalingTrainer):
        critic, epochs_taken = Recording, 0

        def _train_epoch(self, train_data, epoch_idx):
            self.epochs_taken += 1
            return super()._train_epoch(train_data, epoch_idx)

    config, model, train, valid, _ = parts("BPR", plain | {"debias": "adv", "adv_lambda": 1.5, "blind_steps": 20})
    (trainer := Own(config, model)).fit(train, valid, saved=False)
    assert (trainer.epochs_taken, Recording.calls) == (2, 40)
    with pytest.raises(UserError, match="A critic of your own needs"):
        Own(*parts("BPR", plain | {"debias": "leace"})[:2]).fit(train, valid)


def test_hyper_tuning_chooses_among_debiasers_on_one_base_without_ray(plain):
    result, file = stock("BPR", plain)
    fixed = plain | {"model": "BPR", "dataset": "toy", "base": str(file), "debias": "leace", "epochs": 0}
    tuning = HyperTuning(
        lambda chosen, files: objective_function(fixed | chosen, files),
        params_dict={"choice": {"debias_strength": [0.0, 1.0]}},
    )
    tuning.run()
    scores = {key: found["best_valid_score"] for key, found in tuning.params2result.items()}
    assert scores["debias_strength:0.0"] == result["best_valid_score"] != scores["debias_strength:1.0"]
    assert tuning.best_score == max(scores.values())
    assert "ray" not in sys.modules


def test_a_run_writes_each_curve_to_tensorboard_inside_its_folder(debiased):
    for as_published in (False, True):
        found = curves(debiased("adv", as_published).path / "tensorboard")
        ranking, critic, accuracy = (
            found[f"adv for gender/{name}"] for name in ("ranking loss", "critic loss", "adversary accuracy")
        )
        assert len(ranking) == len(critic) == len(accuracy) > 0
        assert ranking != critic
        assert 0.2 < min(accuracy) <= max(accuracy) <= 1
        assert len(found["ProtoMF/loss"]) > 1
    assert "pco for gender/violation" in curves(debiased("pco").path / "tensorboard")
    assert not Path("log_tensorboard").exists()


def assert_opens_as(run, file, hide):
    config, model, dataset, _, _, test_data = load_data_and_model(file)
    config["metric_decimal_place"], model.strict = 8, False
    ndcg = Trainer(config, model).evaluate(test_data, load_best_model=False)["ndcg@10"]
    assert ndcg == pytest.approx(run.results["variants"][hide.replace("none", "base")]["ranking"]["ndcg@10"], abs=1e-6)
    lists = run.recommend(hide=hide)
    users = dataset.token2id("user_id", lists["user_id"].unique())
    _, items = full_sort_topk(users, model, test_data, 10)
    assert dataset.id2token("item_id", items).ravel().tolist() == lists["item_id"].tolist()


@pytest.mark.parametrize(("debias", "hide"), [("adv", "gender"), ("shift", "gender+age"), ("adv", "none")])
@lenient
def test_an_exported_checkpoint_has_the_runs_ndcg_and_gives_its_lists(cli, debiased, debias, hide):
    run = debiased(debias)
    cli("export", run.path, "--checkpoint=model.pth", f"--hide={hide}")
    assert_opens_as(run, "model.pth", hide)
    assert "--overwrite" in cli("export", run.path, "--checkpoint=model.pth", status=2).err


def test_so_does_that_of_another_model_with_a_random_split_and_debiased_lists(toy, tmp_path):
    settings = {"model": "SimpleX", "epochs": 2, "eval_args": {"split": {"RS": [8, 1, 1]}, "order": "RO"}}
    data = write_atomic_files(tmp_path, "toy", *toy_tables())
    run = run_experiment(**toy | BRIEF | data | settings | {"debias": "leace,blind_lists", "in_use": False})
    run.export_checkpoint("model.pth")
    assert_opens_as(run, "model.pth", "gender")
    again = run_experiment(base="model.pth", **QUICK | BRIEF)
    assert again.results["variants"]["base"]["ranking"] == pytest.approx(run.results["variants"]["base"]["ranking"])
    write_atomic_files(tmp_path, "toy", *toy_tables(seed=1))
    with pytest.raises((UserError, RuntimeError), match=r"other data|size mismatch"):
        load_data_and_model("model.pth")


def test_a_protected_checkpoint_opens_in_a_new_process(debiased):
    run = debiased("adv")
    run.export_checkpoint("model.pth")
    script = """
import recbole_fairness
from recbole.quick_start import load_data_and_model
from recbole.utils.case_study import full_sort_topk
_, model, dataset, _, _, test_data = load_data_and_model("model.pth")
print(*dataset.id2token("item_id", full_sort_topk([dataset.token2id("user_id", "u050")], model, test_data, 10)[1][0]))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, stderr=subprocess.DEVNULL)
    assert printed.splitlines()[-1].split() == run.recommend("u050")["item_id"].tolist()


def on_toy_data(monkeypatch, plain):
    """RecBole reads ml-100k from its own folder whatever the flags say, so the name is exchanged."""
    made = Config._get_model_and_dataset
    monkeypatch.setattr(Config, "_get_model_and_dataset", lambda self, model, _: made(self, model, "toy"))
    monkeypatch.setattr(sys, "argv", ["example", f"--data_path={plain['data_path']}", "--epochs=6"])


def test_the_example_of_tuning_tries_each_setting(monkeypatch, plain):
    on_toy_data(monkeypatch, plain)
    sys.argv += ["--attackers=lda"]
    for critic in (AdversaryCritic, KernelCritic):
        monkeypatch.setattr(critic, "step_share", 0.01)
    tuning = runpy.run_path(str(EXAMPLES / "run_hyper.py"))["tuning"]
    assert len({found["best_valid_score"] for found in tuning.params2result.values()}) > 1
