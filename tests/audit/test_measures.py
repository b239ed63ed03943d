import numpy as np
import pytest
import torch
from helpers import stream_of
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score, ndcg_score
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from recbole_fairness import audit_arrays
from recbole_fairness.audit.attackers import ATTACKERS
from recbole_fairness.audit.attacks import Auditor
from recbole_fairness.audit.exposure import exposure_gaps, list_exposure, mean_exposure
from recbole_fairness.audit.probe import ProbeNetwork, paper_probe
from recbole_fairness.audit.quality import paired_cost, per_user_quality
from recbole_fairness.audit.settings import AttackSettings, ProbeSettings
from recbole_fairness.audit.statistics import WIDENING, balanced_accuracy, interval, recalls_of, standard_error
from recbole_fairness.data.interactions import Interactions


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_random_labels_read_as_chance_even_when_unbalanced(rng):
    labels = rng.random(1500) < 0.2
    result = audit_arrays(
        labels, vectors=rng.normal(size=(1500, 10)), lists=rng.integers(200, size=(1500, 10)), attack_folds=3
    )
    for kind in ("vector_leakage", "list_leakage"):
        assert all(
            found["bacc"] < 0.5 + 3 * (found["ci"][1] - found["bacc"]) / 1.96
            for found in result[kind]["by_attacker"].values()
        )
        assert result[kind]["at_chance"]


def test_a_linear_signal_is_found_at_its_bayes_rate_by_every_attacker(rng):
    labels = rng.random(1500) < 0.2
    x = rng.normal(size=(1500, 6))
    x[:, 0] += 2 * labels
    result = audit_arrays(labels, vectors=x, attackers=list(ATTACKERS), attack_folds=3)["vector_leakage"]
    assert result["ci"][0] < stats.norm.cdf(1) < result["ci"][1]
    assert all(found["bacc"] > 0.78 and found["auc"] > 0.86 for found in result["by_attacker"].values())


def test_a_non_linear_signal_is_found_though_the_linear_attacker_fails(rng):
    x = rng.normal(size=(1500, 4))
    result = audit_arrays(x[:, 0] * x[:, 1] > 0, vectors=x, attack_folds=3)["vector_leakage"]
    assert result["by_attacker"]["linear"]["bacc"] < 0.6
    assert result["bacc"] > 0.9


def test_a_signal_in_a_faint_direction_is_found(rng):
    labels, x = rng.random(1200) < 0.5, rng.normal(size=(1200, 3))
    twin = x + 0.01 * rng.normal(size=x.shape) * np.where(labels, 4, 1)[:, None]
    result = audit_arrays(labels, vectors=np.hstack([x, twin]), attack_folds=3)["vector_leakage"]
    assert min(result["by_attacker"][name]["bacc"] for name in ("whitened_mlp", "qda")) > 0.8


def test_the_kernel_attacker_finds_as_much_as_scikit_learns_svm(rng):
    x = rng.normal(size=(2000, 5))
    labels = np.sin(2 * x[:, 0]) * x[:, 1] + 0.5 * rng.normal(size=2000) > 0.2
    by_svm = cross_val_score(SVC(class_weight="balanced"), x, labels, scoring="balanced_accuracy").mean()
    assert audit_arrays(labels, vectors=x)["vector_leakage"]["by_attacker"]["kernel"]["bacc"] > by_svm - 0.02 > 0.62


def test_a_signal_in_lists_is_found(rng):
    labels, lists = rng.random(600) < 0.5, rng.integers(100, size=(600, 5)).astype(str)
    lists[labels, 3] = "tell"
    assert audit_arrays(labels, lists=lists, attack_folds=2)["list_leakage"]["bacc"] > 0.97


def test_many_groups_rare_ones_and_unknown_labels_go_through(rng):
    labels = [*rng.integers(12, size=300).astype(str), *["rare"] * 4, "single", None, "", np.nan]
    result = audit_arrays(labels, vectors=rng.normal(size=(308, 4)), attack_folds=2)
    assert (result["unknown"], result["groups"]["single"]) == (3, 1)
    assert (result["vector_leakage"]["users"], result["vector_leakage"]["chance"]) == (304, 1 / 13)
    assert result["vector_leakage"]["bacc"] < 0.2


