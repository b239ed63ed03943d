import math

import pytest
import torch
from helpers import dot_teams
from hypothesis import given
from hypothesis import strategies as st

from recbole_fairness import UserError
from recbole_fairness.data.backbone import DotHead
from recbole_fairness.data.groups import Segments, stratified_folds
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.scoring import top_k
from recbole_fairness.files import whole_file, whole_folder
from recbole_fairness.methods.losses import Batch, RankingLoss, batches
from recbole_fairness.process import quick_products
from recbole_fairness.yaml_files import format_yaml, parse_yaml, read_yaml


def random_interactions(seed, n_users=12, n_items=30):
    dense = torch.rand(n_users, n_items, generator=torch.Generator().manual_seed(seed)) < 0.3
    return dense, Interactions.of(*dense.nonzero().T, n_users, n_items)


@given(st.integers(0, 999))
def test_interactions_agree_with_a_dense_matrix(seed):
    dense, sparse = random_interactions(seed)
    users = torch.tensor([7, 0, 11, 7])
    assert torch.equal(torch.stack(sparse.pairs(users), dim=1), dense[users].nonzero())
    assert torch.equal(sparse.contains(users, torch.arange(30).repeat(4, 1)), dense[users])
    assert not sparse.contains(users, torch.full((4, 1), -1)).any()


def test_top_k_breaks_ties_by_index_and_pads_short_lists():
    scores = torch.tensor([[1.0, 3, 1, 1, 1], [-math.inf, 2, -math.inf, 0, -math.inf]])
    assert top_k(scores, 3)[0].tolist() == [[1, 0, 2], [1, 3, -1]]


def test_full_softmax_loss_is_cross_entropy_per_interaction():
    dense, train = random_interactions(0)
    vectors, items = torch.randn(12, 4), torch.randn(30, 4)
    users, chosen = dense.nonzero().T
    expected = torch.nn.functional.cross_entropy((vectors @ items.T)[users], chosen)
    found = RankingLoss(train, 10, 100).on_interactions(DotHead(items), vectors, Batch(torch.arange(12)))
    assert found == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize("levels", [3, 2000, 10**7], ids=["ties", "some ties", "no ties"])
def test_the_best_of_a_long_row_are_those_of_a_full_sort(levels):
    scores = torch.randint(levels, (20, 13_001)).float()
    scores[0, -1], scores[1, 256:261] = levels, levels + torch.arange(5)  # past the last block, and all in one
    assert torch.equal(top_k(scores, 5)[0], scores.argsort(dim=1, descending=True, stable=True)[:, :5])


def test_sampled_softmax_estimates_the_full_one():
    torch.manual_seed(0)
    _, train = random_interactions(0, n_items=600)
    arguments = DotHead(torch.randn(600, 4) / 2), torch.randn(12, 4), Batch(torch.arange(12))
    full, sampled = (RankingLoss(train, 10, most).on_interactions(*arguments) for most in (600, 0))
    assert full != sampled
    assert sampled == pytest.approx(float(full), rel=0.01)


def long_tailed(n_users=300, n_items=5000):
    torch.manual_seed(0)
    chosen = torch.multinomial(1 / torch.arange(50.0, 50 + n_items).expand(n_users, -1), 40)
    return Interactions.of(torch.arange(n_users).repeat_interleave(40), chosen.flatten(), n_users, n_items)


@pytest.mark.parametrize("batch_size", [1, 7, 211, 300])
def test_the_batch_s_own_items_estimate_the_full_softmax(batch_size):
    train, users = long_tailed(), torch.randperm(300)[:batch_size]
    vectors, items = torch.randn(batch_size, 4), torch.randn(5000, 4) / 2
    rows, chosen = train.pairs(users)
    expected = torch.nn.functional.cross_entropy((vectors @ items.T)[rows], chosen)
    found = [RankingLoss(train, 10, 0).on_batch_items(dot_teams(items), vectors, users) for _ in range(10)]
    assert float(torch.stack(found).mean()) == pytest.approx(float(expected), rel=0.01)


