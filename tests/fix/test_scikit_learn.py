"""A fix among scikit-learn's tools, and under whatever a caller has switched on in torch."""

import contextlib

import numpy as np
import pytest
import sklearn
import torch
from service import IS_OLD, IS_WOMAN, TASTES, leak
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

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


@pytest.mark.filterwarnings("ignore")
def test_it_passes_scikit_learns_own_checks_but_for_the_two_departures_of_the_manual():
    checked = check_estimator(Fix("leace", strict=False, attackers=["lda"], in_use=False), on_fail=None)
    failed = {check["check_name"] for check in checked if check["status"] == "failed"}
    assert failed == {"check_do_not_raise_errors_in_init_or_set_params", "check_fit2d_predict1d"}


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
