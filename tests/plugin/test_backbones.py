import contextlib

import pytest
from helpers import PUBLISHED, QUICK, lenient, served_recall, slow, softmax_gap
from recbole.model.general_recommender import BPR, EASE

from recbole_fairness import UserError, register_backbone, run_experiment
from recbole_fairness.plugin.catalogue import check_memory
from recbole_fairness.plugin.models.protomf import ProtoMF
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.plan import make_plan

WITH_VECTORS = ["BPR", "ProtoMF", "LightGCN", "DMF", "SimpleX", "MultiVAE", "NeuMF", "RecVAE"]
OTHERS = [name for name in [*WITH_VECTORS, "EASE", "ItemKNN", "Pop"] if name not in ("BPR", "MultiVAE")]


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("BPR", PUBLISHED),
        ("MultiVAE", PUBLISHED),
        ("EASE", {}),
        *slow(("NeuMF", {}), *((name, PUBLISHED) for name in OTHERS)),
    ],
)
@lenient
def test_a_model_takes_its_debiasers_and_is_served_from_the_folder(toy, name, form):
    debias = "adv,mmd,leace,shift,exposure,pco" if name in WITH_VECTORS else "exposure,pco"
    run = run_experiment(**toy | form | {"model": name, "debias": debias, "epochs": 2, "audit_attribute": []})
    hidden = run.results["variants"]["gender"]
    assert (hidden["attributes"]["gender"]["vector_leakage"] is None) == (name not in WITH_VECTORS)
    assert softmax_gap(run, "gender") < 0.9 * softmax_gap(run, "none")
    assert served_recall(run) == pytest.approx(hidden["ranking"]["recall@10"])


class Doubled(BPR):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.factor = config["factor"]

    def full_sort_predict(self, interaction):
        return self.factor * super().full_sort_predict(interaction)


def test_a_users_own_model(toy):
    settings = toy | {"model": "Doubled", "embedding_size": 8, "factor": 2, "debias": "leace", "epochs": 2}
    register_backbone(Doubled, lambda model: model.user_embedding.weight, lambda model: model.item_embedding.weight)
    with pytest.raises(UserError, match="does not give the model's scores"):
        run_experiment(**settings)
    register_backbone(
        Doubled, lambda model: model.user_embedding.weight, scores=lambda m, v: 2 * v @ m.item_embedding.weight.T
    )
    run = run_experiment(**settings)
    assert run.results["protocol"]["vector_size"] == 8
    assert "gender" in run_experiment(base=run.path, debias="mmd", **QUICK).results["variants"]


@pytest.mark.parametrize(
    ("parent", "setting", "default"), [(BPR, "embedding_size", 64), (ProtoMF, "dropout_prob", 0.7)]
)
def test_a_subclass_inherits_its_parents_defaults(toy, parent, setting, default):
    name = f"Heir{parent.__name__}"
    register_backbone(type(name, (parent,), {}))
    run = run_experiment(**toy | {"model": name, "debias": "exposure", "epochs": 1})
    assert RunFolder(run.path).settings()[setting] == default


def test_a_setting_without_a_value_is_named(toy):
    register_backbone(Doubled)
    with pytest.raises(UserError, match="no value: factor"):
        run_experiment(**toy | {"model": "Doubled", "epochs": 1})


def test_a_models_own_refusal_is_a_plain_message(toy):
    with pytest.raises(UserError, match="aggregator must be"):
        run_experiment(**toy | {"model": "SimpleX", "aggregator": "sum"})


@pytest.mark.parametrize("name", ["EASE", "HeirEASE"])
def test_a_model_that_cannot_fit_in_memory_is_refused(name):
    register_backbone(type("HeirEASE", (EASE,), {}))
    with pytest.raises(UserError, match=f"{name} needs about"):
        check_memory(name, 2_000_000)


@pytest.mark.parametrize("trains_on_labels", [False, True])
def test_a_model_that_trains_on_labels_is_not_reused_for_others(toy, trains_on_labels):
    register_backbone(type("Labelled", (BPR,), {"trains_on_labels": trains_on_labels}))
    run = run_experiment(**toy | {"model": "Labelled", "epochs": 1})
    with pytest.raises(UserError, match="made with attribute") if trains_on_labels else contextlib.nullcontext():
        assert make_plan({"base": run.path, "attribute": "age"}).options.attribute == ["age"]