def test_balanced_accuracy_and_the_coverage_of_its_interval(rng):
    labels, covered = np.repeat([0, 1, 2], [40, 200, 500]), 0
    for _ in range(400):
        guesses = np.where(rng.random(740) < 0.6, labels, (labels + 1) % 3)
        value = balanced_accuracy(labels, guesses)
        low, high = interval(value, standard_error(*recalls_of(labels, guesses)) / WIDENING)  # these are independent
        covered += low < 0.6 < high
    assert value == pytest.approx(balanced_accuracy_score(labels, guesses))
    assert 0.92 < covered / 400 < 0.98


def test_the_probes_written_out_steps_equal_autograd_with_adamw():
    settings = ProbeSettings.defaults(probe_hidden_size=7, probe_weight_decay=0.1)
    network = ProbeNetwork(3, 4, 16, settings, torch.Generator().manual_seed(0))
    first, second, bias = layers = [torch.tensor(layer, requires_grad=True) for layer in network.layers]
    optimizer = torch.optim.AdamW(layers, settings.probe_learning_rate, weight_decay=0.1)
    for _ in range(20):
        x, labels, weights = torch.randn(16, 4), torch.randint(4, (16,)), torch.rand(16)
        network.step(x.numpy(), torch.eye(4)[labels].T.numpy(), weights.numpy())
        optimizer.zero_grad()
        logits = (x @ first).relu() @ second.T + bias.T
        (torch.nn.functional.cross_entropy(logits, labels, reduction="none") * weights).sum().backward()
        optimizer.step()
    assert all(
        np.allclose(ours, theirs.detach(), atol=1e-5) for ours, theirs in zip(network.layers, layers, strict=True)
    )


def test_the_probe_memorises_random_labels_as_its_protocol_allows():
    torch.manual_seed(0)
    found = paper_probe(torch.randn(60, 20), torch.arange(60) % 2, torch.full((60,), 50), ProbeSettings.defaults(), 0)
    assert found.bacc > 0.95


def test_the_probes_floor_is_what_it_reads_where_there_is_nothing_to_find():
    labels, counts = torch.arange(300) % 2, torch.full((300,), 20)
    auditor = Auditor({"label": labels}, labels, AttackSettings.defaults(), 0)
    noise, settings = torch.randn(300, 10), ProbeSettings.defaults()
    on_noise = auditor.probe("label", noise, counts, settings).run().bacc
    telling = torch.cat([noise[:, 1:], 2.0 * labels[:, None] - 1], dim=1)
    floor = auditor.probe_floor("label", telling, counts, settings).run().bacc
    assert 0.6 < floor < 0.9 < auditor.probe("label", telling, counts, settings).run().bacc
    assert floor == pytest.approx(on_noise, abs=0.07)


def test_ndcg_equals_scikit_learns(rng):
    scores, relevant = rng.normal(size=(20, 40)), rng.random((20, 40)) < 0.25
    relevant[0] = False
    found = per_user_quality(
        torch.tensor(scores).topk(10).indices, Interactions.of(*torch.tensor(relevant).nonzero().T, 20, 40)
    )
    assert np.isnan(found["ndcg@10"][0])
    assert found["ndcg@10"][1:].mean() == pytest.approx(ndcg_score(relevant[1:], scores[1:], k=10))


def test_the_paired_interval_equals_scipys(rng):
    before, after = rng.random((2, 50))
    assert paired_cost(before, after).ci == pytest.approx(list(stats.ttest_rel(before, after).confidence_interval()))


def test_exposure_gaps_by_their_definitions(rng):
    scores, labels = rng.normal(size=(40, 9)), np.arange(40) % 4 - 1
    lists, p = np.argsort(-scores)[:, :3], softmax(scores / 2, axis=1)
    means = [p[labels == g].mean(axis=0) for g in range(3)]
    shares = [[(lists[labels == g] == item).any(axis=1).mean() for item in range(9)] for g in range(3)]
    found = exposure_gaps(
        mean_exposure(stream_of(scores, chunk_cells=50), torch.arange(40), [torch.tensor(labels)], 2.0)[0],
        list_exposure(torch.tensor(lists), torch.tensor(labels), 9),
    )
    assert found["mgd"] == pytest.approx(max(np.abs(a - b).sum() for a in means for b in means))
    assert found["max_gap"] == pytest.approx(np.ptp(means, axis=0).max())
    assert found["topk_max_gap"] == pytest.approx(np.ptp(shares, axis=0).max())
