"""Single stages on ML-1M, each beside the slower way to the same result."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from harness import Bench, measured
from scipy.special import rel_entr

import recbole_fairness.plugin  # noqa: F401 (RecBole needs its repairs before the imports below)
from recbole_fairness import UserError
from recbole_fairness.api.run import Run, load_run
from recbole_fairness.data.groups import Segments
from recbole_fairness.data.hidden import BASE
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.scoring import ScoreStream
from recbole_fairness.methods import solver as program
from recbole_fairness.methods.exposure import ExposureProblem, ExposureSettings
from recbole_fairness.methods.training import Callbacks
from recbole_fairness.plugin.backbones import backbone_of
from recbole_fairness.plugin.catalogue import make_model
from recbole_fairness.plugin.compat import no_stray_folders, replaced
from recbole_fairness.plugin.dataset import FairDataset
from recbole_fairness.plugin.population import Split
from recbole_fairness.plugin.training import recbole_metrics, train_base, training_loader
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.plan import make_plan

_STOCK_EPOCHS, _STOCK_EPOCHS_FULL = 4, 30
_EXACT = {"exposure_shrinkage": 0, "exposure_item_shrinkage": 0}


def _stock(bench: Bench, **settings: Any) -> tuple[Any, list[Any]]:
    """RecBole's own trainer with a new model, and its three loaders."""
    from recbole.data import data_preparation
    from recbole.trainer import Trainer

    plan = make_plan({"dataset": "ml-1m", "data_path": bench.data_path, "seed": 1} | settings)
    config = plan.config()
    loaders = data_preparation(config, FairDataset(config))
    with no_stray_folders():
        return Trainer(config, make_model(config, loaders[0].dataset)), loaders


def training(bench: Bench) -> Iterator[str]:
    """The stock side takes RecBole's batch size and learning rate, and the published ten negatives."""
    epochs = _STOCK_EPOCHS_FULL if bench.full else _STOCK_EPOCHS
    stock = {"train_neg_sample_args": {"sample_num": 10}, "train_batch_size": 2048, "learning_rate": 1e-3}
    trainer, (train, valid, _) = _stock(bench, epochs=epochs, **stock)
    reached: list[tuple[float, float]] = []
    with measured() as cost:
        start = time.perf_counter()
        trainer.fit(
            train, valid, False, False, callback_fn=lambda _, ndcg: reached.append((ndcg, time.perf_counter() - start))
        )
    goal, stock_seconds = max(reached)
    yield f"stock trainer and sampler: validation NDCG@10 {goal:.4f} after {stock_seconds:.0f} s"
    yield f"  ({epochs} epochs: {cost})"

    times: dict[int, float] = {}
    config = make_plan({"base": bench.base}).config()
    population = RunFolder(bench.base).population()
    callbacks = Callbacks(1, "learning_rate", lambda done, _: times.update({done: time.perf_counter()}))
    with measured() as cost:
        start, loader = time.perf_counter(), training_loader(config, Split(config, population))
        model = make_model(config, loader.dataset)
        train_base(config, model, population, (loader, population.valid), callbacks, verbose=False)
    scores = {int(point["epoch"]): point["validation"] for point in callbacks.curve if "validation" in point}
    yield f"ours, to its end: {max(scores.values()):.4f} ({cost})"
    epoch = next((epoch for epoch, ndcg in scores.items() if ndcg >= goal), None)
    if epoch is None:
        yield "no ratio: ours never reaches the stock figure"
    else:
        # The next epoch's end is the first clock reading that includes this validation.
        seconds = times.get(epoch + 1, start + cost.seconds) - start
        yield f"ours passes {goal:.4f} after {seconds:.1f} s: {stock_seconds / seconds:.0f} times faster"


def solve_exposure(run: Run) -> str:
    base, population = run.variants[BASE], run.population
    stream = base.stream()
    users, segments = torch.arange(len(population.user_ids)), Segments.of([population.attributes["gender"].codes])
    settings = ExposureSettings.defaults(**_EXACT)
    with measured() as cost:
        problem = ExposureProblem(stream, users, segments, base.temperature)
        solution = problem.solve(problem.tolerance(settings), settings)
    size = f"{len(users):,} x {len(population.item_ids):,}"
    return f"dual solver, {size}: {cost}; {solution.rounds} rounds, violation {solution.violation:.1e}"


def solver(bench: Bench) -> Iterator[str]:
    served = load_run(bench.base)
    yield solve_exposure(served)
    popular = served.population.train.popularity.argsort(descending=True)
    # cvxpy's memory sets the limit: the last size takes about 8 GB.
    for n_users, n_items in [(200, 100), (1000, 100)] + bench.full * [(3000, 100), (6000, 100)]:
        users = torch.arange(n_users)
        scores = served.variants[BASE].model.scores(users)[:, popular[:n_items]].double()
        p, labels = scores.softmax(dim=1).numpy(), served.population.attributes["gender"].codes[users]
        stream = ScoreStream(scores.__getitem__, Interactions.of(users[:0], users[:0], n_users, n_items), 10**7)
        start = time.perf_counter()
        problem = ExposureProblem(stream, users, Segments.of([labels]), 1.0)
        settings = ExposureSettings.defaults(exposure_tolerance=0.5, exposure_precision=1e-7, **_EXACT)
        tolerance = problem.tolerance(settings)
        offsets = problem.solve(tolerance, settings).offsets
        ours = time.perf_counter() - start
        try:
            with replaced(program, "MAX_VARIABLES", p.size), measured() as cost:
                reference, _ = program.solve_program(p, labels.numpy(), tolerance.numpy())
        except UserError:
            yield f"{n_users} x {n_items}: cvxpy fails"
            continue
        solutions = (scores + offsets[labels]).softmax(dim=1).numpy(), reference.clip(min=0)
        gap = np.ptp([rel_entr(y, p).sum(axis=1).mean() for y in solutions])
        yield f"{n_users} x {n_items}: cvxpy {cost}; dual {ours:.3f} s"
        yield f"  {cost.seconds / ours:.0f} times faster, objectives {gap:.0e} apart"


def evaluation(bench: Bench) -> Iterator[str]:
    """BPR too, since ProtoMF computes its item vectors anew in each of RecBole's batches."""
    population = RunFolder(bench.base).population()
    metrics = {"metrics": ["Recall", "MRR", "NDCG", "Hit", "Precision"], "metric_decimal_place": 8}
    for name in ("ProtoMF", "BPR"):
        trainer, (_, _, test) = _stock(bench, model=name, epochs=1, **metrics)
        config, model, device = trainer.config, trainer.model, trainer.device
        seen, relevant = population.seen.to(device), population.test.to(device)
        with measured() as stock:
            theirs = trainer.evaluate(test, load_best_model=False)
        with measured() as cost:
            stream = ScoreStream(backbone_of(model, population).scores, seen, config["chunk_cells"])
            lists, _ = stream.top_k(torch.arange(seen.n_users, device=device), 10)
            ours = recbole_metrics(config, lists, relevant, population.train)
        difference = max(abs(ours[key] - theirs[key]) for key in theirs)
        yield f"{name}: RecBole {stock}; ours {cost}"
        yield f"  {stock.seconds / cost.seconds:.0f} times faster, figures {difference:.0e} apart"


BENCHMARKS = {
    "training": training,
    "solver": solver,
    "evaluation": evaluation,
}
