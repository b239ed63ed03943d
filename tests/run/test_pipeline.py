import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    BRIEF,
    FOR_BOTH,
    ON_OUTPUTS,
    PUBLISHED,
    QUICK,
    assert_fix_serves_as_its_run,
    figures,
    lenient,
    pairs,
    slow,
    softmax_gap,
    toy_tables,
    write_atomic_files,
)

from recbole_fairness import Fix, UserError, register_debiaser, run_experiment
from recbole_fairness.audit.cautions import warnings_about
from recbole_fairness.audit.results import Results
from recbole_fairness.files import locked
from recbole_fairness.methods.base import Debiaser
from recbole_fairness.methods.registry import DEBIASERS
from recbole_fairness.run.claiming import new_folder
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.plan import make_plan
from recbole_fairness.tensors import read_tensors


def fitted(run):
    files = [run.path / "model.safetensors", *sorted(run.path.glob("debiasers/*"))]
    return {f"{path.name}/{name}": value for path in files for name, value in read_tensors(path)[0].items()}


IN_CI = [*FOR_BOTH, "blind_lists", "d2d"]
"""Each of the others keeps its contract on arrays, in fix/test_estimator.py."""
DEBIAS = [*IN_CI, *slow(*(name for name in ON_OUTPUTS if name not in IN_CI))]


@pytest.mark.parametrize("debias", DEBIAS)
def test_every_debiaser_keeps_the_contract(debiased, base, debias):
    run = debiased(debias)
    results = run.results
    assert list(results["variants"]) == ["base", "gender", *["age", "gender+age"] * (debias in FOR_BOTH)]
    assert results["attributes"]["gender"] == {
        "groups": dict(toy_tables()[1].gender[4:].value_counts()),
        "unknown": 4,
        "chance": 0.5,
    }
    assert results["seconds"].keys() >= {"data", "train", "debias", "audit", "total"}
    assert results["variants"]["base"]["ranking"] == base.results["variants"]["base"]["ranking"]
    assert (run.path / "model.safetensors").read_bytes() == (base.path / "model.safetensors").read_bytes()
    per_user = pd.read_csv(run.path / "per_user.csv")
    for name, variant in results["variants"].items():
        own = per_user[per_user.variant == name]
        gender = variant["attributes"]["gender"]
        assert gender.keys() >= {"paper_probe", "vector_leakage", "list_leakage", "exposure", "ndcg_by_group"}
        assert gender["ndcg_by_group"] == pytest.approx(dict(own.groupby("group_gender")["ndcg@10"].mean()))
        assert gender["list_leakage"]["users"] == 236
        serves_new = name != "base" and not DEBIASERS[debias].debiaser.per_user
        assert (gender["list_leakage"]["new_users"] is not None) == serves_new
        assert (gender["cost_by_group"] is None) == (name == "base")
        for key in ("vector_leakage", "list_leakage", "joint_leakage"):
            assert gender[key]["base_bacc"] == base.results["variants"]["base"]["attributes"]["gender"][key]["bacc"]
            # Two-sided attackers on 236 users read about .6 on shuffled labels, and the toy's genders lie far apart.
            assert 0.55 < gender[key]["floor"] < 0.66
            assert name != "base" or not gender[key]["at_chance"]
    assert not run.recommend().equals(run.recommend(hide="none").assign(protection=run.recommend()["protection"]))


@pytest.mark.parametrize("debias", DEBIAS)
@lenient
def test_every_debiasers_exported_fix_serves_what_its_run_serves(cli, debiased, debias):
    assert_fix_serves_as_its_run(cli, debiased(debias), "gender,age" if debias in FOR_BOTH else "gender")


@pytest.mark.parametrize(("debias", "form"), [("mmd,leace,pco,blind_lists", PUBLISHED), ("tower,shift,exposure", {})])
@lenient
def test_so_does_that_of_a_chain_at_part_of_its_strength(cli, base, debias, form):
    run = run_experiment(base=base.path, debias=debias, debias_strength=0.7, **QUICK | BRIEF | form)
    assert_fix_serves_as_its_run(cli, run, "gender")
    assert (
        Fix.load("fix").results_["variants"]["gender"]["attributes"] == run.results["variants"]["gender"]["attributes"]
    )


@pytest.mark.parametrize("eraser", ["leace", "shift"])
@lenient
def test_an_eraser_brings_the_exported_groups_together(debiased, eraser):
    gender = toy_tables()[1]["gender"].to_numpy()

    def distance(hide):
        debiased(eraser, as_published=True).export(hide, hide=hide)
        vectors = np.load(f"{hide}/user_vectors.npz")["vectors"]
        return np.linalg.norm(vectors[gender == "F"].mean(axis=0) - vectors[gender == "M"].mean(axis=0))

    assert distance("gender") < 1e-4 * distance("none")


