import csv
import io
import json
import math
import pickle
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, lenient, pairs, slow, toy_tables, write_atomic_files

from recbole_fairness import UserError, load_run, run_experiment
from recbole_fairness.run.folder import RunFolder

LISTS = ["user_id", "rank", "item_id", "score"]


@pytest.fixture(scope="module")
def population(base):
    return RunFolder(base.path).population()


def seen_by(population, user):
    return [item for owner, item in sorted(pairs(population, "train") | pairs(population, "valid")) if owner == user]


@pytest.mark.parametrize("debias", ["exposure", *slow("adv", "shift")])
@lenient
def test_the_recommend_file_reproduces_the_results(cli, debiased, population, debias):
    run, test = debiased(debias), pairs(population, "test")
    seen = pairs(population, "train") | pairs(population, "valid")
    for variant, measures in run.results["variants"].items():
        cli(
            "recommend",
            run.path,
            "--all",
            "--hide",
            variant.replace("base", "none").replace("+", ","),
            "--output=lists.csv",
        )
        gains = defaultdict(float)
        with open("lists.csv", encoding="utf-8") as file:
            rows = csv.DictReader(file)
            assert rows.fieldnames[:4] == LISTS
            for row in rows:
                assert (row["user_id"], row["item_id"]) not in seen
                gains[row["user_id"]] += ((row["user_id"], row["item_id"]) in test) / math.log2(int(row["rank"]) + 1)
        ideal = {
            user: sum(1 / math.log2(r + 2) for r in range(min(10, sum(u == user for u, _ in test)))) for user in gains
        }
        assert np.mean([gains[user] / ideal[user] for user in gains]) == pytest.approx(
            measures["ranking"]["ndcg@10"], abs=1e-9
        )


@pytest.mark.parametrize("debias", ["adv", "shift", "leace,exposure", "pco"])
def test_hide_none_and_strength_zero_are_exactly_the_base(debiased, base, debias):
    run = debiased(debias)
    assert run.recommend(hide="none").equals(base.recommend())
    assert run.recommend(strength=0).equals(base.recommend())


@lenient
def test_half_strength_is_halfway(debiased):
    scores = [
        debiased("shift").recommend("u050", k=999, strength=s).set_index("item_id")["score"].sort_index()
        for s in (0, 0.5, 1)
    ]
    assert np.allclose(scores[1], (scores[0] + scores[2]) / 2, atol=1e-5)
    assert not np.allclose(scores[0], scores[2])


@lenient
def test_a_copied_run_serves_without_its_data_its_base_or_pickle(toy, tmp_path, monkeypatch):
    first = run_experiment(output_dir="base", **toy | write_atomic_files(tmp_path / "data", "toy", *toy_tables()))
    run = run_experiment(output_dir="run", base=first.path, debias="shift", **QUICK)
    expected = run.recommend()
    shutil.copytree("run", "far/away")
    for folder in ("data", "base", "run"):
        shutil.rmtree(folder)
    monkeypatch.chdir("far")
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    moved = load_run("away")
    assert moved.recommend().equals(expected)
    assert moved.explain("u050")["list"][0]["item_id"] == expected.query("user_id == 'u050'")["item_id"].iloc[0]
    assert any("reproduces" in note for note in moved.export("vectors"))


