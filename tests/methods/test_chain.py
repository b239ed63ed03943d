"""Each row's treatment, in cases worked out by hand."""

import pytest
import torch
from helpers import Shift
from hypothesis import given
from hypothesis import strategies as st

from recbole_fairness.data.groups import Segments, segments_in
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.fix.chain import Chain, Rows
from recbole_fairness.fix.treatment import Treatment
from recbole_fairness.methods.leace import LinearEraser
from recbole_fairness.methods.unlearning import U2u

ONE = torch.ones(1, 1)
STAGES = {
    "leace": LinearEraser(ONE[0] * 0, ONE, ONE),
    "shift": Shift(torch.ones(3, 1), torch.ones(3, 1, 1), torch.zeros(1)),
    "u2u": U2u(torch.tensor([[1.0], [0.0]])),
}


@pytest.mark.parametrize(
    ("stage", "row", "treatment", "sentence"),
    [
        ("shift", {}, Treatment.FITTED, "a+b by shift"),
        ("shift", {"users": -1}, Treatment.NEW, "a+b by shift"),
        ("shift", {"segments": 0}, Treatment.UNLABELLED, "a+b by shift (one label unknown)"),
        ("shift", {"segments": -1}, Treatment.UNTOUCHED, "none (label unknown)"),
        ("shift", {"stale": True}, Treatment.STALE, "a+b by shift"),
        ("shift", {"strengths": 0.0}, Treatment.OPTED_OUT, "none"),
        ("leace", {"segments": -1, "strengths": 0.5}, Treatment.FITTED, "a+b by leace at 0.5"),
        ("u2u", {}, Treatment.FITTED, "a+b by u2u"),
        ("u2u", {"users": -1}, Treatment.UNTOUCHED, "none"),
        ("u2u", {"users": 1}, Treatment.UNTOUCHED, "none"),
    ],
)
def test_a_row_is_changed_exactly_when_its_treatment_says_so(stage, row, treatment, sentence):
    chain = Chain(hidden=Hidden("a+b"), table=torch.tensor([[0, -1], [0, 1], [1, 1]]), stages={stage: STAGES[stage]})
    rows = Rows(**{key: torch.tensor([value]) for key, value in ({"segments": 1, "users": 0} | row).items()})
    outcome = chain.outcomes(rows)[0]
    assert (outcome.treatment, outcome.sentence) == (treatment, sentence)
    assert torch.equal(chain.move(ONE, rows), ONE) == (treatment in (Treatment.UNTOUCHED, Treatment.OPTED_OUT))


_CODES = st.lists(st.tuples(st.integers(-1, 3), st.integers(-1, 5)), min_size=1, max_size=12)


@given(_CODES, _CODES)
def test_a_segment_is_found_by_its_groups(fitted, asked):
    table = Segments.of(torch.tensor([(0, 0), *fitted]).T).table
    numbers = {tuple(row): number for number, row in enumerate(table.tolist())}
    assert segments_in(table, torch.tensor(asked)).tolist() == [numbers.get(row, -1) for row in asked]
