"""The blind methods: the time of a fit, and the cases that a run does not measure."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from als_model import AlsModel
from harness import Bench
from outside_attack import attack, whitened
from synthetic import population

from recbole_fairness import Fix, audit_arrays, load_run
from recbole_fairness.run.folder import RunFolder

_SEEDS = (1, 2, 3)
_MUSIC, _MUSIC_SEED = ("lfm2b-sample", "deezer-europe"), 21
_FIT = """
import sys, numpy, torch
from recbole_fairness import Fix
torch.set_num_threads(1)
vectors, labels, items = numpy.load(sys.argv[1]).values()
Fix("blind,blind_lists").fit(vectors, labels, item_vectors=items, audit=False)
"""


def fit_time(bench: Bench) -> Iterator[str]:
    run = bench.run(base=bench.base, debias="blind,blind_lists", probe_epochs=0, in_use=False, threads=1)
    yield f"ML-1M: {run.results['processor_seconds']['gender']:.1f} s of one core"
    (folder := bench.new_folder()).mkdir()
    np.savez(folder / "users.npz", *population(1_000_000, 64))
    (folder / "fit.py").write_text(_FIT)
    yield f"a million users x 64, on one core: {bench.command(folder / 'users.npz', program=folder / 'fit.py')}"


def _spread(values: list[float]) -> str:
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}"


def on_files(bench: Bench) -> Iterator[str]:
    """The audit of a fix attacks each half of the users as served by a fit on the other half."""
    models = [AlsModel.train(bench, seed) for seed in _SEEDS]
    for debias in ("blind", "leace"):
        rows = []
        for seed, model in zip(_SEEDS, models, strict=True):
            with warnings.catch_warnings(action="ignore"):
                fix = Fix(debias, "gender", seed=seed).fit(model.vectors(), model.gender, **model.fit_inputs)
            variant = (fix.results_ or {})["variants"]["gender"]
            leak = variant["attributes"]["gender"]["vector_leakage"]
            known = leak["in_use"]["known_items"]["20"]
            rows.append(
                {
                    "base": leak["base_bacc"],
                    "vectors": leak["bacc"],
                    "new users": leak["new_users"]["bacc"],
                    "20 known items": known["bacc"],
                    "those alone": known["alone_bacc"],
                    "NDCG lost": variant["cost"]["relative"],
                    "worse": leak["verdict"] == "worse",
                }
            )
        yield f"{debias}: " + ", ".join(f"{name} {_spread(list(own))}" for name, own in pd.DataFrame(rows).items())


def on_music(bench: Bench) -> Iterator[str]:
    """The defaults of `blind` on ALS models of two data sets, which must have been imported under these names."""
    for name in _MUSIC:
        if not Path(bench.data_path, name).is_dir():
            yield f"{name}: not in {bench.data_path}"
            continue
        model = AlsModel.train_on_music(bench, name, _MUSIC_SEED)
        vectors = model.vectors()
        fix = Fix("blind", "gender", seed=_MUSIC_SEED).fit(vectors, model.gender, **model.fit_inputs)
        variant = (fix.results_ or {})["variants"]["gender"]
        leak = variant["attributes"]["gender"]["vector_leakage"]
        groups = model.gender.reindex(vectors.index).dropna()
        served = whitened(fix.transform(vectors).loc[groups.index].to_numpy())
        figures = {"base": leak["base_bacc"], "audit": leak["bacc"], "new users": leak["new_users"]["bacc"]}
        figures |= attack(served, groups.factorize()[0], ["svm", "network"])
        figures["NDCG lost"] = variant["cost"]["relative"]
        yield f"{name}: " + ", ".join(f"{key} {value:.3f}" for key, value in figures.items())


def half_in_stock(run_folder: Path, scratch: Path, seed: int) -> dict[str, float]:
    """For a run of blind_lists: the leak of its top ten, once the caller has taken half of the items out."""
    run = load_run(run_folder)
    run.export_fix(scratch)
    candidates = run.recommend(k=200, hide="none")[["user_id", "item_id", "score"]]
    items = pd.Series(candidates["item_id"].unique())
    in_stock = candidates[candidates["item_id"].isin(items.sample(frac=0.5, random_state=seed))]
    users = pd.read_csv(run_folder / "per_user.csv", dtype=str).drop_duplicates("user_id").set_index("user_id")
    with warnings.catch_warnings(action="ignore"):
        without_histories = Fix("blind_lists", seed=seed).fit(candidates, users["group_gender"], audit=False)
        lists = {
            "base": in_stock.groupby("user_id").head(10).assign(rank=lambda own: own.groupby("user_id").cumcount() + 1),
            "served": Fix.load(scratch).transform(in_stock, seen=_seen_in(run_folder)),
            "fitted and served without histories": without_histories.transform(in_stock),
        }
        by_user = [own.pivot(index="user_id", columns="rank", values="item_id") for own in lists.values()]
        leaks = [audit_arrays(users["group_gender"][own.index], lists=own.to_numpy()) for own in by_user]
    return {name: own["list_leakage"]["bacc"] for name, own in zip(lists, leaks, strict=True)}


def _seen_in(run_folder: Path) -> pd.DataFrame:
    population = RunFolder(run_folder).population()
    parts = [population.rows[part] for part in ("train", "valid")]
    users, items = (np.concatenate([part[column] for part in parts]) for column in ("user", "item"))
    return pd.DataFrame(
        {"user_id": np.array(population.user_ids)[users], "item_id": np.array(population.item_ids)[items]}
    )


def out_of_stock(bench: Bench) -> Iterator[str]:
    settings = {"model": "EASE", "dataset": "ml-1m", "data_path": bench.data_path, "debias": "blind_lists"}
    runs = [bench.run(**settings, seed=seed, probe_epochs=0, in_use=False) for seed in _SEEDS]
    leaks = pd.DataFrame(half_in_stock(run.path, bench.new_folder(), seed) for seed, run in enumerate(runs))
    yield "EASE, top ten of half of the items: " + ", ".join(f"{name} {_spread(list(leaks[name]))}" for name in leaks)


BENCHMARKS = {"blind": fit_time, "blind_files": on_files, "music": on_music, "stock": out_of_stock}
