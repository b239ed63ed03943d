"""Protection is never lost without a word."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import BRIEF, QUICK
from hypothesis import given
from hypothesis import strategies as st

from recbole_fairness import UserError, load_run, run_experiment
from recbole_fairness.errors import Caution

PROTECTED = "gender+age by leace"


@pytest.mark.parametrize("row", ["u050,,1", "u050", "u050, ,"])
def test_a_blank_choice_follows_the_default(cli, debiased, row):
    Path("choices.csv").write_text(f"user_id,hide,strength\n{row}\n")
    assert PROTECTED in cli("recommend", debiased("leace").path, "--user=u050", "--preferences=choices.csv").out


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, ""])
def test_a_missing_choice_in_a_table_follows_the_default(debiased, blank):
    table = pd.DataFrame({"user_id": ["u050"], "hide": [blank]})
    assert debiased("leace").recommend("u050", preferences=table)["protection"][0] == PROTECTED


@pytest.mark.parametrize("hide", ["", " ", ",", [""], False, 0])
def test_a_blank_hide_is_refused(debiased, hide):
    with pytest.raises(UserError, match="What to hide"):
        debiased("leace").recommend("u050", hide=hide)


@given(st.text("none gdra,+;NA0-", max_size=8) | st.sampled_from(["None", " NONE ", "Gender", "age;gender"]))
def test_only_the_word_none_opts_out(debiased, text):
    table = pd.DataFrame({"user_id": ["u050"], "hide": [text]})
    try:
        protection = debiased("leace").recommend("u050", preferences=table)["protection"][0]
    except UserError:
        return
    assert (protection == "none") == (text.strip(" ,+;").lower() == "none")


def test_a_debiaser_that_raised_the_leak_is_refused_at_every_use(toy, cli):
    run = run_experiment(**toy | {"model": "Random", "debias": "exposure", "audit_attribute": []})
    assert "worse than no protection" in cli("recommend", run.path, "--user=u050", status=3).err
    assert "worse than no protection" in cli("explain", run.path, "--user=u050").err
    assert "worse" not in cli("recommend", run.path, "--user=u050", "--hide=none").err
    with pytest.raises(UserError, match="worse than no protection"):
        run.recommend("u050")
    with pytest.warns(Caution, match="worse than no protection"):
        load_run(run.path, strict=False).recommend("u050")


@pytest.mark.parametrize("nothing", [[], (), "none", ["none"]])
def test_an_empty_list_hides_nothing_as_in_the_first_release(base, debiased, nothing):
    pd.testing.assert_frame_equal(debiased("leace").recommend("u050", hide=nothing), base.recommend("u050"), atol=1e-5)


def test_a_loaded_run_does_not_serve_from_the_run_that_replaced_it(base):
    settings = QUICK | BRIEF | {"base": base.path, "output_dir": "run"}
    old = load_run(run_experiment(debias="shift", **settings).path)
    run_experiment(debias="leace", overwrite=True, **settings)
    with pytest.raises(UserError, match="replaced"):
        old.recommend("u050")
