"""Every model gives the scores of the stock class, from its vectors where it has any."""

import functools
import re

import pytest
import torch
from helpers import brief_training, lenient, served_recall, slow
from recbole.data.interaction import Interaction
from recbole.data.transform import construct_transform

from recbole_fairness import UserError, run_experiment
from recbole_fairness.plugin.backbones import backbone_of, stock_scorer
from recbole_fairness.plugin.catalogue import make_model
from recbole_fairness.plugin.population import Split
from recbole_fairness.plugin.support import model_rows
from recbole_fairness.process import undisturbed
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import make_plan

WITH_VECTORS = [
    name for name, kind, takes, _ in model_rows() if takes == "vectors and lists" and kind != "context-aware"
]
WITH_TRANSFORMS = ["BERT4Rec", "SHAN"]
VARIATIONS = [
    ("NeuMF", {"mf_train": False}),
    ("NeuMF", {"mlp_train": False}),
    ("SimpleX", {"aggregator": "self_attention"}),
]
BY_WEIGHTS = ["EASE", "ItemKNN", "SLIMElastic", "ADMMSLIM", "MostPop"]


def stock_sequential_scores(config, model, population, users):
    """From histories that are put together here, one by one."""
    longest, lists = config["MAX_ITEM_LIST_LENGTH"], []
    for user in users:
        own = [rows["item"][rows["user"] == user] + 1 for rows in (population.rows["train"], population.rows["valid"])]
        lists.append(torch.cat(own)[-longest:])
    padded = torch.stack([torch.nn.functional.pad(own, (0, longest - len(own))) for own in lists])
    rows = Interaction({"user_id": users + 1, "item_id_list": padded, "item_length": torch.tensor([*map(len, lists)])})
    rows = construct_transform(config)(None, rows) if config["transform"] == "inverse_itemseq" else rows
    return model.full_sort_predict(rows).view(len(users), -1)[:, 1:]


@pytest.mark.parametrize(("name", "settings"), [(name, {}) for name in WITH_VECTORS + BY_WEIGHTS] + VARIATIONS)
def test_a_backbone_gives_the_stock_models_scores_at_any_batch_size(toy, name, settings):
    plan = make_plan(toy | brief_training(name) | settings)
    config, population = plan.config(), read_population(plan)
    try:
        with undisturbed():
            model = make_model(config, Split(config, population))
    except UserError as error:
        assert "needs a package" in str(error)
        pytest.skip(str(error))
    for parameter in model.parameters():
        parameter.data.add_(0.1 * torch.randn_like(parameter))
    backbone, users, items = backbone_of(model, population), torch.arange(3, 23), torch.tensor([5, 0, 5, 17])
    with torch.no_grad():
        expected = (
            stock_sequential_scores(config, model, population, users)
            if backbone.earlier
            else stock_scorer(model)(users)
        )
        close = functools.partial(torch.allclose, atol=1e-4 * float(expected.abs().max()))
        assert not close(expected, expected.mean().expand_as(expected))
        for size in (1, 7):
            assert close(torch.cat([backbone.scores(chunk) for chunk in users.split(size)]), expected)
    assert (backbone.vectors is not None) == (name in WITH_VECTORS)
    if backbone.vectors is not None:
        vectors = backbone.vectors[users].requires_grad_()
        paired = backbone.head.paired(vectors, items.repeat(len(users), 1))
        assert close(paired, expected[:, items])
        # Not for every user, since all of a narrow network's ReLUs can be off.
        assert torch.autograd.grad(paired.sum(), vectors)[0].any(dim=1).sum() > len(users) / 2


@lenient
@pytest.mark.parametrize(
    "name", [*WITH_TRANSFORMS, *slow(*(own for own in WITH_VECTORS if own not in WITH_TRANSFORMS))]
)
def test_every_model_with_vectors_takes_a_debiaser_and_serves_what_was_audited(toy, name):
    try:
        run = run_experiment(
            **toy | brief_training(name) | {"debias": "shift", "audit_attribute": [], "probe_epochs": 0}
        )
    except UserError as error:
        assert "needs a package" in str(error)
        pytest.skip(str(error))
    assert served_recall(run) == pytest.approx(run.results["variants"]["gender"]["ranking"]["recall@10"])


def test_the_command_lists_every_model_and_each_that_lacks_something_says_why(cli):
    rows = model_rows()
    assert all(bool(reason) == (takes != "vectors and lists") for _, _, takes, reason in rows)
    assert re.search(r"EASE +general +lists +it scores straight from the history", cli("models").out)
    assert "reads a knowledge graph" in cli("--model=KSR", status=2).err
