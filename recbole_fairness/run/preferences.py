"""A table of who hides what."""

from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from recbole_fairness.data.atomic import to_numbers
from recbole_fairness.data.columns import matching, normal_name
from recbole_fairness.data.tables import as_text, read_table
from recbole_fairness.data.values import number_texts
from recbole_fairness.errors import UserError, caution, list_names
from recbole_fairness.run.query import Query
from recbole_fairness.run.served import Choices, Served

_LAYOUT = "user_id, hide and, if wanted, strength"


def choices_of(served: Served, query: Query) -> Choices:
    """Users whom the table does not list get the query's own choice, as does every empty cell."""
    source, others = query.preferences, served.same_for_all(query)
    if source is None:
        return others
    if isinstance(source, pd.DataFrame):
        table, where = source.reset_index(drop=True).apply(as_text).rename(columns=str), "The preferences"
    else:
        table = read_table(Path(source), lambda cells: bool(matching(cells, "user", None)), query.encoding)
        where = str(source)
    found = list(table.columns)
    table = table.rename(columns=lambda name: "user" if matching([name], "user", None) else normal_name(name))
    # A misspelt strength must not pass for a column that is none of our business.
    unused = [name for name in table.columns if not get_close_matches(name, ["user", "hide", "strength"], cutoff=0.75)]
    if unused:
        caution(f"{where}: not using the columns {list_names(unused)}.")
        table = table.drop(columns=unused)
    if sorted(table.columns) not in (["hide", "user"], ["hide", "strength", "user"]):
        raise UserError(f"{where} must have the columns {_LAYOUT}, but has: {list_names(found)}.")
    names = {text: served.hidden(text if text.strip() else query.hide) for text in table["hide"].unique()}
    strengths = np.full(len(table), np.nan)
    if "strength" in table:
        strengths = to_numbers(number_texts(table["strength"], f"{where}: strength"), where)
    rows = pd.DataFrame(
        {"user": table["user"], "variant": table["hide"].map(names), "strength": strengths}
    ).drop_duplicates()
    if (twice := rows["user"][rows["user"].duplicated()]).size:
        raise UserError(
            f"{where} has differing rows for the same user: {list_names(twice.unique())}. Write gender,age in one."
        )
    for strength in rows["strength"].dropna().unique():
        replace(query, strength=strength)  # checks it

    users = served.indices("user", rows["user"])
    choices = Choices(others.variants.copy(), others.strengths.clone())
    choices.variants[users.numpy()] = [names[text] for text in table["hide"][rows.index]]
    stated = torch.tensor(rows["strength"].to_numpy(), dtype=torch.float)
    choices.strengths[users] = torch.where(stated.isnan(), choices.strengths[users], stated)
    return choices
