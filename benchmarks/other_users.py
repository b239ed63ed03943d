"""`blind` on ALS models: whether the audit's figure for other users holds for users who were truly left out."""

import warnings
from collections.abc import Iterator

import numpy as np
from als_model import AlsModel
from harness import Bench
from outside_attack import attack, whitened

from recbole_fairness import Fix

_LEFT_OUT = 3000


def _model(bench: Bench, name: str, seed: int) -> AlsModel:
    return AlsModel.train(bench, seed) if name == "ml-1m" else AlsModel.train_on_music(bench, name, seed)


def _figures(fix: Fix) -> str:
    figures = fix.results_["variants"]["gender"]
    leak, decision = figures["attributes"]["gender"]["vector_leakage"], figures["decision"]["vectors"]
    outcome = "may leave" if decision["may_leave"] else f"refused ({', '.join(decision['reasons'])})"
    return f"{outcome}; base {leak['base_bacc']:.3f}, own {leak['bacc']:.3f}, others {leak['new_users']['bacc']:.3f}"


def other_users(bench: Bench) -> Iterator[str]:
    for name in ("ml-1m", "deezer-europe"):
        model = _model(bench, name, bench.seed)
        vectors, gender = model.vectors(), model.gender
        users = np.random.default_rng(bench.seed).permutation(vectors.index)
        left_out = users[-_LEFT_OUT:]
        for count in (1000, 3000, len(users) - _LEFT_OUT):
            fix = Fix("blind", "gender", seed=bench.seed, strict=False, in_use=False)
            with warnings.catch_warnings(action="ignore"):
                fix.fit(vectors.loc[users[:count]], gender[users[:count]], item_vectors=model.vectors("item"))
                served = whitened(fix.transform(vectors.loc[left_out]).to_numpy())
            outside = attack(served, gender[left_out].factorize()[0], ["svm"])["svm"]
            yield f"{name}, {count:,} users: {_figures(fix)}; the SVC on those left out {outside:.3f}"


def honest_use(bench: Bench) -> Iterator[str]:
    """How often the defaults are refused."""
    for seed in range(bench.seed, bench.seed + 5):
        for name in ("ml-1m", "lfm2b-sample", "deezer-europe"):
            model = _model(bench, name, seed)
            with warnings.catch_warnings(action="ignore"):
                fix = Fix("blind", "gender", seed=seed).fit(model.vectors(), model.gender, **model.fit_inputs)
            loss = fix.results_["variants"]["gender"]["cost"]["relative"]
            yield f"{name}, seed {seed}: {_figures(fix)}, loses {loss:.1%}"


BENCHMARKS = {"other_users": other_users, "honest_use": honest_use}
