"""Each published method has the property that defines it."""

import numpy as np
import pytest
import torch
from helpers import BRIEF, slow, task_of, toy_tables
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

from recbole_fairness import Audience, UserError, run_experiment
from recbole_fairness.audit.quality import unfairness
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.methods.registry import DEBIASERS
from recbole_fairness.methods.unlearning import club, distance_between_groups
from recbole_fairness.plugin.models.peers import differential_fairness
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.plan import make_plan

LABELS = (torch.arange(400) % 4 == 0).long()
GENERATOR = torch.Generator().manual_seed(0)
VECTORS, ITEMS = torch.randn(400, 5, generator=GENERATOR) + LABELS[:, None], torch.randn(80, 5, generator=GENERATOR)


def moved(name, **settings):
    torch.manual_seed(0)
    task, method = task_of(VECTORS, LABELS, ITEMS), DEBIASERS[name]
    return method.debiaser.fit(task, method.settings.defaults(**settings))(VECTORS, Audience(LABELS, task.users))


def mmd(rows):
    women, men = rows[LABELS == 1], rows[LABELS == 0]
    return rbf_kernel(women).mean() + rbf_kernel(men).mean() - 2 * rbf_kernel(women, men).mean()


def test_d2d_makes_the_kernel_means_agree_and_its_ranking_regulariser_keeps_the_lists_in_order():
    free, held = (
        moved("d2d", d2d_regulariser="ranking", d2d_weight=weight, d2d_learning_rate=0.03) for weight in (0, 1)
    )
    assert max(mmd(free), mmd(moved("d2d", d2d_weight=0.01, d2d_learning_rate=0.03))) < 0.05 * mmd(VECTORS)

    def same_places(rows):
        return ((rows @ ITEMS.T).topk(20).indices == (VECTORS @ ITEMS.T).topk(20).indices).float().mean()

    assert same_places(held) > same_places(free) + 0.1


def test_u2u_lowers_the_distance_of_all_pairs_from_different_groups():
    def by_pairs(rows):
        return (rows[LABELS == 1][:, None] - rows[LABELS == 0]).square().mean()

    assert torch.allclose(distance_between_groups(VECTORS, LABELS), by_pairs(VECTORS))
    assert by_pairs(moved("u2u", u2u_weight=3)) < 0.5 * by_pairs(VECTORS)


@pytest.mark.parametrize(("name", "weight"), [("d2d", 1e-4), ("u2u", 30.0)])
def test_the_published_objective_takes_the_steps_of_its_formula(name, weight):
    rows = VECTORS.clone().requires_grad_()
    best, optimizer = ITEMS[(VECTORS @ ITEMS.T).topk(20).indices], torch.optim.Adam([rows], 0.01)
    for _ in range(5):
        distances, women, men = (rows[:, None] - rows).square().sum(dim=2), LABELS == 1, LABELS == 0
        kernel = sum((-distances / (distances.detach().mean() * width)).exp() for width in (0.25, 0.5, 1, 2, 4))
        discrepancy = kernel[women][:, women].mean() + kernel[men][:, men].mean() - 2 * kernel[women][:, men].mean()
        scores = (best * rows[:, None]).sum(dim=2)
        hinge = (scores[:, 1:] - scores[:, :-1] + 0.05).clamp(min=0).sum()
        optimizer.zero_grad()
        ((discrepancy if name == "d2d" else distances[women][:, men].sum()) + weight * hinge).backward()
        optimizer.step()
    settings = {f"{name}_weight": weight, f"{name}_steps": 5, f"{name}_learning_rate": 0.01}
    found = moved(name, unlearning_objective="published", **settings)
    assert (found - rows).abs().mean() < 0.01 * (rows - VECTORS).abs().mean()


def test_lego_lowers_the_information_within_its_ball():
    logs = torch.randn(400, 2).log_softmax(dim=1)
    assert torch.allclose(club(logs, LABELS), logs[range(400), LABELS].mean() - logs[:, LABELS].mean(), atol=1e-6)
    rows = moved("lego", lego_radius=0.5, lego_learning_rate=0.01, lego_steps=200)
    assert (rows - VECTORS).square().mean().sqrt() <= 0.5001 * VECTORS.var(dim=0).mean().sqrt()
    before, after = (
        LogisticRegression(class_weight="balanced").fit(x, LABELS).score(x, LABELS) for x in (VECTORS, rows)
    )
    assert after < 0.62 < 0.8 < before