@lenient
def test_each_user_gets_their_own_choice(cli, debiased):
    run = debiased("shift")
    Path("p.csv").write_text(
        'Who hides what\n\nUser ID;Hide;Strength\nu010;Gender;0,5\nu011;none;\nu012;"age, gender";\nu000;gender;1\n'
    )
    users = ["u010", "u011", "u012", "u013", "u000"]
    found = pd.read_csv(
        io.StringIO(cli("recommend", run.path, "--user", *users, "--preferences=p.csv", "--hide=age").out), dtype=str
    )
    choices = [("gender", 0.5), ("none", 1), ("gender,age", 1), ("age", 1), ("none", 1)]
    expected = pd.concat(
        run.recommend(user, hide=hide, strength=s) for user, (hide, s) in zip(users, choices, strict=True)
    )
    assert found["item_id"].tolist() == expected["item_id"].tolist()
    protections = [
        "gender by shift at 0.5",
        "none",
        "gender+age by shift",
        "age by shift",
        "none (label unknown)",
    ]
    assert found["protection"].unique().tolist() == protections
    assert run.recommend("u000")["protection"][0] == "gender+age by shift (one label unknown)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,hide\nu010,gender\nu010,age", "differing rows"),
        ("user,hide,strength\nu010,age,2", "from 0 to 1"),
        ("user,hide,strenght\nu010,age,1", "strenght"),
        ("user,hide\nnobody,age", "Unknown user"),
    ],
)
def test_bad_preferences(cli, debiased, text, message):
    Path("p.csv").write_text(text)
    assert message in cli("recommend", debiased("adv").path, "--all", "--preferences=p.csv", status=2).err


def test_partial_opt_in_is_audited(cli, base):
    settings = QUICK | {"debias": "leace", "attribute": "gender,age", "attackers": ["linear"]}
    run, users = run_experiment(base=base.path, **settings), toy_tables()[1]
    # When only women opt in, the choice itself is as visible as gender, and nothing is left to guess among them.
    table = users.assign(hide=np.where(users.gender == "F", "age", "none"))[["user_id", "hide"]]
    assert run.audit_preferences(table)["who_hides"]["vector_leakage"]["bacc"] > 0.7
    users.assign(hide=["gender", "age", "none"] * 80)[["user_id", "hide"]].to_csv("p.csv", index=False)
    assert "Who hides something?" in cli("recommend", run.path, "--all", "--preferences=p.csv").err
    cli("audit", run.path, "--preferences=p.csv", "--output=audit.json")
    found = json.loads(Path("audit.json").read_text())
    assert found["users"] == {"age": 80, "none": 80, "gender": 80}
    assert found["which_attributes"]["list_leakage"]["users"] == 160
    assert found["hidden_groups"]["gender"]["vector_leakage"]["users"] == 78
    assert run.audit_preferences(table.assign(hide="none"))["who_hides"]["list_leakage"] is None


def test_a_newcomer_gets_a_list_like_that_of_the_user_with_the_same_items(base, population):
    overlaps = []
    for user, other in zip(population.user_ids[:20], population.user_ids[20:], strict=False):
        new = set(base.recommend_for_history(seen_by(population, user))["item_id"])
        assert not new & set(seen_by(population, user))
        overlaps.append([len(new & set(base.recommend(known)["item_id"])) for known in (user, other)])
    own, others = np.mean(overlaps, axis=0)
    assert own > others + 2


@pytest.mark.parametrize("model", ["EASE", "ItemKNN", "MultiVAE", "MostPop"])
def test_models_that_read_histories_serve_newcomers_exactly(toy, population, model):
    run = run_experiment(**toy | {"model": model, "epochs": 1})
    train = [item for user, item in pairs(population, "train") if user == "u050"]
    new, known = (
        t.set_index("item_id")["score"] for t in (run.recommend_for_history(train, k=999), run.recommend("u050"))
    )
    assert np.allclose(new[known.index], known, atol=1e-5)


@lenient
def test_base_lists_are_never_passed_off_as_protected(cli, debiased, population):
    history = f"--history={','.join(population.item_ids[:4])}"
    weights, offsets = (debiased(name, as_published=True).path for name in ("adv", "exposure"))
    assert "cannot protect someone new" in cli("recommend", weights, history, status=2).err
    assert "--group gender=" in cli("recommend", offsets, history, status=2).err
    assert ",none\n" in cli("recommend", weights, history, "--hide=none").out
    assert "gender+age by adv" in cli("recommend", debiased("adv").path, history).out
    women, men = (cli("recommend", offsets, history, "--hide=gender", f"--group=gender={g}").out for g in "fM")
    assert women != men


