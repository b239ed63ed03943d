import numpy as np
import pytest
import torch
from helpers import task_of
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

from recbole_fairness.data.backbone import DotHead
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.methods.base import Audience
from recbole_fairness.methods.critics import Adversary, adversarial_loss, kernel_distances, mmd_loss, proxy_mmd
from recbole_fairness.methods.losses import recommendation_loss
from recbole_fairness.methods.omega import AdversarySettings, MmdSettings, ScalingWeights


def test_equation_2_equals_scikit_learns_kernels_and_the_proxys_form_is_its_twin():
    points, bandwidths = torch.randn(30, 3).double(), (1 / 16, 1 / 4, 1, 4)
    a, b = points[:10].numpy(), points[10:].numpy()
    expected = sum(
        rbf_kernel(a, a, 1 / w).mean() + rbf_kernel(b, b, 1 / w).mean() - 2 * rbf_kernel(a, b, 1 / w).mean()
        for w in bandwidths
    )
    assert mmd_loss(points, (torch.arange(len(points)) < 10).to(points.dtype)[:, None], bandwidths) == pytest.approx(
        expected
    )
    proxy = torch.tensor([3.0] * 10 + [-1.5] * 20).double()[:, None]
    assert proxy_mmd(points * 3**0.5, proxy, bandwidths) == pytest.approx(expected)


def test_equation_1_is_the_softmax_where_the_negatives_are_all_items():
    scores = torch.randn(5, 8)
    expected = torch.nn.functional.cross_entropy(scores, torch.zeros(5, dtype=torch.long))
    assert recommendation_loss(scores, n_items=7) == pytest.approx(float(expected))


def test_batched_heads_equal_separate_networks():
    adversary, x, labels = (
        Adversary(4, 3, heads=5, hidden=6),
        torch.randn(9, 4, requires_grad=True),
        torch.arange(9) % 3,
    )
    hidden = adversary.first(x).relu().split(6, dim=1)
    separate = [h @ w + b for h, w, b in zip(hidden, adversary.second, adversary.bias, strict=True)]
    expected = sum(torch.nn.functional.cross_entropy(logits, labels) for logits in separate) / 5
    found = adversarial_loss(adversary, x, torch.nn.functional.one_hot(labels))
    assert torch.allclose(found, expected)
    ours, theirs = (torch.autograd.grad(loss, [x, *adversary.parameters()]) for loss in (found, expected))
    assert torch.allclose(ours[0], -theirs[0], atol=1e-7)
    assert all(torch.allclose(a, b, atol=1e-7) for a, b in zip(ours[1:], theirs[1:], strict=True))


def test_weights_of_one_give_the_base_scores_exactly():
    vectors, head, users = torch.randn(6, 10), DotHead(torch.randn(20, 10)), torch.arange(6)
    scaled = ScalingWeights(torch.ones(6, 4))(vectors, Audience(users, users))
    assert torch.equal(head.scores(scaled), head.scores(vectors))


@pytest.mark.parametrize(
    "settings",
    [
        AdversarySettings.defaults(adv_epochs=200, adv_heads=2, adv_learning_rate=0.002),
        MmdSettings.defaults(mmd_epochs=40, mmd_learning_rate=0.005),
    ],
    ids=["adv", "mmd"],
)
def test_a_classifier_learns_before_scaling_and_fails_after(settings):
    torch.manual_seed(0)
    labels = torch.arange(400) % 2
    vectors = 1 + 0.2 * torch.randn(400, 6) + 0.15 * labels[:, None]
    train = Interactions.of(torch.arange(400).repeat(5), torch.randint(50, (2000,)), 400, 50)
    weights = ScalingWeights.fit(task_of(vectors, labels, 0.3 * torch.randn(50, 6), train), settings).weights
    before, after = (LogisticRegression().fit(x, labels).score(x, labels) for x in (vectors, vectors * weights))
    assert before > 0.78
    assert after < 0.6
    assert np.isfinite(weights.numpy()).all()


def test_the_kernels_written_out_gradient_equals_autograds_across_blocks():
    torch.manual_seed(0)
    x, contrasts, widths = torch.randn(600, 3).double().requires_grad_(), torch.randn(600, 2).double(), [0.3, 1, 2, 4]
    distances = (x[:, None] - x).square().sum(dim=2)
    expected = (contrasts * (sum((-distances / b).exp() for b in widths) @ contrasts)).sum()
    found = kernel_distances(x, contrasts, widths)
    assert torch.allclose(found, expected)
    assert torch.allclose(torch.autograd.grad(found, x)[0], torch.autograd.grad(expected, x)[0], atol=1e-5)
