"""Users' attributes and items' titles from one table that repeats them on every row."""

import pandas as pd

from recbole_fairness.data.attributes import NO_VALUE, label_texts
from recbole_fairness.data.tables import TEXT
from recbole_fairness.errors import for_example


def constant_columns(
    columns: pd.DataFrame, ids: pd.Series, notes: list[str], whose: str, all_of_them: bool = False
) -> pd.DataFrame:
    """A row for each id, with the columns that have one value for most ids. An id with two gets none."""
    table = pd.DataFrame(index=pd.Index(ids.unique(), name=ids.name))
    repeated = max(1, ids[ids.duplicated()].nunique())
    for name in columns:
        pairs = pd.DataFrame({"id": ids, "value": columns[name]}).drop_duplicates()
        pairs["folded"] = label_texts(pairs["value"]).str.casefold().to_numpy()
        pairs = pairs[~pairs["folded"].isin(NO_VALUE)].drop_duplicates(["id", "folded"])
        torn = pairs["id"][pairs["id"].duplicated()].unique()
        if (2 * len(torn) > repeated and not all_of_them) or name == ids.name:
            continue
        if len(torn):
            notes.append(
                f"  {len(torn):,} {whose} have two different values of {name}, which counts as unknown."
                f"{for_example(torn)}"
            )
        table[name] = pairs[~pairs["id"].isin(torn)].set_index("id")["value"]
    return table.reset_index().astype(TEXT).fillna("")


def describes(column: pd.Series, ids: pd.Series) -> bool:
    """Whether it has several values, and never two for one id."""
    pairs = pd.DataFrame({"id": ids, "value": column}).drop_duplicates()
    pairs["value"] = label_texts(pairs["value"]).str.casefold().to_numpy()
    pairs = pairs[~pairs["value"].isin(NO_VALUE)].drop_duplicates()
    return pairs["id"].is_unique and pairs["value"].nunique() > 1
