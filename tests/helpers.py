"""Generated data and quick settings that the tests share."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax

from recbole_fairness import Debiaser, register_debiaser
from recbole_fairness.api.run import load_run
from recbole_fairness.data.backbone import Backbone, DotHead
from recbole_fairness.data.groups import Segments
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.linear_algebra import covariance, matrix_power
from recbole_fairness.data.scoring import ScoreStream
from recbole_fairness.methods.base import Task
from recbole_fairness.methods.registry import DEBIASERS
from recbole_fairness.methods.training import Callbacks
from recbole_fairness.plugin.defaults import known_settings
from recbole_fairness.plugin.trainers import set_up_training
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.store import Store


@dataclass(frozen=True)
class Shift(Debiaser):
    """Gives each group the mean and the spread of all users: a quick debiaser that goes by the label."""

    means: torch.Tensor
    maps: torch.Tensor
    centre: torch.Tensor
    needs_label = True

    @classmethod
    def fit(cls, task, settings):
        vectors, segments = task.vectors[task.users].double(), task.segments.members[task.users]
        groups = [vectors[segments == segment] for segment in range(task.segments.count)]
        means = torch.stack([group.mean(dim=0) for group in groups]).nan_to_num()
        spread = covariance(vectors)
        floor = 1e-2 * spread.trace() * torch.eye(len(spread)).to(spread)
        own = torch.stack([covariance(group).nan_to_num() for group in groups])
        maps = matrix_power(own + floor, -0.5) @ matrix_power(spread + floor, 0.5) @ spread @ (spread + floor).inverse()
        return cls(*(part.to(task.vectors.dtype) for part in (means, maps, vectors.mean(dim=0))))

    def __call__(self, values, audience):
        moved = ((values - self.means[audience.segments])[:, None] @ self.maps[audience.segments])[:, 0] + self.centre
        return moved.where(audience.segments[:, None] >= 0, values)


register_debiaser("shift", Shift)

QUICK = {
    "attackers": ["lda"],
    "attack_folds": 2,
    "in_use": False,
    "probe_epochs": 1,
    "pco_epochs": 2,
    "d2d_steps": 10,
    "u2u_steps": 10,
    "lego_steps": 10,
    "blind_steps": 10,
    "blind_list_steps": 5,
    "tower_steps": 30,
    "threads": 1,
    "use_gpu": False,
    "show_progress": False,
}
PUBLISHED = {"as_published": True, "adv_epochs": 6, "mmd_epochs": 6}
"""Beside `QUICK`, for the papers' own forms."""
ON_OUTPUTS = [name for name, method in DEBIASERS.items() if method.debiaser.acts_on != "features" and name != "tower"]
"""The debiasers that work on any model's vectors or scores alone."""
FOR_BOTH = ("adv", "leace", "shift", "exposure")
"""Their shared runs hide gender, age and both. The others' hide gender."""
BRIEF = {"audit_attribute": [], "probe_epochs": 0}
lenient = pytest.mark.usefixtures("not_strict")
"""For a test of output that would be refused, such as that of debiasers which move users by their label."""
TITLES = ["<script>alert(1)</script>", "=1+1", "[bold]loud[/bold]", '"Quoted" title, with comma', "</title>\x1b[31m"]


def slow(*cases):
    """Further cases of a test that makes a whole run. `scripts/test -m slow` takes them."""
    return [pytest.param(*(case if isinstance(case, tuple) else [case]), marks=pytest.mark.slow) for case in cases]


def flags(**settings):
    return [f"--{key}={value}" for key, value in settings.items()]


def toy_tables(seed=0, n_users=240, n_items=90, lean=3.0):
    """Tastes depend on gender and age. A few users have no gender."""
    rng = np.random.default_rng(seed)
    gender, age = rng.random(n_users) < 0.35, rng.integers(15, 60, n_users)
    tastes = rng.normal(size=(n_users, 4)) + np.outer(gender, [lean, 0, 0, 0]) + np.outer(age / 20, [0, 1, 0, 0])
    logits = tastes @ rng.normal(size=(4, n_items)) * 0.7 + rng.gumbel(size=(n_users, n_items))
    rows = [
        (f"u{user:03}", f"{item:03}", 1_600_000_000 + int(rng.integers(10**7)))
        for user in range(n_users)
        for item in np.argsort(-logits[user])[: rng.integers(12, 30)]
    ]
    users = pd.DataFrame(
        {"user_id": [f"u{u:03}" for u in range(n_users)], "gender": np.where(gender, "F", "M"), "age": age}
    )
    users.loc[:3, "gender"] = ""
    titles = [f"{TITLES[item % len(TITLES)]} {item}" for item in range(n_items)]
    items = pd.DataFrame({"item_id": [f"{item:03}" for item in range(n_items)], "title": titles})
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]), users, items


def write_atomic_files(data_path, name, interactions, users, items=None):
    folder = data_path / name
    folder.mkdir(parents=True, exist_ok=True)
    for suffix, table in (("inter", interactions), ("user", users), ("item", items)):
        if table is not None:
            header = [f"{c}:{'float' if c in ('timestamp', 'rating') else 'token'}" for c in table.columns]
            lines = ["\t".join(map(str, row)) for row in (header, *table.itertuples(index=False))]
            (folder / f"{name}.{suffix}").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (folder / f"{name}.yaml").write_text("attributes:\n  gender: {}\n  age: {bins: [30, 45]}\n")
    return {"dataset": name, "data_path": str(data_path)}


def stream_of(scores, mask=None, chunk_cells=10**6):
    scores = torch.as_tensor(scores)
    mask = torch.zeros_like(scores, dtype=torch.bool) if mask is None else torch.as_tensor(mask)
    return ScoreStream(lambda users: scores[users], Interactions.of(*mask.nonzero().T, *scores.shape), chunk_cells)


