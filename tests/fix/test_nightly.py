"""The nightly job: no labels, a retrained model, and the example that goes all the way."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import toy_tables, write_atomic_files
from populations import ITEMS, candidates_of, fitted, population

from recbole_fairness import Fix

EXAMPLES = Path(__file__).parents[2] / "examples"
REFIT = "fit", "--users=users.csv", "--attribute=label", "--attackers=lda", "--in_use=false"


def write_vectors(name, vectors, role="user"):
    np.savez(name, **{f"{role}_id": np.arange(len(vectors)).astype(str), "vectors": vectors.astype("f4")})
    return name


def read_vectors(name):
    return np.load(name)["vectors"]


@pytest.fixture
def model():
    """Writes a model's files, and gives the flags that name them."""
    vectors, labels, _ = population()
    pd.DataFrame({"user_id": range(len(labels)), "label": labels}).to_csv("users.csv", index=False)

    def write(users=vectors, items=ITEMS):
        return f"--vectors={write_vectors('u.npz', users)}", f"--item_vectors={write_vectors('i.npz', items, 'item')}"

    return write


def test_tomorrows_users_need_no_labels_and_pass_strict(cli):
    fitted("blind").save("fix")
    for count, more in ((1000, [f"--item_vectors={write_vectors('i.npz', ITEMS, 'item')}"]), (20_000, [])):
        tomorrow = population(count, seed=count)[0]
        printed = cli("apply", "fix", f"--vectors={write_vectors('u.npz', tomorrow)}", *more, "--output=out.npz")
        assert "Warning" not in printed.err
        assert np.array_equal(read_vectors("out.npz"), fitted("blind").transform(tomorrow.astype("f4")))


def test_a_turned_model_is_refused_with_nothing_written(cli):
    fitted("blind").save("fix")
    given = "apply", "fix", f"--vectors={write_vectors('u.npz', population()[0] @ -np.eye(6))}", "--output=out.npz"
    assert "release" in cli(*given, status=3).err
    assert not Path("out.npz").exists()
    assert "no longer resembles" in cli(*given, "--no-strict").err


def test_candidates_without_histories_or_of_other_items_fail_strict(cli):
    vectors, _, seen = population(300, seed=4)
    fitted("blind_lists").save("fix")
    seen.to_csv("seen.csv", index=False)
    candidates = candidates_of(vectors)
    candidates.to_parquet("same.parquet")
    renamed = np.random.default_rng(0).permutation(len(ITEMS))
    candidates.assign(item_id=renamed[candidates["item_id"]]).to_parquet("other.parquet")
    given = "apply", "fix", "--strict", "--output=lists.csv"
    assert "seen items" in cli(*given, "--candidates=same.parquet", status=3).err
    assert "no longer resembles" in cli(*given, "--candidates=other.parquet", "--seen=seen.csv", status=3).err
    assert "past rank 50" in cli(*given, "--candidates=same.parquet", "--seen=seen.csv", "--k=60", status=3).err
    assert not Path("lists.csv").exists()
    cli(*given, "--candidates=same.parquet", "--seen=seen.csv")


def test_a_fix_that_reads_labels_wants_them_and_strict_fails_on_its_new_users(cli, model):
    vectors, _ = model(population()[0][:1500])
    cli(*REFIT, "--debias=shift", vectors, "--output=fix", "--no-strict")
    assert "give --users" in cli("apply", "fix", vectors, "--output=out.npz", status=2).err
    given = "apply", "fix", "--users=users.csv", vectors, "--output=out.npz"
    assert "new users" not in cli(*given, status=3).err
    model()
    assert "The new users (500) get a weaker protection" in cli(*given, status=3).err


def test_a_blind_fixs_folder_holds_nothing_of_any_user():
    sizes = []
    for count in (1000, 3000):
        vectors, labels, seen = population(count)
        ids = pd.Index([f"person-{number}" for number in range(count)], name="user_id")
        fix = Fix(
            "blind,blind_lists", blind_steps=2, blind_list_steps=1, attackers=["lda"], audit_users=1000, in_use=False
        )
        known = {"item_vectors": ITEMS, "seen": seen.assign(user_id=ids[seen["user_id"]])}
        fix.fit(pd.DataFrame(vectors.astype("f4"), ids), pd.Series(labels, ids), **known).save(
            folder := Path(str(count))
        )
        stored = b"".join(path.read_bytes() for path in folder.iterdir())
        assert b"person-" not in stored
        assert not any(vector.astype("f4")[:2].tobytes() in stored for vector in vectors[:50])
        sizes.append((folder / "fix.safetensors").stat().st_size)
    assert sizes[1] == pytest.approx(sizes[0], rel=0.02)


@pytest.mark.slow
def test_the_example_trains_gates_serves_without_torch_and_retrains(tmp_path):
    write_atomic_files(tmp_path, "toy", *toy_tables(n_users=1200, n_items=150, lean=0.8))
    command = [sys.executable, EXAMPLES / "nightly_job.py", "toy", "--attackers=lda", "--in_use_attackers=lda"]
    printed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert printed.returncode == 0, printed.stderr
    assert printed.stdout.count("torch was not loaded") == 2

    served = json.loads(Path("series.lists.json").read_text())
    pipeline = runpy.run_path(EXAMPLES / "lenskit_component.py")["protected_pipeline"]("series")
    assert served == {user: pipeline.run("recommender", query=user).ids().tolist() for user in served}


def test_carrying_a_fix_over_is_retired(cli, model):
    assert "recbole-fair release" in cli(*REFIT, "--previous=old", *model(), "--output=new", status=2).err
