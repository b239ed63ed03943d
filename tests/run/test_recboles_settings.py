"""Each of RecBole's settings changes a run, is refused, or is said to have no effect."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import BRIEF, QUICK, figures, pairs, toy_tables, trained_base, write_atomic_files

from recbole_fairness import UserError, run_experiment
from recbole_fairness.plugin.config import recbole_defaults
from recbole_fairness.plugin.defaults import known_settings
from recbole_fairness.plugin.pretrained import load_tensors
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import keys_of, make_plan
from recbole_fairness.settings import Effect

OTHER_VALUES = {
    "train_neg_sample_args": {"sample_num": 3},
    "clip_grad_norm": {"max_norm": 1e-9},
    "eval_args": {"order": "RO"},
    "learner": "sgd",
    "threshold": {"rating": 3},
    "LABEL_FIELD": "clicked",
    "load_col": {"inter": ["user_id", "item_id"]},
    "unload_col": {"inter": ["timestamp"]},
    "unused_col": {"inter": ["rating"]},
    "val_interval": {"rating": "[2,5]"},
    "rm_dup_inter": "last",
    "user_inter_num_interval": "[15,inf)",
    "item_inter_num_interval": "[15,inf)",
    "normalize_field": ["rating"],
    "normalize_all": True,
    "numerical_features": ["age"],
    "encoding": "utf-16",
    "field_separator": ";",
    "train_batch_size": 500,
    "weight_decay": 0.1,
}
# What these change lies outside one epoch on a CPU with this data. Each stands beside where it acts.
ELSEWHERE = {
    *("eval_step", "stopping_step", "valid_metric", "metric_decimal_place"),  # in choosing the epoch
    *("enable_amp", "enable_scaler", "reproducibility"),  # on a GPU
    *("NEG_PREFIX", "seq_separator"),  # in a column's name, and in cells that hold several values
}


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    """Half of the rows have clicked = 0, each user's fall on two days, and some repeat a pair."""
    rows, users, _ = toy_tables()
    rng = np.random.default_rng(0)
    rows = pd.concat([rows, rows[::9]], ignore_index=True)
    rows = rows.assign(timestamp=rng.integers(2, size=len(rows)), rating=rng.integers(1, 6, len(rows)))
    rows = rows.assign(clicked=rng.integers(2, size=len(rows)))
    return rows, QUICK | write_atomic_files(tmp_path_factory.mktemp("clicks"), "clicks", rows, users[1:])


def outcome(settings):
    """The data and the weights after one epoch."""
    plan = make_plan(settings)
    population = read_population(plan)
    model = trained_base(plan, population)
    return [column.tolist() for column in (*population.rows["train"].values(), *model.state_dict().values())]


def other_than(key, default):
    if key in OTHER_VALUES:
        return OTHER_VALUES[key]
    if isinstance(default, bool):
        return not default
    return default * 2 if isinstance(default, int | float) else "other"


def test_no_setting_of_the_data_or_the_training_is_ignored_without_a_word(clicks):
    usual = clicks[1] | {"model": "FM", "epochs": 1, "train_batch_size": 1000}
    defaults, before = known_settings("FM") | usual, outcome(usual)
    assert outcome(usual) == before
    deciding = set(keys_of(defaults, Effect.TRAINING, Effect.SOURCE, Effect.UNUSED)) & recbole_defaults("FM").keys()
    ignored = []
    for key in sorted(deciding - ELSEWHERE):
        settings = usual | {key: other_than(key, defaults[key])}
        try:
            is_remarked_on = any(note.startswith(f"{key} has no effect") for note in make_plan(settings).notes)
            ignored += [] if is_remarked_on or outcome(settings) != before else [key]
        except UserError:
            continue
    assert len(deciding) > 50
    assert ignored == []


@pytest.mark.parametrize("saying", [{"LABEL_FIELD": "clicked"}, {"threshold": {"clicked": 1}}])
@pytest.mark.parametrize("model", ["FM", "BPR"])
def test_rows_that_are_labelled_0_are_no_likings(clicks, model, saying):
    rows, settings = clicks
    unfiltered = {"user_inter_num_interval": None, "item_inter_num_interval": None}
    population = read_population(make_plan(settings | unfiltered | saying | {"model": model}))
    liked = rows[rows["clicked"] == 1]
    assert set().union(*(pairs(population, part) for part in population.rows)) == set(
        zip(liked.user_id, liked.item_id, strict=True)
    )
    assert f"Dropped {len(rows) - len(liked):,} of" in population.notes[0]


def test_a_discretization_is_refused(clicks):
    with pytest.raises(UserError, match="does not support RecBole's setting discretization"):
        make_plan(clicks[1] | {"model": "FM", "numerical_features": ["age"], "discretization": {"age": {"bucket": 4}}})


def test_ties_in_time_do_not_favour_any_ids(clicks):
    def lean(**more):
        population = read_population(make_plan(clicks[1] | more))
        return float(population.rows["test"]["item"].double().mean() - population.rows["train"]["item"].double().mean())

    assert abs(lean()) < 4
    assert lean(shuffle_ties=False) > 20


def test_a_figure_does_not_depend_on_what_else_is_audited(base):
    alone = run_experiment(base=base.path, **QUICK | BRIEF)
    gaps = [figures(run)["variants"]["base"]["attributes"]["gender"]["exposure"] for run in (base, alone)]
    assert "age" in base.results["attributes"]
    assert gaps[0] == gaps[1]


def test_recommend_gives_lists_of_the_audited_length(cli, base):
    run = run_experiment(base=base.path, list_length=4, **QUICK | BRIEF)
    assert len(run.recommend("u007")) == len(run.explain("u007")["list"]) == 4
    assert len(cli("recommend", run.path, "--user=u007").out.splitlines()) == 5


def test_the_next_command_after_importing_a_numeric_trait_runs(cli):
    rows, users, _ = toy_tables()
    rows.to_csv("rows.csv", index=False)
    users[["user_id"]].assign(trait=np.random.default_rng(0).random(len(users))).to_csv("traits.csv", index=False)
    assert "continuous" in cli("import", "table", "--interactions=rows.csv", "--users=traits.csv", "--name=traits").out
    population = read_population(make_plan({"dataset": "traits", "debias": "blind,blind_lists"}))
    assert population.attributes["trait"].values is not None


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_pretrained_file_gives_its_tensors_and_runs_no_code(toy):
    population = read_population(plan := make_plan(toy | {"model": "FISM", "epochs": 1}))
    weights = trained_base(plan, population).state_dict()
    stored = {"config": plan.config(), "state_dict": weights, "other_parameter": [Trap(), np.ones(2)]}
    torch.save(stored, "fism.pth", pickle_protocol=4)
    assert all(torch.equal(own, weights[name]) for name, own in load_tensors("fism.pth")["state_dict"].items())
    plan = make_plan(toy | {"model": "NAIS", "epochs": 1, "pretrain_path": "fism.pth", "learning_rate": 1e-12})
    model = trained_base(plan, population)
    assert torch.allclose(model.item_src_embedding.weight, weights["item_src_embedding.weight"])
    assert not Path("sprung").exists()
