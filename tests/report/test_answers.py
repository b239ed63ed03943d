"""What a reader takes from a report is what was measured."""

import copy
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import BRIEF, as_printed, assert_nothing_is_cut_off, flags, toy_tables, write_atomic_files
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from recbole_fairness import Fix
from recbole_fairness.audit.cautions import warnings_about
from recbole_fairness.audit.results import Results
from recbole_fairness.report.findings import Findings, Topic
from recbole_fairness.report.summary import overview
from recbole_fairness.report.terminal import print_results

FEW = {"attackers": ["lda"], "attack_folds": 2, "in_use": False}


def pairs_that_leak(users=1200):
    """Neither attribute shows by itself, but whether they agree does."""
    rng = np.random.default_rng(0)
    labels = pd.DataFrame(rng.integers(2, size=(users, 2)), columns=["a", "b"])
    agree = (labels["a"] == labels["b"]).to_numpy()
    return pd.DataFrame(rng.normal(size=(users, 6)) + np.outer(agree, [3, 0, 0, 0, 0, 0])), labels, agree


def test_the_conjunction_of_two_attributes_is_attacked_and_hidden():
    vectors, labels, agree = pairs_that_leak()
    fix = Fix("blind", "a,b", blind_steps=10, **FEW).fit(vectors, labels)
    leaks = {name: own["vector_leakage"] for name, own in fix.results_["variants"]["a+b"]["attributes"].items()}
    assert leaks["a"]["base_bacc"] < 0.56
    assert leaks["a+b"]["base_bacc"] > 0.42
    assert leaks["a+b"]["bacc"] < 0.31
    assert leaks["a+b"]["chance"] == 0.25 < leaks["a+b"]["floor"]
    served = fix.transform(vectors)
    assert LinearDiscriminantAnalysis().fit(served, agree).score(served, agree) < 0.58


def test_a_hidden_attribute_in_the_browser_with_what_was_left_out_in_view_and_in_print(open_page):
    rng = np.random.default_rng(1)
    labels = rng.integers(2, size=1500)
    vectors = rng.normal(size=(1500, 4)) + np.outer(labels, [2, 0, 0, 0])
    Fix("leace", "gender", **FEW).fit(vectors, labels, item_vectors=rng.normal(size=(60, 4))).save("fix")
    page = open_page(Path("fix/report.html"), 360)
    assert re.search(r"gender\tvectors\t.*\thidden\ngender\tlists\t.*\tnot protected", page.inner_text(".card table"))
    assert page.locator(".opening").bounding_box()["y"] + page.locator(".opening").bounding_box()["height"] < 640
    for shown in (page, as_printed(open_page(Path("fix/report.html")))):
        assert "Not tested: 6 of the default attackers" in shown.inner_text(".reservation")
    assert shown.evaluate("[...document.querySelectorAll('details')].every(part => part.open)")
    assert shown.evaluate("parseFloat(getComputedStyle(document.querySelector('td')).fontSize)") >= 10


def test_a_grid_with_a_choice_within_the_budget_and_failed_and_skipped_cells(cli, toy, tmp_path, open_page):
    rows, users, _ = toy_tables()
    data = write_atomic_files(tmp_path, "toy", rows, users.replace({"gender": {"F": "F\x1b[31m"}}))
    grid = {
        "settings": toy | data | BRIEF | {"epochs": 3},
        "grid": {"model": ["BPR", "ItemKNN", "ProtoMF"], "debias": ["leace"]},
        "cases": [{"match": {"model": "ProtoMF"}, "settings": {"learning_rate": 1e30}}],
        "dials": [{"match": {"model": "BPR"}, "at": [{"debias_strength": 0.5}, {"debias_strength": 0.2}]}],
        "table": {
            "caption": "Mine.",
            "columns": ["Precision@5", "change", "vectors"],
            "rows": [{"match": {"dial": "debias_strength=0.5"}, "name": r"$\alpha$", "latex": True}],
        },
    }
    Path("grid.yaml").write_text(yaml.safe_dump(grid))
    printed = cli("compare", "grid.yaml", "--output_dir=out", "--max_loss=0.9", status=1).out
    markdown, tex = Path("out/table.md").read_text(), Path("out/table.tex").read_text()
    assert "Precision@5" in printed
    assert "| ItemKNN |" in markdown
    assert r"$\alpha$" in tex
    assert "At the floor with every seed" in tex.split(r"\caption{Mine.")[1]
    assert not any("\x1b" in Path("out", name).read_text() for name in ("report.html", "table.md", "table.tex"))
    for page in (open_page(Path("out/report.html"), 360), as_printed(open_page(Path("out/report.html")))):
        assert page.locator("h3").first.inner_text() == "The best choice within the budget"
        assert "ProtoMF" in page.inner_text("section.warnings")
        assert_nothing_is_cut_off(page)
        assert "ItemKNN has none" in page.inner_text("body")


@pytest.fixture
def results(debiased):
    return copy.deepcopy(debiased("leace").results)


def test_the_terminal_has_a_row_for_each_attribute_and_output_within_100_columns(results, capsys):
    for number in range(30):
        name = f"attribute with a long name {number}"
        for part in (results, *results["variants"].values()):
            part["attributes"][name] = part["attributes"]["age"]
    print_results(Results(**results), Path("run"), verbose=False)
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith("  attribute with") for line in lines) == 60
    assert max(map(len, lines)) <= 100


def test_the_advice_for_a_further_attribute_keeps_the_first_hidden(debiased):
    results = Results(**debiased("blind").results)
    results.variants["gender"].concerns = []
    for name, kind, leak in (("gender", "lists", 0.5), ("age", "vectors", 0.33), ("age", "lists", 0.9)):
        found = results.variants["gender"].attributes[name].by_kind()[kind]
        found.bacc, found.at_chance = leak, leak < 0.9
    step = Findings(results, results.served).sentences[Topic.ADVICE][0]
    assert "--debias=blind,blind_lists --attribute=gender,age. Publish that in place of this" in step


def test_no_warning_contradicts_the_verdict(results):
    gender = results["variants"]["gender"]["attributes"]["gender"]
    gender["vector_leakage"] |= {"bacc": 0.6371, "base_bacc": 0.637, "worse_than_base": False}
    gender["cost_by_group"] = {"F": {"share": -0.3, "ci": [-0.31, -0.29]}, "M": {"share": 0, "ci": [-0.01, 0.01]}}
    warnings = [own for own in warnings_about(Results(**results), False) if own.startswith("Hiding gender: ")]
    assert not any("gender pay unequally" in own for own in warnings)


def test_a_model_that_has_learnt_too_little_says_so_beside_the_verdict(cli, toy):
    printed = cli(*flags(**toy | BRIEF | {"model": "BPR", "epochs": 1, "learning_rate": 1e-9}), "--output_dir=run")
    assert "The model has learnt little" in printed.out
    assert "No step is needed" not in printed.out
    assert "learnt little" in Path("run/report.html").read_text()


def test_the_worst_slice_is_named(results):
    name = results["variants"]["base"]["attributes"]["gender"]["vector_leakage"]["worst_slice"]["name"]
    row = next(row for row in overview(Results(**results)).rows if row[0].strip() == "worst slice")
    assert row[1].endswith(name)
