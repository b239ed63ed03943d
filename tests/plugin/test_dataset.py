import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import pairs, toy_tables, write_atomic_files
from hypothesis import given
from hypothesis import strategies as st

from recbole_fairness import UserError
from recbole_fairness.data.interactions import ceiling_split
from recbole_fairness.plugin.config import RECBOLE
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import make_plan


def load(**settings):
    return read_population(make_plan(settings))


def test_ml_100k_follows_the_papers_protocol():
    rows = pd.read_csv(RECBOLE / "dataset_example/ml-100k/ml-100k.inter", sep="\t", header=0, names=list("uirt")).query(
        "r > 3.5"
    )
    while len(
        kept := rows[(rows.groupby("u").u.transform("size") >= 5) & (rows.groupby("i").i.transform("size") >= 5)]
    ) < len(rows):
        rows = kept
    last = {
        (str(u), str(i))
        for u, own in rows.sort_values(["t", "i"]).groupby("u")
        for i in own.i.tail(math.ceil(len(own) / 10))
    }
    population = load(dataset="ml-100k", shuffle_ties=False)
    assert population.sizes.as_json() == {
        "name": "ml-100k",
        "users": 938,
        "items": 1008,
        "train": 42699,
        "valid": 5857,
        "test": 5857,
    }
    assert pairs(population, "test") == last


@given(st.lists(st.integers(3, 200), min_size=1, max_size=5))
def test_held_out_shares_are_rounded_up(counts):
    held = [math.ceil(Fraction(count, 10)) for count in counts]
    expected = [part for n, h in zip(counts, held, strict=True) for part in [0] * (n - 2 * h) + [1] * h + [2] * h]
    assert ceiling_split(np.repeat(np.arange(len(counts)), counts), [0.8, 0.1, 0.1]).tolist() == expected


def test_nanoseconds_order_the_split_and_the_earliest_liked_repeat_is_kept(tmp_path):
    start = 1_700_000_000_000_000_000
    rows = [(u, i, 5, start + 9 - i) for u in range(8) for i in range(1, 7)]
    rows += [(0, 1, 1, start), (1, 6, 5, start + 99)]
    table = pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "timestamp"])
    data = write_atomic_files(tmp_path, "fine", table, pd.DataFrame({"user_id": range(8), "gender": list("FM" * 4)}))
    population = load(**data, audit_attribute=[], val_interval={"rating": "[4,5]"}, item_inter_num_interval=None)
    assert pairs(population, "test") == {(str(u), "1") for u in range(8)}


def test_untidy_atomic_files_read_like_clean_ones(toy, tmp_path):
    interactions, users, items = toy_tables()
    users["gender"] = [g.lower() + " " if n % 5 == 0 else g for n, g in enumerate(users["gender"])]
    data = write_atomic_files(tmp_path, "toy", interactions[::-1], users[1:], items)
    for path in Path("toy").glob("toy.[iu]*"):
        path.write_bytes(
            ("\ufeffMy export\n" + path.read_text().replace("_id:token", "_ID:Token") + "\n")
            .replace("\n", "\t\r\n")
            .encode()
        )
    population, clean = load(**data), load(**toy)
    assert (population.fingerprint, population.item_columns["title"]) == (
        clean.fingerprint,
        clean.item_columns["title"],
    )
    assert population.attributes["gender"].codes.equal(clean.attributes["gender"].codes)


@pytest.mark.parametrize(
    ("line", "message"),
    [(b"u1\t1\tsoon\n", "must hold numbers"), (b"u1\t1\t2\t3\n", "does not fit"), (b"\xe9\t1\t2\n", "--encoding")],
)
def test_broken_atomic_files_get_a_message(tmp_path, line, message):
    data = write_atomic_files(tmp_path, "toy", *toy_tables())
    with Path("toy/toy.inter").open("ab") as file:
        file.write(line)
    with pytest.raises(UserError, match=message):
        load(**data)


def test_a_time_column_without_times_gives_a_random_split(tmp_path):
    interactions, users, _ = toy_tables()
    assert "random" in load(**write_atomic_files(tmp_path, "toy", interactions.assign(timestamp=""), users)).warnings[0]


def test_recboles_own_splits_stay_available(toy):
    sizes = load(**toy, eval_args={"split": {"LS": "valid_and_test"}}).sizes.as_json()
    assert sizes["valid"] == sizes["test"] == sizes["users"]
    shuffled = load(**toy, eval_args={"split": {"RS": [6, 2, 2]}, "order": "RO", "group_by": "none"}).sizes.as_json()
    assert shuffled["test"] == int(0.2 * sum(sizes[part] for part in ("train", "valid", "test")))


def test_a_ready_made_split_is_taken_as_it_is(tmp_path):
    interactions, users, _ = toy_tables()
    parts = {name: interactions[n::3] for n, name in enumerate(["train", "valid", "test"])}
    for name, rows in parts.items():
        data = write_atomic_files(tmp_path, "toy", rows, users)
        Path("toy/toy.inter").rename(f"toy/toy.{name}.inter")
    population = load(**data, benchmark_filename=list(parts))
    assert all(
        pairs(population, name) == set(zip(rows.user_id, rows.item_id, strict=True)) for name, rows in parts.items()
    )


def test_a_filter_on_a_user_column_drops_those_users(toy):
    columns = {"user": ["user_id", "gender"]}
    population = load(**toy, load_col=columns, val_interval={"gender": ["F"]}, attribute="age", audit_attribute=[])
    users = toy_tables()[1]
    assert set(population.user_ids) == set(users.user_id[users.gender == "F"])
