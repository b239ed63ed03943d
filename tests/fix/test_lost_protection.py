"""A command gives the protection that was audited, or says for whom it did not. A gate passes only on what it saw."""

import json
import re
import stat
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ON_OUTPUTS, QUICK, lenient

from recbole_fairness import Fix, audit_arrays
from recbole_fairness.data.population import sample_rows
from recbole_fairness.fix import fitting, from_recommender
from recbole_fairness.methods.registry import DEBIASERS

VECTORS, CANDIDATES = "--vectors=vectors.npz", "--candidates=candidates.csv"
BRIEF_LISTS = "--debias=exposure", "--as_published=true"
ON_FILES = [name for name in ON_OUTPUTS if not DEBIASERS[name].debiaser.needs_training_data]


def results(folder="fix"):
    return json.loads(Path(folder, "results.json").read_text())


@pytest.mark.parametrize("debias", ["shift", "u2u"])
@pytest.mark.parametrize("shared", [0, 0.5])
@lenient
def test_users_who_came_with_one_vector_leave_with_one_also_when_they_come_alone(shop, debias, shared):
    shop.vectors[:40] = shared
    shop.fit(f"--debias={debias}", shop.save("cold.npz", shop.vectors))
    assert "40 users whose input others have too" in shop.apply("--vectors=cold.npz")
    (served,) = np.unique(shop.applied[:40], axis=0)
    for user in (0, 1):
        shop.apply(shop.save("one.npz", shop.vectors, [user]))
        assert np.allclose(shop.applied[0], served)


@pytest.mark.parametrize("debias", ON_FILES)
@pytest.mark.parametrize("seed", [0, 1])
@lenient
def test_with_ties_duplicates_zeros_and_a_tiny_group_no_debiaser_reads_a_label_into_a_shared_input(debias, seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(["a", "b", "tiny"], [150, 145, 5]))
    vectors = (rng.normal(size=(300, 4)) + (labels == "a")[:, None]).round(2)
    vectors[:20], vectors[20:40] = 0, vectors[40]
    items = rng.normal(size=(60, 4)).round(1)
    items[:5] = items[5]
    settings = {key: value for key, value in QUICK.items() if key in DEBIASERS[debias].settings.model_fields}
    known = {"item_vectors": items, "seen": rng.random((300, 60)) < 0.05} if debias == "item_exposure" else {}
    settings |= {"item_attribute": "popularity"} if known else {}
    data = vectors if DEBIASERS[debias].debiaser.acts_on == "vectors" else vectors @ items.T
    with warnings.catch_warnings(action="ignore"):
        fix = Fix(debias, seed=seed, **settings).fit(vectors if known else data, labels, **known, audit=False)
        served, relabelled = (fix.transform(data, own) for own in (labels, rng.permutation(labels)))
    assert np.isfinite(served).all()
    assert np.array_equal(served[:41], relabelled[:41])
    if debias != "noise":  # whose draws do not follow the label
        assert np.allclose(served[:20], served[0], atol=1e-5)
        assert np.allclose(served[20:41], served[20], atol=1e-5)


@pytest.mark.parametrize("change", ["retrained", "rotated", "reordered"])
@lenient
def test_other_vectors_of_the_same_length_are_noticed(shop, change):
    def unit(vectors):
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    turn = np.linalg.qr(shop.rng.normal(size=(8, 8)))[0]
    changed = {"retrained": shop.new_model(), "rotated": shop.vectors @ turn, "reordered": shop.vectors[:, ::-1]}
    shop.fit("--debias=shift", shop.save("unit.npz", unit(shop.vectors)))
    assert "Warning: 600 known users have other input" in shop.apply(shop.save("new.npz", unit(changed[change])))


@lenient
def test_other_items_under_the_same_scores_are_noticed(shop):
    for name, table in (("old", shop.candidates), ("new", shop.best(shop.new_model()))):
        table.assign(score=-table["rank"]).to_csv(f"{name}.csv", index=False)
    shop.fit(*BRIEF_LISTS, "--candidates=old.csv")
    assert "known users have other input" in shop.apply("--candidates=new.csv")


@pytest.mark.parametrize("flags", [("--debias=shift", VECTORS), ("--debias=exposure", CANDIDATES)])
def test_a_fix_that_would_go_by_labels_that_nothing_checks_is_refused(shop, flags):
    assert "a wrong label leaks more" in shop.fit(*flags, "--as_published=true", status=3)
    exchanged = shop.labels("other.csv", np.where(shop.is_female, "M", "F"))
    assert "a wrong label leaks more" in shop.apply(flags[1], exchanged, status=3)


@lenient
def test_only_its_owner_can_read_a_fix_that_gives_the_labels_away(shop):
    shop.fit("--debias=leace", VECTORS)
    shop.fit("--debias=u2u", VECTORS)
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [Path("fix"), *Path("fix").iterdir()])


@lenient
def test_apply_repeats_a_leak_that_the_fit_found(shop):
    shop.fit("--debias=noise", VECTORS)
    assert "Warning: Too much of the leak is left" in shop.apply(VECTORS)
    shop.fit("--debias=leace", VECTORS)
    assert "own audit" not in shop.apply(VECTORS)


@lenient
def test_scores_that_tell_more_than_the_ranks_are_warned_of(shop):
    higher = shop.candidates["score"] + 3 * (shop.candidates["user_id"] % 2)
    shop.candidates.assign(score=higher).to_csv("candidates.csv", index=False)
    assert "scores beside the lists give gender away" in shop.fit(*BRIEF_LISTS, CANDIDATES)
    assert "scores beside the lists give gender away" in shop.apply(CANDIDATES)


