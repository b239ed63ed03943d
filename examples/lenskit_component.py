"""The series that nightly_job.py wrote, as the scorer of a LensKit pipeline.

python examples/lenskit_component.py series
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from lenskit.data import ItemList, RecQuery, from_interactions_df
from lenskit.pipeline import Component, Pipeline, topn_pipeline

from recbole_fairness import Fix


@dataclass
class ProtectedConfig:
    fix: str


def read_vectors(role: str) -> pd.DataFrame:
    with np.load(f"{role}_vectors.npz") as stored:
        return pd.DataFrame(stored["vectors"], index=stored[f"{role}_id"])


class ProtectedScorer(Component[ItemList]):
    config: ProtectedConfig

    def __init__(self, config: ProtectedConfig) -> None:
        super().__init__(config)
        self.fix = Fix.load(config.fix)
        self.items = read_vectors("item")

    def __call__(self, query: RecQuery, items: ItemList) -> ItemList:
        seen = [] if query.user_items is None else query.user_items.ids()
        scores = self.items.loc[items.ids()].to_numpy() @ self.fix.transform(seen=seen)
        return ItemList(items, scores=self.fix.transform(scores, items=items.ids(), seen=seen))


def protected_pipeline(fix: str) -> Pipeline:
    pipeline = topn_pipeline(ProtectedScorer(ProtectedConfig(fix)), n=10)
    pipeline.train(from_interactions_df(pd.read_csv("seen.csv", dtype=str)))
    return pipeline


if __name__ == "__main__":
    first_user = read_vectors("user").index[0]
    print(protected_pipeline(sys.argv[1]).run("recommender", query=first_user).to_df())
