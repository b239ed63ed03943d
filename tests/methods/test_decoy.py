"""Decoy groups: the guarantee, the key, and the lists."""

import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, lenient, task_of
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from recbole_fairness import Audience, UserError, audit_arrays, load_run, run_experiment
from recbole_fairness.methods.scores.decoy_lists import DecoyLists, DecoyListSettings
from recbole_fairness.methods.vectors.decoy import Decoy, DecoySettings
from recbole_fairness.tensors import keyed_places


def population(count=1200, share=0.3, seed=0):
    """The groups differ in mean, spread and shape."""
    generator = torch.Generator().manual_seed(seed)
    labels = (torch.rand(count, generator=generator) < share).long()
    vectors = torch.randn(count, 4, generator=generator)
    vectors[labels == 1] = vectors[labels == 1] * torch.tensor([1, 1.6, 1, 1]) + torch.tensor([1.2, 0, 0, 0])
    vectors[labels == 1, 2] = vectors[labels == 1, 2].sign()
    return vectors, labels, torch.randn(150, 4, generator=generator)


def keyed(task, key):
    return replace(task, places=keyed_places(key, map(str, range(len(task.users)))))


def served(vectors, labels, items, key="key", **settings):
    task = keyed(task_of(vectors, labels, items), key)
    torch.manual_seed(len(key))
    return Decoy.fit(task, DecoySettings.defaults(**settings))(vectors, Audience(labels, task.users))


def accuracy(rows, labels, attacker=None):
    attacker = attacker or QuadraticDiscriminantAnalysis(priors=[0.5, 0.5])
    return cross_val_score(attacker, np.asarray(rows), labels.numpy(), scoring="balanced_accuracy").mean()


def test_the_exact_assignment_permutes_the_base_vectors_and_is_at_chance_over_keys():
    (vectors, labels, items), found = population(300, 0.5), []
    assert accuracy(vectors, labels, KNeighborsClassifier(15)) > 0.7
    for key in range(30):
        moved = served(vectors, labels, items, str(key), decoy_exact=True, decoy_rounds=0)
        assert sorted(moved.tolist()) == sorted(vectors.tolist())
        found.append([accuracy(moved, labels), accuracy(moved, labels, KNeighborsClassifier(15))])
    assert np.mean(found, axis=0) == pytest.approx(0.5, abs=0.02)
    assert (np.std(found, axis=0) > 0.015).all()  # as random sets do, and no more alike


def test_the_vectors_reach_chance_for_far_less_than_a_random_move():
    vectors, labels, items = population()
    moved = served(vectors, labels, items)
    assert audit_arrays(labels, vectors=moved, attackers=["lda", "qda", "trees"])["vector_leakage"]["at_chance"]
    assert (moved - vectors).square().mean() < 0.15 * (vectors.flip(0) - vectors).square().mean()


def test_balance_decides_who_moves():
    vectors, labels, items = population(share=0.15)

    def ratio(balance):
        moves = (served(vectors, labels, items, decoy_balance=balance) - vectors).square().sum(dim=1)
        return moves[labels == 1].mean() / moves[labels == 0].mean()

    assert ratio(0) > 6
    assert ratio(1) < 3


def test_fits_with_one_key_cannot_be_averaged_into_a_leak_but_fits_with_many_can():
    vectors, labels, items = population(600)
    refits = [vectors + 0.05 * torch.randn(600, 4, generator=torch.Generator().manual_seed(n)) for n in range(6)]

    def leak(keys):
        fits = [served(own, labels, items, key, decoy_exact=True) for own, key in zip(refits, keys, strict=True)]
        mean = torch.stack(fits).mean(dim=0)
        return audit_arrays(labels, vectors=mean, attackers=["lda", "qda"])["vector_leakage"]

    assert leak(["one key"] * 6)["at_chance"]
    assert not leak("abcdef")["at_chance"]


def test_a_users_place_depends_on_the_key_and_their_id_alone():
    places = keyed_places("key", ["a", "b", "c"])
    assert keyed_places("key", ["c", "new", "a"])[[2, 0]].tolist() == places[[0, 2]].tolist()
    assert not set(keyed_places("other", ["a", "b", "c"]).tolist()) & set(places.tolist())


def test_users_without_a_label_lose_the_groups_mean_difference():
    vectors, labels, items = population()
    given = labels.masked_fill(torch.arange(1200) % 2 == 0, -1)
    moved, others = served(vectors, given, items), given == -1

    def gap(rows):
        return (rows[others & (labels == 1)].mean(dim=0) - rows[others & (labels == 0)].mean(dim=0)).norm()

    assert gap(moved) < 0.35 * gap(vectors)


