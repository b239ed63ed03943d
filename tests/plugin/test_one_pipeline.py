"""The command and `run_recbole` are one program, and RecBole's loop tells of the protected model."""

from pathlib import Path

import pytest
import torch
import yaml
from helpers import BRIEF, slow
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.quick_start import load_data_and_model, run_recbole
from recbole.trainer import Trainer
from recbole.utils import get_model, get_trainer, init_seed
from recbole.utils.case_study import full_sort_topk
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from recbole_fairness import DebiasTrainer, UserError, run_experiment

AUDIT = {"attackers": ["lda"], "attack_folds": 2, "in_use": False}
SMALL_TRANSFORMER = {"MAX_ITEM_LIST_LENGTH": 5, "hidden_size": 16, "inner_size": 16, "n_layers": 1}
OF_MODEL = {
    "BPR": {"debias": "adv", "blind_steps": 10, "learning_rate": 0.03, "embedding_size": 8},
    "LightGCN": {"debias": "leace", "embedding_size": 8},
    "ProtoMF": {"debias": "mmd,blind_lists", "blind_steps": 10, "blind_list_steps": 2, "eval_step": 2},
    "SASRec": {"debias": "leace,exposure", "epochs": 2, **SMALL_TRANSFORMER},
    "FM": {"debias": "mask,blind_lists", "blind_list_steps": 2, "eval_step": 2},
}


@pytest.fixture
def common(toy):
    quiet = {"use_gpu": False, "show_progress": False, "state": "ERROR", "metric_decimal_place": 8}
    return quiet | {"data_path": toy["data_path"], "shuffle_ties": True, "seed": 7, "epochs": 6}


def last_checkpoint():
    return max(Path("saved").iterdir(), key=lambda path: path.stat().st_mtime_ns)


def parts(model, settings):
    config = Config(model, "toy", config_dict=settings)
    init_seed(config["seed"], True)
    loaders = data_preparation(config, create_dataset(config))
    init_seed(config["seed"], True)
    protected = get_model(config["model"])(config, loaders[0].dataset)
    return get_trainer(config["MODEL_TYPE"], config["model"])(config, protected), *loaders


@pytest.mark.parametrize("model", ["BPR", "ProtoMF", "SASRec", "FM", *slow("LightGCN")])
def test_one_file_and_one_seed_give_the_same_weights_and_figures_by_both_ways(common, model):
    Path("settings.yaml").write_text(yaml.safe_dump(common | OF_MODEL[model]))
    run = run_experiment(model=model, dataset="toy", config_files="settings.yaml", strict=False, **AUDIT | BRIEF)
    result = run_recbole(model, "toy", config_file_list=["settings.yaml"], config_dict={"strict": False})
    _, protected, dataset, *_, test_data = load_data_and_model(last_checkpoint())

    of_run, of_loop = run.model.live_base().state_dict(), protected.base.state_dict()
    assert all(torch.equal(of_run[name], weights) for name, weights in of_loop.items())
    of_run, of_loop = (served.chain.stored()[0] for served in (run.variants["gender"], protected.served))
    assert all(torch.equal(of_run[name], weights) for name, weights in of_loop.items())
    for metric, figure in run.results["variants"]["gender"]["ranking"].items():
        assert result["test_result"][metric] == pytest.approx(figure, abs=1e-7)
    _, items = full_sort_topk([dataset.token2id("user_id", "u050")], protected, test_data, 10)
    assert dataset.id2token("item_id", items)[0].tolist() == run.recommend("u050")["item_id"].tolist()


