"""A user's mistake exits with 2 and its cause. A fault in code is not blamed on them."""

import numpy as np
import pytest
from helpers import flags
from recbole.model.general_recommender import BPR

from recbole_fairness import register_backbone
from recbole_fairness.errors import LIMITS


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"model": "BPR", "learner": "sparse_adam"}, "Use --learner=adam"),
        ({"learner": "sparse_adam"}, "Use --learner=adam"),
        ({"model": "MyModel"}, "register_backbone"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(cli, toy, settings, phrase):
    assert phrase in cli(*flags(**toy | settings), status=2).err


def test_a_fault_in_code_is_raised_with_its_traceback(cli, toy):
    register_backbone(type("Broken", (BPR,), {"calculate_loss": lambda *_: np.zeros(3) + np.zeros(4)}))
    with pytest.raises(ValueError, match="broadcast") as raised:
        cli(*flags(**toy | {"model": "Broken"}))
    assert raised.type is ValueError


def test_too_many_users_are_refused_before_any_training(cli, toy, monkeypatch):
    monkeypatch.setitem(LIMITS, "users", 100)
    assert "the limit is 100" in cli(*flags(**toy), status=2).err
