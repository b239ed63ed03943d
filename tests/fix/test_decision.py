"""Output leaves only where its protection is shown, at every door, and all reports say so alike."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import BRIEF, QUICK, flags
from service import FEW_ATTACKS, FIT, IS_WOMAN, MODEL, TASTES, TRAITS, leak, said, vector_table, write_files

from recbole_fairness import Fix, UserError, load_run, run_experiment
from recbole_fairness.audit.attacks import Auditor
from recbole_fairness.audit.audit import leaks_of
from recbole_fairness.audit.observations import Observations, ServedOutputs
from recbole_fairness.audit.results import Reading, Results
from recbole_fairness.audit.settings import AttackSettings
from recbole_fairness.fix.decision import _is_too_much
from recbole_fairness.report.findings import Findings, Topic

# isort: split
from recbole.quick_start import load_data_and_model, run_recbole
from recbole.utils.case_study import full_sort_topk

pytestmark = pytest.mark.usefixtures("in_service")
APPLY = "apply", "new", "--vectors=1/vectors.csv", "--output=out.csv"
AUDIT = "audit", "--users=1/users.csv", "--attribute=gender", *FEW_ATTACKS, "--max_above_chance=0.1"


def variant(folder):
    return list(json.loads(Path(folder, "results.json").read_text())["variants"].values())[-1]


@pytest.mark.parametrize("attribute", ["gender", "gender,band"])
def test_a_fit_on_few_labels_is_written_and_refused_at_every_door(cli, open_page, attribute):
    table = pd.read_csv("1/users.csv")
    table.assign(gender=table["gender"][:40]).to_csv("1/users.csv", index=False)
    printed = cli(*FIT, *MODEL, f"--attribute={attribute}", "--debias=blind", "--output=new", status=3)
    assert re.search(r"gender +vectors .* untested", printed.out)
    assert not re.search(r"gender\S* +vectors .* hidden", printed.out)
    decision = {"may_leave": False, "reasons": ["too_few_labels"]}
    assert variant("new")["decision"] == {"vectors": decision, "lists": {"may_leave": True, "reasons": []}}
    assert json.loads(Path("new/fix.json").read_text())["decision"]["vectors"] == decision
    assert "too few labels of gender" in cli(*APPLY, status=3).err
    cli("export", "new", "--onnx=out.onnx", status=3)
    for data in (TASTES[:500], TASTES[0]):
        with pytest.raises(UserError, match="too few labels"):
            Fix.load("new").transform(data)
    assert not list(Path().glob("out.*"))
    assert "too few labels" in cli(*APPLY, "--no-strict").err
    assert "The user vectors may not leave. There are too few" in open_page(Path("new/report.html")).inner_text(
        ".refused"
    )
    assert "too few labels" in cli(*AUDIT, "--vectors=out.csv", "--max_above_chance=0.45", status=3).err


def test_ids_that_are_one_off_pass_neither_a_fit_nor_the_gate(cli):
    vector_table("user", TASTES[:1200], first_id=0).to_csv("1/vectors.csv")
    vector_table("item", TRAITS, first_id=0).to_csv("1/items.csv")
    printed = said(cli(*FIT, *MODEL, "--seen=1/seen.csv", "--debias=blind", "--output=new", status=3))
    assert "no better than chance" in printed
    assert variant("new")["decision"]["vectors"]["reasons"] == ["mismatch"]
    assert "row numbers" in cli(*AUDIT, "--vectors=1/vectors.csv", status=3).err


def test_a_few_rows_need_the_item_vectors_to_show_their_model(cli):
    write_files(2)
    for number, status in ((1, 0), (2, 3)):
        pd.read_csv(f"{number}/vectors.csv").head(10).to_csv("ten.csv", index=False)
        given = "apply", "fix", "--vectors=ten.csv", "--output=out.csv"
        assert "--item_vectors" in cli(*given, status=3).err
        cli(*given, f"--item_vectors={number}/items.csv", status=status)
    Fix.load("fix").check_model(TRAITS[:270])
    with pytest.raises(UserError, match="not those of the fix"):
        Fix.load("fix").check_model(-TRAITS)


def test_vectors_of_zeros_do_not_pass_for_another_model(cli):
    vector_table("user", np.vstack([TASTES[:1200], np.zeros_like(TASTES[:2400])])).to_csv("more.csv")
    cli("apply", "fix", "--vectors=more.csv", "--output=out.csv")


def test_other_users_stand_beside_the_fits_and_set_the_verdict(cli):
    """With many dimensions and few labels, the fit's own users look safe and all others leak."""
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(3600, 60)) + np.outer(IS_WOMAN, np.full(60, 0.35))
    vector_table("user", vectors[:1200]).to_csv("wide.csv")
    printed = cli(*FIT, "--vectors=wide.csv", "--debias=blind", "--output=new").out
    found = variant("new")["attributes"]["gender"]["vector_leakage"]
    others = found["new_users"]["bacc"]
    left_out = leak(Fix.load("new").transform(vectors[1200:]), IS_WOMAN[1200:])
    assert found["bacc"] < others <= left_out + 0.03
    assert left_out < found["new_users"]["ci"][1]
    figures = " +".join(f"{own:.1%}" for own in (0.5, found["floor"], found["base_bacc"], found["bacc"], others))
    assert re.search(rf"gender +vectors +{figures} +{found['verdict']}\n", printed)
    assert re.search(r"chance +floor +before +fit's users +other users", printed)
    assert (found["verdict"], "hidden" in printed) == ("reduced", False)
    assert "Three times the labelled users" in " ".join(printed.split())