def test_a_rare_item_is_pushed_down_in_the_step_that_pulls_it_up():
    train = long_tailed()
    # Log popularity is the best score that ignores the user, so the true gradient is about zero.
    bias = (train.popularity + 1e-6).log()[:, None].requires_grad_()
    RankingLoss(train, 10, 0).on_batch_items(dot_teams(bias), torch.ones(300, 1), torch.arange(300)).backward()
    in_pulls = bias.grad[train.popularity == 1] * len(train)
    assert in_pulls.min() > -0.25 and in_pulls.abs().mean() < 0.4


def test_published_loss_raises_each_unseen_negative_by_log_items_over_ten():
    dense, train = random_interactions(1)
    # Seen items score 2 and unseen ones 0, so a seen negative would change the loss.
    loss = RankingLoss(train, 10, 100).on_interactions(
        DotHead(2.0 * dense.T), torch.eye(12)[train.users], Batch(train.users, train.items)
    )
    assert loss == pytest.approx(-math.log(math.e**2 / (math.e**2 + 10 * 30 / 10)), rel=1e-5)


def test_an_epoch_has_every_interaction_once():
    dense, train = random_interactions(2)
    drawn = [pair for b in batches(train, "interactions", 16) for pair in torch.stack([b.users, b.items], 1).tolist()]
    assert sorted(drawn) == dense.nonzero().tolist()


def test_shrinkage_is_n_over_n_plus_prior_and_small_cells_keep_main_effects():
    segments = Segments.of([torch.tensor([0, 1, 1, 1, -1])])
    assert segments.shrink(torch.ones(2, 1), segments.sizes(torch.arange(5)), 1)[:, 0].tolist() == pytest.approx(
        [0.5, 0.75]
    )
    both = Segments.of([torch.tensor([0, 0, 1, 1]), torch.tensor([0, 1, 0, 1])])
    effect = torch.tensor([[1.0], [1.0], [-1.0], [-1.0]])
    assert both.shrink(effect, torch.tensor([1, 1000, 1000, 1000]), 50)[0] > 10 / 51
    assert torch.allclose(both.shrink(effect, torch.tensor([1, 9, 9, 9]), 0), effect)


@given(st.lists(st.integers(-1, 4), min_size=2, max_size=60))
def test_halves_split_every_group_evenly(codes):
    codes = torch.tensor(codes)
    halves = stratified_folds(codes, 2, torch.randperm(len(codes)))
    assert all(abs(int((2 * halves[codes == code] - 1).sum())) <= 1 for code in codes.unique())


def test_a_failed_write_leaves_the_old_file_and_folder(tmp_path):
    (tmp_path / "data").mkdir()
    (old := tmp_path / "data" / "file").write_text("old")
    for writer, path in ((whole_file, old), (whole_folder, old.parent)):
        with pytest.raises(KeyboardInterrupt), writer(path) as scratch:
            (scratch / "file" if scratch.is_dir() else scratch).write_text("new")
            raise KeyboardInterrupt
    assert old.read_text() == "old"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["data", "file"]


def test_yaml_round_trips_text_that_looks_like_numbers():
    value = {"rate": 1e-5, "name": "1e5", "id": "007", "interval": "[5,inf)"}
    assert parse_yaml(format_yaml(value), "test") == value
    assert parse_yaml("rate: 1e-3", "test") == {"rate": 0.001}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2", "stands twice"),
        ("a: &a [*a]", "limit"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("- 1", "must hold settings"),
        ("#" * 1_000_001, "limit"),
    ],
    ids=["repeated key", "endless alias", "python tag", "list", "huge"],
)
def test_bad_yaml_is_refused(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_yaml(tmp_path / "a.yaml")


def test_quick_products_keep_single_precision_and_leave_torch_as_it_was():
    left, right = torch.randn(300, 200), torch.randn(200, 300)
    usual = left @ right
    with quick_products():
        quick = left @ right
    assert (quick - left.double() @ right.double()).abs().max() < 1e-3  # bfloat16 would be 0.1 off
    assert torch.equal(left @ right, usual)
