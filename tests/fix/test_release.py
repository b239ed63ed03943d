"""`release`: night after night from one frozen code."""

import json
import shutil
import stat
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import service
from helpers import as_printed
from service import (
    CHOSEN,
    FIRST_FIT,
    FIRST_ITEMS,
    FIRST_USERS,
    IS_OLD,
    IS_WOMAN,
    TASTES,
    TRAITS,
    leak,
    night,
    released,
    said,
    write_files,
)
from sklearn.linear_model import LinearRegression

from recbole_fairness import Fix, UserError
from recbole_fairness.methods.tower import Tower

pytestmark = pytest.mark.usefixtures("in_service")


def records(series="series"):
    return [json.loads(line) for line in Path(series, "nights.jsonl").read_text().splitlines()]


def contents(folder="series"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name != "nights.jsonl"}


def remembers(user):
    return f'"{user}"'.encode() in contents()["releases.safetensors"].replace(b"\\", b"")


def vector_leak():
    return Fix.load("series").results_["variants"]["gender"]["attributes"]["gender"]["vector_leakage"]


def respell(column):
    for path in Path("2").iterdir():
        table = pd.read_csv(path)
        (table.assign(**{column: "x" + table[column].astype(str)}) if column in table else table).to_csv(
            path, index=False
        )


def test_for_unchanged_histories_every_release_is_a_linear_function_of_the_first(cli):
    write_files(2, users=1500, items=300)
    cli(*night(2))
    unchanged = np.flatnonzero((CHOSEN[:FIRST_USERS] < FIRST_ITEMS).all(axis=1))
    first, later = released(1)[unchanged], released(2)[unchanged]
    assert len(unchanged) > 40
    assert np.abs(LinearRegression().fit(first, later).predict(first) - later).max() < 1e-3 * later.std()
    assert leak(TASTES, IS_WOMAN) > 0.75
    assert leak(np.hstack([released(1), released(2)[:FIRST_USERS]]), IS_WOMAN) < 0.58
    scores = released(2) @ pd.read_csv("2/items.csv", index_col=0).to_numpy().T
    assert np.corrcoef(scores.ravel(), (TASTES[:1500] @ TRAITS.T).ravel())[0, 1] > 0.7


def test_requests_and_onnx_give_the_nights_vectors_and_lists_in_one_numbering(cli):
    before = Fix.load("series").chain.stages["blind_lists"].tables
    write_files(2, users=1500, items=300)
    cli(*night(2), "--lists_output=lists.csv")
    fix, lists = Fix.load("series"), pd.read_csv("lists.csv")
    assert list(lists.columns) == ["user_id", "rank", "item_id", "score", "protection"]
    seen = pd.read_csv("2/seen.csv")
    assert lists.merge(seen).empty
    assert {own["output"] for own in records()[-1]["leaks"] if own["users"] == "plain"} == {"vectors", "lists", "both"}
    assert {own["output"] for own in records()[-1]["leaks"] if own["users"] == "two releases"} == {"vectors", "lists"}
    after, had_one = fix.chain.stages["blind_lists"].tables, before[:, :FIRST_ITEMS].any(dim=0).any(dim=1)
    assert after[:, :FIRST_ITEMS][:, had_one].equal(before[:, :FIRST_ITEMS][:, had_one])
    assert after[:, FIRST_ITEMS:300].any(dim=0).float().mean() > 0.8

    cli("export", "series", "--onnx=fix.onnx")
    facts, of_lists = (json.loads(Path(name).read_text()) for name in ("fix.onnx.json", "fix.candidates.onnx.json"))
    assert facts == of_lists
    assert (facts["release"], len(facts["fingerprint"]["item_ids"])) == (2, 16)
    numbers, items = pd.Index(facts["item_ids"]), pd.read_csv("2/items.csv", index_col=0)
    for user in (1, 1499):
        history = seen["item_id"][seen["user_id"] == user].to_numpy()
        rows = numbers.get_indexer(history.astype(str))[None]
        (vector,) = onnxruntime.InferenceSession("fix.onnx").run(None, {"seen": np.hstack([rows, [[-1]], rows])})
        assert np.allclose([fix.transform(seen=history), vector[0]], released(2)[user - 1], atol=1e-4)
        best = (items @ vector[0]).drop(history).nlargest(80)
        inputs = {"items": numbers.get_indexer(best.index.astype(str))[None], "scores": best.to_numpy("f4")[None]}
        (by_onnx,) = onnxruntime.InferenceSession("fix.candidates.onnx").run(None, inputs | {"seen": rows})
        for scores in (by_onnx[0], fix.transform(best.to_numpy(), items=best.index, seen=history)):
            assert list(best.index[np.argsort(-scores)[:10]]) == list(lists["item_id"][lists["user_id"] == user])
    with pytest.raises(UserError, match="seen"):
        fix.transform(TASTES[0])
    assert np.array_equal(fix.transform(seen=[99999]), fix.transform(seen=[]))
    assert np.array_equal(*(fix.transform(best.to_numpy(), items=best.index, seen=own) for own in ([99999], [])))


