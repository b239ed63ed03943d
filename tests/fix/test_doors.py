"""The same untidy input, at every door: each gives the clean result, or refuses and says why."""

import json
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from populations import ITEMS, population

from recbole_fairness import Fix, UserError, cli

VECTORS, LABELS, SEEN = population(400)
TABLE = pd.DataFrame(VECTORS.astype("f4")).add_prefix("v").rename_axis("user_id").reset_index()
QUICK = "--attackers=lda", "--in_use_attackers=lda", "--attack_folds=2", "--threads=1"
FITTING = "--debias=tower,leace", "--tower_steps=0", "--seed=1"
WHO = "--users=users.csv", "--attribute=label"
UNTIDY = {
    "repeated rows of seen, in another order": lambda: (TABLE[::-1], pd.concat([SEEN, SEEN[::3]])[::-1]),
    "item ids as floats": lambda: (TABLE, SEEN.astype({"item_id": float})),
    "padded user ids": lambda: (TABLE, SEEN.assign(user_id=SEEN["user_id"].map("{:06}".format))),
    "a user twice": lambda: (pd.concat([TABLE, TABLE[:9].assign(v0=0)]), SEEN),
    "a vector with a gap": lambda: (TABLE.assign(v1=TABLE["v1"].mask(TABLE.index == 0)), SEEN),
}


def write(vectors, seen, folder=Path()):
    vectors.to_csv(folder / "vectors.csv", index=False)
    seen.to_csv(folder / "seen.csv", index=False)
    pd.DataFrame({"user_id": range(len(LABELS)), "label": LABELS}).to_csv(folder / "users.csv", index=False)
    np.savez(folder / "items.npz", item_id=np.arange(len(ITEMS)).astype(str), vectors=ITEMS.astype("f4"))


def command(*arguments):
    if status := cli.main([*map(str, arguments), "--vectors=vectors.csv", "--seen=seen.csv"]):
        raise UserError(f"exit status {status}")


def written():
    return pd.read_csv("out.csv", index_col="user_id").sort_index().to_numpy()


def by_audit(_vectors, _seen, _fix):
    command("audit", *WHO, *QUICK, "--output_dir=audit")
    leak = json.loads(Path("audit/results.json").read_text())["variants"]["base"]["attributes"]["label"]
    return [leak["vector_leakage"]["bacc"], leak["vector_leakage"]["in_use"]["known_items"]["5"]["bacc"]]


def by_fit(_vectors, _seen, _fix):
    command("fit", *WHO, *QUICK, *FITTING, "--in_use=false", "--item_vectors=items.npz", "--output=new")
    return Fix.load("new").transform(seen=[1, 2, 3])


def by_apply(_vectors, _seen, fix):
    command("apply", fix, "--output=out.csv")
    return written()


def by_release(_vectors, _seen, _fix):
    command(
        "release",
        "series",
        f"--new={not Path('series').exists()}",
        *WHO,
        *QUICK,
        *FITTING,
        "--item_vectors=items.npz",
        "--output=out.csv",
        "--no-strict",
    )
    return written()


def by_table(vectors, seen, fix):
    return Fix.load(fix).transform(vectors, seen=seen).set_index("user_id").sort_index().to_numpy()


def by_request(_vectors, seen, fix):
    return Fix.load(fix).transform(seen=seen["item_id"][seen["user_id"].astype(int) == 0].to_numpy())


def by_onnx(_vectors, seen, fix):
    own = seen["item_id"][seen["user_id"].astype(int) == 0].astype(int)
    places = pd.Index(json.loads(Path(f"{fix}.onnx.json").read_text())["item_ids"]).get_indexer(own.astype(str))
    return onnxruntime.InferenceSession(f"{fix}.onnx").run(None, {"seen": places[None]})[0]


@pytest.fixture(scope="module")
def fix(tmp_path_factory):
    path = tmp_path_factory.mktemp("doors") / "fix"
    made = Fix("tower,leace", tower_steps=0).fit(TABLE, pd.Series(LABELS), item_vectors=ITEMS, seen=SEEN, audit=False)
    made.save(path)
    made.export_onnx(f"{path}.onnx")
    return path


@pytest.mark.parametrize("door", [by_audit, by_fit, by_apply, by_release, by_table, by_request, by_onnx])
def test_every_door_gives_the_clean_result_or_refuses(door, fix, tmp_path, monkeypatch, capsys):
    def through(name, vectors, seen):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        write(vectors, seen)
        with warnings.catch_warnings(action="ignore"):
            return door(vectors, seen, fix)

    clean, refused = through("clean", TABLE, SEEN), set()
    for name, make in UNTIDY.items():
        try:
            assert np.allclose(through(name, *make()), clean, atol=1e-4), name
        except UserError:
            refused.add(name)
    reads_tables = door not in (by_request, by_onnx)
    must_be_refused = {"padded user ids", "a user twice", "a vector with a gap"} if reads_tables else set()
    assert refused - {"item ids as floats"} == must_be_refused, capsys.readouterr().err