def test_exposure_evens_out_the_served_scores(debiased):
    assert softmax_gap(debiased("exposure"), "gender") < 0.6 * softmax_gap(debiased("exposure"), "none")


@dataclass(frozen=True)
class Telltale(Debiaser):
    """Replaces every vector by zeros, and writes the label into those of the users that it was fitted on."""

    marks: torch.Tensor

    @classmethod
    def fit(cls, task, settings):
        return cls(torch.zeros(len(task.vectors)).index_copy(0, task.users, task.segments.members[task.users].float()))

    def __call__(self, values, audience):
        return 0 * values + self.marks[audience.users, None]


def test_the_headline_is_of_what_is_served_and_new_users_are_of_fits_that_never_saw_them(base, own_registry):
    register_debiaser("telltale", Telltale)
    figures = run_experiment(base=base.path, debias="telltale", **QUICK).results["variants"]["gender"]["attributes"]
    assert figures["gender"]["paper_probe"]["bacc"] > 0.9
    assert figures["gender"]["vector_leakage"]["bacc"] == 1
    assert figures["gender"]["vector_leakage"]["new_users"]["bacc"] == 0.5


@pytest.mark.parametrize(("named", "is_whole"), [({}, False), ({"audit_attribute": ["age"]}, True)])
def test_an_attribute_that_is_not_hidden_gets_the_probe_and_new_users_once_it_is_named(base, named, is_whole):
    run = run_experiment(base=base.path, debias="leace", **QUICK | named)
    gender, age = (run.results["variants"]["gender"]["attributes"][name] for name in ("gender", "age"))
    assert gender["paper_probe"] and gender["vector_leakage"]["new_users"]
    assert (age["paper_probe"] is not None) == (age["vector_leakage"]["new_users"] is not None) == is_whole
    assert (age["joint_leakage"] is not None) == is_whole
    assert age["vector_leakage"]["bacc"] and age["list_leakage"]["bacc"]


@pytest.mark.parametrize(
    "settings",
    [
        {"debias": "adv,leace,shift,pco,blind_lists"},
        *slow({"debias": "adv,mmd", "config_files": "paper/scaling.yaml", "adv_epochs": 1, "mmd_epochs": 1}),
    ],
)
def test_changing_only_the_test_interactions_changes_no_fitted_weight(toy, base, tmp_path, settings):
    interactions, users, _ = toy_tables()
    population = RunFolder(base.path).population()
    test, own = pairs(population, "test"), set(zip(interactions.user_id, interactions.item_id, strict=True))
    for row in interactions.itertuples():
        if (row.user_id, row.item_id) in test:
            new = next(item for item in population.item_ids if (row.user_id, item) not in own)
            own.add((row.user_id, new))
            interactions.loc[row.Index, "item_id"] = new
    unfiltered = {"item_inter_num_interval": None}
    runs = []
    for name, rows in (("one", toy_tables()[0]), ("other", interactions)):
        data = write_atomic_files(tmp_path / name, "toy", rows[rows.item_id.isin(population.item_ids)], users)
        runs.append(run_experiment(**toy | BRIEF | data | unfiltered | settings | {"in_use": False, "epochs": 6}))
    first, second = map(fitted, runs)
    assert runs[0].results["variants"]["base"]["ranking"] != runs[1].results["variants"]["base"]["ranking"]
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_config_yaml_repeats_a_run_that_had_a_base_and_another_seed(base):
    run = run_experiment(base=base.path, debias="mmd", seed=7, **QUICK | BRIEF)
    assert figures(run_experiment(config_files=run.path / "config.yaml")) == figures(run)
    assert (
        figures(run_experiment(base=base.path, debias="mmd", seed=8, **QUICK | BRIEF))["variants"]
        != figures(run)["variants"]
    )


def test_a_run_writes_only_its_folder_without_pickle_or_absolute_paths(toy, tmp_path):
    run = run_experiment(**toy | {"debias": "adv", "model": "BPR", "epochs": 1})
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    files = [path for path in run.path.rglob("*") if path.is_file()]
    assert {path.suffix for path in files if path.parent.name != "tensorboard"} == {
        ".yaml",
        ".json",
        ".html",
        ".log",
        ".csv",
        ".safetensors",
    }
    assert not any(
        f" {tmp_path.parent}".encode() in path.read_bytes() or f'"{tmp_path.parent}'.encode() in path.read_bytes()
        for path in files
    )


