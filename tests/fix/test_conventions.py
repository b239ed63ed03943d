"""The Python API keeps to scikit-learn's conventions, and changes nothing in its host."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from recbole_fairness import Fix, UserError, audit_arrays


def test_a_clone_has_the_settings_and_not_the_fit(shop):
    fix = Fix("u2u", attribute="gender", strict=False, u2u_steps=9).fit(shop.vectors, shop.gender, audit=False)
    fix.save("fix")
    assert clone(fix).get_params() == {
        "debias": "u2u",
        "attribute": "gender",
        "u2u_steps": 9,
        "strict": False,
    }
    for copy in (clone(fix), clone(Fix.load("fix", strict=False))):
        with pytest.raises(UserError, match="not fitted"):
            copy.transform(shop.vectors)
        served = copy.fit_transform(shop.vectors, shop.gender, audit=False)
        assert np.array_equal(served, fix.transform(shop.vectors, shop.gender))
    with pytest.raises(UserError, match="not fitted"):
        fix.set_params(u2u_steps=1).transform(shop.vectors)
    assert fix.get_params()["u2u_steps"] == 1


def test_lists_have_the_fitted_length(shop):
    fix = Fix("exposure", list_length=5).fit(shop.candidates, shop.gender, audit=False)
    assert fix.transform(shop.candidates, shop.gender)["rank"].max() == 5


def test_an_attribute_may_begin_with_none(shop):
    with warnings.catch_warnings(action="error"):
        Fix("leace", attribute="nonexempt").fit_transform(shop.vectors, shop.gender, audit=False)


def test_audits_in_threads_leave_the_hosts_warning_filters(shop):
    def audit(_):
        return audit_arrays(shop.gender[:100], vectors=shop.vectors[:100], attackers=["linear", "kernel"])

    audit(None)
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(audit, range(16)))
    assert warnings.filters == before


def test_recbole_is_found_after_the_package_was_reloaded():
    program = (
        "import importlib.util as u, importlib, recbole_fairness as f; importlib.reload(f); u.find_spec('recbole')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_fix_is_a_step_of_a_pipeline(shop):
    with pytest.raises(NotFittedError):
        check_is_fitted(Fix("leace"))
    pipeline = make_pipeline(StandardScaler(), Fix("leace")).fit(shop.vectors, shop.gender.to_numpy(), fix__audit=False)
    check_is_fitted(pipeline)
    assert np.array_equal(pipeline.transform(shop.vectors), pipeline[1].transform(pipeline[0].transform(shop.vectors)))
