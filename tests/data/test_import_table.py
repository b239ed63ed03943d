import csv
import io
from pathlib import Path

import pandas as pd
import pytest
from helpers import QUICK, pairs, toy_tables
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recbole_fairness import UserError, run_experiment
from recbole_fairness.data.tables import TEXT
from recbole_fairness.data.values import time_texts
from recbole_fairness.errors import LIMITS
from recbole_fairness.plugin.config import RECBOLE
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import make_plan


def dates(table, spelling):
    if "timestamp" not in table:
        return table
    return table.assign(timestamp=pd.to_datetime(table["timestamp"], unit="s").dt.strftime(spelling))


def with_text(change, **options):
    return lambda table, path: Path(path).write_bytes(change(table.to_csv(index=False, **options)).encode())


WAYS = {
    "semicolons and decimal commas.csv": with_text(str, sep=";", decimal=","),
    "tabs.tsv": with_text(str, sep="\t"),
    "bom and crlf.csv": with_text(lambda text: "\ufeff" + text.replace("\n", "\r\n")),
    "title and empty rows.csv": with_text(lambda text: "Export, 2024\n\n" + text.replace("\n", "\n\n,,\n", 3)),
    "all quoted.csv": with_text(str, quoting=csv.QUOTE_ALL),
    "names in other case.csv": lambda t, path: t.rename(columns=lambda c: c.replace("_", " ").upper()).to_csv(
        path, index=False
    ),
    "shuffled rows.csv.gz": lambda t, path: t.sample(frac=1, random_state=0).to_csv(path, index=False),
    "zipped.csv.zip": lambda t, path: t.to_csv(path, index=False),
    "iso dates.csv": lambda t, path: dates(t, "%Y-%m-%dT%H:%M:%SZ").to_csv(path, index=False),
    "day first.csv": lambda t, path: dates(t, "%d.%m.%Y %H:%M:%S").to_csv(path, index=False),
    "month first.csv": lambda t, path: dates(t, "%m/%d/%Y %I:%M:%S %p").to_csv(path, index=False),
    "milliseconds.csv": lambda t, path: (t.assign(timestamp=t["timestamp"] * 1000) if "timestamp" in t else t).to_csv(
        path, index=False
    ),
    "typed.parquet": lambda t, path: t.to_parquet(path),
    "workbook.xlsx": lambda t, path: t.to_excel(path, index=False, startrow=2),
}


def import_flags(name="mine", interactions="i.csv", users="u.csv"):
    return ["import", "table", "--name", name, "--interactions", interactions, "--users", users]


@pytest.fixture(scope="module")
def ml_100k():
    folder = RECBOLE / "dataset_example" / "ml-100k"
    tables = [pd.read_csv(folder / f"ml-100k.{suffix}", sep="\t") for suffix in ("inter", "user")]
    interactions, users = (table.rename(columns=lambda name: name.partition(":")[0]) for table in tables)
    return interactions.astype({"rating": float}), users, read_population(make_plan({"dataset": "ml-100k"}))


@pytest.fixture(scope="module")
def a_part(ml_100k, tmp_path_factory):
    interactions, users = ml_100k[0].query("user_id <= 120"), ml_100k[1]
    folder = tmp_path_factory.mktemp("part") / "part"
    folder.mkdir()
    for suffix, source in (("inter", interactions), ("user", users)):
        header = (RECBOLE / "dataset_example" / "ml-100k" / f"ml-100k.{suffix}").read_text().partition("\n")[0]
        source.to_csv(folder / f"part.{suffix}", sep="\t", index=False, header=header.split("\t"))
    settings = {"dataset": "part", "data_path": str(folder.parent), "config_files": "dataset_configs/ml-100k.yaml"}
    return interactions, users, read_population(make_plan(settings))


@pytest.mark.parametrize(("data", "way"), [("ml_100k", "iso dates.csv"), *(("a_part", way) for way in WAYS)])
def test_ml_100k_saved_in_any_way_gives_the_same_split_and_groups(cli, request, data, way):
    interactions, users, clean = request.getfixturevalue(data)
    WAYS[way](interactions, f"i {way}")
    WAYS[way](users, f"u {way}")
    cli(*import_flags("mine", f"i {way}", f"u {way}"), "--min_rating=4")
    population = read_population(make_plan({"dataset": "mine"}))
    # Equal rows in equal order are all that training reads, so NDCG is equal too.
    assert [*population.user_ids, *population.item_ids] == [*clean.user_ids, *clean.item_ids]
    assert all(
        population.rows[part][key].equal(clean.rows[part][key]) for part in population.rows for key in ("user", "item")
    )
    for name, attribute in clean.attributes.items():
        assert (population.attributes[name].groups, population.attributes[name].codes.tolist()) == (
            attribute.groups,
            attribute.codes.tolist(),
        )


AWKWARD = st.sampled_from(
    [
        "007",
        "7",
        "NA",
        "nan",
        "null",
        "1e5",
        "1.0",
        "-3",
        "=1+1",
        "[PAD]",
        "a,b",
        'say "hi"',
        '"',
        "#1",
        "é 中",
        "a;b|c",
        "\\N",
    ]
)
WORDS = AWKWARD | st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=6)


