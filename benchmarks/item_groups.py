"""item_exposure beside FairDiverse's re-rankers, and on a large problem.

`fairdiverse` needs that package, which the product does not: pip install --no-deps fairdiverse
"""

import contextlib
import importlib
import importlib.util
import io
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import torch
from harness import Bench, measured
from scipy import sparse

from recbole_fairness import Fix, load_run
from recbole_fairness.audit.ranking import per_user_quality
from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.groups import Segments
from recbole_fairness.data.hidden import BASE
from recbole_fairness.data.item_settings import ItemSettings, item_groups
from recbole_fairness.methods.base import Task
from recbole_fairness.methods.scores.item_exposure import ItemExposure, ItemExposureSettings
from recbole_fairness.methods.supervision import Supervision

_PEERS = {
    "CPFair": [{"lambda": weight} for weight in (2, 5, 20)],
    "min_regularizer": [{"lambda": weight} for weight in (0.3, 1, 10)],
    "PMMF": [{"lambda": weight, "learning_rate": 0.3, "gamma": 0.4} for weight in (0.3, 1)],
}


def _reranker(name: str, settings: dict[str, float], members: np.ndarray) -> Any:
    """Its package's own start imports commercial solvers, so only the one module is loaded, and given the groups."""
    spec = importlib.util.find_spec("fairdiverse")
    root = Path(spec.submodule_search_locations[0], "recommendation")
    for package, folder in (("peer", root), ("peer.utils", root), ("peer.rerank_model", root / "rerank_model")):
        vars(sys.modules.setdefault(package, ModuleType(package))).update(
            __path__=[str(folder)], Build_Adjecent_Matrix=None
        )
    kind = getattr(importlib.import_module(f"peer.rerank_model.{name}"), name)
    reranker, count = object.__new__(kind), members.shape[1]
    config = settings | {"group_num": count, "item_num": len(members)}
    # P-MMF reads its weights as shares of the exposure, and the other two as scales.
    vars(reranker).update(
        config=config, M=members, group_num=count, weights=np.ones(count) / (count if name == "PMMF" else 1)
    )
    return reranker


def fairdiverse(bench: Bench) -> Iterator[str]:
    """Ours is given targets that reach each peer's MMF, so that every line compares at equal MMF or more."""
    if importlib.util.find_spec("fairdiverse") is None:
        yield "fairdiverse is not installed"
        return
    served = load_run(bench.base).variants[BASE]
    population, backbone, users = served.population, served.model, torch.arange(len(served.population.user_ids))
    groups = item_groups(ItemSettings(item_attribute="popularity", item_target=None), None, population.train.popularity)
    members = torch.stack([groups.by_item(one) for one in torch.eye(2).double()], dim=1).numpy()
    segments = Segments.of([population.attributes["gender"].codes])
    task = Task(backbone, users, segments, population.train, population.seen, 1.0, 4_000_000, Supervision(0, ""))
    scores = torch.cat([own for _, own in task.scores.chunks(users)])  # the peers take the whole matrix

    def quality(lists: torch.Tensor) -> tuple[float, float]:
        return float(groups.shares(lists).min()), float(np.nanmean(per_user_quality(lists, population.test)["ndcg@10"]))

    yield "base: MMF {:.3f}, NDCG@10 {:.4f}".format(*quality(scores.topk(10).indices))
    for name, settings in ((name, own) for name, tried in _PEERS.items() for own in tried):
        reranker, start = _reranker(name, settings, members), time.perf_counter()
        with contextlib.redirect_stderr(io.StringIO()):
            theirs = quality(torch.tensor(np.array(reranker.rerank(scores.numpy(), 10))))
        slow, start = time.perf_counter() - start, time.perf_counter()
        goal = replace(groups, targets=torch.full((2,), min(0.5, theirs[0] * 1.005), dtype=torch.float64))
        given = replace(task, item_groups=goal, backbone=Backbone(lambda rows: scores[rows]))
        stage = ItemExposure.fit(given, ItemExposureSettings.defaults())
        fast, ours = time.perf_counter() - start, quality((scores + stage.offsets).topk(10).indices)
        yield (
            f"{name} {settings['lambda']}: MMF {theirs[0]:.3f}, NDCG@10 {theirs[1]:.4f}, {slow:.2f} s; "
            f"ours {ours[0]:.3f}, {ours[1]:.4f}, {fast:.2f} s: {slow / fast:.1f} times as fast"
        )


def many_groups(bench: Bench) -> Iterator[str]:
    rng, n_users, n_items, count = np.random.default_rng(0), 100_000, 20_000, 500
    sellers, appeal = np.arange(n_items) % count, rng.normal(size=count) / 2
    items = (rng.integers(n_items, size=(n_users, 1)) + np.arange(100) * 197) % n_items
    scores = rng.standard_normal(items.shape, "f4") + appeal[sellers[items]]
    candidates = sparse.csr_matrix((scores.ravel(), items.ravel(), np.arange(n_users + 1) * 100))
    table, fix = (
        pd.DataFrame({"item_id": range(n_items), "seller": sellers}),
        Fix("item_exposure", item_attribute="seller"),
    )
    with measured() as cost:
        fix.fit(candidates, np.arange(n_users) % 2, items=table, audit=False)
    yield f"100,000 users x 100 candidates, 500 groups: {cost}"
    offsets = fix.chain.stages["item_exposure"].offsets.numpy()
    for name, merit in (("before", scores), ("after", scores + offsets[items])):
        lists = np.take_along_axis(items, np.argsort(-merit)[:, :10], 1)
        exposure = np.bincount(sellers[lists].ravel(), np.tile(1 / np.log2(np.arange(2, 12)), n_users), count)
        yield f"  {name}: the worst-off group has {exposure.min() / exposure.mean():.1%} of its target"


BENCHMARKS = {"fairdiverse": fairdiverse, "items": many_groups}
