"""A fix in a service: the time of one user's request."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import torch
from harness import Bench
from scipy import sparse
from synthetic import population

from recbole_fairness import Fix

_REQUESTS, _CANDIDATES, _SEEN = 500, 200, 100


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


BENCHMARKS = {"request": one_request}
