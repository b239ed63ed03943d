import io
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from recbole_fairness import load_run
from recbole_fairness.run.kept_lists import kept_lists
from recbole_fairness.run.manifest import RunFiles

USERS = ["u050", "u003", "u050", "u017"]


def printed_lists(printed):
    return pd.read_csv(io.StringIO(printed.out), dtype={"user_id": str, "item_id": str})


@pytest.mark.parametrize("debias", ["leace", "item_exposure"])
def test_the_kept_lists_are_those_of_the_model(debiased, debias):
    run = load_run(debiased(debias).path)
    pd.testing.assert_frame_equal(kept_lists(RunFiles(run.path), USERS), run.recommend(USERS), atol=1e-5)


@pytest.mark.parametrize(
    ("flag", "value"), [("k", 3), ("hide", "none"), ("hide", "age"), ("strength", 0.5), ("exclude_test", True)]
)
def test_any_other_request_goes_to_the_model(cli, debiased, flag, value):
    run = debiased("leace")
    assert kept_lists(RunFiles(run.path), USERS) is not None
    found = printed_lists(cli("recommend", run.path, "--user", *USERS, f"--{flag}={value}"))
    expected, columns = run.recommend(USERS, **{flag: value}), ["item_id", "protection"]
    assert found[columns].equals(expected[columns])
    assert not found[columns].equals(run.recommend(USERS)[columns])


def test_lists_that_would_be_refused_are_not_served_from_the_kept_ones(cli, debiased):
    assert "Refused" in cli("recommend", debiased("transport").path, "--user=u050", status=3).err


def test_an_unknown_user_and_changed_lists_are_refused(cli, base, debiased):
    for unknown in ("nobody", "\udcff"):
        assert kept_lists(RunFiles(base.path), ["u050", unknown]) is None
    assert "Unknown user: nobody" in cli("recommend", base.path, "--user", "u050", "nobody", status=2).err
    shutil.copytree(debiased("leace").path, "copy")
    shutil.copy(base.path / "lists.parquet", "copy")
    assert "lists.parquet is missing or has changed" in cli("recommend", "copy", "--user=u050", status=2).err


def test_the_usual_request_does_not_import_torch(base):
    script = "import sys; from recbole_fairness.cli import program; program(); print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, "recommend", base.path, "--user=u050"], capture_output=True)
    assert done.stdout.count(b"u050") == 10 and done.stdout.endswith(b"False\n"), done.stderr
