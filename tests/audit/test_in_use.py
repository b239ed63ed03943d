"""The attacks in use, the verdicts, and the levels of intervals and tests, in cases with a known answer."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_curve

from recbole_fairness import audit_arrays
from recbole_fairness.audit.attacks import Auditor
from recbole_fairness.audit.audit import AuditPlan, leaks_of
from recbole_fairness.audit.leakage import unpack
from recbole_fairness.audit.observations import Observations, Release, ServedOutputs
from recbole_fairness.audit.pool import AttackPool
from recbole_fairness.audit.settings import AttackSettings
from recbole_fairness.audit.statistics import Difference, tpr_at_1pct
from recbole_fairness.data.hidden import BASE
from recbole_fairness.data.interactions import Interactions


def population(seed=0, users=1500):
    """The first dimension of taste leans by group, and each user's 40 items follow their taste."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(users) < 0.4).astype(int)
    tastes = rng.normal(size=(users, 3)) + np.outer(labels, [1, 0, 0])
    scores = tastes @ rng.normal(size=(3, 120))
    chosen = np.argsort(-scores - rng.gumbel(size=scores.shape), axis=1)[:, :40]
    history = Interactions.of(torch.arange(users).repeat_interleave(40), torch.tensor(chosen.ravel()), users, 120)
    return labels, tastes, history, np.argsort(-scores, axis=1)[:, :50]


def by_label(labels, tastes):
    """The groups end up alike, and each user's move is their label."""
    return tastes - np.outer(labels, [1, 0, 0])


def leaks(labels, served, base, seed=0, **more):
    def shown(rows):
        rows = torch.tensor(rows)
        return ServedOutputs(rows) if rows.is_floating_point() else ServedOutputs(lists=rows).cut(10)

    settings = AttackSettings.defaults(attackers=["lda"], attack_folds=3)
    auditor = Auditor({"a": torch.tensor(labels)}, torch.arange(len(labels)) % 2, settings, seed)
    found = leaks_of(auditor, Observations(served=shown(served), base=shown(base), in_use=["a"], **more), "a")
    return found.vector_leakage or found.list_leakage


def test_an_attribute_that_meets_few_attacks_is_corrected_for_as_many_as_the_hidden_one(monkeypatch):
    labels, tastes, history, _ = population(users=200)
    corrected_for = []
    monkeypatch.setattr(Difference, "is_rise", lambda difference, attacks: corrected_for.append(attacks))
    attributes = {"hidden": torch.tensor(labels), "other": torch.arange(200) % 3}
    auditor = Auditor(attributes, torch.arange(200) % 2, AttackSettings.defaults(attackers=["lda"]), 0)
    served, base = (ServedOutputs(torch.tensor(rows)) for rows in (by_label(labels, tastes), tastes))
    seen = Observations(served=served, base=base, in_use=["hidden"], brief=["other"], history=history)
    plan = AuditPlan(auditor, {BASE: seen}, {})
    plan.figures(AttackPool().run(plan.attacks), BASE)
    assert corrected_for == [3] * 4  # the vectors alone, with 5 and with 20 known items; and the other attribute


def test_a_move_by_label_is_at_chance_alone_and_worse_with_known_items():
    labels, tastes, history, _ = population()
    frozen = leaks(labels, by_label(labels, tastes), tastes)
    assert (frozen.verdict, frozen.in_use.known_items) == ("at_chance", None)
    in_use = leaks(labels, by_label(labels, tastes), tastes, history=history)
    known = in_use.in_use.known_items["20"]
    assert (in_use.verdict, in_use.at_chance, known.worse_than_base) == ("worse", True, True)
    # With the tastes themselves, nothing beats the Bayes accuracy of a shift of one standard deviation.
    assert known.alone_bacc <= known.base_bacc == pytest.approx(stats.norm.cdf(0.5), abs=0.03)


def test_erasing_a_dimension_for_everyone_is_not_worse():
    labels, tastes, history, _ = population()
    assert leaks(labels, tastes[:, 1:], tastes, history=history).verdict == "at_chance"
    assert leaks(labels, tastes + np.outer(tastes[::-1, 1], [2, 0, 0]), tastes, history=history).verdict == "reduced"


