"""Ten nightly releases with the default settings, attacked by the audit and by scikit-learn."""

import itertools
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Bench
from nightly_models import NIGHTS, Service, movielens, ta_feng
from outside_attack import attack, whitened

from recbole_fairness import audit_arrays

_SEED = 21  # the defaults were chosen on 11 and 12
_MOST_USERS_OUTSIDE, _WORST_PAIRS = 6000, 3


def _figures(folder: Path) -> dict:
    *_, served = json.loads((folder / "results.json").read_text())["variants"].values()
    return served


def _night(figures: dict) -> str:
    (leak,) = (own["vector_leakage"] for own in figures["attributes"].values())
    together = leak["in_use"]["two_releases"]
    is_refused = any(own["cause"] in ("above_limit", "worse") for own in figures["concerns"])
    parts = [f"{leak['bacc']:.3f} (base {leak['base_bacc']:.3f})"]
    parts += [
        f"with earlier nights {together['bacc']:.3f}" if together else f"new users {leak['new_users']['bacc']:.3f}"
    ]
    parts += [f"loses {figures['cost']['relative']:.1%} (the tower alone {figures['tower_cost']['relative']:.1%})"]
    return ", ".join([*parts, "refused by default" if is_refused else "passes"])


def _joined(releases: Sequence[pd.DataFrame], labels: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Whitening brings out what one release adds to another."""
    rows = pd.concat([*releases, labels.dropna()], axis=1, join="inner")
    rows = rows.sample(min(len(rows), _MOST_USERS_OUTSIDE), random_state=0)
    return whitened(rows.iloc[:, :-1].to_numpy()), rows.iloc[:, -1].factorize()[0]


def _outside(releases: Sequence[pd.DataFrame], labels: pd.Series) -> str:
    found = attack(*_joined(releases, labels), ["svm", "network"])
    return f"SVC {found['svm']:.3f}, MLP {found['network']:.3f}"


def _quick_leak(releases: Sequence[pd.DataFrame], labels: pd.Series) -> float:
    rows, groups = _joined(releases, labels)
    return audit_arrays(groups, vectors=rows, attackers=["lda", "qda"])["vector_leakage"]["bacc"]


def nights(make: Callable[[str, int], Service], bench: Bench) -> Iterator[str]:
    """A night that fails is let through, so that the later ones can be measured too."""
    service, folder, releases = make(bench.data_path, _SEED), bench.new_folder(), []
    for night in range(NIGHTS):
        flags, output = service.write(night, folder / str(night)), folder / f"{night}.npz"
        cost = bench.command("release", folder / "series", *flags, f"--output={output}", "--no-strict")
        with np.load(output) as stored:
            releases.append(pd.DataFrame(stored["vectors"], stored["user_id"]))
        found = _night(_figures(folder / "series"))
        yield f"night {night + 1}, {len(releases[-1]):,} users, {cost.seconds:.0f} s: {found}"
    brief = "--attackers=lda", "--in_use=false"
    bench.command("fit", *flags, *brief, "--debias=blind", f"--output={folder}/alone")
    yield f"blind, fitted on the last model alone, loses {_figures(folder / 'alone')['cost']['relative']:.1%}"
    with warnings.catch_warnings(action="ignore"):
        yield f"the last night: {_outside(releases[-1:], service.labels)}"
        pairs = itertools.combinations(range(NIGHTS), 2)
        leaks = {pair: _quick_leak([releases[night] for night in pair], service.labels) for pair in pairs}
        for first, second in sorted(leaks, key=leaks.__getitem__)[-_WORST_PAIRS:]:
            outside = _outside([releases[first], releases[second]], service.labels)
            yield f"of the worst pairs, {first + 1} and {second + 1}: LDA or QDA {leaks[first, second]:.3f}, {outside}"
        yield f"all ten: {_outside(releases, service.labels)}"


BENCHMARKS = {"nights": partial(nights, movielens), "nights_ta_feng": partial(nights, ta_feng)}