def test_with_few_labels_the_attack_on_other_users_learns_from_all_of_them(monkeypatch):
    vectors = np.random.default_rng(0).normal(size=(700, 60)) + np.outer(IS_WOMAN[:700], np.full(60, 0.35))
    settings = {"attackers": ["lda"], "in_use": False, "blind_steps": 20, "strict": False}

    def leak_of_others():
        results = Fix("blind", "gender", **settings).fit(vectors, IS_WOMAN[:700]).results_
        return results["variants"]["gender"]["attributes"]["gender"]["vector_leakage"]["new_users"]["bacc"]

    from_all = leak_of_others()
    monkeypatch.setattr("recbole_fairness.fix.outputs._ENOUGH_LABELS_FOR_HALVES", 0)
    assert from_all > leak_of_others()


def test_a_fit_that_leaves_most_of_the_leak_is_refused_and_the_advice_is_new(cli):
    printed = said(cli(*FIT, *MODEL, "--debias=blind", "--debias_strength=0.2", "--output=new", status=3))
    assert variant("new")["decision"]["vectors"]["reasons"] == ["leak_left"]
    assert "Next: Leave out --debias_strength" in printed


def test_a_base_that_does_not_leak_may_leave_and_is_not_called_hidden(cli):
    vector_table("user", TASTES[:1200, 2:]).to_csv("harmless.csv")
    assert "no leak found" in cli(*FIT, "--vectors=harmless.csv", "--debias=blind", "--output=new").out


@pytest.mark.parametrize("method", ["exposure", "pco"])
def test_scores_tell_the_rank_alone_and_any_that_give_the_label_away_refuse_the_lists(cli, method):
    scores = pd.DataFrame(TASTES[:1200] @ TRAITS[:60].T + 5 * IS_WOMAN[:1200, None], range(1, 1201)).stack()
    scores.rename_axis(["user_id", "item_id"]).reset_index(name="score").to_csv("candidates.csv", index=False)
    fit = [*FIT[:3], *FEW_ATTACKS, "--candidates=candidates.csv", f"--debias={method}"]
    cli(*fit, "--output=whole")
    cli("apply", "whole", "--candidates=candidates.csv", "--output=lists.csv")
    assert pd.read_csv("lists.csv").groupby("rank")["score"].nunique().tolist() == [1] * 10
    cli(*fit, "--debias_strength=0.9", "--output=partly", status=3)
    assert "scores_leak" in variant("partly")["decision"]["lists"]["reasons"]


def test_a_figure_without_an_interval_is_judged_as_it_stands():
    carried = Reading(bacc=0.7, base_bacc=0.75, floor=0.52, at_chance=False)
    assert _is_too_much(carried, chance=0.5)
    assert not _is_too_much(carried.model_copy(update={"bacc": 0.6}), chance=0.5)


