"""The ALS example's model, for benchmarks on files."""

import contextlib
import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from harness import COMMAND, Bench


@dataclass(frozen=True, kw_only=True)
class AlsModel:
    folder: Path

    @classmethod
    def train(cls, bench: Bench, seed: int, share: float = 1) -> Self:
        """With a `share` below 1, on that part of the interactions, as on an earlier night."""
        source, folder = Path(bench.data_path, "ml-1m"), bench.new_folder()
        (dataset := folder / "ml-1m").mkdir(parents=True)
        (dataset / "ml-1m.user").symlink_to(source / "ml-1m.user")
        rows = pd.read_csv(source / "ml-1m.inter", sep="\t")
        place = rows.groupby("user_id:token")["timestamp:float"].rank(method="first", pct=True)
        rows[place <= share].to_csv(dataset / "ml-1m.inter", sep="\t", index=False)
        with contextlib.chdir(folder):
            runpy.run_path(str(COMMAND.parent / "examples/implicit_als.py"))["write_files"](dataset, seed)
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
