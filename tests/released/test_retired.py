"""A retired name is refused with its successor, and nothing else keeps it alive."""

import shutil
from pathlib import Path

import pytest
from recbole.config import Config

import recbole_fairness
from recbole_fairness import UserError, load_run
from recbole_fairness.cli.parsing import split_flags
from recbole_fairness.errors import Caution
from recbole_fairness.run.layers import flag_settings
from recbole_fairness.run.plan import make_plan

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(
    ("given", "successor"),
    [
        (["--debias=decoy"], "blind"),
        (["--debias=blind,decoy_lists"], "blind_lists"),
        (["--debias=transport"], "leace"),
        (["--debias=blind", "--decoy_exact=true"], "blind"),
        (["--debias=blind", "--blind_tolerance=0.1"], "max_above_chance"),
        (["--debias=noise", "--noise_scale=2"], "noise_spread"),
        (["--debias=adv", "--as_published=true", "--scaling_scope=all"], "adv or mmd without as_published"),
    ],
)
def test_every_door_names_the_successor(cli, given, successor):
    advice = f"Use {successor} in its place"
    assert advice in cli(*given, status=2).err
    assert advice in cli("fit", "--users=u", "--attribute=a", "--vectors=v", "--output=fix", *given, status=2).err
    with pytest.raises(UserError, match=advice):
        Config("BPR", "ml-100k", config_dict=flag_settings(split_flags(given)))


@pytest.mark.parametrize("name", ["erase_vectors", "constrain_scores"])
def test_a_retired_function_is_gone_and_says_what_replaces_it(name):
    with pytest.warns(Caution, match="Use Fix"):
        assert not hasattr(recbole_fairness, name)


@pytest.mark.parametrize(("run", "as_published"), [("release_0.4/runs/adv", False), ("release_0.3/runs/papers", True)])
def test_a_copy_of_a_stored_config_keeps_its_form_and_loses_its_retired_settings(run, as_published):
    shutil.copy(FIXTURES / run / "config.yaml", "mine.yaml")
    assert make_plan({"config_files": "mine.yaml"}).options.as_published is as_published


@pytest.mark.parametrize("run", ["retired", "whole_vector"])
def test_a_stored_config_cannot_fit_what_is_retired(cli, run):
    assert "has been retired" in cli(f"--config_files={FIXTURES}/release_0.4/runs/{run}/config.yaml", status=2).err


def test_a_run_keeps_no_lists_and_an_old_one_opens_without_them(base):
    assert not list(base.path.rglob("*.parquet"))
    shutil.copytree(FIXTURES / "release_0.4/runs/adv", "old")
    Path("old/lists.parquet").unlink()
    assert len(load_run("old").recommend("u010")) == 10
