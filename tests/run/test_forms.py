"""Which form of a paper's method a command means."""

import numpy as np
import pytest
from helpers import BRIEF, QUICK, flags

from recbole_fairness import Fix, UserError
from recbole_fairness.run.plan import make_plan


@pytest.mark.parametrize(
    ("settings", "is_published"),
    [
        ({"debias": "adv"}, False),
        ({"debias": "adv", "adv_lambda": 3}, False),
        ({"debias": "adv", "as_published": True}, True),
        ({"debias": "mmd", "config_files": "paper/scaling.yaml"}, True),
        ({"debias": "exposure", "exposure_tolerance": 0.5}, False),
        ({"debias": "exposure", "config_files": "paper/exposure.yaml"}, True),
        ({"debias": "exposure", "adv_heads": 3}, False),
    ],
)
def test_only_as_published_chooses_the_published_form(settings, is_published):
    assert make_plan(settings).options.as_published is is_published


@pytest.mark.parametrize("form", [[], ["--as_published=false"]])
@pytest.mark.parametrize(
    ("debias", "setting"),
    [("adv", "adv_epochs=50"), ("mmd", "scaling_scope=paper"), ("pco", "pco_uses_attribute=true")],
)
def test_a_key_of_the_published_form_is_refused_without_it(cli, debias, setting, form):
    assert "Add --as_published=true" in cli(f"--debias={debias}", f"--{setting}", *form, status=2).err


def test_a_key_of_the_other_form_is_refused_for_a_fix():
    with pytest.raises(UserError, match="exposure_shrinkage"):
        Fix("exposure", as_published=False, exposure_shrinkage=0)
    with pytest.raises(UserError, match="adv as published needs the training data"):
        Fix("adv", as_published=True)


def test_the_answer_says_how_the_default_differs_from_the_paper(cli, base):
    def answer(**form):
        printed = cli(*flags(base=base.path, debias="exposure", verbose=True, **QUICK | BRIEF | form))
        return " ".join(printed.out.split())

    assert "from a proxy of the label. For the authors' method, add" in answer()
    assert "--as_published=true" not in answer(as_published=True)


@pytest.mark.parametrize("debias", ["adv", "mmd"])
def test_the_served_similarities_determine_all_that_is_served(debiased, debias):
    run = debiased(debias)
    run.export("served", hide="gender")
    vectors = np.load("served/user_vectors.npz")["vectors"].astype(float)
    similarities, others = np.split(vectors - vectors.mean(axis=0), [run.results["protocol"]["probe_sees"]], axis=1)
    assert np.allclose(similarities @ np.linalg.lstsq(similarities, others, rcond=1e-6)[0], others, atol=1e-3)
