"""Ten nights of a service that retrains ALS: its files, as `recbole-fair release` takes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

NIGHTS = 10
_DAY = 86_400


@dataclass(frozen=True, kw_only=True)
class Service:
    rows: pd.DataFrame
    """Of `user_id`, `item_id` and the `night` on which the row is first known. Later rows are the test."""
    labels: pd.Series
    alpha: float
    seed: int

    @property
    def first_users(self) -> pd.Index:
        return pd.Index(self.rows["user_id"][self.rows["night"] == 0].unique())

    def write(self, night: int, folder: Path, labelled: pd.Index) -> list[str]:
        """Each night has its own seed, and the model widens half way. Returns the flags that name the files."""
        seen, test = self.rows[self.rows["night"] <= night], self.rows[self.rows["night"] == NIGHTS]
        (users, user_ids), (items, item_ids) = (pd.factorize(seen[name], sort=True) for name in ("user_id", "item_id"))
        matrix = sparse.csr_matrix((np.ones(len(seen), np.float32), (users, items)))
        options = {"regularization": 30, "alpha": self.alpha, "random_state": NIGHTS * self.seed + night}
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(32 if 2 * night < NIGHTS else 40, use_gpu=False, **options)
            model.fit(matrix, show_progress=False)
        folder.mkdir(parents=True)
        np.savez(folder / "vectors.npz", user_id=user_ids.to_numpy(str), vectors=model.user_factors)
        np.savez(folder / "item_vectors.npz", item_id=item_ids.to_numpy(str), vectors=model.item_factors)
        tables = {"seen": seen, "test": test[test["user_id"].isin(user_ids) & test["item_id"].isin(item_ids)]}
        for name, table in tables.items():
            table[["user_id", "item_id"]].to_parquet(folder / f"{name}.parquet", index=False)
        labels = self.labels[self.labels.index.isin(labelled)]
        labels.reindex(user_ids).rename_axis("user_id").reset_index().to_parquet(folder / "users.parquet")
        return [f"--attribute={self.labels.name}", *(f"--{path.stem}={path}" for path in folder.iterdir())]


def _tables(folder: Path) -> Iterator[pd.DataFrame]:
    for suffix in ("inter", "user"):
        table = pd.read_csv(folder / f"{folder.name}.{suffix}", sep="\t", dtype=str)
        yield table.rename(columns=lambda name: name.partition(":")[0])


def movielens(data_path: str, seed: int) -> Service:
    """Histories grow by a third. A tenth of the items arrive on the later nights, and so does a third of the users.

    The test is the last tenth of each history.
    """
    rows, users = _tables(Path(data_path, "ml-1m"))
    rows, rng = rows[rows["rating"].astype(float) > 3.5], np.random.default_rng(seed)
    place = rows["timestamp"].astype(float).groupby(rows["user_id"]).rank(method="first", pct=True)
    night = pd.Series(np.searchsorted(0.9 * np.linspace(0.75, 1, NIGHTS), place), rows.index)
    for name, share in (("user_id", 1 / 3), ("item_id", 0.1)):
        ids = rows[name].unique()
        arrivals = np.where(rng.random(len(ids)) < share, rng.integers(1, NIGHTS, len(ids)), 0)
        night = np.maximum(night, rows[name].map(dict(zip(ids, arrivals, strict=True))))
    return Service(rows=rows.assign(night=night), labels=users.set_index("user_id")["gender"], alpha=2, seed=seed)


def ta_feng(data_path: str, seed: int) -> Service:
    """By the real dates: a night every third day, and the last two weeks as the test. The label is an age under 40."""
    rows, users = _tables(Path(data_path, "ta-feng"))
    times = rows["timestamp"].astype(float)
    ends = times.max() - 14 * _DAY - 3 * _DAY * np.arange(NIGHTS)[::-1]
    ages = users.set_index("user_id")["age_group"]
    is_young = ages.isin(["<25", "25-29", "30-34", "35-39"])
    labels = is_young.map({True: "under 40", False: "40 or more"}).where(ages.notna()).rename("age_band")
    return Service(rows=rows.assign(night=np.searchsorted(ends, times)), labels=labels, alpha=10, seed=seed)