def test_a_list_that_gives_the_group_away_below_rank_ten_is_worse():
    labels, _, _, lists = population()
    served = np.random.default_rng(0).permutation(lists)
    served[:, 30] = 500 + labels
    leak = leaks(labels, served, lists)
    assert (leak.at_chance, leak.verdict, leak.in_use.deep_list.k) == (True, "worse", 50)
    assert leak.in_use.deep_list.bacc > 0.99


def test_two_releases_that_each_reveal_nothing_are_worse_together():
    labels, tastes, _, _ = population()
    pad = np.random.default_rng(1).normal(size=tastes.shape) * 100
    earlier = (Release(shown=ServedOutputs(torch.tensor(pad + labels[:, None] * 3))),)
    leak = leaks(labels, pad, tastes, releases=earlier)
    assert (leak.at_chance, leak.verdict, leak.in_use.two_releases.worse_than_base) == (True, "worse", True)


def test_new_users_who_leak_keep_the_verdict_from_being_at_chance():
    labels, tastes, _, _ = population()
    leak = leaks(labels, tastes[:, 1:], tastes, held_out=ServedOutputs(torch.tensor(tastes[:, :2])))
    assert (leak.at_chance, leak.new_users.at_chance, leak.verdict) == (True, False, "reduced")


@pytest.mark.parametrize("spread", [0, 0.05, 0.5])
def test_no_change_and_mere_noise_are_seldom_called_worse(spread):
    verdicts = []
    for seed in range(20 if spread else 2):
        labels, tastes, history, _ = population(seed, users=600)
        noise = spread * np.random.default_rng(seed + 99).normal(size=tastes.shape)
        verdicts.append(leaks(labels, tastes + noise, tastes, seed, history=history).verdict)
    assert verdicts.count("worse") <= (1 if spread else 0)
    assert "at_chance" not in verdicts


def planted(users=4000):
    rng = np.random.default_rng(2)
    labels, vectors = (rng.random(users) < 0.3).astype(int), rng.normal(size=(users, 12))
    few = np.arange(users) < users // 20
    vectors[few, 0] += 10 * labels[few] - 5
    return labels, vectors, few


def test_a_readable_twentieth_of_the_users_is_found_with_nothing_but_the_vectors():
    labels, vectors, _ = planted()
    worst = audit_arrays(labels, vectors=vectors, attackers=["lda", "qda"])["vector_leakage"]["worst_slice"]
    assert "surest" in worst["name"]
    assert worst["bacc"] > max(0.85, worst["floor"])
    rest = audit_arrays(labels[200:], vectors=vectors[200:], attackers=["lda", "qda"])["vector_leakage"]["worst_slice"]
    assert rest["bacc"] <= rest["floor"]


def test_it_is_named_by_its_activity_or_its_treatment():
    labels, vectors, few = planted()
    users = torch.arange(4000).repeat_interleave(torch.tensor(np.where(few, 2, 6)))
    history = Interactions.of(users, torch.arange(len(users)) % 50, 4000, 50)
    assert leaks(labels, vectors, vectors, history=history).worst_slice.name == "the least active 5% of users"
    worst = leaks(labels, vectors, vectors, treated={"the latecomers": few}).worst_slice
    assert (worst.name, worst.users, worst.bacc) == ("the latecomers", 200, 1)


def test_users_who_share_a_vector_with_their_group_alone_are_found():
    labels, vectors, few = planted(1000)
    vectors[few] = 1e-3 * labels[few, None]
    worst = audit_arrays(labels, vectors=vectors, attackers=["lda"])["vector_leakage"]["worst_slice"]
    assert (worst["name"], worst["users"], worst["bacc"]) == ("the users who share a vector", 50, 1)
    vectors[few] = 0
    worst = audit_arrays(labels, vectors=vectors, attackers=["lda"])["vector_leakage"]["worst_slice"]
    assert worst["bacc"] <= worst["floor"]


def test_the_rate_at_one_percent_false_positives_equals_scikit_learns():
    rng = np.random.default_rng(3)
    truth = rng.integers(2, size=3000)
    belief = (rng.normal(size=3000) + truth * rng.exponential(size=3000)).round(1)
    curves = [roc_curve(truth == group, sign * belief, drop_intermediate=False) for group, sign in ((0, -1), (1, 1))]
    expected = max(found[wrong <= 0.01].max() for wrong, found, _ in curves)
    assert tpr_at_1pct(truth, np.stack([-belief, belief], axis=1)) == pytest.approx(expected)


