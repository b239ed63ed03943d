"""Folders of Parquet parts: how time and memory grow with the users, and what a second worker gains."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from harness import Bench, Cost
from pyarrow import parquet
from synthetic import population

from recbole_fairness import Fix

_PARTS, _USERS_A_PART = 50, 100_000
_FEWER_USERS = 25_000  # more than the sample that a fit takes, so that both sizes fit on as many
_WIDTH, _SEEN, _CANDIDATES = 32, 20, 100
_SCORED_AT_ONCE = 5_000


def _write_part(folder: Path, number: int, table: pa.Table) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, folder / f"part-{number:05}.parquet", use_dictionary=False)


def _factors(ids: np.ndarray, vectors: np.ndarray) -> pa.Table:
    """As Spark's ALS writes them."""
    features = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.table({"id": ids, "features": features.cast(pa.list_(pa.float32()))})


def _pairs(users: np.ndarray, items: np.ndarray) -> pa.Table:
    return pa.table({"user_id": users.repeat(items.shape[1]), "item_id": items.ravel()})


def _write_system(folder: Path, n_users: int) -> None:
    """Each user has seen their best items, and the next ones are their candidates."""
    vectors, labels, items = population(10 * _FEWER_USERS, _WIDTH)  # one model for both sizes
    _write_part(folder / "item_vectors", 0, _factors(np.arange(len(items)), items))
    for number, users in enumerate(np.split(np.arange(n_users), n_users // _SCORED_AT_ONCE)):
        scores = vectors[users] @ items.T
        best = np.argpartition(-scores, (_SEEN, _SEEN + _CANDIDATES), axis=1)
        seen, candidates = best[:, :_SEEN], best[:, _SEEN : _SEEN + _CANDIDATES]
        their_scores = np.take_along_axis(scores, candidates, axis=1).ravel()
        _write_part(folder / "users", number, pa.table({"user_id": users, "gender": np.where(labels[users], "f", "m")}))
        _write_part(folder / "vectors", number, _factors(users, vectors[users]))
        _write_part(folder / "seen", number, _pairs(users, seen))
        _write_part(folder / "candidates", number, _pairs(users, candidates).append_column("score", [their_scores]))


def _flags(folder: Path, *names: str) -> list[str]:
    return [f"--{name}={folder / name}" for name in names]


def _grown(what: str, fewer: Cost, more: Cost) -> str:
    time_ratio, memory_ratio = more.seconds / fewer.seconds, more.peak_bytes / fewer.peak_bytes
    return f"{what}: {fewer}, and then {more}: {time_ratio:.1f} times the time, {memory_ratio:.2f} times the memory"


def scale(bench: Bench) -> Iterator[str]:
    sizes = {bench.new_folder(): users for users in (_FEWER_USERS, 10 * _FEWER_USERS)}
    for folder, users in sizes.items():
        _write_system(folder, users)
    yield f"{_FEWER_USERS:,} users, and then ten times as many"
    fix, first = bench.new_folder(), next(iter(sizes))
    brief = "--attribute=gender", "--debias=blind_lists", "--attackers=lda", "--in_use=false"
    bench.command("fit", *_flags(first, "users", "candidates", "seen"), *brief, f"--output={fix}")
    applied, released = [], []
    for folder in sizes:
        applied.append(bench.command("apply", fix, *_flags(folder, "candidates", "seen"), f"--output={folder}/lists"))
    yield _grown(f"apply on {_CANDIDATES} candidates for each user", *applied)
    for folder in sizes:
        given = _flags(folder, "users", "vectors", "item_vectors", "seen")
        released.append(
            bench.command(
                "release", folder / "series", "--new", *given, "--attribute=gender", f"--output={folder}/safe"
            )
        )
    yield _grown("the first release", *released)


def folder_of_parts(bench: Bench) -> Iterator[str]:
    vectors, labels, items = population(_USERS_A_PART, 64)
    folder, rng = bench.new_folder(), np.random.default_rng(0)
    Fix("blind").fit(vectors[:20_000], labels[:20_000], item_vectors=items, audit=False).save(folder / "fix")
    for part in range(_PARTS):
        own = vectors + rng.standard_normal(vectors.shape, "f4") / 1000
        _write_part(folder / "vectors", part, _factors(np.arange(len(own)) + part * len(own), own))
    given, seconds = ("apply", folder / "fix", f"--vectors={folder}/vectors"), []
    for workers in (1, 2):
        cost = bench.command(*given, f"--workers={workers}", f"--output={folder}/{workers}")
        seconds.append(cost.seconds)
        yield f"--workers={workers}: {cost}, of which one process at most {cost.largest_process_bytes / 1e9:.2f} GB"
    are_same = all(path.read_bytes() == (folder / "2" / path.name).read_bytes() for path in (folder / "1").iterdir())
    yield f"two workers are {seconds[0] / seconds[1]:.2f} times as fast; the same bytes: {are_same}"


BENCHMARKS = {"scale": scale, "parts": folder_of_parts}
