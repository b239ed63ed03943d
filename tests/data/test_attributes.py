import pytest

from recbole_fairness import UserError
from recbole_fairness.data.attributes import AttributeSpec, make_attribute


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