def test_the_lists_lose_their_leak_and_keep_to_the_candidates():
    vectors, labels, items = population()
    task, scores = keyed(task_of(vectors, labels, items), "key"), vectors @ items.T
    stage = DecoyLists.fit(task, DecoyListSettings.defaults(decoy_candidates=60))
    after = stage(scores, Audience(labels, task.users))

    def leak(values):
        return audit_arrays(labels, lists=values.topk(10).indices, attackers=["linear"])["list_leakage"]["bacc"]

    assert leak(after) < 0.56 < 0.7 < leak(scores)
    assert torch.equal(after.topk(60).indices.sort().values, scores.topk(60).indices.sort().values)
    assert torch.allclose(after.sort().values, scores.sort().values, atol=1e-3)  # so no score shows a bonus
    assert torch.equal(
        stage(scores[7:9], Audience(labels[7:9], task.users[7:9])).topk(10).indices, after[7:9].topk(10).indices
    )


@pytest.mark.parametrize(("method", "settings"), [(Decoy, DecoySettings), (DecoyLists, DecoyListSettings)])
def test_new_users_are_not_marked_by_the_chance_differences_of_the_fit(method, settings):
    """The groups do not differ at all here, so whatever an attacker finds, the debiaser has put there."""
    torch.manual_seed(0)
    vectors, items, labels = torch.randn(4400, 16), torch.randn(300, 16), torch.arange(4400) % 2
    task = replace(keyed(task_of(vectors, labels, items), "key"), users=torch.arange(400))
    stage, values = method.fit(task, settings.defaults()), vectors if method is Decoy else vectors @ items.T

    def leak(users):
        rows = stage(values[400:], Audience(labels[400:], users))
        shown = {"vectors": rows} if method is Decoy else {"lists": rows.topk(10).indices}
        found = audit_arrays(labels[400:], **shown, attackers=["qda"])
        return (found["vector_leakage"] or found["list_leakage"])["bacc"] - 0.5

    assert leak(torch.arange(400, 4400)) == leak(None) < 0.5 * leak(torch.zeros(4000, dtype=torch.long))


@lenient
def test_a_run_keeps_its_key_to_itself_and_a_refit_can_take_it(debiased, base, cli):
    run = debiased("decoy")
    key = (run.path / "decoy.key").read_text().strip()
    assert stat.S_IMODE((run.path / "decoy.key").stat().st_mode) == 0o600
    printed = [cli("export", run.path, "--output=out"), cli("recommend", run.path, "--all")]
    files = [path for path in (*run.path.rglob("*"), *Path("out").iterdir()) if path.is_file()]
    assert [path.name for path in files if key.encode() in path.read_bytes()] == ["decoy.key"]
    assert not any(key in text for own in printed for text in own)
    refit = run_experiment(base=base.path, debias="decoy", seed=5, decoy_key_path=run.path / "decoy.key", **QUICK)
    assert (refit.path / "decoy.key").read_text().strip() == key
    with pytest.raises(UserError, match="does not exist"):
        run_experiment(base=base.path, debias="decoy", decoy_key_path="missing.key", **QUICK)


@lenient
def test_the_chain_says_what_each_user_got(base):
    run = load_run(run_experiment(base=base.path, debias="decoy,decoy_lists", decoy_candidates=30, **QUICK).path)

    def protection(user, **options):
        return run.recommend(user, **options)["protection"][0]

    assert protection("u050") == "gender by decoy+decoy_lists"
    assert "label unknown: the groups' main directions erased, group guessed" in protection("u000")
    assert protection("u050", k=5).endswith("(fitted for lists of 10)")
    assert "no protection past rank 30" in protection("u050", k=40)
    assert run.recommend(strength=0)["item_id"].equals(run.recommend(hide="none")["item_id"])
    assert "label unknown" in run.recommend_for_history(["001", "002"])["protection"][0]
    assert run.recommend_for_history(["001"], groups={"gender": "F"})["protection"][0] == "gender by decoy+decoy_lists"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "MostPop", "debias": "decoy_lists"}, "all users the same scores"),
        ({"debias": "decoy_lists,exposure"}, "must come last"),
        ({"debias": "decoy_lists", "decoy_candidates": 12}, "at least 20"),
    ],
)
def test_what_cannot_be_protected_is_refused(toy, settings, message):
    with pytest.raises(UserError, match=message):
        run_experiment(**toy | settings)
