"""What a grid chooses, and the warnings that it carries."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
import yaml
from helpers import BRIEF


def compare(cli, settings, grid, *flags):
    Path("grid.yaml").write_text(yaml.safe_dump({"settings": settings | BRIEF, "grid": grid}))
    return cli("compare", "grid.yaml", "--output_dir=out", *flags), json.loads(Path("out/grid.json").read_text())


def test_a_grid_names_the_base_and_carries_its_cells_warnings_into_every_output(cli, toy, open_page):
    settings, grid = toy | {"model": "Random", "debias": "exposure"}, {"debias_strength": [0.0, 1.0]}
    printed, status = compare(cli, settings, grid, "--max_loss=0.9")
    assert status["choices"][0]["variant"] == "base"
    outputs = [Path("out", name).read_text() for name in ("results.csv", "table.md", "report.html", "grid.json")]
    assert all("users of unknown label" in text for text in (printed.out, *outputs))
    assert {"exposure", "debias_strength=0.0", "debias_strength=1.0"} <= set(
        open_page(Path("out/report.html")).locator(".chart text").all_text_contents()
    )

    per_user = Path("out", status["cells"][1]["run"], "per_user.csv")
    per_user.write_text(per_user.read_text().replace(",0.0,", ",0.5,"))
    assert "1 finished, 1 to run" in compare(cli, settings, grid)[0].err


def test_what_may_not_leave_cannot_win(cli, toy, real_limit):
    printed, status = compare(cli, toy, {"debias": ["blind"]}, "--max_loss=0.9", "--leakage=vectors")
    frozen = pd.read_csv("out/table.csv").query("measure == 'vectors'").set_index("debias")["mean"]
    assert frozen["blind"] < frozen["none"]
    assert "Refused for gender on toy" in printed.out
    assert status["choices"][0]["variant"] == "base"


@pytest.mark.parametrize("spellings", [[False, True], ["False", "True"]])
def test_a_published_form_is_a_method_of_its_own_in_the_figure(cli, toy, spellings):
    compare(cli, toy | {"model": "BPR"}, {"debias": ["leace"], "as_published": spellings})
    texts = re.findall(r">([^<]*)</text>", Path("out/tradeoff.svg").read_text())
    assert [text for text in texts if "leace" in text or "published" in text] == ["leace", "leace as published"]
