"""Tuning, tests between rows, and figures for a paper."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

from recbole_fairness.api.run import load_run
from recbole_fairness.audit.statistics import Difference
from recbole_fairness.run.folder import RunFolder


def write(toy, grid, **more):
    settings = toy | {"audit_attribute": [], "probe_epochs": 0, "attackers": ["lda"], "in_use": False}
    Path("grid.yaml").write_text(yaml.safe_dump({"settings": settings, "grid": grid, **more}, sort_keys=False))


def status():
    return json.loads(Path("out/grid.json").read_text())["cells"]


def test_tuning_gives_each_method_its_trials_chooses_on_validation_and_resumes(cli, toy):
    search = [{"match": {"debias": "noise"}, "space": {"noise_spread": {"low": 0.01, "high": 9.0, "log": True}}}]
    tune = {"trials": 4, "max_loss": 0.3, "leakage": "vectors", "search": search}
    write(toy, {"debias": ["noise", "leace"], "seed": [1, 2]}, tune=tune)
    assert "same budget" in cli("compare", "grid.yaml", "--output_dir=out", status=2).err
    search.append({"match": {"debias": "leace"}, "space": {}})
    write(toy | {"noise_spread": 9.0}, {"debias": ["noise", "leace"], "seed": [1]}, tune=tune | {"seed": 7})
    cli("compare", "grid.yaml", "--output_dir=out")
    trials = json.loads(Path("out/grid.json").read_text())["trials"]
    assert [trial["cell"] for trial in trials] == 4 * [{"debias": "noise"}]
    figures = [trial["figures"] for trial in trials]
    ranks = [(found["ndcg"] < 0.7 * found["base_ndcg"], found["leak"]) for found in figures]
    first = status()
    assert first[0]["tuned"] == trials[ranks.index(min(ranks))]["settings"] != {}
    assert RunFolder(Path("out", first[0]["run"])).settings()["noise_spread"] == first[0]["tuned"]["noise_spread"]
    bases = {run.results["protocol"]["seed"]: run for run in map(load_run, Path("out/bases").iterdir())}
    assert figures[0]["base_ndcg"] == bases[7].results["variants"]["base"]["validation"]["ndcg@10"]
    assert "done" not in cli("compare", "grid.yaml", "--output_dir=out").err
    assert status() == first


def test_rows_are_tested_against_each_other_and_drawn_for_a_paper(cli, toy):
    write(
        toy | {"noise_spread": 0.0},
        {"model": ["ProtoMF"], "debias": ["leace", "noise"]},
        also=[{"model": ["EASE"], "debias": ["none"]}],
    )
    assert "Did you mean 'leace'" in cli("compare", "grid.yaml", "--against", "debias=leece", status=2).err
    cli("compare", "grid.yaml", "--output_dir=out", "--against", "debias=leace")
    leace, noise = (load_run(Path("out", cell["run"])).results["variants"]["gender"] for cell in status()[:2])
    leaks = [own["attributes"]["gender"]["vector_leakage"]["bacc"] for own in (leace, noise)]
    table, against = Path("out/table.md").read_text().split("each row less")
    row = next(line for line in against.splitlines() if "| noise |" in line)
    assert f"| {noise['ranking']['ndcg@10'] - leace['ranking']['ndcg@10']:+.4f} (p" in row
    assert f"| {leaks[1] - leaks[0]:+.3f} (p" in row
    assert f"| **{leaks[0]:.3f}" in table
    is_alike = float(re.findall(r"\(p[=<]([\d.]+)", row)[1]) >= 0.05
    assert f"| {leaks[1]:.3f}{'†' * is_alike} |" in table
    assert "**" not in next(line for line in table.splitlines() if "| EASE |" in line)  # it has no rival
    assert f"\\textbf{{{leaks[0]:.3f}".replace("{0.", "{.") in Path("out/table.tex").read_text()
    assert Path("out/tradeoff.pdf").read_bytes().startswith(b"%PDF")
    assert {"leace", "base", "ProtoMF", "EASE", "chance"} <= set(
        ElementTree.parse("out/tradeoff.svg").getroot().itertext()
    )


def test_a_difference_has_twice_the_variance_of_a_stratified_mean():
    rng = np.random.default_rng(0)
    groups, change = pd.Series(np.arange(900) % 9 == 0), pd.Series(rng.choice([-1, 0, 1], 900, p=[0.2, 0.52, 0.28]))
    parts = change.groupby(groups)
    found, error = Difference.of(change.to_numpy(), groups.to_numpy()), np.sqrt(2 * (parts.sem() ** 2).sum()) / 2
    assert found.value == pytest.approx(parts.mean().mean())
    assert stats.norm.isf(found.p_value / 2) == pytest.approx(abs(found.value) / error, rel=0.06)


def test_the_settings_type_decides_whether_fractions_are_tried(cli, toy):
    space = {"debias_strength": {"low": 0, "high": 1}, "d2d_steps": {"low": 1, "high": 3}}
    write(toy, {"debias": ["d2d"]}, tune={"trials": 3, "search": [{"match": {"debias": "d2d"}, "space": space}]})
    cli("compare", "grid.yaml", "--output_dir=out")
    tried = [trial["settings"] for trial in json.loads(Path("out/grid.json").read_text())["trials"][1:]]
    assert sum(0 < settings["debias_strength"] < 1 for settings in tried) == 2
    assert re.search(r"d2d: (as given|debias_strength=[\d.]+, d2d_steps=\d)\.", Path("out/table.md").read_text())