def test_more_hits_at_few_false_alarms_are_worse_though_the_accuracy_is_not():
    rng, labels = np.random.default_rng(0), torch.arange(1000) % 2
    base = torch.tensor(rng.normal(size=1000)) + 0.8 * labels
    served = torch.tensor(rng.normal(size=1000)) + 8.0 * (labels * (torch.arange(1000) < 330))
    auditor = Auditor({"a": labels}, torch.arange(1000) // 500, AttackSettings.defaults(attackers=["lda"]), 0)
    seen = Observations(served=ServedOutputs(served[:, None]), base=ServedOutputs(base[:, None]))
    found = leaks_of(auditor, seen, "a").vector_leakage
    assert (found.verdict, abs(found.bacc - found.base_bacc) < 0.04) == ("worse", True)


def test_a_run_that_removes_nothing_is_refused_at_every_door(cli, toy, monkeypatch):
    monkeypatch.setattr("recbole_fairness.audit.results.WIDEST_FLOOR", 1)
    settings = toy | BRIEF | {"model": "BPR", "learning_rate": 0.05, "embedding_size": 8, "label_share": 0.1}
    cli(*flags(**settings), "--debias=blind,blind_lists", "--output_dir=run")
    assert [own["reasons"] for own in variant("run")["decision"].values()] == [["nothing_removed"]] * 2
    for door in (
        ["recommend", "run", "--all"],
        *(["export", "run", f"--{own}=out"] for own in ("output", "fix", "checkpoint")),
    ):
        assert "removed nothing" in cli(*door, status=3).err
    assert not [*Path().glob("out"), *Path("run").glob("*.parquet")]
    cli("export", "run", "--checkpoint=out.pth", "--no-strict")
    _, model, *_ = load_data_and_model("out.pth")
    with pytest.raises(UserError, match="removed nothing"):
        model.full_sort_predict({"user_id": torch.tensor([1])})
    with pytest.raises(UserError, match="removed nothing"):
        model.fix.transform(np.zeros(8))


def test_a_model_that_reads_the_label_needs_a_mask(cli, toy):
    run = run_experiment(
        **toy | BRIEF | {"model": "FM", "epochs": 1, "debias": "blind_lists", "user_features": ["gender"]}
    )
    assert "model_reads_label" in variant(run.path)["decision"]["lists"]["reasons"]
    assert "no mask" in cli("recommend", run.path, "--all", status=3).err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"debias": "blind", "has_few_labels": True, "blind_steps": 10}, "too few labels"),
        ({"debias": "blind", "label_share": 0.1}, "removed nothing"),
        ({"debias": "mmd", "as_published": True, "mmd_epochs": 1}, "depends on their label"),
        ({"debias": "blind_lists", "topk": [10, 60], "blind_list_steps": 2}, "past rank"),
    ],
)
def test_recboles_own_loop_refuses_what_can_be_known_without_an_attack(toy, monkeypatch, settings, message):
    if not settings.pop("has_few_labels", False):
        monkeypatch.setattr("recbole_fairness.audit.results.WIDEST_FLOOR", 1)
    settings |= {
        "data_path": toy["data_path"],
        "epochs": 4,
        "learning_rate": 0.05,
        "embedding_size": 8,
        "state": "ERROR",
    }
    with pytest.raises(UserError, match=message):
        run_recbole("BPR", "toy", config_dict=settings)
    with pytest.warns(UserWarning, match=message):
        run_recbole("BPR", "toy", config_dict=settings | {"strict": False})


def test_a_checkpoint_refuses_lists_past_the_protected_rank(debiased, monkeypatch):
    monkeypatch.setattr("recbole_fairness.audit.results.WIDEST_FLOOR", 1)
    debiased("blind_lists").export_checkpoint("out.pth")
    _, model, *_, test = load_data_and_model("out.pth")
    model.concerns = []
    assert full_sort_topk([1, 2], model, test, k=10)[1].shape == (2, 10)
    with pytest.raises(UserError, match="past rank"):
        full_sort_topk([1, 2], model, test, k=80)
    assert Path("out.pth").stat().st_mode & 0o777 == 0o600


def test_advice_is_quoted_for_the_shell_and_never_what_was_just_run(cli):
    pd.read_csv("1/users.csv").rename(columns={"gender": "it's $(x)"}).to_csv("odd.csv", index=False)
    given = "--users=odd.csv", "--attribute=it's $(x)", "--vectors=1/vectors.csv", *FEW_ATTACKS
    advice = said(cli("audit", *given)).partition("there with ")[2]
    assert shlex.split(advice.partition(". ")[0].removesuffix(".")) == ["--debias=blind", "--attribute=it's $(x)"]
    assert "--debias=blind" not in cli("fit", *given, "--debias=blind", "--blind_steps=20", "--output=new").out


def test_a_figure_within_its_margin_is_neither_a_gain_nor_a_loss(debiased):
    results = Results(**debiased("leace").results)
    figures = results.variants["gender"]
    for loss, words in ((-0.004, "shows no clear change"), (0.05, "falls by 5.0%"), (-0.05, "rises by 5.0%")):
        figures.cost.relative, figures.cost.relative_ci = loss, [loss - 0.02, loss + 0.02]
        assert words in Findings(results, results.served.of(["gender"])).sentences[Topic.COST][0]


def test_a_page_shows_output_that_is_worse_than_no_protection(base, open_page):
    settings = QUICK | BRIEF | {"in_use": True, "in_use_attackers": ["lda"]}
    run = run_experiment(base=base.path, debias="shift", **settings)
    card = open_page(run.path / "report.html", 375).inner_text(".refused")
    assert "The vectors are worse than no protection" in card
    assert re.search(r"gender\tvectors\t.*\tworse", card)
    assert "Use --debias=blind" in (run.path / "report.html").read_text()
    assert "worse" in load_run(run.path).results["variants"]["gender"]["decision"]["vectors"]["reasons"]
