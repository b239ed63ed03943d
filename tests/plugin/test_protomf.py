import numpy as np
import pytest
import torch
from helpers import BRIEF, dot_teams, figures
from recbole.data.interaction import Interaction
from sklearn.metrics.pairwise import cosine_similarity

from recbole_fairness import run_experiment
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.methods.losses import Batch, RankingLoss
from recbole_fairness.plugin.catalogue import make_model
from recbole_fairness.plugin.models.protomf import _LearningHead, _Tower
from recbole_fairness.plugin.models.protomf_trainer import RowAdam
from recbole_fairness.plugin.population import Split
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import make_plan


def protomf(toy, **settings):
    plan = make_plan(toy | settings)
    population, config = read_population(plan), plan.config()
    torch.manual_seed(0)
    model = make_model(config, Split(config, population)).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model, {name: value.numpy() for name, value in model.state_dict().items()}, population


@pytest.mark.parametrize("variant", ["UI", "U", "I"])
def test_the_score_is_the_papers(toy, variant):
    model, w, _ = protomf(toy, protomf_variant=variant)
    u, t = w["users.embedding.weight"], w["items.embedding.weight"]
    expected = 0
    if "U" in variant:
        t_hat = t @ w["items.projection.weight"].T if variant == "UI" else t
        expected += (1 + cosine_similarity(u, w["users.prototypes"])) @ t_hat.T
    if "I" in variant:
        u_hat = u @ w["users.projection.weight"].T if variant == "UI" else u
        expected += u_hat @ (1 + cosine_similarity(t, w["items.prototypes"])).T
    ids = torch.arange(20)
    with torch.no_grad():
        assert np.allclose(
            model.full_sort_predict(Interaction({"user_id": ids})).view(20, -1), expected[:20], atol=1e-4
        )
        assert np.allclose(
            model.predict(Interaction({"user_id": ids, "item_id": ids})), expected.diagonal()[:20], atol=1e-4
        )


def test_each_of_the_four_regularisers(toy):
    weights = {"user_prototype_reg": 1, "user_batch_reg": 2, "item_prototype_reg": 3, "item_batch_reg": 5}
    losses = []
    for settings in (weights, dict.fromkeys(weights, 0)):
        model, w, population = protomf(toy, **settings)
        losses.append(model.batch_loss(Batch(torch.arange(30)), RankingLoss(population.train, 10, 1000)).item())
    users = 1 + cosine_similarity(w["users.embedding.weight"][1:31], w["users.prototypes"])
    items = 1 + cosine_similarity(w["items.embedding.weight"][1:], w["items.prototypes"])
    reward = users.max(0).mean() + 2 * users.max(1).mean() + 3 * items.max(0).mean() + 5 * items.max(1).mean()
    assert losses[1] - losses[0] == pytest.approx(reward, rel=1e-4)


@pytest.fixture(scope="module")
def of_popularity(toy, tmp_path_factory):
    settings = {key: value for key, value in toy.items() if key != "epochs"} | BRIEF | {"model": "MostPop"}
    return run_experiment(output_dir=tmp_path_factory.mktemp("run"), **settings).results["variants"]["base"]["ranking"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"protomf_variant": "U"},
        {"protomf_variant": "I"},
        {"full_softmax_max_items": 0},
        {"config_files": "paper/ProtoMF.yaml", "learning_rate": 0.01, "epochs": 8},
        {"train_neg_sample_args": {"sample_num": 5}, "train_batch_size": 2048, "dropout_prob": 0, "epochs": 9},
    ],
    ids=["users", "U", "I", "sampled", "published", "stock sampler"],
)
def test_every_schedule_and_variant_beats_popularity(toy, of_popularity, settings):
    ours = run_experiment(**toy | BRIEF | {"epochs": 45} | settings).results["variants"]["base"]["ranking"]
    assert ours["ndcg@10"] > 1.1 * of_popularity["ndcg@10"]


@pytest.mark.parametrize(("own", "other"), [(5, 3), (0, 8), (8, 0)], ids=["UI", "U", "I"])
def test_folding_the_item_tower_into_the_users_changes_neither_loss_nor_gradient(own, other):
    train = Interactions.of(torch.arange(211).repeat_interleave(40), torch.randint(900, (211 * 40,)), 211, 900)
    tower, vectors, found = _Tower(901, 6, own, other).double(), torch.randn(211, 8).double().requires_grad_(), []
    torch.nn.init.normal_(tower.embedding.weight)
    for folded in (True, False):
        head = _LearningHead(tower)

        def scorer(vectors, items, choosers, head=head):
            head.item_vectors(items[0])
            return dot_teams(head.all_items())(vectors, items, choosers)

        torch.manual_seed(0)
        loss = RankingLoss(train, 10, 0).on_batch_items(
            head.team_scores if folded else scorer, vectors, torch.arange(211)
        )
        loss = loss + head.met[0].square().sum() / 1000
        found.append((loss, *torch.autograd.grad(loss, [vectors, *tower.parameters()])))
    torch.testing.assert_close(*found)


def test_updating_only_a_batchs_rows_moves_them_as_adam_does_by_their_next_turn():
    torch.manual_seed(0)
    goal, found = torch.randn(60, 3), []
    for sparse in (False, True):
        table = torch.nn.Embedding.from_pretrained(torch.zeros(60, 3), freeze=False, sparse=sparse)
        optimizer = RowAdam([table.weight], table.weight, 0.01) if sparse else torch.optim.Adam([table.weight], 0.01)
        for row in torch.arange(60).repeat(8)[:-1, None]:
            optimizer.zero_grad()
            (table(row) - goal[row]).square().sum().backward()
            optimizer.step()
        found.append(table.weight.detach()[10:20])
    assert (found[1] - found[0]).norm() < 0.1 * found[0].norm()


def test_many_users_train_by_rows_and_resume_alike(toy, monkeypatch):
    settings = toy | {"train_batch_size": 5, "epochs": 4, "eval_step": 4, "audit_attribute": [], "probe_epochs": 0}
    unbroken, step, calls = run_experiment(**settings), RowAdam.step, []

    def interrupt_once(optimizer):
        calls.append(step(optimizer))
        if len(calls) == 120:
            raise KeyboardInterrupt

    monkeypatch.setattr("recbole_fairness.methods.training.SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(RowAdam, "step", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        run_experiment(output_dir="run", **settings)
    assert figures(run_experiment(resume="run")) == figures(unbroken)
