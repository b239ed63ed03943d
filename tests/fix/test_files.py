"""audit, fit and apply on the files of a system outside RecBole."""

import contextlib
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import pytest
from helpers import lenient, toy_tables, write_atomic_files

from recbole_fairness import Fix

ROOT = Path(__file__).parents[2]
FAST = ["--attackers=lda,qda"]
FEW_STEPS = ["--blind_list_steps=5", "--blind_candidates=80"]
LABELS = ["--users=users.csv", "--attribute=gender"]


@pytest.fixture(scope="module")
def als_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("als")
    write_atomic_files(folder, "toy", *toy_tables(n_users=2500, n_items=300, lean=0.8))
    with contextlib.chdir(folder):
        runpy.run_path(ROOT / "examples/implicit_als.py")["write_files"](folder / "toy")
    return folder


@pytest.fixture(autouse=True)
def files(als_files, own_directory):
    shutil.copytree(als_files, ".", dirs_exist_ok=True)


def vector_table(name="user_vectors.npz"):
    with np.load(name) as stored:
        return pd.DataFrame(stored["vectors"], index=pd.Index(stored["user_id"], name="user_id")).add_prefix("x")


def leaks(folder, variant="base"):
    own = json.loads(Path(folder, "results.json").read_text())["variants"][variant]["attributes"]["gender"]
    return {key: own[key]["bacc"] for key in ("vector_leakage", "list_leakage", "joint_leakage") if own[key]}


def test_the_guide_runs_as_written_and_apply_gives_what_fit_audited(cli, open_page):
    guide = (ROOT / "docs/production.md").read_text().replace("\\\n", "")
    brief = [*FAST, "--in_use_attackers=lda", "--blind_steps=30"]
    more = {"audit": FAST, "fit": brief, "release": [*brief, "--blind_list_steps=10", "--tower_steps=60"]}
    for command in map(shlex.split, re.findall(r"^recbole-fair (.*)", guide, re.MULTILINE)):
        cli(*command, *more.get(command[0], []))
    assert (
        "Failed: gender"
        in cli("audit", *LABELS, *FAST, "--vectors=user_vectors.npz", "--max_above_chance=0.06", status=3).err
    )
    cli("audit", *LABELS, *FAST, "--vectors=fixed.npz", "--output_dir=again")
    assert leaks("again")["vector_leakage"] == leaks("vector_fix", "gender")["vector_leakage"]
    assert "NDCG@10" in open_page(Path("vector_fix/report.html")).inner_text("#signing")
    assert {path.suffix for path in Path("vector_fix").iterdir()} == {".json", ".safetensors", ".html"}

    with np.load("item_vectors.npz") as stored:
        item_ids, item_vectors = stored["item_id"], stored["vectors"]
    index = faiss.IndexFlatIP(item_vectors.shape[1])
    index.add(item_vectors)
    lists, history = (pd.read_csv(name, dtype=str) for name in ("safe_lists.csv", "seen.csv"))
    user = lists["user_id"][0]
    seen = history["item_id"][history["user_id"] == user].tolist()
    Path("request.py").write_text(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1])
    served = runpy.run_path(
        "request.py", {"Fix": Fix, "item_vectors": item_vectors, "item_ids": item_ids, "index": index, "seen": seen}
    )
    assert served["items"][np.argsort(-served["scores"])[:10]].tolist() == lists["item_id"][:10].tolist()


@lenient
def test_the_cost_is_that_of_the_lists_that_apply_writes(cli):
    files = "--candidates=candidates.csv", "--test=test.csv", "--output=fix"
    cli("fit", *LABELS, *FAST, *FEW_STEPS, "--in_use=false", "--debias=blind_lists", *files)
    cli("apply", "fix", LABELS[0], "--candidates=candidates.csv", "--output=lists.csv")
    lists, test = (pd.read_csv(name, dtype={"item_id": str}) for name in ("lists.csv", "test.csv"))
    recall = (lists.merge(test).groupby("user_id").size() / test.groupby("user_id").size()).fillna(0).mean()
    assert json.loads(Path("fix/results.json").read_text())["variants"]["gender"]["ranking"][
        "recall@10"
    ] == pytest.approx(recall)


def test_a_runs_own_files_give_its_figures(cli, debiased):
    run = debiased("leace")
    toy_tables()[1].to_csv("users.csv", index=False)
    cli("export", run.path, "--hide=gender", "--output=out")
    cli("recommend", run.path, "--all", "--hide=gender", "--output=lists.csv")
    given = "--vectors=out/user_vectors.npz", "--lists=lists.csv", "--attackers=lda", "--attack_folds=2"
    cli("audit", *LABELS, *given, "--output_dir=audit")
    assert leaks("audit") == pytest.approx(leaks(run.path, "gender"), abs=0.01)


