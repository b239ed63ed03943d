"""Generated users of a dot-product model, and blind fixes that are fitted on them."""

import copy
import functools

import numpy as np
import pandas as pd

from recbole_fairness import Fix

STEPS = {"blind": {"blind_steps": 40}, "blind_lists": {"blind_list_steps": 10}}
ITEMS = np.random.default_rng(9).normal(size=(240, 6))


@functools.cache
def population(users=2000, seed=0):
    """Tastes lean by group, and each user has seen 15 items that follow their taste."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(users) < 0.35).astype(int)
    vectors = rng.normal(size=(users, 6)) + np.outer(labels, [1.0, 0.5, 0, 0, 0, 0])
    chosen = np.argsort(-vectors @ ITEMS.T - 2 * rng.gumbel(size=(users, len(ITEMS))), axis=1)[:, :15]
    return vectors, labels, pd.DataFrame({"user_id": np.arange(users).repeat(15), "item_id": chosen.ravel()})


def candidates_of(vectors, items=slice(None)):
    table = pd.DataFrame(vectors @ ITEMS.T).iloc[:, items].stack()
    return table.rename_axis(["user_id", "item_id"]).reset_index(name="score")


def wide(lists, column="item_id"):
    return lists.astype({"user_id": int}).pivot(index="user_id", columns="rank", values=column).to_numpy()


def leniently(fix):
    return copy.copy(fix).set_params(strict=False)


@functools.cache
def fitted(debias, with_history=True, **settings):
    vectors, labels, seen = population()
    fix = Fix(debias, strict=True, **STEPS[debias] | settings)
    if debias == "blind":
        return fix.fit(vectors, labels, item_vectors=ITEMS, audit=False)
    return fix.fit(candidates_of(vectors), pd.Series(labels), seen=seen if with_history else None, audit=False)
