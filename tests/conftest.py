import contextlib
import functools
import gc
import inspect
import os
import shutil
import sys
from unittest import mock

import pytest
import service
import torch
from filelock import FileLock
from helpers import FOR_BOTH, PUBLISHED, QUICK, toy_tables, write_atomic_files
from hypothesis import settings

import recbole_fairness.plugin  # noqa: F401 (before any test imports from RecBole)
from recbole_fairness import Fix, load_run, run_experiment
from recbole_fairness.audit import results
from recbole_fairness.audit.own import OWN_ATTACKERS, OWN_MEASURES
from recbole_fairness.cli import main
from recbole_fairness.cli.parsing import Parser
from recbole_fairness.methods.registry import DEBIASERS
from recbole_fairness.report import charts
from recbole_fairness.report.paper_figure import as_svg  # which must bind the real one, before any test replaces it

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"

# Most tests have a few hundred users, so that they are quick. Those of the rule on few labels ask for `real_limit`.
WIDEST_FLOOR, results.WIDEST_FLOOR = results.WIDEST_FLOOR, 1


@pytest.fixture
def real_limit(monkeypatch):
    monkeypatch.setattr(results, "WIDEST_FLOOR", WIDEST_FLOOR)


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """made_once(name, fill) is a folder that all workers share. The first to ask fills it."""
    root = tmp_path_factory.getbasetemp()
    root = root if worker_id == "master" else root.parent

    def folder(name, fill):
        path, mark = root / f"shared-{name}", root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not mark.exists():
                shutil.rmtree(path, ignore_errors=True)
                path.mkdir()
                with mock.patch.object(charts, "as_svg", as_svg):  # any test may open its page
                    fill(path)
                mark.touch()
        return path

    return folder


@pytest.fixture(scope="session")
def service_files(made_once):
    def fill(folder):
        with contextlib.chdir(folder):
            service.write_files()
            assert main([*service.FIT, *service.MODEL, "--debias=blind", "--output=fix"]) == 0
            assert main([*service.night(1), "--new", "--lists_output=lists1.csv", *service.FIRST_FIT]) == 0

    return made_once("service", fill)


@pytest.fixture
def in_service(service_files, real_limit):
    """The working directory holds the files of `service.py`, a fix of them, and a series after its first night."""
    shutil.copytree(service_files, ".", dirs_exist_ok=True)


def pytest_runtest_teardown():
    """The libraries' millions of objects would be walked again in every full collection."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["pytest"])  # stock RecBole reads it


@pytest.fixture(autouse=True)
def charts_only_where_seen(request, monkeypatch):
    """Every run writes a page. Its charts are made in all tests, but laid out only in those that look at pages."""
    if "open_page" not in request.fixturenames and request.path.parent.name != "report":
        monkeypatch.setattr(charts, "as_svg", lambda figure: "")


@pytest.fixture(autouse=True)
def own_seed():
    """So that no test depends on which ran before it in its worker."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def toy(made_once):
    """The settings of a quick run on generated data."""
    folder = made_once("data", lambda folder: write_atomic_files(folder, "toy", *toy_tables()))
    return QUICK | {"dataset": "toy", "data_path": str(folder), "epochs": 21}


@pytest.fixture(scope="session")
def base(toy, made_once):
    return load_run(made_once("base", lambda folder: run_experiment(output_dir=folder, **toy)), strict=True)


@pytest.fixture(scope="session")
def debiased(base, made_once):
    """debiased("adv") is a run over the shared base, which serves also what would be refused."""

    @functools.cache
    def make(debias, as_published=False):
        settings = QUICK | {"item_attribute": "popularity"} if debias == "item_exposure" else QUICK
        settings = settings | PUBLISHED if as_published else settings
        attribute = "gender,age" if debias in FOR_BOTH else "gender"
        settings = settings | {"debias": debias, "attribute": attribute, "base": base.path}
        with mock.patch.object(results, "WIDEST_FLOOR", 1):  # whichever test asks first
            folder = made_once(f"{debias}-{as_published}", lambda path: run_experiment(output_dir=path, **settings))
        return load_run(folder, strict=False)

    return make


@pytest.fixture
def not_strict(monkeypatch):
    """As if each call had `strict=False`, and each command `--no-strict`, unless it says otherwise."""
    for call in (Fix.__init__, Fix.load.__func__, load_run, run_experiment):
        monkeypatch.setitem(inspect.unwrap(call).__kwdefaults__, "strict", False)
    add_strict = Parser.add_strict
    monkeypatch.setattr(Parser, "add_strict", lambda parser: (add_strict(parser), parser.set_defaults(strict=False)))


@pytest.fixture
def cli(capsys):
    """Runs the command line, checks its exit status, and returns what it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        found = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


@pytest.fixture
def open_page():
    """Opens a file in Chromium. The test fails on any console error, dialog or network request."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        assert not os.environ.get("CI"), "CI must install Chromium"
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])

        def open_file(path, width=1100):
            page = browser.new_page(viewport={"width": width, "height": 800})
            page.on("console", lambda message: message.type == "error" and problems.append(message.text))
            page.on("pageerror", lambda error: problems.append(str(error)))
            page.on("dialog", lambda dialog: (problems.append("dialog"), dialog.dismiss()))
            page.on(
                "request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url)
            )
            page.goto(path.resolve().as_uri())
            return page

        yield open_file
        browser.close()
    assert problems == []


@pytest.fixture
def own_registry():
    """What the test registers is forgotten after it."""
    with mock.patch.dict(DEBIASERS), mock.patch.dict(OWN_ATTACKERS), mock.patch.dict(OWN_MEASURES):
        yield