def test_intervals_and_the_paired_test_hold_their_levels_where_there_is_nothing_to_find():
    """`benchmarks/run.py levels` repeats this with all attackers, more draws, and a real leak."""
    covered, rejected = [], []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        labels = (rng.random(300) < 0.4).astype(int)
        settings = AttackSettings.defaults(attackers=["lda"])
        auditor = Auditor({"a": torch.tensor(labels)}, torch.arange(300) % 2, settings, seed)
        first, second = (auditor.leak("a", "vectors", torch.tensor(own)) for own in rng.normal(size=(2, 300, 8)))
        covered += [leak.ci[0] <= 0.5 <= leak.ci[1] for leak in (first, second)]
        rejected.append(Difference.of(unpack(first.hits) - unpack(second.hits), labels).p_value < 0.05)
    assert np.mean(covered) >= 0.93
    assert np.mean(rejected) <= 0.065


@pytest.fixture
def audit(cli):
    labels, tastes, history, lists = population()
    ids = np.arange(len(labels))
    pd.DataFrame({"user_id": ids, "group": labels}).to_csv("users.csv", index=False)
    pd.DataFrame({"user_id": history.users, "item_id": history.items}).to_csv("seen.csv", index=False)
    pad = np.random.default_rng(1).normal(size=tastes.shape) * 100
    tables = {"base": tastes, "moved": by_label(labels, tastes), "today": pad, "before": pad + 3 * labels[:, None]}
    for name, vectors in tables.items():
        np.savez(f"{name}.npz", user_id=ids[::-1], vectors=vectors[::-1])
    np.savez("part.npz", user_id=ids[:1000], vectors=tables["before"][:1000])
    ranked = {"user_id": ids.repeat(50), "rank": np.tile(np.arange(1, 51), len(ids)), "item_id": lists.ravel()}
    pd.DataFrame(ranked).to_csv("lists.csv", index=False)
    given = "audit", "--users=users.csv", "--attribute=group", "--attackers=lda"
    return lambda *flags, status=0: cli(*given, *flags, status=status)


def test_files_that_pass_the_gate_on_chance_fail_the_one_on_the_base(audit):
    assert "That needs --seen" in audit("--vectors=moved.npz", "--max_above_chance=0.04", "--verbose").out
    gate = "--vectors=moved.npz", "--base_vectors=base.npz", "--max_above_base=0.02"
    assert "Passed" in audit(*gate).err
    assert "with 20 known items" in audit(*gate, "--seen=seen.csv", "--output_dir=out", status=3).err
    leak = json.loads(Path("out/results.json").read_text())["variants"]["base"]["attributes"]["group"]["vector_leakage"]
    assert (leak["verdict"], leak["in_use"]["two_releases"]) == ("worse", None)


def test_earlier_releases_are_joined_by_id_and_told_apart_by_kind(audit):
    assert (
        "with another release"
        in audit("--vectors=today.npz", "--earlier=before.npz", "--max_above_chance=0.1", status=3).err
    )
    both = "--vectors=today.npz", "--lists=lists.csv", "--list_length=10", "--output_dir=out"
    assert "500 of the 1,500 users" in audit(*both, "--earlier", "part.npz", "lists.csv").err
    found = json.loads(Path("out/results.json").read_text())["variants"]["base"]["attributes"]["group"]
    assert found["vector_leakage"]["in_use"]["two_releases"]["bacc"] > 0.95
    assert found["list_leakage"]["in_use"]["two_releases"]["bacc"] == found["list_leakage"]["bacc"]
    assert found["list_leakage"]["in_use"]["deep_list"]["k"] == 50


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vectors=moved.npz", "--max_above_base=0.02"], "needs --base_vectors"),
        (["--vectors=moved.npz", "--base_lists=lists.csv"], "goes with --lists"),
        (["--vectors=moved.npz", "--base_vectors=part.npz"], "must have every user"),
        (["--vectors=moved.npz", "--earlier=missing.npz"], "does not exist"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused(audit, flags, message):
    assert message in audit(*flags, status=2).err


def test_the_gate_fails_on_a_few_users_who_are_read_with_certainty(audit):
    labels = population()[0]
    vectors = np.random.default_rng(4).normal(size=(1500, 3))
    vectors[:60] = 1e-3 * labels[:60, None]
    np.savez("few.npz", user_id=np.arange(1500), vectors=vectors)
    assert "near certainty" in audit("--vectors=few.npz", "--max_above_chance=0.06", status=3).err
