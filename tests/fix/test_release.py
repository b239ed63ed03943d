"""`release`: night after night from one frozen code."""

import json
import shutil
import stat
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import as_printed
from populations import ITEMS, population
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score

from recbole_fairness import Fix, UserError, cli

VECTORS, LABELS, SEEN = population(1500)
FIRST_USERS, FIRST_ITEMS = 1300, 225
BRIEF = "--attackers=lda", "--in_use_attackers=lda", "--blind_steps=20", "--tower_steps=30", "--seed=1"
TASTE = np.where(VECTORS[:, 3] > 0, "high", "low")


def night(number, folder=Path(), *, users=FIRST_USERS, items=FIRST_ITEMS, width=6, labels=LABELS, attribute="label"):
    """Writes a model's files, and gives the command. Each night's model has a space of its own, and its own noise."""
    rng = np.random.default_rng(number)
    turn = np.linalg.qr(rng.normal(size=(width, width)))[0][:6]
    for role, own in (("user", VECTORS[:users]), ("item", ITEMS[:items])):
        values = (own @ turn + 0.02 * rng.normal(size=(len(own), width))).astype("f4")
        np.savez(folder / f"{role}s.npz", **{f"{role}_id": np.arange(len(own)).astype(str), "vectors": values})
    SEEN[(SEEN["user_id"] < users) & (SEEN["item_id"] < items)].to_csv(folder / "seen.csv", index=False)
    table = pd.DataFrame({"user_id": range(len(labels)), "label": labels, "taste": TASTE})
    table[:users].to_csv(folder / "users.csv", index=False)
    files = {"vectors": "users.npz", "item_vectors": "items.npz", "seen": "seen.csv", "users": "users.csv"}
    flags = [f"--{flag}={folder / name}" for flag, name in (files | {"output": f"{number}.npz"}).items()]
    return "release", str(folder / "series"), f"--attribute={attribute}", *flags


def released(number):
    return np.load(f"{number}.npz")["vectors"]


def leak(vectors, labels):
    model = LinearDiscriminantAnalysis(priors=[0.5, 0.5])
    return cross_val_score(model, vectors, labels[: len(vectors)], scoring="balanced_accuracy").mean()


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    assert cli.main([*night(1, folder), *BRIEF]) == 0
    return folder


@pytest.fixture(autouse=True)
def after_the_first_night(first_night):
    shutil.copytree(first_night, ".", dirs_exist_ok=True)


def test_for_unchanged_histories_every_release_is_a_linear_function_of_the_first(cli):
    cli(*night(2))
    cli(*night(3, users=1500, items=240, width=9))
    has_grown = SEEN[SEEN["item_id"] >= FIRST_ITEMS]["user_id"]
    unchanged = np.setdiff1d(np.arange(FIRST_USERS), has_grown)
    first = released(1)[unchanged]
    assert len(unchanged) > 200
    for later in (released(2)[unchanged], released(3)[unchanged]):
        assert np.abs(LinearRegression().fit(first, later).predict(first) - later).max() < 1e-3 * later.std()
    assert released(3).shape == (1500, 9)
    assert leak(VECTORS, LABELS) > 0.68
    assert leak(np.hstack([released(own)[:FIRST_USERS] for own in (1, 2, 3)]), LABELS) < 0.56
    scores, wanted = released(3) @ np.load("items.npz")["vectors"].T, VECTORS @ ITEMS.T
    assert np.corrcoef(scores.ravel(), wanted.ravel())[0, 1] > 0.7


def test_one_request_and_onnx_give_the_release_from_the_history_alone(cli):
    cli(*night(2, users=1500, items=240))
    histories = SEEN["item_id"].to_numpy().reshape(1500, -1)[-20:]
    fix = Fix.load("series")
    assert np.allclose([fix.transform(seen=own) for own in histories], released(2)[-20:], atol=1e-5)
    with pytest.raises(UserError, match="seen"):
        fix.transform(VECTORS[0])
    cli("export", "series", "--onnx=fix.onnx")
    numbers = pd.Index(json.loads(Path("fix.onnx.json").read_text())["item_ids"]).get_indexer(
        histories.ravel().astype(str)
    )
    rows = numbers.reshape(histories.shape)
    untidy = np.hstack([rows[:, :2], np.full((20, 1), -1), rows[:, ::-1]])
    (served,) = onnxruntime.InferenceSession("fix.onnx").run(None, {"seen": untidy})
    assert np.allclose(served, released(2)[-20:], atol=1e-4)


def test_a_night_that_leaks_is_refused_says_what_a_new_series_would_show_and_changes_nothing(cli):
    before = contents("series")
    leaking = night(2, labels=(VECTORS[:, 2] > 0).astype(int))
    printed = " ".join(cli(*leaking, status=3).err.split())
    assert "The series has worn out" in printed
    assert "to someone who also keeps this one's releases" in printed
    assert contents("series") == before
    assert not Path("2.npz").exists()


@pytest.mark.parametrize("step", ["apply_to_vectors", "fill_folder"])
def test_a_call_that_dies_leaves_the_series_as_it_was_and_no_output(cli, monkeypatch, step):
    def die(*_, **__):
        raise KeyboardInterrupt

    before = contents("series")
    with monkeypatch.context() as patch:
        patch.setattr(f"recbole_fairness.fix.{'series' if step == 'fill_folder' else 'releasing'}.{step}", die)
        cli(*night(2), status=130)
    assert contents("series") == before
    assert not Path("2.npz").exists()


def test_an_erased_user_needs_no_refit_and_is_forgotten(cli):
    assert b'"1299"' in contents("series")["releases.safetensors"].replace(b"\\", b"")
    cli(*night(2, users=1299))
    assert b'"1299"' not in contents("series")["releases.safetensors"].replace(b"\\", b"")
    assert LinearRegression().fit(released(1)[:1299], released(2)).score(released(1)[:1299], released(2)) > 1 - 1e-6
    assert not stat.S_IMODE(Path("series").stat().st_mode) & 0o077


def test_a_further_attribute_is_hidden_on_top_of_the_same_code(cli):
    assert "Whoever has an earlier release can still learn taste" in cli(*night(2, attribute="label,taste")).err
    assert leak(released(1), TASTE) > 0.7
    assert leak(released(2), TASTE) < 0.58
    assert leak(np.hstack([released(1), released(2)]), LABELS) < 0.56
    assert "hides label,taste, so name" not in cli(*night(3, attribute="taste,label")).err
    assert "The series hides taste" in cli(*night(4), status=2).err


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--max_above_chance=0.2", "cannot change"),
        ("--in_use=false", "earlier ones"),
        ("--output=series/x.npz", "inside"),
    ],
)
def test_what_a_later_night_cannot_do_is_refused(cli, flag, message):
    assert message in cli(*night(2), flag, status=2).err


def test_a_series_takes_no_debiaser_that_reads_labels(cli):
    shutil.rmtree("series")
    assert "reads no labels" in cli(*night(2), "--debias=shift", status=2).err


def test_the_part_for_signing_off_prints_on_one_page(cli, open_page):
    page = as_printed(open_page(Path("series/report.html")))
    signing = page.locator("#signing")
    assert Fix.load("series").results_["protocol"]["fix"]["hash"] in signing.inner_text()
    assert "vectors may leave, on these conditions" in signing.inner_text()
    assert "list" in signing.inner_text().partition("What was not tested")[2]
    assert signing.bounding_box()["height"] < 1000