@lenient
def test_users_whose_label_came_after_a_fit_for_each_user_count_as_unprotected(shop):
    shop.fit("--debias=d2d", "--d2d_steps=5", VECTORS, shop.labels("few.csv", shop.gender.where(shop.ids <= 200, "")))
    assert "Warning: No protection reaches 400 of the users" in shop.apply(VECTORS)


def test_vectors_whose_users_have_no_list_are_audited_too(shop):
    leaking = shop.save("partly.npz", np.where((shop.ids <= 250)[:, None], shop.vectors, shop.noise()))
    lists = shop.best(shop.noise(), 10)
    lists[lists["user_id"] > 250].to_csv("part.csv", index=False)
    printed = shop.audit(leaking, "--lists=part.csv", "--max_above_chance=0.1", "--output_dir=out", status=3)
    assert re.search(r"Failed: gender reads \S+ from the user vectors", printed)
    figures = results("out")["variants"]["base"]["attributes"]["gender"]
    assert [figures[f"{kind}_leakage"]["users"] for kind in ("vector", "list", "joint")] == [600, 350, 350]


@pytest.mark.parametrize("others", ["both", "one"])
def test_a_sample_keeps_every_group(shop, others):
    is_rare = shop.ids <= 12
    users = shop.labels("rare.csv", np.where(is_rare, "X", shop.gender if others == "both" else "M"))
    vectors = shop.save("rare.npz", shop.noise() + 5 * is_rare[:, None])
    shop.audit(users, vectors, "--audit_users=100", "--max_above_chance=0.15", "--output_dir=out", status=3)
    leak = results("out")["variants"]["base"]["attributes"]["gender"]["vector_leakage"]
    assert leak["chance"] == results("out")["attributes"]["gender"]["chance"]


def test_a_gate_does_not_pass_on_a_group_that_it_could_not_attack(shop):
    given = shop.labels("rare.csv", np.where(shop.ids <= 2, "X", shop.gender)), shop.save("noise.npz", shop.noise())
    assert "X of gender has only 2" in shop.audit(*given, "--min_group_size=0", "--max_above_chance=0.3", status=3)


@lenient
def test_the_audit_says_whom_it_covers_and_estimates_the_leak_of_users_without_a_label(shop):
    printed = shop.fit(
        "--debias=shift", "--verbose", VECTORS, shop.labels("few.csv", shop.gender.where(shop.ids <= 200, ""))
    )
    assert "400 users of unknown label are left out of the attack" in printed
    leak = results()["variants"]["gender"]["attributes"]["gender"]["vector_leakage"]
    assert leak["bacc"] < 0.65
    assert leak["unlabelled"]["bacc"] > 0.8
    assert leak["verdict"] != "at_chance"
    shop.fit("--debias=shift", VECTORS, "--label_share=0.3")
    assert results()["variants"]["gender"]["attributes"]["gender"]["vector_leakage"]["unlabelled"]["bacc"] > 0.8


@lenient
def test_the_audit_samples_users_outside_a_fits_sample_too(shop, monkeypatch):
    monkeypatch.setattr(fitting, "MOST_USERS_RANKED", 200)
    audited, sample = [], from_recommender.audited_part
    monkeypatch.setattr(from_recommender, "audited_part", lambda *given: audited.append(sample(*given)) or audited[-1])
    shop.fit(*BRIEF_LISTS, CANDIDATES, "--audit_users=200")
    assert np.isin(audited[0].population.numbers, sample_rows(600, 200)).mean() == pytest.approx(1 / 3, abs=0.1)


@lenient
def test_labels_with_another_index_are_never_matched_by_position_without_a_word(shop):
    frame, mixed = pd.DataFrame(shop.vectors, shop.gender.index), shop.gender.sample(frac=1, random_state=0)
    for call in (
        lambda labels: audit_arrays(labels, vectors=frame, attackers=["lda"]),
        lambda labels: Fix("leace").fit(shop.vectors, labels, audit=False),
        lambda labels: Fix("leace", "gender").fit(shop.vectors, labels.reset_index(), audit=False),
    ):
        with pytest.warns(UserWarning, match="matched by position"):
            call(mixed)
        with warnings.catch_warnings(record=True, action="always") as cautions:
            call(shop.gender)
        assert not any("position" in str(own.message) for own in cautions)


def test_items_without_a_group_are_warned_of_when_they_lose_their_exposure(shop):
    assert "items without a seller have no target" in shop.fit(*shop.sellers(np.resize(["big", "small", ""], 150)))


def test_the_target_catalogue_counts_the_items_that_are_no_candidates(shop):
    shop.fit(*shop.sellers([*np.resize(["big", "big", "small"], 150), *["small"] * 150]), "--item_target=catalogue")
    assert results()["variants"]["gender"]["item_groups"]["seller"]["targets"]["small"] == pytest.approx(2 / 3)


def test_apply_gives_the_items_shares_and_warns_of_a_missed_target(shop):
    shop.fit(*shop.sellers(np.resize(["big", "big", "small"], 150)))
    assert "miss their targets" not in shop.apply(CANDIDATES)
    shop.candidates.assign(score=-shop.candidates["rank"]).to_csv("ranks.csv", index=False)
    printed, lists = shop.apply("--candidates=ranks.csv"), pd.read_csv("out.csv")
    share = np.average(lists["item_id"] % 3 == 0, weights=1 / np.log2(lists["rank"] + 1))
    assert float(re.search(r"small ([\d.]+) \(target 0.500", printed)[1]) == pytest.approx(share, abs=1e-3)
    assert "miss their targets: small" in printed


def test_a_target_that_names_a_group_in_two_spellings_is_refused(shop):
    Path("targets.csv").write_text("group,share\nsmall,0.5\nSmall,0.1\n")
    assert "twice" in shop.fit(*shop.sellers(np.resize(["big", "small"], 150)), "--item_target=targets.csv", status=2)