def figures(run):
    """A run's results without its timings."""
    return {key: value for key, value in run.results.items() if not key.endswith("seconds")}


def warned(run, phrase):
    return any(phrase in warning for warning in run.results["warnings"])


def pairs(population, part):
    rows = population.rows[part]
    return {(population.user_ids[u], population.item_ids[i]) for u, i in zip(rows["user"], rows["item"], strict=True)}


def task_of(vectors, labels, items, train=None):
    """The fit of a debiaser on all users of a dot-product model."""
    users = torch.arange(len(vectors))
    train = Interactions.of(users[:0], users[:0], len(users), len(items)) if train is None else train
    backbone = Backbone.of_vectors(vectors, DotHead(items))
    return Task(backbone, users, Segments.of([labels]), train, train, 1.0, 10**6, Callbacks(0, "rate"))


def softmax_gap(run, hide):
    """The L1 distance of women's and men's mean exposure, from the scores that a run serves."""
    scores = run.recommend(k=999, hide=hide).pivot(index="user_id", columns="item_id", values="score")
    chances = softmax(scores.fillna(-np.inf) / run.results["protocol"]["temperature"], axis=1)
    gender = toy_tables()[1].set_index("user_id")["gender"][scores.index].to_numpy()
    return np.abs(chances[gender == "F"].mean(axis=0) - chances[gender == "M"].mean(axis=0)).sum()


def served_recall(run):
    """Recall@10 of the lists that the folder serves."""
    test, lists = pairs(RunFolder(run.path).population(), "test"), load_run(run.path).recommend()
    hits = (
        pd.Series([pair in test for pair in zip(lists.user_id, lists.item_id, strict=True)])
        .groupby(lists.user_id)
        .sum()
    )
    return (hits / pd.Series([user for user, _ in test]).value_counts()).mean()


def brief_training(model):
    """Settings under which any model trains in moments on the generated data."""
    small = {"epochs": 1, "pretrain_epochs": 1, "rank": 20, "num_clusters": 5, "n_enc_epochs": 1, "warm_up_step": 0}
    small |= {"MAX_ITEM_LIST_LENGTH": 16, "cnn_channels": [1, 2, 2, 2, 2], "dims_dnn": [20], "latent_dimension": 16}
    small |= {"inner_size": 16}
    small |= {"train_batch_size": 512} if model == "DGCF" else {}  # it samples by the batch's share of the data
    return {"model": model} | {key: value for key, value in small.items() if key in known_settings(model)}


def dot_teams(item_vectors):
    """The plain way to score for `RankingLoss.on_batch_items`."""

    def scorer(vectors, items, choosers):
        own = item_vectors[items]
        return vectors.unflatten(0, (len(items), -1)) @ own.mT, (vectors[choosers] * own).sum(dim=2)

    return scorer


def assert_fix_serves_as_its_run(cli, run, hide):
    """Export a variant as a fix, and apply it to the base's vectors and to every item's score, as a service would."""
    cli("export", run.path, f"--hide={hide}", "--fix=fix")
    run.export("base", hide="none")
    run.export("served", hide=hide)
    toy_tables()[1].to_csv("users.csv", index=False)
    population = RunFolder(run.path).population()
    seen = sorted(pairs(population, "train") | pairs(population, "valid"))
    pd.DataFrame(seen, columns=["user_id", "item_id"]).to_csv("seen.csv", index=False)
    stages = [DEBIASERS[name].debiaser.acts_on for name in run.results["protocol"]["debias"]]
    served, items = np.load("served/user_vectors.npz"), np.load("base/item_vectors.npz")
    if "vectors" in stages:
        pd.DataFrame(sorted(pairs(population, "train")), columns=["user_id", "item_id"]).to_csv(
            "learned.csv", index=False
        )
        history = ["--seen=learned.csv"] * ("tower" in run.results["protocol"]["debias"])
        cli("apply", "fix", "--users=users.csv", "--vectors=base/user_vectors.npz", *history, "--output=applied.npz")
        assert np.array_equal(np.load("applied.npz")["vectors"], served["vectors"])
    if "scores" in stages:
        scores = (torch.tensor(served["vectors"]) @ torch.tensor(items["vectors"]).T).numpy()
        table = pd.DataFrame(scores, served["user_id"], items["item_id"]).stack()
        table.rename_axis(["user_id", "item_id"]).reset_index(name="score").to_parquet("candidates.parquet")
        files = "--users=users.csv", "--candidates=candidates.parquet", "--seen=seen.csv"
        printed = cli("apply", "fix", *files, "--output=applied.parquet")
        assert "other input" not in printed.err
        applied, expected = pd.read_parquet("applied.parquet"), run.recommend(hide=hide)
        assert applied["item_id"].tolist() == expected["item_id"].tolist()
        assert np.allclose(applied["score"], expected["score"], atol=1e-4)
        assert "vectors" in stages or applied["protection"].tolist() == expected["protection"].tolist()


def assert_nothing_is_cut_off(page):
    """No table or chart, folded ones too, reaches past the page or has to be scrolled."""
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    edges = page.evaluate(
        "[...document.querySelectorAll('td, th, .chart svg')].map(e => e.getBoundingClientRect().right)"
    )
    assert max(edges) <= page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def as_printed(page):
    """At the width of A4 within its margins."""
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 718, "height": 1000})
    return page


def read_served(path):
    return pd.read_csv(path, dtype={"item_id": str}, keep_default_na=False)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), check_dtype=False, atol=1e-4, rtol=0)


def trained_base(plan, population):
    trainer, train_data = set_up_training(plan.protected_config(), population, Store(), None)
    trainer.obtain_base(train_data, population.valid)
    return trainer.model.base