def test_a_series_that_began_without_lists_can_add_them(cli):
    write_files(1, labelled=600)
    cli(*night(1, "other"), "--new", *FIRST_FIT[::2])
    write_files(2, labelled=600)
    cli(*night(2, "other"), "--lists_output=lists.csv", "--blind_list_steps=5", "--blind_candidates=80")
    assert len(pd.read_csv("lists.csv")) == 10 * FIRST_USERS
    assert [own["tightened"] for own in records("other")] == [False, False]


def test_a_further_stage_is_kept_only_if_other_users_leak_clearly_less(cli, monkeypatch):
    # Among those who get their label later, gender goes with one more taste.
    is_later = np.arange(3600) >= 700
    monkeypatch.setattr(service, "IS_WOMAN", labels := np.where(is_later & (TASTES[:, 2] > 1), True, IS_WOMAN))
    write_files(1, users=3600, labelled=700)
    cli(*night(1, "other"), "--new", *FIRST_FIT[::2])
    write_files(2, users=3600, labelled=2800)
    assert "tightened by a further stage" in (text := said(cli(*night(2, "other"))))
    assert "The loss of NDCG@10 goes from" in text
    first, second = released(1)[2800:], released(2)[2800:]
    assert leak(second, labels[2800:]) < leak(first, labels[2800:]) - 0.03
    assert leak(np.hstack([first, second]), labels[2800:]) < leak(first, labels[2800:]) + 0.02
    write_files(3, users=3600, labelled=2800)
    assert "not kept" in said(cli(*night(3, "other"), "--max_above_chance=0.03"))
    assert [own["tightened"] for own in records("other")] == [False, True, False]


def test_a_series_is_started_only_on_request(cli):
    write_files(2)
    assert "add --new" in cli(*night(2, "sereis"), status=2).err
    assert "leave out --new" in cli(*night(2), "--new", status=2).err
    assert not list(Path().glob("*sereis*"))
    assert not Path("safe2.csv").exists()


@pytest.mark.parametrize(
    ("spoil", "reason", "message"),
    [
        (lambda: respell("item_id"), "mismatch", "For example: x1"),
        (lambda: respell("user_id"), "users_missing", "1,200 of the 1,200 users of the series"),
        (lambda: write_files(2, users=150), "users_missing", "--forget_missing"),
        (lambda: shutil.copy("1/items.csv", "2"), "mismatch", "of two models"),
    ],
)
def test_a_night_that_has_gone_wrong_is_refused_and_changes_nothing(cli, spoil, reason, message):
    before = contents()
    write_files(2)
    spoil()
    without_test = [flag for flag in night(2) if "--test" not in flag]
    assert message in said(cli(*without_test, status=3))
    assert contents() == before
    assert not Path("safe2.csv").exists()
    assert [(own["passed"], own["reasons"]) for own in records()] == [(True, []), (False, [reason])]


def test_many_users_can_be_erased_on_purpose(cli):
    write_files(2, users=580)
    cli(*night(2), "--forget_missing")
    assert (remembers(580), remembers(581)) == (True, False)
    assert not stat.S_IMODE(Path("series").stat().st_mode) & 0o077


def test_limits_and_a_weaker_audit_hold_for_one_night_and_a_refused_night_still_forgets(cli):
    write_files(2, users=1199)
    assert "your limit is 0.1%" in said(cli(*night(2), "--max_loss=0.001", status=3))
    assert (remembers(1199), remembers(1200)) == (True, False)
    assert "The series has worn out" in said(cli(*night(2), "--max_leak=0.501", status=3))
    assert "balanced accuracy" in cli(*night(2), "--max_leak=0.05", status=2).err
    assert [own["reasons"] for own in records()[1:]] == [["over_budget"], ["above_limit"], ["bad_input"]]
    assert records()[1]["ndcg_after"] < records()[1]["ndcg_before"]
    assert {own["limit"] for own in records()[2]["leaks"]} == {0.501}
    before, lines = contents(), records()
    printed = cli(*night(2)[:-3], "--dry_run", "--in_use_attackers=lda", "--attack_folds=2", "--audit_users=600")
    assert "default attackers" not in said(printed)
    assert (contents(), records(), Path("safe2.csv").exists()) == (before, lines, False)


