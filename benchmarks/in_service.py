"""A fix in a service: one request, and nightly retraining."""

import json
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import torch
from als_model import AlsModel
from harness import COMMAND, Bench
from scipy import sparse
from scipy.stats import ortho_group
from synthetic import population

from recbole_fairness import Fix, audit_arrays

_REQUESTS, _CANDIDATES, _SEEN = 500, 200, 100
_RECOMMEND = """
import statistics, sys, time, torch
from recbole_fairness import load_run
torch.set_num_threads(1)
run, seconds = load_run(sys.argv[1]), []
for user in run.recommend()["user_id"].unique()[::20]:
    start = time.perf_counter()
    run.recommend(user, k=int(sys.argv[2]))
    seconds.append(time.perf_counter() - start)
print(1000 * statistics.median(seconds))
"""


def _timed(serve: Callable[[int], np.ndarray]) -> tuple[float, np.ndarray]:
    """The median milliseconds of a request, and all answers."""
    seconds, answers = [], []
    for user in range(_REQUESTS):
        start = time.perf_counter()
        answers.append(serve(user))
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds), np.array(answers).reshape(_REQUESTS, -1)


def _one_thread(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def _side_by_side(what: str, here: Callable[[int], np.ndarray], in_onnx: Callable[[int], np.ndarray]) -> str:
    (own_time, own), (onnx_time, onnx) = _timed(here), _timed(in_onnx)
    apart = np.abs(own - onnx).max()
    return f"{what}: Fix.transform {own_time:.3f} ms, onnxruntime {onnx_time:.3f} ms, at most {apart:.1e} apart"


def one_request(bench: Bench) -> Iterator[str]:
    vectors, labels, items = population(6000, 64)
    best = np.argsort(-vectors @ items.T, axis=1)[:, : _SEEN + _CANDIDATES]
    shuffled = np.random.default_rng(0).permuted(best, axis=1)
    seen, candidates = shuffled[:, :_SEEN].copy(), shuffled[:, _SEEN:].copy()
    history = sparse.csr_matrix((np.ones(seen.size), seen.ravel(), np.arange(0, seen.size + 1, _SEEN)), (6000, 3000))
    folder = bench.new_folder()
    for debias in ("blind", "tower,blind", "blind_lists"):
        fix = Fix(debias).fit(vectors, labels, item_vectors=items, seen=history, audit=False)
        fix.save(folder / debias)
        fix.export_onnx(folder / f"{debias}.onnx")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)

    fix, session = Fix.load(folder / "blind"), _one_thread(folder / "blind.onnx")
    yield _side_by_side(
        "a vector of 64",
        lambda user: fix.transform(vectors[user]),
        lambda user: session.run(None, {"vectors": vectors[user : user + 1]})[0],
    )

    plain, fix = fix, Fix.load(folder / "tower,blind")
    rounds = [
        (_timed(lambda user: plain.transform(vectors[user])), _timed(lambda user: fix.transform(seen=seen[user])))
        for _ in range(3)
    ]
    without, with_tower = (min(milliseconds for milliseconds, _ in own) for own in zip(*rounds, strict=True))
    yield f"a tower on {_SEEN} seen items: {with_tower:.3f} ms, {with_tower / without:.2f} times that of a vector"

    fix, session = Fix.load(folder / "blind_lists"), _one_thread(folder / "blind_lists.onnx")
    scores = np.take_along_axis(vectors @ items.T, candidates, axis=1)
    fitted_ids = json.loads(session.get_modelmeta().custom_metadata_map["item_ids"])
    numbers = pd.Index(fitted_ids).get_indexer(np.arange(len(items)).astype(str))
    inputs = {"items": numbers[candidates], "scores": scores, "seen": numbers[seen]}
    yield _side_by_side(
        f"{_CANDIDATES} candidates and {_SEEN} seen items",
        lambda user: fix.transform(scores[user], items=candidates[user], seen=seen[user]),
        lambda user: session.run(None, {name: own[user : user + 1] for name, own in inputs.items()})[0],
    )
    torch.set_num_threads(threads)


