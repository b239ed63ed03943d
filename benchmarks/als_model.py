"""The ALS example's model, for benchmarks on files."""

import contextlib
import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from harness import COMMAND, Bench

_USER, _ITEM = "user_id:token", "item_id:token"


def _five_core(rows: pd.DataFrame) -> pd.DataFrame:
    fewest = np.minimum(*(rows.groupby(column)[column].transform("size") for column in (_USER, _ITEM)))
    return rows.copy() if fewest.min() >= 5 else _five_core(rows[fewest >= 5])


@dataclass(frozen=True, kw_only=True)
class AlsModel:
    folder: Path

    @classmethod
    def train(cls, bench: Bench, seed: int, share: float = 1) -> Self:
        """With a `share` below 1, on that part of the interactions, as on an earlier night."""
        source = Path(bench.data_path, "ml-1m")
        rows = pd.read_csv(source / "ml-1m.inter", sep="\t")
        place = rows.groupby(_USER)["timestamp:float"].rank(method="first", pct=True)
        return cls._train_on(rows[place <= share], source, bench.new_folder(), seed=seed)

    @classmethod
    def train_on_music(cls, bench: Bench, name: str, seed: int) -> Self:
        """These data have no times, so a random fifth of each user's items is held out."""
        source = Path(bench.data_path, name)
        rows = _five_core(pd.read_csv(source / f"{name}.inter", sep="\t", usecols=[_USER, _ITEM]).drop_duplicates())
        rows["timestamp:float"] = np.random.default_rng(seed).permutation(len(rows))
        return cls._train_on(rows, source, bench.new_folder(), seed=seed, alpha=10, test_share=0.2)

    @classmethod
    def _train_on(cls, rows: pd.DataFrame, source: Path, folder: Path, **options: float) -> Self:
        name = source.name
        (dataset := folder / name).mkdir(parents=True)
        (dataset / f"{name}.user").symlink_to(source / f"{name}.user")
        rows.to_csv(dataset / f"{name}.inter", sep="\t", index=False)
        with contextlib.chdir(folder):
            runpy.run_path(str(COMMAND.parent / "examples/implicit_als.py"))["write_files"](dataset, **options)
        return cls(folder=folder)

    def vectors(self, role: str = "user") -> pd.DataFrame:
        with np.load(self.folder / f"{role}_vectors.npz") as stored:
            return pd.DataFrame(stored["vectors"], index=pd.Index(stored[f"{role}_id"], name=f"{role}_id"))

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_csv(self.folder / f"{name}.csv", dtype=str)

    @property
    def gender(self) -> pd.Series:
        return self.table("users").set_index("user_id")["gender"]

    @property
    def fit_inputs(self) -> dict[str, Any]:
        return {"item_vectors": self.vectors("item"), "seen": self.table("seen"), "test": self.table("test")}

    @property
    def fit_flags(self) -> list[str]:
        files = {"users": "users.csv", "vectors": "user_vectors.npz", "item_vectors": "item_vectors.npz"}
        files |= {"seen": "seen.csv", "test": "test.csv"}
        return ["--attribute=gender", *(f"--{flag}={self.folder / name}" for flag, name in files.items())]