@lenient
def test_neither_the_order_of_rows_nor_the_form_of_a_file_changes_anything(cli):
    def fit(vectors, output):
        files = "--item_vectors=item_vectors.npz", "--seen=seen.csv", "--test=test.csv"
        quick = "--seed=1", "--in_use=false", *FEW_STEPS
        cli(
            "fit",
            *LABELS,
            *FAST,
            *files,
            *quick,
            "--debias=shift,blind_lists",
            f"--vectors={vectors}",
            f"--output={output}",
        )
        return Path(output, "fix.safetensors").read_bytes(), leaks(output, "gender")

    expected = fit("user_vectors.npz", "first")
    for name in ("users.csv", "seen.csv", "test.csv"):
        pd.read_csv(name, dtype=str).sample(frac=1, random_state=0).to_csv(name, index=False, sep=";")
    vector_table().sample(frac=1, random_state=1).to_csv("vectors.csv")
    assert fit("vectors.csv", "second") == expected


@pytest.fixture
def fix(cli, not_strict):
    cli("fit", *LABELS, *FAST, "--debias=d2d", "--d2d_steps=2", "--vectors=user_vectors.npz", "--output=fix")
    return "fix"


@lenient
def test_apply_counts_each_kind_of_user_keeps_the_form_and_needs_no_recbole(cli, fix):
    table = vector_table().rename(index={"u100": "newcomer", "u101": "stranger"})
    table.to_parquet("tomorrow.parquet")
    with Path("users.csv").open("a") as users:
        users.write("newcomer,f,30\n")
    shutil.copytree(fix, "copy")
    cli("apply", fix, LABELS[0], "--vectors=user_vectors.npz", "--output=today.npz")
    script = "import sys; from recbole_fairness.cli import main; main(); print('recbole' in sys.modules)"
    command = "apply", "copy", LABELS[0], "--vectors=tomorrow.parquet", "--output=safe.parquet", "--no-strict"
    printed = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True).stdout
    assert "2,494 known users: gender by d2d\n" in printed
    assert "1 new users: none\n" in printed
    assert "users without a label: none" in printed
    assert printed.endswith("False\n")
    safe, known = pd.read_parquet("safe.parquet").set_index("user_id"), table.index.str.startswith("u")
    assert safe.index.equals(table.index)
    assert safe[known].equals(vector_table("today.npz")[known])


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        (lambda t: t.rename(index=lambda name: name.replace("u", "U")), 2, "another spelling"),
        (lambda t: t.rename(index={"u100": "U100"}), 0, "1 of them are there in another spelling"),
        (lambda t: t.assign(note="fine"), 2, "the column 'note' holds no number"),
        (lambda t: pd.concat([t, t[:2]]), 0, "2 rows of vectors.csv repeat another"),
        (lambda t: pd.concat([t, t[:1] + 1]), 2, "differing vectors. For example: u000"),
        (lambda t: t.assign(x3=t["x3"].mask(t.index == "u006")), 2, "row 7 (id 'u006') holds NaN"),
        (lambda t: t.assign(x3=t["x3"].mask(t.index == "u006", np.inf)), 2, "row 7 (id 'u006')"),
    ],
)
def test_ids_and_vectors_that_are_amiss_are_reported_or_refused(cli, change, status, message):
    change(vector_table()).to_csv("vectors.csv")
    printed = cli("audit", *LABELS, *FAST, "--vectors=vectors.csv", status=status)
    assert message in printed.out + printed.err


def test_a_ragged_vector_is_refused_by_its_row(cli):
    pd.DataFrame({"user_id": [*"abc"], "vector": [[1.0, 2], [1.0], [3.0, 4]]}).to_parquet("ragged.parquet")
    assert "row 2 (id 'b') has 1 numbers" in cli("audit", *LABELS, "--vectors=ragged.parquet", status=2).err


@lenient
def test_a_failed_apply_writes_nothing_and_a_damaged_fix_is_refused(cli, fix):
    vector_table().rename(index=str.upper).to_csv("other.csv")
    assert "is refused" in cli("apply", fix, LABELS[0], "--vectors=other.csv", "--output=safe.csv", status=2).err
    assert not Path("safe.csv").exists()
    assert "--overwrite" in cli("fit", *LABELS, "--debias=leace", "--vectors=other.csv", "--output=fix", status=2).err
    Path("fix/fix.json").write_text("{}")
    assert "damaged" in cli("apply", fix, LABELS[0], "--vectors=other.csv", "--output=safe.csv", status=2).err


def test_a_sampled_audit_attacks_that_many_users_and_says_so(cli):
    printed = cli("audit", *LABELS, *FAST, "--vectors=user_vectors.npz", "--audit_users=500", "--output_dir=out")
    assert "a sample of 500 of the 2,500 users" in printed.err
    results = json.loads(Path("out/results.json").read_text())
    assert 496 <= results["variants"]["base"]["attributes"]["gender"]["vector_leakage"]["users"] <= 500
