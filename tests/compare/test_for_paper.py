"""From a user's own file to a table and a figure that go into a paper."""

import itertools
import json
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import yaml
from helpers import BRIEF
from matplotlib.text import Text
from scipy import stats

from recbole_fairness import load_run
from recbole_fairness.report.latex import latex
from recbole_fairness.report.panels import Panel, Part, Point
from recbole_fairness.report.paper_figure import draw, write_trade_off
from recbole_fairness.report.tables import Table

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.usefixtures("own_registry")
def test_the_example_ends_in_its_table_on_two_workers_and_a_change_to_its_file_reruns_it(cli, toy):
    shutil.copy(EXAMPLES / "own_methods.py", ".")
    grid = yaml.safe_load((EXAMPLES / "own_methods.yaml").read_text())
    grid["settings"] |= toy | {"attackers": ["neighbours"], "in_use": True, "in_use_attackers": ["lda"]}
    grid["grid"] |= {"debias": ["project", "leace"], "seed": [1]}
    Path("grid.yaml").write_text(yaml.safe_dump(grid, sort_keys=False))
    cli("compare", "grid.yaml", "--output_dir=out", "--workers=2")
    runs = [Path("out", cell["run"]) for cell in json.loads(Path("out/grid.json").read_text())["cells"]]
    project, _, leace = (load_run(run).results["variants"]["gender"]["attributes"]["gender"] for run in runs)
    table = Path("out/table.tex").read_text()
    assert r"\caption{Gender in the user vectors" in table
    assert "& NDCG@10 & Change & Leak & " in table
    assert r"Projection (ours) (project\_share=0.5) &" in table
    assert re.search(rf"LEACE & .* & {leace['measures']['coverage']:.3f} \\\\".replace(" 0.", " ."), table)
    assert project["vector_leakage"]["attacker"] == "neighbours"

    lines = pd.read_csv("out/table.csv", keep_default_na=False).set_index(["debias", "dial", "measure"]).sort_index()
    in_use = leace["vector_leakage"]["in_use"]["known_items"]["20"]
    assert lines["mean"]["leace", "", "vectors, 20 items"] == pytest.approx(in_use["bacc"])
    assert lines["mean"]["none", "", "vectors, 20 items"] == pytest.approx(in_use["base_bacc"])
    users = pd.read_csv(runs[2] / "per_user.csv").query("variant == 'gender'")["ndcg@10"]
    interval = lines.loc[("leace", "", "NDCG@10"), ["low", "high"]].astype(float)
    assert interval.tolist() == pytest.approx(stats.t.interval(0.95, len(users) - 1, users.mean(), users.sem()))
    tested = lines.query("test == 'best'")[["difference_low", "difference", "difference_high", "p_value"]].astype(float)
    assert tested.eval("difference_low <= difference <= difference_high and 0 <= p_value <= 1").all()
    assert len(tested) == 3 * 4

    grid = {key: grid[key] for key in ("modules", "settings")} | {"grid": {"debias": ["leace"], "seed": [1]}}
    Path("grid.yaml").write_text(yaml.safe_dump(grid))
    assert "1 finished, 0 to run" in cli("compare", "grid.yaml", "--output_dir=out").err
    Path("own_methods.py").write_text(Path("own_methods.py").read_text().replace("/ sight.seen.shape[1]", "* 0.0"))
    cli("compare", "grid.yaml", "--output_dir=out")
    assert pd.read_csv("out/table.csv").query("measure == 'coverage'")["mean"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"table": {"columns": ["top 5"]}}, "Did you mean 'top 50'"),
        ({"figure": ["vector"]}, "Did you mean 'vectors'"),
        ({"table": {"rows": [{"match": {"debias": "adv"}, "name": "A"}]}}, "no row of"),
        ({"dials": [{"match": {"debias": "leace"}, "at": [{"seed": 2}]}]}, "cannot turn seed"),
        ({"dials": [{"match": {"debias": "leace"}, "at": [{"debias_strength": 2}]}]}, "debias_strength=2"),
        ({"modules": ["absent.py"]}, "there is no file"),
    ],
)
def test_a_mistake_shows_before_anything_runs(cli, toy, more, message):
    Path("grid.yaml").write_text(yaml.safe_dump({"settings": toy | BRIEF, "grid": {"debias": ["leace"]}, **more}))
    assert message in cli("compare", "grid.yaml", "--output_dir=out", status=2).err
    assert not Path("out").exists()


def crowded_part():
    def point(method, details, step):
        return Point(
            method=method, details=details, ndcg=[0.06, 0.061 + step / 5000], heights=[0.55, 0.56 + step / 500]
        )

    dial = [point("blind", f"max_above_chance=0.0{step}", step) for step in range(6)]
    points = [*dial, point("base", "", 100)]
    panels = [Panel(model=model, measure="lists", chance=0.5, points=points) for model in ("BPR", "EASE")]
    return Part(title="gender", tables=[], panels=panels)


def test_each_model_has_a_panel_in_which_no_label_covers_another():
    figure = draw([crowded_part()])
    figure.draw_without_rendering()
    assert [axes.get_title() for axes in figure.axes] == ["BPR", "EASE"]
    for axes in figure.axes:
        boxes = [Text.get_window_extent(label) for label in axes.texts]  # without their leader lines
        assert len(boxes) == 6
        assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


def wide_table():
    header = ["", *(f"measure, number {number}" for number in range(12))]
    return Table(
        "50% of R&D", header, [["BPR"], *[["a rather long name for a method", *["0.500 ± 0.010*†"] * 12]] * 60]
    )


def test_a_table_too_large_for_a_page_goes_on_in_others():
    text = latex([wide_table()], "my grid")
    assert re.findall(r"\\label\{(.*)\}", text) == ["tab:my-grid", "tab:my-grid-2", "tab:my-grid-3", "tab:my-grid-4"]
    assert text.count(r".500{\tiny$\pm$.010}") == 60 * 12


def test_a_percentage_keeps_its_leading_zero():
    text = latex([Table("A", ["", "share", "leak"], [["masked", "0.0%", "0.531"]])], "grid")
    assert r"0.0\% & .531" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX with the ACM's template")
@pytest.mark.parametrize("layout", ["sigconf", "acmsmall"])
def test_table_and_figure_fit_the_acm_template(layout):
    Path("table.tex").write_text(latex([wide_table()], "grid"))
    write_trade_off(Path(), [crowded_part()])
    figure = r"\begin{figure*}\includegraphics[width=\linewidth]{tradeoff}\end{figure*}"
    body = rf"\begin{{document}}\title{{A}}\author{{B}}\maketitle Text. \input{{table}}{figure}\end{{document}}"
    Path("paper.tex").write_text(rf"\documentclass[{layout},balance=false]{{acmart}}{body}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True, timeout=100)
    assert not re.search("Overfull|too large", Path("paper.log").read_text("latin-1"))


def test_the_figure_rings_what_may_not_leave():
    points = [
        Point(method=name, details="", ndcg=[0.1], heights=[leak], is_refused=leak > 0.8)
        for name, leak in (("a", 0.6), ("b", 0.9))
    ]
    part = Part(title="", panels=[Panel(model="BPR", measure="vectors", chance=0.5, points=points)], tables=[])
    rings = [line for line in draw([part]).axes[0].lines if line.get_markerfacecolor() == "none"]
    assert [ring.get_xydata().tolist() for ring in rings] == [[[0.1, 0.9]]]
