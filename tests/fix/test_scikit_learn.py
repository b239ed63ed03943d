"""A fix among scikit-learn's tools, and under whatever a caller has switched on in torch."""

import contextlib

import numpy as np
import pytest
import sklearn
import torch
from service import IS_OLD, IS_WOMAN, TASTES, leak
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from recbole_fairness import Fix, UserError

VECTORS, GENDER, TARGET = TASTES[:1200], IS_WOMAN[:1200], IS_OLD[:1200]


def fix():
    return Fix("blind", "gender", blind_steps=10, attackers=["lda", "mlp"], attack_folds=2, in_use=False)


@pytest.mark.parametrize("is_routed", [False, True])
def test_in_a_pipeline_the_labels_are_hidden_and_the_target_stays(is_routed):
    pipeline = make_pipeline(fix(), LogisticRegression())
    with sklearn.config_context(enable_metadata_routing=is_routed):
        with pytest.raises(UserError, match="y is the target"):
            pipeline.fit(VECTORS, TARGET)
        pipeline.fit(VECTORS, TARGET, **{"labels" if is_routed else "fix__labels": GENDER})
        assert pipeline.score(VECTORS, TARGET) > 0.72
        assert leak(pipeline[0].transform(VECTORS), GENDER) < 0.56


def test_it_names_its_output_and_gives_a_table_on_request():
    fitted = sklearn.clone(fix().set_output(transform="pandas")).fit(VECTORS, y=GENDER, audit=False)
    assert (
        list(fitted.transform(VECTORS).columns) == list(fitted.get_feature_names_out()) == [f"x{n}" for n in range(10)]
    )
    assert fitted.n_features_in_ == 10


@contextlib.contextmanager
def double_precision():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_fit_is_the_same_whatever_torch_is_switched_to():
    expected = fix().fit_transform(VECTORS, GENDER)
    for switch in (torch.no_grad, torch.inference_mode, double_precision):
        with switch():
            assert np.array_equal(fix().fit_transform(VECTORS, GENDER), expected)
