"""The noise floor's error, and a fix for a million users."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from harness import Bench
from scipy import stats
from synthetic import population

from recbole_fairness import Fix, audit_arrays, load_run

_SHUFFLES = 20


def floor(bench: Bench) -> Iterator[str]:
    """Each shuffle is a whole refit of every attacker, so the readings show what the floor should be."""
    run, rng = load_run(bench.base), np.random.default_rng(0)
    run.export(folder := bench.new_folder())
    vectors = np.load(folder / "user_vectors.npz")["vectors"]
    labels = pd.read_csv(run.path / "per_user.csv")["group_gender"].to_numpy()[: len(vectors)]
    found = [audit_arrays(rng.permutation(labels), vectors=vectors, seed=n)["vector_leakage"] for n in range(_SHUFFLES)]
    readings = np.array([own["bacc"] for own in found])
    yield f"shuffled labels: at chance in {sum(own['at_chance'] for own in found)} of {_SHUFFLES}"
    yield f"  readings {readings.mean():.4f} ± {readings.std(ddof=1):.4f}, at most {readings.max():.4f}"
    yield f"  floor {np.mean([own['floor'] for own in found]):.4f}"
    for seed in range(3):
        # One direction is moved so that the best possible attacker reads .55.
        planted, own = vectors.copy(), rng.permutation(labels)
        planted[:, 0] = rng.normal(size=len(own)) + 2 * stats.norm.ppf(0.55) * (own == own[0])
        leak = audit_arrays(own, vectors=planted, seed=seed)["vector_leakage"]
        yield f"a planted leak of .55 reads {leak['bacc']:.3f}, against a floor of {leak['floor']:.3f}"


def million(bench: Bench) -> Iterator[str]:
    (folder := bench.new_folder()).mkdir()
    (vectors, labels, items), ids = population(1_000_000, 64), np.arange(1_000_000).astype(str)
    np.savez(folder / "users.npz", user_id=ids, vectors=vectors)
    np.savez(folder / "items.npz", item_id=ids[: len(items)], vectors=items)
    pd.DataFrame({"user_id": ids, "gender": np.where(labels, "F", "M")}).to_csv(folder / "users.csv", index=False)
    given = f"--users={folder}/users.csv", f"--vectors={folder}/users.npz"
    more = "--attribute=gender", "--debias=blind", f"--item_vectors={folder}/items.npz"
    yield f"fit, with its audit: {bench.command('fit', *given, *more, f'--output={folder}/fix')}"
    yield f"apply: {bench.command('apply', folder / 'fix', *given, f'--output={folder}/safe.npz')}"
    leak = Fix.load(folder / "fix").results_["variants"]["gender"]["attributes"]["gender"]["vector_leakage"]
    yield f"  the vectors' leak goes from {leak['base_bacc']:.3f} to {leak['bacc']:.3f} (floor {leak['floor']:.3f})"


BENCHMARKS = {"floor": floor, "million": million}
