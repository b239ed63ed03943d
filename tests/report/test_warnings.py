"""No wrong figure, and no wrong choice, without a word."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from helpers import BRIEF, PUBLISHED, QUICK, flags, lenient, toy_tables, warned, write_atomic_files
from populations import fitted

from recbole_fairness import Fix, audit_arrays, run_experiment
from recbole_fairness.api.run import load_run
from recbole_fairness.audit.attacks import Auditor
from recbole_fairness.audit.audit import leaks_of
from recbole_fairness.audit.observations import Observations, ServedOutputs
from recbole_fairness.audit.results import AttributeFigures, Results, VariantFigures
from recbole_fairness.audit.settings import AttackSettings
from recbole_fairness.audit.verdicts import join_verdicts
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.fix.decision import decide
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import make_plan


def test_an_audit_with_fewer_attackers_says_which_were_left_out(base):
    assert "were left out, and may find more: linear, qda, mlp," in base.results["not_tested"][0]


@lenient
def test_a_chain_with_weights_for_each_user_claims_no_new_users(base):
    run = run_experiment(base=base.path, debias="mmd,leace", **QUICK | BRIEF | PUBLISHED)
    leak = run.results["variants"]["gender"]["attributes"]["gender"]["vector_leakage"]
    run.export("out")
    served, labels = np.load("out/user_vectors.npz")["vectors"], toy_tables()[1]["gender"]
    of_served = audit_arrays(labels, vectors=served, seed=2020, attackers=["lda"], attack_folds=2)["vector_leakage"]
    assert (leak["new_users"], leak["bacc"]) == (None, of_served["bacc"])


def test_a_group_without_test_items_has_no_figure(toy, tmp_path):
    rows, users, _ = toy_tables()
    place, men = rows.groupby("user_id").cumcount(), rows.user_id.isin(users.user_id[users.gender == "M"])
    for part, own in {"train": place > 1, "valid": place == 1, "test": (place == 0) & men}.items():
        data = write_atomic_files(tmp_path, "toy", rows[own], users)
        (tmp_path / "toy/toy.inter").rename(tmp_path / f"toy/toy.{part}.inter")
    run = run_experiment(**toy | data | BRIEF | {"model": "MostPop", "benchmark_filename": "train,valid,test"})
    assert run.results["variants"]["base"]["attributes"]["gender"]["ndcg_gap"] is None
    assert warned(run, "no user of F has a test item")


def test_a_base_that_has_learnt_nothing_is_pointed_out(toy, base):
    assert warned(
        run_experiment(**toy | BRIEF | {"model": "BPR", "epochs": 1}), "does not clearly beat plain popularity"
    )
    assert not warned(base, "popularity")


def test_a_user_who_has_seen_everything_is_named(cli, toy, tmp_path):
    rows, users, items = toy_tables()
    rows = pd.concat([rows, items[["item_id"]].assign(user_id="u050", timestamp=1)])
    run = run_experiment(**toy | write_atomic_files(tmp_path, "toy", rows, users) | {"model": "MostPop"})
    assert "seen every item: u050" in cli("recommend", run.path, "--user", "u050", "u051", "--exclude_test").err


def test_a_report_has_one_base_figure_and_no_word_of_a_probe_that_was_not_run(cli, base):
    printed = cli(*flags(base=base.path, debias="shift", output_dir="run", **QUICK | {"probe_epochs": 0}))
    page = Path("run/report.html").read_text().partition("<details><summary>All settings")[0]
    assert "probe" not in page + printed.out
    variants = load_run("run").results["variants"]
    before, after = (variants[name]["attributes"]["gender"]["vector_leakage"] for name in ("base", "gender"))
    assert after["base_bacc"] == before["bacc"]
    assert f">{before['bacc']:.1%}</td>" in page


def test_data_without_times_says_how_to_add_them(tmp_path):
    rows, users, _ = toy_tables()
    (warning,) = read_population(
        make_plan(write_atomic_files(tmp_path, "toy", rows.drop(columns="timestamp"), users))
    ).warnings
    assert "--time_column" in warning


def test_a_rise_of_the_joint_leak_alone_sets_the_verdict_and_refuses_the_lists():
    rng = np.random.default_rng(0)
    labels, first, noise = (torch.tensor(own) for own in rng.integers(2, size=(3, 600)))
    served, base = (ServedOutputs(own[:, None].float(), first[:, None]) for own in (labels ^ first, noise))
    auditor = Auditor({"a": labels}, torch.arange(600) % 2, AttackSettings.defaults(attackers=["trees"]), 0)
    leaks = leaks_of(auditor, Observations(served=served, base=base), "a")
    assert [leak.verdict for leak in leaks.by_kind().values()] == ["at_chance", "at_chance", "worse"]
    figures = VariantFigures(ranking={}, cost=None, fits=[], attributes={"a": AttributeFigures(**dict(leaks))})
    (concern,) = decide(replace(fitted("blind").chain, hidden=Hidden.of(["a"])), figures)
    assert (concern.output, concern.cause) == ("lists", "worse")


def test_one_figure_is_never_both_a_leak_and_at_chance(base):
    leaks = Results(**base.results).variants["base"].attributes["gender"]
    for leak, floor in zip(leaks.by_kind().values(), (0.57, 0.55, 0.57), strict=True):
        leak.bacc, leak.floor, leak.at_chance = 0.558, floor, floor > 0.558
    join_verdicts(leaks)
    assert (leaks.joint_leakage.at_chance, leaks.joint_leakage.floor) == (False, 0.55)


def test_the_cost_of_item_exposure_is_not_put_down_to_hiding(cli, base):
    def printed(debias):
        settings = QUICK | BRIEF | {"base": base.path, "debias": debias, "item_attribute": "popularity"}
        return " ".join(cli(*flags(**settings), "--verbose").out.split())

    alone = printed("item_exposure")
    assert "get these shares of the lists" in alone
    assert "The head is the most seen fifth" in alone
    assert "Hiding" not in alone
    assert "That is for hiding and for the items' shares together" in printed("leace,item_exposure")


@lenient
def test_runs_and_fixes_say_if_a_method_moves_users_by_their_label(base):
    for debias, says in (("shift", True), ("leace", False)):
        run = run_experiment(base=base.path, debias=debias, **QUICK | BRIEF)
        assert ("depends on their label" in (run.path / "report.html").read_text()) == says
        with warnings.catch_warnings(record=True, action="always") as cautions:
            Fix(debias).fit_transform(np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2, audit=False)
        assert any("depends on their label" in str(own.message) for own in cautions) == says
