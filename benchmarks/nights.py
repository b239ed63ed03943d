"""Nightly releases with the default settings. scikit-learn attacks the users whose labels the series never had."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Bench
from nightly_models import NIGHTS, Service, movielens, ta_feng
from outside_attack import attack, by_item, whitened

_MOST_USERS_ATTACKED = 6000


def _last_record(series: Path) -> str:
    record = json.loads((series / "nights.jsonl").read_text().splitlines()[-1])
    leaks = ", ".join(f"{own['output']} {own['users']} {own['leak']:.3f}" for own in record["leaks"])
    outcome = "passes" if record["passed"] else f"refused by default ({', '.join(record['reasons'])})"
    loss = 1 - record["ndcg_after"] / record["ndcg_before"]
    return f"{outcome}{', tightened' * record['tightened']}, loses {loss:.1%}; {leaks}"


def _vectors(path: Path) -> pd.DataFrame:
    with np.load(path) as stored:
        return pd.DataFrame(stored["vectors"], stored["user_id"])


def _by_svc(tables: Sequence[pd.DataFrame], labels: pd.Series, are_vectors: bool = True) -> str:
    """Whitening brings out what one release adds to another."""
    rows = pd.concat([*tables, labels.dropna()], axis=1, join="inner")
    rows = rows.sample(min(len(rows), _MOST_USERS_ATTACKED), random_state=0)
    features, groups = rows.iloc[:, :-1].to_numpy(), rows.iloc[:, -1].factorize()[0]
    with warnings.catch_warnings(action="ignore"):
        found = attack(whitened(features) if are_vectors else features, groups, ["svm"])
    return f"{found['svm']:.3f} ({len(rows):,} users)"


def nights(make: Callable[[str, int], Service], bench: Bench) -> Iterator[str]:
    """A night that fails is let through, so that the later ones can be measured too."""
    service, folder = make(bench.data_path, bench.seed), bench.new_folder()
    for night in range(NIGHTS):
        flags = service.write(night, folder / str(night), service.first_users)
        outputs = f"--output={folder}/{night}.npz", f"--lists_output={folder}/{night}.parquet"
        cost = bench.command("release", folder / "series", f"--new={night == 0}", *flags, *outputs, "--no-strict")
        yield f"night {night + 1}, {cost.seconds:.0f} s: {_last_record(folder / 'series')}"
    late = service.labels.drop(service.first_users, errors="ignore")
    releases = [_vectors(folder / f"{night}.npz") for night in range(NIGHTS)]
    yield f"late users, the last model's own vectors: {_by_svc([_vectors(folder / f'{night}/vectors.npz')], late)}"
    yield f"their last vectors: {_by_svc(releases[-1:], late)}"
    yield f"their last top ten: {_by_svc([by_item(pd.read_parquet(folder / f'{night}.parquet'))], late, False)}"
    yield f"the first night's users, all ten nights: {_by_svc(releases, service.labels)}"


def tightening(bench: Bench) -> Iterator[str]:
    """A series starts on 1,000 labels and gets 4,000. The other users never have one."""
    service, folder = movielens(bench.data_path, bench.seed), bench.new_folder()
    users = pd.Index(np.random.default_rng(bench.seed).permutation(service.rows["user_id"].unique()))
    releases, unlabelled = [], service.labels[users[4000:]]
    for night, labels in ((NIGHTS - 2, 1000), (NIGHTS - 1, 4000)):
        flags, output = service.write(night, folder / str(night), users[:labels]), folder / f"{night}.npz"
        bench.command("release", folder / "series", f"--new={not releases}", *flags, f"--output={output}")
        releases.append(_vectors(output))
        yield f"{labels:,} labels: {_last_record(folder / 'series')}"
        yield f"  users without a label: {_by_svc(releases[-1:], unlabelled)}"
    yield f"both nights together: {_by_svc(releases, unlabelled)}"


BENCHMARKS = {
    "nights": partial(nights, movielens),
    "nights_ta_feng": partial(nights, ta_feng),
    "tightening": tightening,
}
