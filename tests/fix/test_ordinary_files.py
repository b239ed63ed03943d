"""What pandas, Spark, faiss and NumPy write by default gives a clean file's result, or a message with the cause."""

import re
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import lenient
from pyarrow import parquet

from recbole_fairness import Fix


def figures(printed):
    return printed[printed.index("How often an attacker") : printed.index("Next:")]


def test_pandas_default_header_is_read_and_written_back(shop):
    pd.DataFrame(shop.vectors, shop.ids).to_csv("default.csv")
    text = Path("default.csv").read_text()
    Path("typed.csv").write_text(text.replace("\n", ",\n").replace("-", "\N{MINUS SIGN}"), encoding="utf-8")
    assert figures(shop.audit("--vectors=typed.csv")) == figures(shop.audit("--vectors=default.csv"))
    assert figures(shop.audit("--vectors=default.csv")) == figures(shop.audit("--vectors=vectors.npz"))
    shop.fit("--debias=leace", "--vectors=default.csv")
    shop.apply("--vectors=default.csv")
    written = pd.read_csv("out.csv", index_col=0)
    assert (written.index.name, written.index.tolist(), written.shape[1]) == (None, shop.ids.tolist(), 8)


@pytest.mark.parametrize("kind", ["decimal", "uuid"])
def test_ids_of_a_databases_types_join_with_their_usual_text(shop, kind):
    if kind == "decimal":
        ids = pa.array([Decimal(int(user)) for user in shop.ids], pa.decimal128(38, 10))
    else:
        uuids = [uuid.UUID(int=int(user) + (0xA << 124)) for user in shop.ids]
        ids = pa.array([own.bytes for own in uuids], pa.uuid())
        pd.DataFrame({"user_id": uuids, "gender": shop.gender.to_numpy()}).to_csv("users.csv", index=False)
    parquet.write_table(pa.table({"user_id": ids, "features": list(shop.vectors)}), "vectors.parquet")
    shop.fit("--debias=leace", "--vectors=vectors.parquet")
    assert Fix.load("fix").results_["attributes"]["gender"]["groups"] == {"F": 300, "M": 300}


@pytest.mark.parametrize("score", [np.finfo("f4").max, np.finfo("f4").min])
def test_the_padding_of_faiss_is_left_out(shop, score):
    is_padding = (shop.candidates["user_id"] == 1) & (shop.candidates["rank"] > 5)
    shop.candidates[~is_padding].to_csv("short.csv", index=False)
    shop.candidates.loc[is_padding, ["item_id", "score"]] = -1, score
    shop.candidates.to_csv("padded.csv", index=False)
    assert "25 rows of padded.csv only fill up" in shop.fit("--debias=exposure", "--candidates=padded.csv")
    written = []
    for name in ("padded", "short"):
        shop.apply(f"--candidates={name}.csv")
        written.append(Path("out.csv").read_text())
    assert written[0] == written[1]
    assert figures(shop.audit("--lists=padded.csv")) == figures(shop.audit("--lists=short.csv"))


def test_lists_without_ranks_go_by_their_scores(shop):
    shop.candidates.drop(columns="rank").sample(frac=1, random_state=0).to_csv("unranked.csv", index=False)
    assert figures(shop.audit("--lists=unranked.csv")) == figures(shop.audit("--lists=candidates.csv"))


def test_distances_beside_ranks_are_refused(shop):
    shop.candidates.assign(score=30 - shop.candidates["score"]).to_csv("distances.csv", index=False)
    assert "rank and score disagree" in shop.fit("--debias=exposure", "--candidates=distances.csv", status=2)


def test_half_precision_comes_back_as_it_came(shop):
    half = shop.vectors.astype("f2")
    shop.fit("--debias=leace", "--vectors=vectors.npz")
    shop.apply(shop.save("half.npz", half))
    pd.DataFrame({"user_id": shop.ids, "features": list(half)}).to_parquet("half.parquet")
    shop.apply("--vectors=half.parquet", "--output=out.parquet")
    fix, in_parquet = Fix.load("fix"), np.stack(pd.read_parquet("out.parquet")["features"])
    for served in (in_parquet, fix.transform(half), fix.transform(pd.DataFrame(half, shop.ids)).to_numpy()):
        assert served.dtype == shop.applied.dtype == fix.transform(half[0]).dtype == np.float16
        assert np.array_equal(served, shop.applied)


