import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import QUICK, flags
from recbole.model import general_recommender

import recbole_fairness
from recbole_fairness import Fix
from recbole_fairness.errors import LIMITS
from recbole_fairness.plugin.catalogue import general_models
from recbole_fairness.run.plan import make_plan
from recbole_fairness.yaml_files import read_yaml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_settings_reference_is_current(monkeypatch):
    for name, model in list(vars(general_recommender).items()):
        if isinstance(model, type) and not model.__module__.startswith("recbole"):  # another test registered it
            monkeypatch.delattr(general_recommender, name)
    generator = runpy.run_path(str(ROOT / "docs/generate_settings.py"))
    assert generator["page"]() == (ROOT / "docs/settings.md").read_text()


def test_the_settings_reference_has_the_defaults_of_a_run():
    shown = dict(re.findall(r"^\| `(\w+)` \| `(.*?)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE))
    assert (shown["probe_epochs"], shown["audit_attribute"]) == ("25", "~")  # the commands on files have others


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_limits_are_documented():
    text = (ROOT / "docs/data.md").read_text()
    assert all(f"| {name} | {limit:,} |" in text for name, limit in LIMITS.items())


def test_the_commands_of_the_readme_run_as_written(cli):
    """Only the data is smaller, and the installation is the one that runs this test."""
    readme, quick = (ROOT / "README.md").read_text(), flags(**QUICK, audit_attribute=[], epochs=30)
    shutil.copytree(ROOT / "scripts", "scripts")
    Path("scripts/setup").write_text("")
    Path(".venv").symlink_to(sys.prefix)
    shutil.copy(ROOT / "run_recbole_fair.py", ".")
    main_command = shlex.split(re.search(r"^python run_recbole_fair.py (.*)", readme, re.MULTILINE)[1], comments=True)
    assert main_command == ["--model=ProtoMF", "--dataset=ml-1m", "--debias=adv"]  # which the demo runs on ML-100K
    assert "ProtoMF on ml-100k, debias adv" in subprocess.check_output(["bash", "scripts/demo", *quick], text=True)
    for command in re.findall(r"^recbole-fair (.*)", readme, re.MULTILINE):
        printed = cli(*shlex.split(command, comments=True), *(quick if command.startswith("--") else []))
    assert printed.out.count("gender by blind+blind_lists") == 10


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: recbole_fairness\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(recbole_fairness.__all__)


def test_the_tutorial_and_the_page_on_runs_run_as_written(cli):
    for command in re.findall(r"^recbole-fair (.*)", (ROOT / "docs/tutorial.md").read_text(), re.MULTILINE):
        printed = cli(
            *shlex.split(command),
            *(flags(**QUICK, audit_attribute=[]) if command.startswith("--") else []),
        )
    assert Fix.load("fix").results_["protocol"]["debias"] == ["blind", "blind_lists"]
    assert "Wrote" in printed.out
    first, *others = re.findall(r"^recbole-fair (.*)", (ROOT / "docs/runs.md").read_text(), re.MULTILINE)
    cli(*shlex.split(first), "--base=runs/base", *flags(**QUICK, audit_attribute=[]))
    for command in others:
        cli(*shlex.split(command))
    assert Path("lists.csv").is_file() and Path("vectors/user_vectors.npz").is_file()


def test_the_guide_to_own_data_runs_as_written(cli):
    runpy.run_path(ROOT / "examples/make_tables.py", run_name="__main__")
    block = re.search(r"```sh\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.DOTALL)[1]
    for command in re.findall(r"^recbole-fair (.*)", block, re.MULTILINE):
        cli(*shlex.split(command), *(flags(**QUICK) if command.startswith("--") else []))
    assert "Hiding gender" in Path("runs/shop/report.html").read_text()


@pytest.mark.parametrize("path", sorted(ROOT.glob("properties/paper/*.yaml")), ids=lambda path: path.name)
def test_the_published_settings_are_valid(path):
    model = path.stem if path.stem in general_models() else "ProtoMF"
    values = make_plan({"model": model, "config_files": f"paper/{path.name}"}).values
    assert all(values[key] in (value, [value]) for key, value in read_yaml(path).items())


def test_the_synthetic_experiment_halves_the_gap():
    train_gaps, valid_gaps, _, _ = runpy.run_path(ROOT / "examples/zhang_table1.py")["experiment"](0)
    assert train_gaps[1] == pytest.approx(train_gaps[0] / 2, abs=1e-4)
    assert valid_gaps[2] == pytest.approx(valid_gaps[0] / 2, abs=0.04)


def test_the_example_of_an_own_model_runs(cli, toy):
    runpy.run_path(ROOT / "examples/own_model.py")
    assert "gender  vectors" in cli(*flags(**toy | {"model": "UnitBPR", "debias": "leace", "epochs": 1})).out


@pytest.mark.slow
def test_the_example_on_plain_arrays_removes_most_of_each_leak(capsys):
    runpy.run_path(ROOT / "examples/plain_arrays.py")
    leaks = [float(leak) - 0.5 for leak in re.findall(r"leak ([\d.]+)", capsys.readouterr().out)]
    vectors, erased, lists, constrained = leaks
    assert erased < vectors / 2
    assert constrained < lists / 2
