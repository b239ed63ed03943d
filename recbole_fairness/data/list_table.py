"""Recommendation lists as a table in the users' own ids."""

import numpy as np
import pandas as pd
from torch import Tensor

from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.errors import caution, list_names


def list_table(
    user_ids: np.ndarray,
    item_ids: np.ndarray,
    items: Tensor,
    scores: Tensor,
    protection: np.ndarray,
    titles: np.ndarray | None = None,
) -> pd.DataFrame:
    if len(empty := user_ids[(items[:, 0] == NO_ITEM).numpy()]):
        caution(f"No list for {len(empty):,} of the users, who have seen every item: {list_names(empty)}.")
    rows, ranks = np.nonzero(items.numpy() != NO_ITEM)
    listed = items.numpy()[rows, ranks]
    columns = {
        "user_id": user_ids[rows],
        "rank": ranks + 1,
        "item_id": item_ids[listed],
        "score": scores.numpy()[rows, ranks],
    }
    return pd.DataFrame(
        columns | ({} if titles is None else {"title": titles[listed]}) | {"protection": protection[rows]}
    )