def recommend(bench: Bench) -> Iterator[str]:
    """Each release serves a run of its own making."""
    if bench.other_release is None:
        yield "give --other_release"
        return
    settings = "--debias=blind,blind_lists", "--attackers=lda", "--probe_epochs=0", f"--base={bench.base}"
    runs = {checkout: bench.new_folder() for checkout in (bench.other_release, COMMAND.parent)}
    for checkout, run in runs.items():
        bench.command(*settings, f"--output_dir={run}", program=checkout / COMMAND.name)
    for k in (10, 20):
        before, now = (
            float(subprocess.check_output([sys.executable, "-Wignore", "-c", _RECOMMEND, run, str(k)], cwd=checkout))
            for checkout, run in runs.items()
        )
        yield f"k={k}: {before:.2f} ms before, {now:.2f} ms now: {now / before:.3f} of the time"


def _read_together(model: AlsModel, releases: Sequence[pd.DataFrame]) -> str:
    def leak(vectors: pd.DataFrame) -> float:
        return audit_arrays(model.gender[vectors.index], vectors=vectors.to_numpy())["vector_leakage"]["bacc"]

    with warnings.catch_warnings(action="ignore"):
        alone = [leak(release) for release in releases]
        together = leak(pd.concat(releases, axis=1, join="inner", ignore_index=True))
    return f"each {', '.join(f'{own:.3f}' for own in alone)}; together {together:.3f} ({together - max(alone):+.3f})"


def _four_nights(bench: Bench, models: Sequence[AlsModel]) -> Iterator[str]:
    """Each way starts from the same first fix."""
    first, ways = bench.new_folder(), {"carried over": [], "without noise": ["--carry_noise=0"], "fitted afresh": None}
    brief = "--attackers=lda", "--in_use=false"
    bench.command("fit", *models[0].fit_flags, *brief, "--debias=blind", f"--output={first}")
    for way, flags in ways.items():
        folders = [first]
        for night, model in enumerate(models[1:]):
            how = ["--debias=blind", f"--seed={night}"] if flags is None else [f"--previous={folders[-1]}", *flags]
            folders.append(bench.new_folder())
            bench.command("fit", *model.fit_flags, *brief, *how, f"--output={folders[-1]}", "--no-strict")
        fixes = [Fix.load(folder, strict=False) for folder in folders]
        releases = [fix.transform(model.vectors()) for fix, model in zip(fixes, models, strict=True)]
        costs = [(fix.results_ or {})["variants"]["gender"]["cost"]["relative"] for fix in fixes[1:]]
        yield f"  {way}: {_read_together(models[0], releases)}; the later three lose {np.mean(costs):.1%} of NDCG"


def retraining(bench: Bench) -> Iterator[str]:
    yield "four models from other seeds"
    yield from _four_nights(bench, [AlsModel.train(bench, seed) for seed in range(1, 5)])
    yield "four models from other seeds, each with 2% more of every history"
    yield from _four_nights(bench, [AlsModel.train(bench, night + 1, 0.94 + 0.02 * night) for night in range(4)])


def drift(bench: Bench) -> Iterator[str]:
    first, retrained = (AlsModel.train(bench, seed) for seed in (1, 2))
    users = first.vectors()
    is_late = users.index.astype(int) > 4000
    fix = Fix("blind", strict=False).fit(users[~is_late], first.gender[users.index[~is_late]], audit=False)
    inputs = {
        "later users of the same model": users[is_late],
        "the least active of them": users[is_late].iloc[np.linalg.norm(users[is_late], axis=1).argsort()[:500]],
        "a retrained model": retrained.vectors(),
        "a rotated model": users @ ortho_group.rvs(users.shape[1], random_state=0),
    }
    for name, vectors in inputs.items():
        with warnings.catch_warnings(record=True, action="always") as caught:
            fix.transform(vectors)
        yield f"{name}: {'refused' if any('resembles' in str(own.message) for own in caught) else 'served'}"


BENCHMARKS = {
    "request": one_request,
    "recommend": recommend,
    "retraining": retraining,
    "drift": drift,
}
