"""A generated service: its users' labels, and each night's model, histories and test items, as files."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ortho_group
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score

EVERYONE, FIRST_USERS, ITEMS, FIRST_ITEMS, WIDTH = 3600, 1200, 300, 270, 10
_rng = np.random.default_rng(3)
IS_WOMAN, IS_OLD = _rng.random(EVERYONE) < 0.4, _rng.random(EVERYONE) < 0.5
TASTES = _rng.normal(size=(EVERYONE, WIDTH))
TASTES[:, 0] += 1.6 * (IS_WOMAN - 0.5)
TASTES[:, 1] += 1.6 * (IS_OLD - 0.5)
TRAITS = _rng.normal(size=(ITEMS, WIDTH)) / 2
CHOSEN = np.argsort(-TASTES @ TRAITS.T - _rng.gumbel(size=(EVERYONE, ITEMS)), axis=1)[:, :24]

FEW_ATTACKS = "--attackers=lda", "--in_use_attackers=lda", "--attack_folds=3"
FIT = "fit", "--users=1/users.csv", "--attribute=gender", "--blind_steps=20", *FEW_ATTACKS
MODEL = "--vectors=1/vectors.csv", "--item_vectors=1/items.csv"
FIRST_FIT = "--blind_steps=20", "--blind_list_steps=5", "--tower_steps=30", "--blind_candidates=80"


def vector_table(role, rows, first_id=1):
    return pd.DataFrame(rows, pd.RangeIndex(first_id, first_id + len(rows), name=f"{role}_id")).add_prefix("f")


def write_files(number=1, *, users=FIRST_USERS, items=FIRST_ITEMS, labelled=EVERYONE):
    """Into the folder of that night. Every night after the first has a space of its own."""
    folder = Path(str(number))
    folder.mkdir(exist_ok=True)
    turn = ortho_group.rvs(WIDTH, random_state=number) if number > 1 else np.eye(WIDTH)
    vector_table("user", TASTES[:users] @ turn).to_csv(folder / "vectors.csv")
    vector_table("item", TRAITS[:items] @ turn).to_csv(folder / "items.csv")
    ids = np.arange(1, users + 1)
    pairs = pd.DataFrame({"user_id": ids.repeat(CHOSEN.shape[1]), "item_id": CHOSEN[:users].ravel() + 1})
    pairs, is_test = pairs[pairs["item_id"] <= items], pairs.index[pairs["item_id"] <= items] % 6 == 0
    pairs[~is_test].to_csv(folder / "seen.csv", index=False)
    pairs[is_test].to_csv(folder / "test.csv", index=False)
    labels = {"gender": np.where(IS_WOMAN, "F", "M")[:users], "band": np.where(IS_OLD, "old", "young")[:users]}
    table = pd.DataFrame(labels, pd.Index(ids, name="user_id"))
    table.where(table.index.to_series() <= labelled).to_csv(folder / "users.csv")


def night(number, series="series", attribute="gender"):
    files = {"users": "users", "vectors": "vectors", "item_vectors": "items", "seen": "seen", "test": "test"}
    flags = [f"--{flag}={number}/{name}.csv" for flag, name in files.items()]
    return "release", series, f"--attribute={attribute}", *flags, f"--output=safe{number}.csv", *FEW_ATTACKS


def released(number):
    return pd.read_csv(f"safe{number}.csv", index_col="user_id").to_numpy()


def leak(vectors, labels):
    model = LinearDiscriminantAnalysis(priors=[0.5, 0.5])
    return cross_val_score(model, vectors, labels[: len(vectors)], scoring="balanced_accuracy").mean()


def said(printed):
    return " ".join((printed.out + printed.err).split())