@pytest.mark.parametrize("model", ["BPR", "SASRec", "FM"])
def test_without_a_debiaser_recboles_own_trainer_reaches_the_commands_model(common, model):
    settings = common | {
        key: value for key, value in OF_MODEL[model].items() if not key.startswith(("debias", "blind"))
    }
    run = run_experiment(model=model, dataset="toy", **settings | AUDIT | BRIEF)
    result = run_recbole(model, "toy", config_dict=settings)
    assert result["test_result"]["ndcg@10"] == pytest.approx(
        run.results["variants"]["base"]["ranking"]["ndcg@10"], abs=1e-7
    )
    weights = run.model.live_base().state_dict()
    assert all(
        torch.equal(weights[name], own) for name, own in load_data_and_model(last_checkpoint())[1].state_dict().items()
    )


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("SASRec", {"train_neg_sample_args": None, "load_col": {"inter": ["user_id", "item_id", "timestamp"]}}),
        ("FM", {"eval_args": {"mode": "full", "group_by": "user"}, "metrics": ["NDCG"], "valid_metric": "NDCG@10"}),
    ],
)
def test_recboles_own_reader_serves_these_families_too(common, model, settings):
    del common["shuffle_ties"]
    sampled = {"train_neg_sample_args": {"distribution": "uniform"}, "epochs": 1, **SMALL_TRANSFORMER}
    before = run_recbole(model, "toy", config_dict=common | sampled | settings)
    unchanged = {"debias": "exposure", "debias_strength": 0.0, "strict": False}
    assert (
        run_recbole(model, "toy", config_dict=common | sampled | settings | unchanged)["test_result"]
        == before["test_result"]
    )


def test_a_base_is_served_with_its_checkpoints_settings(common):
    before = run_recbole("LightGCN", "toy", config_dict=common | {"n_layers": 4})
    settings = common | {"base": str(last_checkpoint()), "debias": "leace", "debias_strength": 0.0, "strict": False}
    assert run_recbole("LightGCN", "toy", config_dict=settings)["test_result"] == before["test_result"]
    with pytest.raises(UserError, match="made with n_layers=4"):
        Config("LightGCN", "toy", config_dict=settings | {"n_layers": 2})


def test_tensorboard_and_the_callback_get_the_protected_models_score_alone(common):
    trainer, train, valid, _ = parts("BPR", common | OF_MODEL["BPR"])
    called = []
    score, _ = trainer.fit(train, valid, callback_fn=lambda *given: called.append(given))
    trainer.tensorboard.close()
    events = [EventAccumulator(str(file)).Reload() for file in Path("log_tensorboard").rglob("events.*")]
    for tag in ("Vaild_score", "hparam/best_valid_result"):
        logged = [event.value for own in events if tag in own.Tags()["scalars"] for event in own.Scalars(tag)]
        assert logged == [pytest.approx(score)]
    assert called == [(0, score)]
    assert score != max(point["validation"] for point in trainer.training.curve)
    assert not last_checkpoint().stat().st_mode & 0o077


@pytest.mark.parametrize("interrupted", ["the base", "a stage"])
def test_an_interrupted_fit_goes_on_from_its_checkpoint_to_the_same_model(common, monkeypatch, interrupted):
    settings = common | OF_MODEL["BPR"]
    trainer, train, valid, test = parts("BPR", settings)
    expected = trainer.fit(train, valid, saved=False), trainer.evaluate(test, load_best_model=False)

    take_epoch, epochs = Trainer._train_epoch, []

    def counting(trainer, *arguments, **options):
        epochs.append("a stage" if isinstance(trainer, DebiasTrainer) else "the base")
        if epochs.count(interrupted) == (4 if interrupted == "the base" else 1) and epochs[-1] == interrupted:
            raise KeyboardInterrupt
        return take_epoch(trainer, *arguments, **options)

    monkeypatch.setattr("recbole_fairness.methods.training.SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(Trainer, "_train_epoch", counting)
    trainer, train, valid, _ = parts("BPR", settings)
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(train, valid)
    trainer, train, valid, test = parts("BPR", settings)
    trainer.resume_checkpoint(last_checkpoint())
    assert (trainer.fit(train, valid), trainer.evaluate(test)) == expected
    assert epochs.count("the base") == 6 + (interrupted == "the base")
