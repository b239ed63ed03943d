import unicodedata

import numpy as np
import pytest
from helpers import toy_tables, write_atomic_files

from recbole_fairness import UserError, run_experiment
from recbole_fairness.data.attributes import AttributeSpec, make_attribute
from recbole_fairness.run.layers import flag_settings
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import make_plan


def test_spellings_are_one_group_and_empty_cells_unknown():
    attribute, _ = make_attribute("gender", ["M", "m", "M ", "M", "", "N/A", *"FFFf"], AttributeSpec(), 0)
    assert attribute.sizes == {"F": 4, "M": 4}
    assert attribute.codes.tolist() == [1, 1, 1, 1, -1, -1, 0, 0, 0, 0]


def test_bins_and_range():
    values = ["17", "17,5", "10", "1.2e1", "18", "95", "30", "40", "-1", "96", "old"]
    attribute, notes = make_attribute("age", values, AttributeSpec(bins=[18], range=(10, 95)), 0)
    assert attribute.sizes == {"<18": 4, "18+": 4}
    assert "3 values" in notes[0]


def test_rare_groups_are_pooled_and_named():
    attribute, notes = make_attribute("country", ["NA"] * 10 + ["DE"] * 10 + ["AT", "AT", "CH"], AttributeSpec(), 10)
    assert attribute.sizes == {"DE": 10, "NA": 10, "(other)": 3}
    assert "AT, CH" in notes[0]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["M"] * 9, "needs two groups"),
        ([""] * 9, "needs two groups"),
        (list("abcdefghi"), "as many groups as users"),
        ([str(n // 4) for n in range(2400)], "limit"),
    ],
)
def test_attributes_that_cannot_be_compared_are_refused(values, message):
    with pytest.raises(UserError, match=message):
        make_attribute("x", values, AttributeSpec(), 0)


def with_column(tmp_path, values):
    rows, users, _ = toy_tables()
    return write_atomic_files(tmp_path, "toy", rows, users.assign(own=np.resize(values, len(users))))


@pytest.mark.parametrize(
    ("values", "typed", "groups"),
    [
        (["010", "020", "8"], {"attributes.own.unknown": "[010]"}, {"020", "8"}),
        (["yes", "no", "maybe"], {"attributes.own.unknown": "[no]"}, {"yes", "maybe"}),
        (["true", "false", "x"], {"attributes.own.unknown": "[false]"}, {"true", "x"}),
        (["1", "2", "3"], {"attributes.own.bins": "[2]", "attributes.own.labels": "[no,yes]"}, {"no", "yes"}),
        (["1", "2", "3"], {"attributes.own.bins": "[2]", "attributes.own.labels": "[1,2.50]"}, {"1", "2.50"}),
        ([unicodedata.normalize(form, "Zürich") for form in ("NFC", "NFD")] + ["Bern"], {}, {"Zürich", "Bern"}),
    ],
)
def test_names_of_groups_are_the_text_as_typed(tmp_path, values, typed, groups):
    plan = make_plan(with_column(tmp_path, values) | flag_settings(typed) | {"attribute": "own"})
    assert set(read_population(plan).attributes["own"].groups) == groups


def test_a_group_is_found_in_any_spelling_of_its_number(toy, tmp_path):
    settings = toy | with_column(tmp_path, [1, 2]) | {"model": "EASE", "attribute": "own", "debias": "exposure"}
    run = run_experiment(**settings | {"audit_attribute": []})
    plain, decimal = (run.recommend_for_history(["001"], groups={"own": text}) for text in ("1", "1.0"))
    assert plain.equals(decimal)
