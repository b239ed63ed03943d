"""Nothing leaves unprotected unless someone says so."""

import json
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import BRIEF, PUBLISHED, QUICK
from scipy.stats import ortho_group

from recbole_fairness import Fix, UserError, load_run, run_experiment

VECTORS = "--vectors=vectors.npz"
BLIND = "--debias=blind", "--blind_steps=5", "--in_use=false"


def tastes(seed, users=4000):
    """As real vectors do, these have clusters, uneven directions and lengths that follow activity."""
    model, rng = np.random.default_rng(0), np.random.default_rng(seed)
    kinds = rng.integers(12, size=users)
    directions = (model.normal(size=(12, 16))[kinds] + 0.7 * rng.normal(size=(users, 16))) * np.linspace(2, 0.3, 16)
    return ((directions + 0.5) * rng.lognormal(0, 0.5, (users, 1))).astype("f4"), kinds


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    vectors, kinds = tastes(1)
    items = np.random.default_rng(2).normal(size=(100, 16))
    path = tmp_path_factory.mktemp("service") / "fix"
    Fix("leace").fit(vectors, kinds % 2, item_vectors=items, audit=False).save(path)
    return path, items


@pytest.mark.parametrize("traffic", ["anyone", "one taste", "the least active", "a few users again and again", "zeros"])
def test_honest_requests_are_served_however_skewed(service, traffic):
    vectors, kinds = tastes(3, 12_000)
    requests = {
        "anyone": vectors,
        "one taste": vectors[kinds == 4],
        "the least active": vectors[np.linalg.norm(vectors, axis=1).argsort()],
        "a few users again and again": np.tile(vectors[:3], (300, 1)),
        "zeros": vectors * (np.arange(len(vectors)) % 10 == 0)[:, None],
    }[traffic][:900]
    fix = Fix.load(service[0])
    assert np.isfinite([fix.transform(vector) for vector in requests]).all()


@pytest.mark.parametrize("seed", range(3))
def test_requests_from_a_retrained_model_raise_within_500_also_after_honest_ones(service, seed):
    vectors, fix = tastes(3)[0], Fix.load(service[0])
    for vector in vectors[:450]:
        fix.transform(vector)
    with pytest.raises(UserError, match="last requests no longer resemble"):
        list(map(fix.transform, vectors[450:950] @ ortho_group.rvs(16, random_state=seed)))


def test_a_service_can_check_its_model_at_start_up(service):
    path, items = service
    fix = Fix.load(path)
    fix.check_model(items.astype("f2"))
    for other in (items * 1.05, items[:, ::-1], items[:, :8]):
        with pytest.raises(UserError, match="not those of the fix"):
            fix.check_model(other)


def test_a_fix_that_reads_no_labels_is_not_replaced_by_a_fresh_one(shop):
    shop.fit(*BLIND, VECTORS)
    before = Path("fix/fix.safetensors").read_bytes()
    again = "fit", "--users=users.csv", "--attribute=gender", "--attackers=lda", "--output=fix", "--overwrite"
    assert "--no-strict" in shop.cli(*again, *BLIND, VECTORS, "--seed=5", status=3).err
    assert Path("fix/fix.safetensors").read_bytes() == before


def test_moves_by_label_are_refused_until_the_audit_in_use_has_cleared_them(shop):
    assert "no attacker who knows some of a user's items" in shop.fit("--debias=shift", VECTORS, "--strict", status=3)
    shop.apply(VECTORS, "--strict", status=3)
    with pytest.raises(UserError, match="depends on their label"):
        Fix.load("fix").transform(shop.vectors, shop.gender.to_numpy())
    assert not Path("out.npz").exists()


def test_a_runs_output_that_is_worse_than_no_protection_leaves_by_no_door(cli, base):
    settings = QUICK | BRIEF | PUBLISHED | {"in_use": True, "in_use_attackers": ["lda"]}
    run = run_experiment(base=base.path, debias="shift", **settings)
    assert run.results["variants"]["gender"]["attributes"]["gender"]["vector_leakage"]["verdict"] == "worse"
    for door in ("--output=vectors", "--fix=fix"):
        assert "worse than no protection" in cli("export", run.path, door, status=3).err
    assert "No protection reaches 4 of" in cli("export", run.path, "--checkpoint=model.pth", status=3).err
    assert {path.name for path in Path().iterdir()} == {"runs"}
    cli("export", run.path, "--output=base", "--hide=none")
    assert "Warning: The vectors are worse" in cli("export", run.path, "--output=vectors", "--no-strict").err
    assert len(load_run(run.path).recommend("u007", hide="none")) == 10
    assert not stat.S_IMODE(run.path.stat().st_mode) & 0o077


def test_on_files_each_user_can_opt_in_and_the_audit_judges_those_who_did(shop):
    shop.fit(*BLIND, VECTORS)
    opts_in = shop.ids > 200
    choices = pd.DataFrame({"user_id": shop.ids, "hide": np.where(opts_in, "gender", "none")})
    choices.to_csv("choices.csv", index=False)
    shop.apply(VECTORS, "--preferences=choices.csv", "--strict")
    assert np.array_equal(shop.applied[~opts_in], shop.vectors[~opts_in])
    assert np.array_equal(shop.applied[opts_in], Fix.load("fix").transform(shop.vectors)[opts_in])
    assert "Who did is guessed right" in shop.audit("--vectors=out.npz", "--preferences=choices.csv", "--output_dir=a")
    results = json.loads(Path("a/results.json").read_text())
    leak = results["variants"]["base"]["attributes"]["gender"]["vector_leakage"]
    assert leak["users"] == opts_in.sum()
    assert leak["bacc"] < 0.6


def test_the_attacker_of_two_releases_finds_what_lies_in_their_tiny_difference(shop):
    first = shop.noise()
    turn = ortho_group.rvs(8, random_state=0)
    trace = 0.003 * np.where(shop.is_female, 1, -1)[:, None] * first[:, :1] * np.eye(8)[3]
    shop.save("first.npz", first)
    shop.audit(shop.save("second.npz", ((first + trace) @ turn).astype("f4")), "--earlier=first.npz", "--output_dir=a")
    leak = json.loads(Path("a/results.json").read_text())["variants"]["base"]["attributes"]["gender"]["vector_leakage"]
    assert leak["bacc"] < 0.58
    assert leak["in_use"]["two_releases"]["bacc"] > 0.75
