import numpy as np
import pytest
import torch
from helpers import lenient
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import sqrtm

from recbole_fairness import UserError, audit_arrays, erase_vectors
from recbole_fairness.data.groups import Segments
from recbole_fairness.data.heads import DotHead
from recbole_fairness.methods.base import Audience
from recbole_fairness.methods.vectors.score_metric import score_metric
from recbole_fairness.methods.vectors.transport import TransportSettings, fit_transport

EXACT = {"transport_shrinkage": 0, "transport_mean_shrinkage": 0}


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
    erased = erase_vectors(x, labels, as_published=True)(x)
    assert np.allclose([erased[labels == g].mean(axis=0) for g in range(groups)], x.mean(axis=0))
    # The same projection by least squares: remove what x's own best linear guess of the label explains.
    centred = x - x.mean(axis=0)
    guess = centred @ np.linalg.lstsq(centred, np.eye(groups)[labels][:, 1:], rcond=None)[0]
    assert np.allclose(erased, x - guess @ np.linalg.lstsq(guess, centred, rcond=None)[0])


@given(st.integers(0, 999), st.integers(2, 4))
@lenient
def test_transport_makes_two_moments_equal(seed, groups):
    x, labels = gaussian_groups(seed, groups)
    moved = erase_vectors(x, labels, method="transport", **EXACT)(x, labels)
    for g in range(groups):
        assert np.allclose(moved[labels == g].mean(axis=0), x.mean(axis=0))
        assert np.allclose(np.cov(moved[labels == g].T, ddof=0), np.cov(moved.T, ddof=0), atol=1e-5)


def test_transport_ends_at_the_wasserstein_barycentre():
    x, labels = gaussian_groups(0, 3)
    segments, settings = Segments.of([torch.tensor(labels)]), TransportSettings.defaults(transport_keep=1, **EXACT)
    moved = fit_transport(torch.tensor(x), torch.arange(300), segments, torch.eye(5), settings)(
        torch.tensor(x), Audience(segments.members)
    )
    centre = np.cov(moved.numpy().T, ddof=0)
    root = sqrtm(centre)
    assert np.allclose(
        centre, sum(sqrtm(root @ np.cov(x[labels == g].T, ddof=0) @ root) for g in range(3)) / 3, atol=1e-6
    )


@lenient
def test_transport_survives_tiny_groups_flat_directions_and_unknown_labels():
    x, labels = gaussian_groups(1, 2)
    x = np.hstack([x, x[:, :2], np.ones((300, 1))])
    labels = [None, "one of a kind", *labels[2:].astype(str)]
    moved = erase_vectors(x, labels, method="transport", **EXACT)(x, labels)
    assert np.isfinite(moved).all()
    assert np.array_equal(moved[0], x[0])


@pytest.mark.parametrize("method", ["leace", "transport"])
@lenient
def test_an_attacker_learns_before_erasure_and_fails_after_on_new_users(method):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=3000)
    x = rng.normal(size=(3000, 6)) + labels[:, None]
    erased = erase_vectors(x[:2000], labels[:2000], method=method)(x[2000:], labels[2000:])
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


def test_arrays_of_the_wrong_kind_are_refused():
    x, labels = gaussian_groups(0, 2)
    transport = erase_vectors(x, labels, method="transport")
    for call, message in (
        (lambda: erase_vectors(x[1:], labels), "one row for each label"),
        (lambda: erase_vectors(x * np.nan, labels), "NaN"),
        (lambda: erase_vectors(x, labels, method="transport", transport_kep=1), "transport_keep"),
        (lambda: transport(x), "needs each row's label"),
        (lambda: transport(x, labels + 1), "labels do not go with the input"),
    ):
        with pytest.raises(UserError, match=message):
            call()
