"""What people really type and save is read as they meant it, or refused by name."""

import gc
from pathlib import Path

import pandas as pd
import pytest
from helpers import toy_tables

from recbole_fairness.data.tables import as_text, read_chunks
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import make_plan


@pytest.fixture
def load(cli):
    toy_tables()[1].to_csv("users.csv", index=False)

    def load_table(text, *more, status=0):
        Path("rows.csv").write_text(text)
        printed = cli("import", "table", "--name=own", "--interactions=rows.csv", *more, "--overwrite", status=status)
        return printed.err if status else pd.read_csv("dataset/own/own.inter", sep="\t", dtype=str)

    return load_table


def at_time(time):
    return "user_id,item_id,time\n" + "".join(f"u{user:03},1,2024-01-15 {time}\n" for user in range(40))


@pytest.mark.parametrize("time", ["12:00:00 GMT+2", "12:00:00+02:00", "10:00:00 UTC", "10:00:00Z", "05:00 -0500"])
def test_a_time_zone_is_applied(load, time):
    assert set(load(at_time(time), "--users=users.csv")["timestamp:float"]) == {"1705312800"}


def test_a_zone_that_is_only_named_is_refused(load):
    assert "names its time zone as EST" in load(at_time("12:00:00 EST"), "--users=users.csv", status=2)


def test_a_separator_at_the_end_of_every_row_is_read(load):
    header, *lines = toy_tables()[0].to_csv(sep="\t", index=False).splitlines()
    clean, trailing = (
        load("\n".join([header, *(line + end for line in lines)]), "--users=users.csv") for end in ("", "\t")
    )
    assert trailing.equals(clean)


def test_the_items_table_can_have_its_own_name_for_the_id(load):
    rows, _, items = toy_tables()
    items.rename(columns={"item_id": "code"}).to_csv("items.csv", index=False)
    given = rows.rename(columns={"item_id": "article_no"}).to_csv(index=False), "--users=users.csv", "--items=items.csv"
    assert "--items_id_column" in load(*given, "--item_column=article_no", status=2)
    assert len(load(*given, "--item_column=article_no", "--items_id_column=code")) == len(rows)


def test_one_flat_table_imports_and_a_user_with_two_labels_is_reported(cli):
    rows, users, _ = toy_tables()
    flat = rows.merge(users)
    flat.loc[flat.index[flat.user_id == "u050"][:2], "gender"] = ["F", "M"]
    flat.to_csv("flat.csv", index=False)
    assert "u050" in cli("import", "table", "--name=flat", "--interactions=flat.csv").out
    gender = read_population(make_plan({"dataset": "flat"})).attributes["gender"]
    assert (gender.sizes, gender.unknown) == (dict(users.drop(50).gender[4:].value_counts()), 5)


def test_an_old_workbook_reaches_its_reader(load):
    Path("users.xls").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504))
    message = load(at_time("10:00"), "--users=users.xls", status=2)
    assert "Save it as .xlsx" in message
    assert "xlrd" not in message


def test_chunks_that_were_read_are_freed_though_the_command_line_collects_seldom(tmp_path):
    for part in range(20):
        pd.DataFrame({"user_id": range(5)}).to_parquet(tmp_path / f"part-{part}.parquet")
    columns_held = []

    gc.disable()
    try:
        for chunk in read_chunks(tmp_path, bool, None):
            as_text(chunk["user_id"])
            columns_held.append(sum(type(held) is pd.Series for held in gc.get_objects()))
    finally:
        gc.enable()

    assert len(columns_held) == 20
    assert columns_held[-1] - columns_held[1] < 5