def trained(toy, model, **settings):
    run = run_experiment(
        **toy | BRIEF | {"model": model, "epochs": 40, "train_batch_size": 2048, "learning_rate": 0.02} | settings
    )
    run.export(run.path.name)
    return run, np.load(f"{run.path.name}/user_vectors.npz")["vectors"]


def separation(vectors):
    """The distance of the groups' means, in units of the vectors' spread."""
    gender = toy_tables()[1]["gender"]
    return np.linalg.norm(vectors[gender == "F"].mean(axis=0) - vectors[gender == "M"].mean(axis=0)) / np.sqrt(
        vectors.var(axis=0).sum()
    )


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("AdvMultVAE", {"fair_weight": 100, "train_batch_size": 60, "learning_rate": 0.003}),
        ("PFCN", {"fair_weight": 1}),
        *slow(("FairGo", {"fair_weight": 1, "pretrain_share": 0.3, "learning_rate": 0.002, "train_batch_size": 1024})),
    ],
)
def test_an_adversary_brings_the_groups_vectors_together(toy, model, settings):
    plain, fair = (separation(trained(toy, model, **settings | change)[1]) for change in ({"fair_weight": 0}, {}))
    assert fair < 0.6 * plain


def test_nfcf_projects_the_groups_direction_out_and_keeps_it_out(toy):
    assert separation(trained(toy, "NFCF", epochs=4, pretrain_share=0.5)[1]) < 1e-4
    chances, codes, items = torch.tensor([0.9, 0.9, 0.1, 0.5]), torch.tensor([0, 0, 1, 0]), torch.tensor([7, 7, 7, 8])
    assert differential_fairness(chances, codes, items, 2) == pytest.approx(np.log((2.3 / 3) / (0.6 / 2)))


def test_nfcf_without_its_projection_keeps_the_groups_apart(toy):
    settings = {"epochs": 4, "pretrain_share": 0.5, "project_users": False, "penalise_negatives": False}
    assert separation(trained(toy, "NFCF", **settings)[1]) > 0.1


def test_a_fair_model_is_attacked_in_use(toy):
    run, _ = trained(toy, "AdvMultVAE", config_files="paper/AdvMultVAE.yaml", epochs=2, in_use=True)
    known = run.results["variants"]["base"]["attributes"]["gender"]["vector_leakage"]["in_use"]["known_items"]["20"]
    assert known["bacc"] >= known["alone_bacc"] > 0.6
    assert known["base_bacc"] is None


def test_focf_evens_out_the_groups_errors_on_each_item(toy):
    def value_unfairness(weight):
        run, vectors = trained(toy, "FOCF", fair_weight=weight, train_batch_size=8192, embedding_size=2)
        population, items = RunFolder(run.path).population(), np.load(f"{run.path.name}/item_vectors.npz")["vectors"]
        liked, codes = population.train.matrix().toarray(), population.attributes["gender"].codes.numpy()
        # How often training meets a pair: a liked item once, and for each of those one of the others.
        met = liked + (1 - liked) * (liked.sum(axis=1) / (1 - liked).sum(axis=1))[:, None]
        errors = [np.average((vectors @ items.T - liked)[codes == g], 0, met[codes == g]) for g in (0, 1)]
        return np.abs(errors[0] - errors[1]).mean()

    assert value_unfairness(3) < 0.7 * value_unfairness(0)


def test_the_unfairness_measures_of_a_case_worked_out_on_paper():
    # Group 0 is shown item 0 and likes item 1. Group 1 is shown both items, and likes item 0.
    relevant = Interactions.of(torch.arange(3), torch.tensor([1, 0, 0]), 3, 2)
    found = unfairness(torch.tensor([[0], [0], [1]]), relevant, torch.tensor([0, 1, 1]))
    assert found == {"value": 3, "absolute": 1, "under": 1.5, "over": 1.5, "non_parity": 1}


@pytest.mark.parametrize("change", [{"attribute": "age"}, {"label_share": 0.5}])
def test_a_fair_model_is_not_reused_for_other_labels(toy, change):
    run, vectors = trained(toy, "PFCN", epochs=2)
    with pytest.raises(UserError, match="cannot be changed"):
        make_plan({"base": run.path} | change)
    assert not np.allclose(trained(toy, "PFCN", epochs=2, **change)[1], vectors)