@lenient
def test_vectors_of_length_one_keep_it_and_are_audited_so(shop):
    vectors = shop.save("unit.npz", shop.vectors / np.linalg.norm(shop.vectors, axis=1, keepdims=True))
    shop.fit("--debias=shift", vectors)
    shop.apply(vectors)
    assert np.allclose(np.linalg.norm(shop.applied, axis=1), 1)
    audited = Fix.load("fix").results_["variants"]["gender"]["attributes"]["gender"]["vector_leakage"]["bacc"]
    assert re.search(rf"vectors 50.0% \S+ {audited:.1%}", shop.audit("--vectors=out.npz"))


def test_a_bare_array_gets_the_way_to_save_it(shop):
    np.save("vectors.npy", shop.vectors)
    shop.fit("--debias=leace", "--vectors=vectors.npz")
    for command in (shop.audit, shop.apply):
        assert "numpy.savez" in command("--vectors=vectors.npy", status=2)


def test_a_column_that_is_no_dimension_is_named(shop):
    pd.DataFrame(shop.vectors, shop.gender.index).add_prefix("d").assign(age=shop.ids % 50).to_csv("with_age.csv")
    assert "named unlike the rest: age" in shop.fit("--debias=leace", "--vectors=with_age.csv")
    assert "named unlike the rest: age" in shop.apply("--vectors=with_age.csv")


@pytest.mark.parametrize("corner", ["user_id", None])
def test_a_transposed_table_is_refused(shop, corner):
    pd.DataFrame(shop.vectors.T, pd.Index(range(1, 9), name=corner), shop.ids).to_csv("transposed.csv")
    assert "transposed" in shop.audit("--vectors=transposed.csv", status=2).replace("transposed.csv", "")


def test_a_row_of_totals_is_never_served_as_a_user(shop):
    shop.fit("--debias=leace", "--vectors=vectors.npz", "--in_use=false")
    table = pd.DataFrame(shop.vectors, shop.gender.index).add_prefix("x")
    table.loc["Total"] = table.sum()
    table.to_csv("total.csv")
    assert "Total" in shop.apply("--vectors=total.csv")
    assert pd.read_csv("out.csv")["user_id"].tolist() == shop.ids.tolist()


def test_pandas_index_sparks_vectors_and_binary_ids_are_read(shop):
    pd.DataFrame(shop.vectors, shop.gender.index).add_prefix("x").reset_index().to_csv("with_index.csv")
    dense = [{"type": 1, "size": None, "indices": None, "values": own.tolist()} for own in shop.vectors]
    parquet.write_table(pa.table({"user_id": shop.ids, "features": dense}), "spark.parquet")
    binary = pa.array([str(user).encode() for user in shop.ids], pa.binary())
    parquet.write_table(pa.table({"user_id": binary, "features": list(shop.vectors)}), "binary.parquet")
    clean = figures(shop.audit("--vectors=vectors.npz"))
    for name in ("with_index.csv", "spark.parquet", "binary.parquet"):
        assert figures(shop.audit(f"--vectors={name}")) == clean


def test_lists_side_by_side_without_a_header_get_the_layout(shop):
    wide = shop.best(shop.vectors, 10).pivot(index="user_id", columns="rank", values="item_id")
    wide.to_csv("wide.csv", header=False)
    message = shop.audit("--lists=wide.csv", status=2)
    assert "header" in message
    assert "need a row for each" in message


def test_dimensions_out_of_their_order_are_warned_of(shop):
    table = pd.DataFrame(shop.vectors, shop.gender.index).add_prefix("x")
    table.to_csv("rising.csv")
    table.iloc[:, ::-1].to_csv("falling.csv")
    assert "order of its columns (x7, x6" in shop.audit("--vectors=falling.csv")
    assert "order of its columns" not in shop.audit("--vectors=rising.csv")
