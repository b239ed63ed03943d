import json
import runpy
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import QUICK, flags, lenient, toy_tables, warned

from recbole_fairness import Debiaser, Fix, Settings, UserError, load_run, register_debiaser, run_experiment
from recbole_fairness.methods.registry import DEBIASERS
from recbole_fairness.own_code import code_behind

EXAMPLE = Path(__file__).parents[1] / "fixtures" / "release_0.3" / "manual" / "own_debiaser.py"

pytestmark = pytest.mark.usefixtures("own_registry")


def mean_gap(run, hide):
    run.export(hide, hide=hide, overwrite=True)
    vectors, gender = np.load(f"{hide}/user_vectors.npz")["vectors"], toy_tables()[1]["gender"]
    return vectors[gender == "F"].mean(axis=0) - vectors[gender == "M"].mean(axis=0)


@lenient
def test_the_example_goes_through_a_chain_and_a_reload(cli, base):
    runpy.run_path(str(EXAMPLE))
    assert len(EXAMPLE.read_text().splitlines()) < 40
    cli(*flags(base=base.path, debias="centre,exposure", centre_share=0.75, output_dir="run", **QUICK))
    run = load_run("run")
    assert np.allclose(mean_gap(run, "gender"), 0.25 * mean_gap(run, "none"), atol=1e-5)
    assert run.recommend("u050")["protection"][0] == "gender by centre+exposure"
    del DEBIASERS["centre"]
    assert "register_debiaser" in cli("recommend", "run", "--all", status=2).err


@pytest.mark.slow
@lenient
def test_the_example_goes_through_a_grid_which_notices_a_change_of_its_code(cli, toy):
    Path("mine.py").write_text(EXAMPLE.read_text())
    runpy.run_path("mine.py")
    grid = {"settings": toy | {"debias": "centre"}, "grid": {"centre_share": [0.0, 1.0]}}
    Path("grid.yaml").write_text(yaml.safe_dump(grid))
    cli("compare", "grid.yaml", "--output_dir=out")
    idle, full = (load_run(Path("out", c["run"])) for c in json.loads(Path("out/grid.json").read_text())["cells"])
    assert np.allclose(mean_gap(idle, "gender"), mean_gap(idle, "none"))
    assert np.allclose(mean_gap(full, "gender"), 0, atol=1e-5)
    assert "2 finished" in cli("compare", "grid.yaml", "--output_dir=out").err
    Path("mine.py").write_text(EXAMPLE.read_text() + "# changed\n")
    assert "0 finished" in cli("compare", "grid.yaml", "--output_dir=out").err


@lenient
def test_the_example_is_fitted_on_files_as_in_a_run(cli, base):
    runpy.run_path(str(EXAMPLE))
    toy_tables()[1].to_csv("users.csv", index=False)
    base.export("base")
    files, own = ("--users=users.csv", "--vectors=base/user_vectors.npz"), {"debias": "centre", "centre_share": 0.75}
    cli("fit", *files, "--attribute=gender", "--attackers=lda", "--output=fix", *flags(**own))
    cli("apply", "fix", *files, "--output=served.npz")
    run_experiment(base=base.path, **own, **QUICK).export("run")
    assert np.allclose(np.load("served.npz")["vectors"], np.load("run/user_vectors.npz")["vectors"], atol=1e-5)


@dataclass(frozen=True)
class Stuck(Debiaser):
    @classmethod
    def fit(cls, task, settings):
        task.facts["converged"] = False
        return cls()

    def __call__(self, values, audience):
        return values


def test_a_debiaser_that_did_not_converge_is_named(base):
    register_debiaser("stuck", Stuck)
    assert warned(run_experiment(base=base.path, debias="stuck", **QUICK), "the fit of stuck did not converge")
    with pytest.warns(UserWarning, match="the fit of stuck did not converge"):
        Fix("stuck").fit(np.eye(8), np.arange(8) % 2, audit=False)


def test_a_run_that_does_not_use_it_does_not_need_it(base):
    runpy.run_path(str(EXAMPLE))
    assert "centre" not in (run_experiment(base=base.path, **QUICK).path / "config.yaml").read_text()


@dataclass(frozen=True)
class Nothing(Debiaser):
    pass


def with_setting(name, default):
    return type("Own", (Settings,), {"__annotations__": {name: int}} | ({name: default} if default else {}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("leace", Nothing), "cannot name"),
        (("a,b", Nothing), "cannot name"),
        (("own", type("Undecorated", (Nothing,), {})), "dataclass"),
        (("own", Nothing, dict), "Settings"),
        (("own", Nothing, with_setting("adv_epochs", 1)), "own_adv_epochs"),
        (("own", Nothing, with_setting("own_steps", None)), "needs a default"),
        (("own", Nothing, with_setting("epochs", 1)), "also one of ProtoMF"),
    ],
)
def test_a_registration_that_cannot_work_is_refused(toy, arguments, message):
    with pytest.raises(UserError, match=message):
        register_debiaser(*arguments)
        run_experiment(**toy)


def test_a_grid_notices_a_change_in_a_module_that_the_debiaser_imports(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("mine.py").write_text(f"from first_helper import FACTOR\n{EXAMPLE.read_text()}")
    Path("first_helper.py").write_text("from second_helper import FACTOR")
    Path("second_helper.py").write_text("FACTOR = 1")
    runpy.run_path("mine.py")
    before = DEBIASERS["centre"].source()
    assert DEBIASERS["centre"].source() == before
    Path("second_helper.py").write_text("FACTOR = -1")
    assert DEBIASERS["centre"].source() != before


def test_the_code_of_an_own_model_counts_too_and_that_of_recboles_does_not():
    shutil.copy(EXAMPLE.with_name("own_model.py"), "model.py")
    model = runpy.run_path("model.py")["UnitBPR"]
    before = code_behind(model)
    Path("model.py").write_text("# changed")
    assert code_behind(model) != before
    assert code_behind(model.__mro__[1]) == ""
