"""Long-tailed listening data with a planted group signal."""

from pathlib import Path

import numpy as np
import pandas as pd

_GENRES = 50
_LEAST_LISTENS = 6


def generate(n_users: int, n_items: int, n_interactions: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Exactly `n_interactions` distinct pairs that pass a 5-core filter, and the users' gender and age."""
    rng = np.random.default_rng(seed)
    female, age = rng.random(n_users) < 0.22, rng.normal(25, 7, n_users).clip(12, 70).round().astype(int)
    signal = np.outer(female, rng.normal(size=_GENRES)) + np.outer((age - 25) / 10, rng.normal(size=_GENRES))
    taste = np.exp(1.5 * rng.normal(size=(n_users, _GENRES)) + 0.5 * signal)
    taste *= (rng.lognormal(0, 0.8, n_users) / taste.sum(axis=1))[:, None]
    taste /= taste.sum()

    # Item i is of genre i % _GENRES. Every item and user first gets the few listens that keep it in the core.
    items = np.repeat(np.arange(n_items), _LEAST_LISTENS + 1)
    users = np.empty_like(items)
    for genre in range(_GENRES):
        own = items % _GENRES == genre
        users[own] = rng.choice(n_users, own.sum(), p=taste[:, genre] / taste[:, genre].sum())
    fillers = np.repeat(np.arange(n_users), _LEAST_LISTENS + 1)
    keys = pd.unique(
        np.concatenate([users * n_items + items, fillers * n_items + rng.integers(n_items, size=len(fillers))])
    )
    popularity = 1 / np.arange(2, n_items // _GENRES + 2)
    while len(keys) < n_interactions:
        users, genres = np.divmod(rng.choice(taste.size, n_interactions, p=taste.ravel()), _GENRES)
        items = rng.choice(len(popularity), n_interactions, p=popularity / popularity.sum()) * _GENRES + genres
        keys = pd.unique(np.concatenate([keys, users * n_items + items]))
    users, items = np.divmod(rng.permutation(keys[:n_interactions]), n_items)
    listens = pd.DataFrame({"user_id": users, "item_id": items, "timestamp": 1_600_000_000 + np.arange(len(users))})
    return listens, pd.DataFrame({"user_id": range(n_users), "gender": np.where(female, "f", "m"), "age": age})


def write_tables(folder: Path, n_users: int, n_items: int, n_interactions: int) -> list[str]:
    """Write two CSV files, and return the arguments that import them as `generated` into `folder`."""
    folder.mkdir()
    listens, users = generate(n_users, n_items, n_interactions)
    listens.to_csv(folder / "listens.csv", index=False)
    users.to_csv(folder / "users.csv", index=False)
    files = [f"--interactions={folder / 'listens.csv'}", f"--users={folder / 'users.csv'}"]
    return ["import", "table", "--name=generated", *files, f"--data_path={folder}"]


def population(users: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """User vectors that lean by a label, the labels, and item vectors."""
    rng = np.random.default_rng(0)
    labels, scale = rng.random(users) < 0.28, np.arange(1, width + 1, dtype="f4") ** -0.5
    vectors = (
        rng.standard_normal((users, width), "f4") + np.outer(labels, rng.normal(size=width) / 4).astype("f4")
    ) * scale
    return vectors, labels, rng.standard_normal((3000, width), "f4") * scale
