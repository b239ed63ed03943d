"""Train an ALS model of the implicit library, and write the files that docs/production.md starts from.

python examples/implicit_als.py dataset/ml-1m
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits


def atomic_file(folder: Path, suffix: str) -> pd.DataFrame:
    table = pd.read_csv(folder / f"{folder.name}.{suffix}", sep="\t", dtype=str)
    return table.rename(columns=lambda name: name.partition(":")[0])


def write_files(folder: Path, seed: int = 1, alpha: float = 2, test_share: float = 0.1) -> None:
    rows = atomic_file(folder, "inter")
    rows = rows[rows["rating"].astype(float) > 3.5] if "rating" in rows else rows
    # Each user's last items are held out.
    late = rows["timestamp"].astype(float).groupby(rows["user_id"]).rank(method="first", pct=True) > 1 - test_share
    seen = rows[~late]
    (users, user_ids), (items, item_ids) = (pd.factorize(seen[name], sort=True) for name in ("user_id", "item_id"))
    matrix = sparse.csr_matrix((np.ones(len(seen), np.float32), (users, items)))
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors=32, regularization=30, alpha=alpha, random_state=seed, use_gpu=False)
        model.fit(matrix, show_progress=False)
        best, scores = model.recommend(np.arange(len(user_ids)), matrix, N=min(200, len(item_ids) * 3 // 4))

    atomic_file(folder, "user").to_csv("users.csv", index=False)
    for name, part in (("seen.csv", seen), ("test.csv", rows[late])):
        part[["user_id", "item_id"]].to_csv(name, index=False)
    np.savez("user_vectors.npz", user_id=user_ids.to_numpy(str), vectors=model.user_factors)
    np.savez("item_vectors.npz", item_id=item_ids.to_numpy(str), vectors=model.item_factors)
    candidates = {"user_id": user_ids.repeat(best.shape[1]), "item_id": item_ids[best.ravel()], "score": scores.ravel()}
    pd.DataFrame(candidates).to_csv("candidates.csv", index=False)


if __name__ == "__main__":
    write_files(Path(sys.argv[1]), *map(int, sys.argv[2:]))