def test_newcomers_whose_items_are_all_new_are_judged_by_themselves(cli, monkeypatch):
    write_files(2, users=1500)
    seen, items = pd.read_csv("2/seen.csv"), pd.read_csv("2/items.csv")
    seen.loc[seen["user_id"] > FIRST_USERS, "item_id"] += 1000
    seen.to_csv("2/seen.csv", index=False)
    # To the model, the twins of the known items lean along a taste that the first fit found harmless.
    turn = np.linalg.lstsq(TRAITS[:FIRST_ITEMS], items.iloc[:, 1:])[0]
    swapped = TRAITS[:FIRST_ITEMS][:, [5, 1, 2, 3, 4, 0, 6, 7, 8, 9]] @ turn
    pd.concat([items, service.vector_table("item", swapped, 1001).reset_index()]).to_csv("2/items.csv", index=False)
    tastes = service.TASTES[:1500].copy()
    tastes[FIRST_USERS:, [0, 5]] = tastes[FIRST_USERS:, [5, 0]]
    service.vector_table("user", tastes @ turn).to_csv("2/vectors.csv")
    assert "for newcomers" in said(cli(*night(2), "--max_leak=0.57", status=3))
    monkeypatch.setattr(Tower, "without_proxy", lambda tower, *_: tower)  # the new items then give the label away
    assert "Too much of the leak is left in the vectors: for other users" in said(cli(*night(2), status=3))


def test_the_figure_for_other_users_stands_until_a_night_can_measure_it(cli):
    first = vector_leak()["new_users"]
    write_files(2, users=2400, labelled=FIRST_USERS)
    cli(*night(2))
    assert vector_leak()["new_users"] == first
    write_files(3, users=1790)
    cli(*night(3))
    measured = vector_leak()["new_users"]["bacc"]
    assert measured != first["bacc"]
    assert measured == pytest.approx(leak(released(3)[FIRST_USERS:], IS_WOMAN[FIRST_USERS:]), abs=0.05)


@pytest.mark.parametrize("step", ["releasing.apply_to_vectors", "series.fill_folder"])
def test_a_call_that_dies_leaves_the_series_as_it_was_and_no_output(cli, monkeypatch, step):
    def die(*_, **__):
        raise KeyboardInterrupt

    before = contents()
    write_files(2)
    monkeypatch.setattr(f"recbole_fairness.fix.{step}", die)
    cli(*night(2), status=130)
    assert (contents(), records()[-1]["reasons"]) == (before, ["failed"])
    assert not Path("safe2.csv").exists()


def test_the_same_night_again_gives_the_same_release_and_number(cli):
    first = Path("safe1.csv").rename(".partial-0123abcd-safe1.csv").read_bytes()  # as a kill leaves it
    cli(*night(1), "--new", "--lists_output=again.csv", *FIRST_FIT)
    assert (Path("safe1.csv").read_bytes(), Path("again.csv").read_bytes()) == (first, Path("lists1.csv").read_bytes())
    assert [own["release"] for own in records()] == [1, 1]
    assert not list(Path().glob(".partial-*"))


def test_a_further_attribute_is_hidden_on_top_of_the_same_code(cli):
    write_files(2)
    assert "Whoever has an earlier release can still learn band" in cli(*night(2, attribute="band,gender")).err
    assert leak(released(1), IS_OLD) > 0.7
    assert leak(released(2), IS_OLD) < 0.58
    assert leak(np.hstack([released(1), released(2)]), IS_WOMAN) < 0.58
    assert "The series hides band" in cli(*night(2), status=2).err


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--max_above_chance=0.2", "cannot change"),
        ("--in_use=false", "earlier ones"),
        ("--output=series/x.csv", "inside"),
        ("--lists_output=series/fix.json", "inside"),
    ],
)
def test_what_a_later_night_cannot_do_is_refused(cli, flag, message):
    assert message in cli(*night(1), flag, status=2).err


def test_a_series_takes_no_debiaser_that_reads_labels(cli):
    assert "reads no labels" in cli(*night(1, "other"), "--new", "--debias=shift", status=2).err


def test_a_first_night_with_few_labels_starts_no_series(cli):
    write_files(2, labelled=100)
    assert "too few labels" in said(cli(*night(2, "other"), "--new", *FIRST_FIT[::2], status=3))
    assert [path.name for path in Path("other").iterdir()] == ["nights.jsonl"]


def test_a_few_users_without_a_history_are_served(cli):
    service.vector_table("user", TASTES[:10] * (np.arange(10) < 4)[:, None]).to_csv("ten.csv")
    pd.read_csv("1/seen.csv").query("user_id < 5").to_csv("seen.csv", index=False)
    cli("apply", "series", "--vectors=ten.csv", "--seen=seen.csv", "--output=safe2.csv")
    assert np.allclose(released(2)[:4], released(1)[:4], atol=1e-5)


def test_the_sheet_for_signing_off_has_the_system_the_costs_and_the_limit_on_one_page(cli, open_page):
    write_files(2)
    cli(*night(2), "--system_name=Films <b>tonight</b>")
    signing = as_printed(open_page(Path("series/report.html"))).locator("#signing")
    phrases = "System: Films <b>tonight</b>", Fix.load("series").chain.hash, "For the gender F, it", "A later night is"
    assert [phrase for phrase in phrases if phrase not in signing.inner_text()] == []
    assert "blind" not in signing.inner_text()
    assert signing.bounding_box()["height"] < 1040
