"""Settings are taken as they were meant, remarked on, or refused by name."""

from pathlib import Path

import pytest
import yaml
from helpers import BRIEF, QUICK, toy_tables, write_atomic_files
from hypothesis import given
from hypothesis import strategies as st

from recbole_fairness import Fix, UserError, run_experiment
from recbole_fairness.compare.cells import CellMaker
from recbole_fairness.compare.file import GridFile
from recbole_fairness.methods.registry import DEBIASERS
from recbole_fairness.plugin.catalogue import general_models
from recbole_fairness.plugin.config import recbole_defaults
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import make_plan
from recbole_fairness.settings import shipped_defaults
from recbole_fairness.yaml_files import format_yaml, parse_yaml


def test_a_model_and_a_debiaser_share_no_setting(toy, tmp_path):
    assert make_plan(toy | {"model": "DiffRec"}).values["noise_scale"] == 0.001
    grid = {"settings": toy | {"model": "DiffRec"}, "grid": {"noise_scale": [0.001, 0.1]}}
    Path("grid.yaml").write_text(yaml.safe_dump(grid))
    assert len({cell.job.base.path for cell in CellMaker(GridFile.read(Path("grid.yaml")), tmp_path).cells()}) == 2
    own = {key for method in DEBIASERS.values() for key in method.settings.model_fields}
    assert not any(own & recbole_defaults(model).keys() for model in general_models())


def test_a_misspelt_column_is_refused(toy):
    with pytest.raises(UserError, match="Did you mean 'timestamp'"):
        read_population(make_plan(toy | {"load_col.inter": ["user_id", "item_id", "timestmp"]}))


def test_a_filter_that_drops_most_users_warns_and_names_its_setting(toy):
    (warning,) = read_population(make_plan(toy | {"user_inter_num_interval": "[24,inf)"})).warnings
    assert "% of the users" in warning
    assert "--user_inter_num_interval" in warning


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"model": "RaCT", "epochs": 1}, "--pretrain_epochs"),
        ({"eval_batch_size": 7}, "eval_batch_size has no effect"),
        ({"debias": "leace", "blind_balance": 1}, "no effect: blind_balance"),
    ],
)
def test_a_setting_without_effect_is_remarked_on(settings, phrase):
    assert any(phrase in note for note in make_plan(settings).notes)


_VALUES = st.none() | st.booleans() | st.integers(-2, 2**33) | st.floats() | st.text("a1.,[]- ", max_size=4)


@given(
    st.sampled_from(sorted(shipped_defaults().keys() - {"model", "dataset", "base"})),
    _VALUES | st.lists(_VALUES, max_size=2),
)
def test_any_value_of_a_setting_is_refused_or_stored_so_that_it_reads_back(key, value):
    try:
        values = make_plan({key: value}).values
    except UserError:
        return
    assert parse_yaml(format_yaml({key: values[key]}), "")[key] == values[key]


def test_the_default_columns_follow_the_field_settings(tmp_path):
    rows, users = (table.rename(columns={"user_id": "session_id"}) for table in toy_tables()[:2])
    plan = make_plan(write_atomic_files(tmp_path, "toy", rows, users) | {"USER_ID_FIELD": "session_id"})
    assert len(read_population(plan).user_ids) == 240


def test_recboles_setting_for_the_tail_is_taken(toy):
    run = run_experiment(**toy | {"model": "MostPop", "metrics": ["NDCG", "TailPercentage"], "tail_ratio": 0.2})
    assert run.results["variants"]["base"]["ranking"]["tailpercentage@10"] == 0


def test_all_mistakes_in_the_settings_are_named_at_once(cli):
    Path("own.yaml").write_text("epoks: 3\nlerning_rate: 1\nlist_length: 0\nattack_folds: many\n")
    wrong = "--config_file_list=x", "--debias=blinde", "--attackers=lda,forrest", "--embedding_size=big"
    message = cli("--model=BPR", "--config_files=own.yaml", *wrong, status=2).err
    names = (
        "'epochs'",
        "'learning_rate'",
        "list_length=0",
        "attack_folds=",
        "'config_files'",
        "blinde",
        "forrest",
        "'big'",
    )
    assert [name for name in names if name not in message] == []
    with pytest.raises(UserError, match=r"(?s)sead.*attack_folds.*blind_steps.*forrest"):
        Fix(sead=1, attack_folds=1, blind_steps=-1, attackers=["forrest"])


def test_naming_the_label_field_drops_its_zeros_and_leaving_it_out_is_warned_of(tmp_path):
    rows, users, _ = toy_tables()
    data = write_atomic_files(tmp_path, "toy", rows.assign(label=(rows.index % 3 > 0) * 1), users)
    named, unnamed = (read_population(make_plan(data | own)) for own in ({"LABEL_FIELD": "label"}, {}))
    assert f"Dropped {(len(rows) + 2) // 3:,} of {len(rows):,} interactions: label is not above 0." in named.notes
    assert "--LABEL_FIELD=label" in " ".join(unnamed.warnings)


@pytest.mark.parametrize("own", [{"RATING_FIELD": None}, {"TIME_FIELD": None}, {"rm_dup_inter": False}])
def test_settings_that_stock_recbole_takes_as_switched_off_work_in_a_run_and_a_checkpoint(toy, own):
    from recbole.quick_start import run_recbole

    brief = {"data_path": toy["data_path"], "epochs": 1}
    run_recbole("BPR", "toy", config_dict=brief | own | {"state": "ERROR"})
    for settings in (toy | own | {"model": "BPR", "epochs": 1}, QUICK | {"base": next(Path("saved").iterdir())}):
        assert run_experiment(**settings | BRIEF).results["dataset"]["users"] == 240
