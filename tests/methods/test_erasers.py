import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from recbole_fairness import Fix, audit_arrays
from recbole_fairness.data.backbone import DotHead
from recbole_fairness.methods.score_metric import score_metric


def gaussian_groups(seed, groups, n=300, width=5):
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % groups
    shapes = np.eye(width) + 0.25 * rng.normal(size=(groups, width, width))
    return np.einsum("ni,nij->nj", rng.normal(size=(n, width)), shapes[labels]) + rng.normal(size=(groups, width))[
        labels
    ], labels


@given(st.integers(0, 999), st.integers(2, 4))
def test_leace_makes_means_equal_by_the_least_change(seed, groups):
    x, labels = gaussian_groups(seed, groups)
    erased = Fix("leace", as_published=True, strict=False).fit_transform(x, labels, audit=False)
    assert np.allclose([erased[labels == g].mean(axis=0) for g in range(groups)], x.mean(axis=0))
    # The same projection by least squares: remove what x's own best linear guess of the label explains.
    centred = x - x.mean(axis=0)
    guess = centred @ np.linalg.lstsq(centred, np.eye(groups)[labels][:, 1:], rcond=None)[0]
    assert np.allclose(erased, x - guess @ np.linalg.lstsq(guess, centred, rcond=None)[0])


def test_an_attacker_learns_before_erasure_and_fails_after_on_new_users():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=3000)
    x = rng.normal(size=(3000, 6)) + labels[:, None]
    erased = Fix("leace").fit(x[:2000], labels[:2000], audit=False).transform(x[2000:])
    before, after = (
        audit_arrays(labels[2000:], vectors=v, attackers="linear")["vector_leakage"] for v in (x[2000:], erased)
    )
    assert before["bacc"] > 0.85
    assert abs(after["bacc"] - 0.5) < 0.06


def test_score_metric_is_the_fisher_information():
    torch.manual_seed(0)
    items, vectors = torch.randn(40, 3), 0.5 * torch.randn(20, 3)
    expected = sum(items.T @ (torch.diag(p) - torch.outer(p, p)) @ items for p in (vectors @ items.T).softmax(1)) / 20
    assert torch.allclose(score_metric(DotHead(items), vectors, torch.arange(40), 1.0).float(), expected, atol=0.08)
