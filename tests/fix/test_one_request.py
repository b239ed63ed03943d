"""A fix inside a live service: one user at a time, from many threads, and as ONNX."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import lenient, slow
from populations import ITEMS, candidates_of, fitted, population, wide
from scipy import sparse

from recbole_fairness import Fix, UserError, load_run
from recbole_fairness.errors import LIMITS

ITEM_IDS = np.arange(len(ITEMS))


def newcomers():
    vectors, _, seen = population(users=40, seed=5)
    return vectors.astype("f4"), seen, seen["item_id"].to_numpy().reshape(len(vectors), -1)


@functools.cache
def fix_of(debias):
    if debias in ("blind", "blind_lists"):
        return fitted(debias)
    vectors, labels, seen = population(users=600)
    settings = {
        "blind,blind_lists": {"blind_steps": 5, "blind_list_steps": 2},
        "pco as published": {"as_published": True, "pco_uses_attribute": False, "pco_epochs": 1, "pco_rounds": 1},
        "mmd": {"blind_steps": 5},
        "item_exposure": {"item_attribute": "popularity"},
    }
    fix = Fix(debias.split()[0], **settings.get(debias, {}))
    return fix.fit(vectors, labels, item_vectors=ITEMS, seen=seen, audit=False)


def test_one_vector_is_served_as_in_a_table_and_in_the_form_in_which_it_came():
    vectors, *_ = newcomers()
    fix = fitted("blind")
    in_table = fix.transform(pd.DataFrame(vectors)).to_numpy()
    assert np.array_equal([fix.transform(vector) for vector in vectors], in_table)
    assert fix.transform(vectors[:1]).shape == (1, 6)
    assert torch.equal(fix.transform(torch.tensor(vectors[0])), torch.tensor(in_table[0]))
    assert len(fix.protection_) == 1
    assert "label by blind" in fix.protection_[0]


@pytest.mark.parametrize("spell", [int, str])
def test_one_users_candidates_in_any_order_give_the_list_of_a_table(spell):
    vectors, seen, histories = newcomers()
    fix = fitted("blind_lists")
    expected = wide(fix.transform(candidates_of(vectors), seen=seen, k=50)).astype(int)
    items = np.random.default_rng(0).permutation(ITEM_IDS)
    for vector, history, own in zip(vectors, histories, expected, strict=True):
        scores = fix.transform(ITEMS[items] @ vector, items=map(spell, items), seen=[*map(spell, history)])
        assert items[np.argsort(-scores)[:50]].tolist() == own.tolist()
        assert set(items[scores == -np.inf]) == set(history)


def test_seen_items_are_left_out_in_every_form_that_a_table_takes():
    vectors, seen, histories = newcomers()
    row = sparse.csr_matrix(np.isin(ITEM_IDS, histories[0])[None])
    for form in (histories[0].astype(float), seen[seen["user_id"] == 0], row):
        scores = fitted("blind_lists").transform(ITEMS @ vectors[0], items=ITEM_IDS, seen=form)
        assert set(ITEM_IDS[scores == -np.inf]) == set(histories[0])
    with pytest.raises(UserError, match="those of 40 users"):
        fitted("blind_lists").transform(ITEMS @ vectors[0], items=ITEM_IDS, seen=seen)


@pytest.mark.parametrize(("column", "spelling"), [("user_id", "{:06}"), ("item_id", "{}.0")])
def test_seen_items_whose_ids_are_spelt_otherwise_are_refused(column, spelling):
    vectors, seen, _ = newcomers()
    with pytest.raises(UserError, match="in another spelling"):
        fitted("blind_lists").transform(
            candidates_of(vectors), seen=seen.assign(**{column: seen[column].map(spelling.format)})
        )


def test_threads_that_share_a_loaded_fix_get_what_one_alone_gets():
    vectors, _, histories = newcomers()
    fix_of("blind,blind_lists").save("fix")

    def serve(fix, user):
        return fix.transform(ITEMS @ fix.transform(vectors[user]), items=ITEM_IDS, seen=histories[user])

    alone = [serve(fix_of("blind,blind_lists"), user) for user in range(40)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(functools.partial(serve, Fix.load("fix")), [*range(40)] * 5))
    assert np.array_equal(together, alone * 5)


@pytest.mark.parametrize(
    ("debias", "data", "options", "message"),
    [
        ("blind", np.zeros(5), {}, "6 columns, not 5"),
        ("blind", np.full(6, np.nan), {}, "NaN"),
        ("blind", np.zeros(3), {"items": [1, 2, 3]}, "changes no candidates"),
        ("blind_lists", np.zeros(6), {}, "changes no vectors"),
        ("blind_lists", np.zeros(3), {"items": [1, 2]}, "one item for each score"),
        ("blind_lists", np.zeros(3), {"items": [1, 2, "2"]}, "'2' is among the items twice"),
        ("blind_lists", np.array([1, np.nan]), {"items": [1, 2]}, "numbers or minus infinity"),
        ("blind_lists", np.zeros(3), {"items": [1.5, 2.5, 3.5], "seen": []}, "7 and 7.0 differ"),
        ("shift", np.zeros(6), {}, "shift reads them"),
    ],
)
def test_a_request_that_cannot_be_served_says_why(debias, data, options, message):
    with pytest.raises(UserError, match=message):
        fix_of(debias).transform(data, **options)


def test_the_padding_of_faiss_is_left_out_of_a_request():
    vectors, _, histories = newcomers()
    scores = ITEMS @ vectors[0]
    clean = fitted("blind_lists").transform(scores, items=ITEM_IDS, seen=histories[0])
    padded = fitted("blind_lists").transform([*scores, -3e38, -3e38], items=[*ITEM_IDS, -1, -1], seen=histories[0])
    assert padded.tolist() == [*clean, -np.inf, -np.inf]


def test_no_candidates_give_no_scores():
    assert fitted("blind_lists").transform([], items=[], seen=[]).shape == (0,)


def test_a_request_without_its_history_is_refused_and_one_with_few_candidates_warns():
    vectors, _, histories = newcomers()
    scores = ITEMS @ vectors[0]
    with pytest.raises(UserError, match="Without their seen items"):
        fitted("blind_lists").transform(scores, items=ITEM_IDS)
    with pytest.warns(UserWarning, match="fewer than half of the 200 candidates"):
        fitted("blind_lists").transform(scores[:20], items=ITEM_IDS[:20], seen=histories[0])


def served_by_onnx(path, **inputs):
    fused_in_old_runtimes = {"Transpose", "Sigmoid"}
    assert not fused_in_old_runtimes & {node.op_type for node in onnx.load(path).graph.node}
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {own.name: inputs[own.name] for own in session.get_inputs()})[0]


def assert_onnx_moves_vectors_as(fix, path, vectors):
    expected = np.array([fix.transform(vector) for vector in vectors])
    assert np.abs(expected - vectors).max() > 1e-3
    for count in (1, len(vectors)):
        assert np.allclose(served_by_onnx(path, vectors=vectors[:count]), expected[:count], rtol=0, atol=1e-4)


def assert_onnx_rescores_as(fix, path):
    """With more and fewer candidates than in the fit, an unknown item, and a history that hides some of them."""
    vectors, _, histories = newcomers()
    item_ids = json.loads(onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map["item_ids"])
    numbers = pd.Index(item_ids).get_indexer(ITEM_IDS.astype(str))
    for users, count, remembered in ((40, 240, 15), (1, 120, 1), (2, 30, 0)):
        scores = (vectors[:users] @ ITEMS[:count].T).astype("f4")
        ids, history = ["new", *ITEM_IDS[1:count]], histories[:users, :remembered]
        expected = [fix.transform(own, items=ids, seen=seen) for own, seen in zip(scores, history, strict=True)]
        items = np.tile([-2, *numbers[1:count]], (users, 1))
        is_seen = (items[:, :, None] == numbers[history][:, None]).any(axis=2)
        repeated = numbers[np.hstack([history, history[:, :1]])]
        padded = np.pad(repeated, ((0, 0), (0, 2 * (users == 40))), constant_values=-1)
        served = served_by_onnx(path, items=items, scores=scores, seen=padded)
        assert np.allclose(served, expected, rtol=0, atol=1e-4)
        assert np.array_equal(served == -np.inf, is_seen)


@pytest.mark.filterwarnings("ignore:.*candidates")
def test_a_chain_becomes_two_onnx_files_that_serve_what_it_serves(cli):
    fix = fix_of("blind,blind_lists")
    fix.save("fix")
    assert "fix.candidates.onnx: from items, scores, seen" in cli("export", "fix", "--onnx=fix.onnx").out
    assert_onnx_moves_vectors_as(fix, "fix.onnx", newcomers()[0])
    assert_onnx_rescores_as(fix, "fix.candidates.onnx")
    assert b".py" not in Path("fix.candidates.onnx").read_bytes()
    assert "--overwrite" in cli("export", "fix", "--onnx=fix.onnx", status=2).err


@pytest.mark.filterwarnings("ignore:.*candidates")
@pytest.mark.parametrize(
    "debias",
    [
        "leace",
        "exposure",
        *slow("mmd", "pco", "item_exposure", "pco as published"),
    ],
)
def test_every_other_fix_that_reads_no_labels_becomes_onnx_too(debias):
    fix = fix_of(debias)
    fix.export_onnx("fix.onnx")
    if debias in ("leace", "mmd"):
        assert_onnx_moves_vectors_as(fix, "fix.onnx", newcomers()[0])
    else:
        assert_onnx_rescores_as(fix, "fix.onnx")


@pytest.mark.slow
def test_a_runs_variant_reaches_onnx_by_way_of_a_fix(cli, debiased):
    run = load_run(debiased("adv").path)
    run.export("base", hide="none")
    cli("export", run.path, "--hide=gender", "--fix=fix")
    cli("export", "fix", "--onnx=fix.onnx")
    run.export("served", hide="gender")
    served = served_by_onnx("fix.onnx", vectors=np.load("base/user_vectors.npz")["vectors"])
    assert np.allclose(served, np.load("served/user_vectors.npz")["vectors"], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("debias", "reason"), [("shift", "shift reads them"), ("adv", "parameters for each user")])
@lenient
def test_other_fixes_are_refused_with_the_reason(cli, debiased, debias, reason):
    cli("export", debiased(debias, as_published=debias == "adv").path, "--hide=gender", "--fix=fix")
    assert reason in cli("export", "fix", "--onnx=fix.onnx", status=2).err
    assert not Path("fix.onnx").exists()


def test_a_fix_that_is_too_large_for_an_onnx_file_is_refused(monkeypatch):
    monkeypatch.setitem(LIMITS, "bytes of an ONNX file", 1000)
    with pytest.raises(UserError, match="bytes of an ONNX file"):
        fitted("blind_lists").export_onnx("fix.onnx")