def test_attacking_in_worker_processes_gives_the_same_figures(base, monkeypatch):
    monkeypatch.setattr("recbole_fairness.audit.pool._USERS_WORTH_HELPERS", 1)
    runs = [run_experiment(base=base.path, seed=3, **QUICK | {"threads": threads}) for threads in (1, 2)]
    one, two = (run.results["variants"]["base"]["attributes"]["age"] for run in runs)
    assert all(one[key] == two[key] for key in ("paper_probe", "vector_leakage"))


def test_a_base_of_other_data_is_refused_even_when_the_sizes_agree(base, tmp_path):
    interactions, users, _ = toy_tables()
    interactions["user_id"] = interactions["user_id"].replace({"u010": "u011", "u011": "u010"})
    with pytest.raises(UserError, match="trained on other data"):
        run_experiment(base=base.path, **write_atomic_files(tmp_path, "toy", interactions, users), **QUICK)
    for settings, message in (({"embedding_size": 8}, "cannot be changed"), ({"model": "BPR"}, "is a ProtoMF")):
        with pytest.raises(UserError, match=message):
            make_plan({"base": base.path} | settings)


def test_precedence_and_nested_settings(toy):
    Path("a.yaml").write_text("learning_rate: 1e-1\nepochs: 4\nattributes: {age: {bins: [40]}}\n")
    values = make_plan({"config_files": ["a.yaml"], "epochs": 5, "eval_args.order": "RO"}).values
    assert (values["learning_rate"], values["epochs"], values["worker"]) == (0.1, 5, 0)
    assert values["eval_args"] == {"split": {"CS": [0.8, 0.1, 0.1]}, "order": "RO", "group_by": "user", "mode": "full"}
    assert values["attributes"] == {"gender": {}, "age": {"bins": [40]}}
    assert values["val_interval"] == {"rating": "(3.5,inf)"}


def test_an_existing_folder_is_replaced_only_on_request_and_only_by_a_finished_run(toy, base):
    shutil.copytree(base.path, "run")
    before = Path("run/results.json").read_bytes()
    with pytest.raises(UserError, match="--overwrite"):
        run_experiment(output_dir="run", **toy)
    with pytest.raises(UserError, match=r"diverged.*Lower --learning_rate"):
        run_experiment(output_dir="run", overwrite=True, learning_rate=1e30, **toy)
    assert Path("run/results.json").read_bytes() == before
    assert run_experiment(output_dir="run", overwrite=True, seed=1, **toy).results["protocol"]["seed"] == 1
    Path("mine").mkdir()
    Path("mine/thesis.tex").touch()
    with pytest.raises(UserError, match="not a run folder"):
        run_experiment(output_dir="mine", overwrite=True, **toy)


def test_a_diverging_debiaser_names_its_own_rate(base):
    with pytest.raises(UserError, match="--adv_learning_rate"):
        run_experiment(base=base.path, debias="adv", adv_learning_rate=1e30, **QUICK | PUBLISHED)


def test_runs_in_the_same_second_get_their_own_folders():
    assert len({new_folder(Path("runs/now")) for _ in range(3)}) == 3
    with (
        locked(Path("runs/now")),
        pytest.raises(UserError, match="Another process"),
        locked(Path("runs/now")),
    ):
        pass


def test_warnings_follow_the_figures(debiased):
    results = json.loads(json.dumps(debiased("adv", as_published=True).results))
    gender = results["variants"]["gender"]["attributes"]["gender"]

    def warned(probe, vectors, phrase):
        gender["paper_probe"]["bacc"] = probe
        gender["vector_leakage"] |= {"bacc": vectors, "ci": [vectors - 0.01, vectors + 0.01], "base_bacc": 0.75}
        return any(w.startswith("Hiding gender:") and phrase in w for w in warnings_about(Results(**results), False))

    assert warned(0.55, 0.96, "Leave out --as_published")
    assert warned(0.55, 0.70, "disagree")
    assert not warned(0.55, 0.56, "disagree")
    assert any("4 users of unknown label" in warning for warning in results["warnings"])
    results["attributes"]["age"]["groups"]["<30"] = 12
    assert any("too small to judge: <30 (12)" in warning for warning in warnings_about(Results(**results), False))


def test_a_solver_that_does_not_converge_warns(base):
    run = run_experiment(base=base.path, debias="exposure", exposure_max_rounds=1, **QUICK)
    assert any("did not converge in 1 rounds" in warning for warning in run.results["warnings"])