@settings(max_examples=6, suppress_health_check=list(HealthCheck))
@given(st.lists(WORDS, min_size=20, max_size=20, unique=True))
def test_awkward_ids_and_titles_come_back_from_recommend(cli, words):
    rows = [(words[u], words[(u + step) % 20], step) for u in range(20) for step in range(7)]
    pd.DataFrame(rows, columns=["user", "item", "time"]).to_csv("i.csv", index=False)
    pd.DataFrame({"user": words, "gender": list("FM" * 10)}).to_csv("u.csv", index=False)
    pd.DataFrame({"item": words, "title": [f'"{word}\n2' for word in words]}).to_csv("t.csv", index=False)
    cli(*import_flags(), "--items=t.csv", "--overwrite")
    run_experiment(dataset="mine", model="MostPop", output_dir="run", overwrite=True, **QUICK)
    lists = list(csv.DictReader(io.StringIO(cli("recommend", "run", "--all", "--k=20").out)))
    assert {(row["user_id"], row["item_id"]) for row in lists} == {
        (words[u], words[(u + s) % 20]) for u in range(20) for s in range(6, 20)
    }
    assert all(row["title"] == f'"{row["item_id"]} 2' for row in lists)


@pytest.fixture
def tables():
    interactions, users, _ = toy_tables()
    interactions.to_csv("i.csv", index=False)
    users.to_csv("u.csv", index=False)
    return interactions, users


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("i.csv", "user,movie,track\nu001,1,1\n", "movie or track"),
        ("i.csv", "who,item\nu001,1\n", "--user_column"),
        ("i.csv", "user,item,date\nu001,1,01/02/2024\n", "day-first or month-first"),
        ("i.csv", "user,item,date\nu001,1,13/02/2024\nu001,2,02/13/2024\n", "no dates"),
        ("i.csv", "user,item,rating\nu001,1,good\n", "must hold numbers, but has: good"),
        ("i.csv", "user;item;rating\nu001;1;1,234\n", "decimals or thousands"),
        ("i.csv", "user,item\nu001,1\nu002,1,2\n", "more cells"),
        ("i.csv", 'user,item\nu001,"1\nu002,2\n', "quote"),
        ("i.csv", "user,item,time\nu001,1,1700000000\nu001,2,1600000000000\n", "mix seconds"),
        ("i.csv", "user,item\n1,1\n", "compared as text"),
        ("i.csv", "user,item\n", "no rows"),
        ("i.csv", "", "empty"),
        ("u.csv", "user,gender\nu001,F\nu001,M\n", "differing rows"),
        ("u.csv", "user,gender\nu001,\xe9\n", "--encoding"),
    ],
)
def test_doubtful_tables_get_a_message_and_write_nothing(cli, tables, file, text, message):
    Path(file).write_bytes(text.encode("latin-1"))
    assert message in cli(*import_flags(), status=2).err
    assert not Path("dataset").exists()


def test_the_import_accounts_for_its_rows_and_says_when_the_split_is_random(cli, tables):
    interactions, users = tables
    interactions.loc[0, "item_id"] = ""
    interactions.drop(columns="timestamp").assign(device="tv").to_csv("i.csv", index=False)
    users[1:].to_csv("u.csv", index=False)
    printed = cli(*import_flags()).out
    assert all(part in printed for part in ("Dropped 1 rows without", "Not used: device", "random", "1 ids are not in"))
    first, again, other = (read_population(make_plan({"dataset": "mine", "seed": seed})) for seed in (1, 1, 2))
    assert pairs(first, "test") == pairs(again, "test") != pairs(other, "test")
    assert "random" in first.warnings[0]
    assert "u000" in first.user_ids


def test_an_earlier_import_survives_a_second_one_and_a_full_disk(cli, tables, monkeypatch):
    cli(*import_flags())
    before = {path: path.read_bytes() for path in Path("dataset").rglob("*.*")}
    assert "--overwrite" in cli(*import_flags(), status=2).err

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("recbole_fairness.data.importers.write_yaml", full)
    assert "No space" in cli(*import_flags(), "--overwrite", status=1).err
    assert {path: path.read_bytes() for path in Path("dataset").rglob("*.*")} == before


@pytest.mark.parametrize("kind", ["bytes", "rows", "users", "items"])
def test_limits(cli, tables, monkeypatch, kind):
    monkeypatch.setitem(LIMITS, kind, 50)
    assert f"{kind}; the limit is 50" in cli(*import_flags(), status=2).err


def test_an_error_cell_in_a_workbook_is_named(cli, tables):
    pd.DataFrame({"user": ["u001"], "item": ["1"], "rating": ["#DIV/0!"]}).to_excel("i.xlsx", index=False)
    assert "must hold numbers, but has: #ERROR" in cli(*import_flags(interactions="i.xlsx"), status=2).err


def test_dates_keep_their_precision_and_zone():
    texts = pd.Series(["2024-01-01T01:00:00.000000001+01:00", "1969-12-31 23:59:59.5", ""], dtype=TEXT)
    assert time_texts(texts, "x", None).tolist() == ["1704067200.000000001", "-0.500000000", ""]
    assert time_texts(pd.Series(["01/02/1970"], dtype=TEXT), "x", "%d/%m/%Y").tolist() == [str(31 * 86400)]
    with pytest.raises(UserError, match="no dates"):
        time_texts(pd.Series(["2024-01-01", "soon"], dtype=TEXT), "x", None)