@pytest.mark.parametrize("debias", ["adv", "exposure"])
def test_an_explanation_adds_up(cli, debiased, population, debias):
    run = debiased(debias)
    found = json.loads(cli("explain", run.path, "--user=u050", f"--item={population.item_ids[3]}", "--json").out)
    before, after = (run.recommend("u050", hide=hide)["item_id"].tolist() for hide in ("none", None))
    assert [entry["item_id"] for entry in found["list"]] == after
    assert {entry["item_id"] for entry in found["left"]} == set(before) - set(after)
    assert {entry["item_id"] for entry in found["entered"]} == set(after) - set(before)
    item = run.explain("u050", after[0])["item"]
    assert sum(part["debiased"] for part in item["parts"]) == pytest.approx(run.recommend("u050")["score"][0], abs=1e-4)
    assert sum(part["base"] for part in item["parts"]) == pytest.approx(item["base_score"], abs=1e-4)
    if debias == "adv":
        run.export("base", hide="none")
        run.export("served")
        old, new = (np.load(f"{name}/user_vectors.npz")["vectors"] for name in ("base", "served"))
        weights = (new / old)[list(population.user_ids).index("u050")]
        assert np.ptp([own["weight"] for own in found["prototypes"]]) > 0.01
        assert all(
            p["weight"] == pytest.approx(float(weights[p["prototype"] - 1]), abs=1e-5) for p in found["prototypes"]
        )


@pytest.mark.parametrize("model", ["ProtoMF", "SimpleX"])
@lenient
def test_exported_vectors_reproduce_the_lists(cli, toy, population, model):
    run = run_experiment(**toy | {"model": model, "debias": "shift", "epochs": 3})
    cli("export", run.path, "--output=out")
    users, items = np.load("out/user_vectors.npz"), np.load("out/item_vectors.npz")
    assert (users["user_id"].tolist(), items["item_id"].tolist()) == (
        list(population.user_ids),
        list(population.item_ids),
    )
    for row in range(0, 240, 20):
        user = population.user_ids[row]
        seen = seen_by(population, user)
        ranked = [
            item for item in items["item_id"][np.argsort(-items["vectors"] @ users["vectors"][row])] if item not in seen
        ]
        assert ranked[:10] == run.recommend(user)["item_id"].tolist()
    assert "--overwrite" in cli("export", run.path, "--output=out", status=2).err


@lenient
def test_export_says_what_it_cannot_reproduce(toy, debiased):
    assert "acts on scores" in debiased("exposure").export("a")[-1]
    assert "does not score by dot product" in run_experiment(**toy | {"model": "NeuMF", "epochs": 1}).export("b")[-1]
    with pytest.raises(UserError, match="no user vectors"):
        run_experiment(**toy | {"model": "EASE"}).export("c")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["recommend", "--user=nobody"], "such as u000"),
        (["recommend", "--history=nothing"], "Unknown item: nothing"),
        (["recommend", "--all", "--hide=income"], "'gender', 'age', 'gender,age', none"),
        (["recommend", "--all", "--strength=nan"], "from 0 to 1"),
        (["recommend", "--all", "--k=0"], "at least 1"),
        (["recommend", "--all", "--strenght=1"], "Did you mean '--strength'"),
        (["explain", "--user=u001", "--item=7"], "Unknown item: 7"),
    ],
)
def test_mistakes_say_what_is_available(cli, debiased, arguments, message):
    assert message in cli(arguments[0], debiased("adv").path, *arguments[1:], status=2).err


def test_titles_stay_text_in_csv_and_the_terminal(cli, base):
    rows = list(csv.DictReader(io.StringIO(cli("recommend", base.path, "--user=u050", "--k=99").out)))
    assert any(row["title"] == f"'=1+1 {int(row['item_id'])}" for row in rows)
    assert not any(row["title"].startswith("=") for row in rows)
    shown = cli("explain", base.path, "--user=u050", "--k=99").out
    assert "[bold]loud[/bold]" in shown
    assert "\x1b" not in shown
