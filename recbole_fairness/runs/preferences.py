"""A table of who hides what, and what an attacker learns when only some do."""

import logging
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.audit.auditor import Auditor
from recbole_fairness.audit.features import Features
from recbole_fairness.audit.leakage import AttackSettings, Sample, judged_labels, measure_leakage
from recbole_fairness.core.errors import UserError, list_names
from recbole_fairness.data.atomic import to_numbers
from recbole_fairness.data.columns import matching
from recbole_fairness.data.tables import TEXT, normal_name, read_table
from recbole_fairness.data.values import number_texts
from recbole_fairness.runs.recommender import BASE
from recbole_fairness.runs.serving import Choices, Served, check_strength

Preferences: TypeAlias = str | Path | pd.DataFrame

_LAYOUT = "user_id, hide and, if wanted, strength"


def read_preferences(served: Served, source: Preferences, others: Choices, encoding: str | None = None) -> Choices:
    """Users whom the table does not list keep their choice in `others`, as does an empty strength."""
    if isinstance(source, pd.DataFrame):
        table, where = source.astype(TEXT).fillna("").rename(columns=str), "The preferences"
    else:
        table, _ = read_table(Path(source), lambda cells: bool(matching(cells, "user", None)), encoding)
        where = str(source)
    found = list(table.columns)
    table = table.rename(columns=lambda name: "user" if matching([name], "user", None) else normal_name(name))
    # A misspelt strength must not pass for a column that is none of our business.
    unused = [name for name in table.columns if not get_close_matches(name, ["user", "hide", "strength"], cutoff=0.75)]
    if unused:
        logging.getLogger(__name__).warning("%s: not using the columns %s.", where, list_names(unused))
        table = table.drop(columns=unused)
    if sorted(table.columns) not in (["hide", "user"], ["hide", "strength", "user"]):
        raise UserError(f"{where} must have the columns {_LAYOUT}, but has: {list_names(found)}.")
    names = {text: served.variant_name(text) for text in table["hide"].unique()}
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
        check_strength(strength)

    users = served.indices("user", rows["user"])
    choices = Choices(others.variants.copy(), others.strengths.clone())
    choices.variants[users.numpy()] = rows["variant"].to_numpy(object)
    stated = torch.tensor(rows["strength"].to_numpy(), dtype=torch.float)
    choices.strengths[users] = torch.where(stated.isnan(), choices.strengths[users], stated)
    return choices


def audit_choices(served: Served, choices: Choices) -> dict[str, Any]:
    """Can an attacker tell who hides, which attributes they hide, and the hidden groups themselves?

    A figure is None where there are not two large enough groups to tell apart.
    """
    values, corpus = served.plan.values, served.corpus
    settings = AttackSettings.pick(values)
    auditor = Auditor(corpus.attributes, settings, values["seed"])
    chosen = np.where(choices.strengths.numpy() > 0, choices.variants, BASE)
    hiding = chosen != BASE
    # As in the run's own audit, shared parameters are judged on users that they were not fitted on.
    split = any(served.variants[name].held_out for name in set(chosen))
    parts = [auditor.half(0), auditor.half(1)] if split else [torch.arange(len(chosen))]
    shown = [_shown(served, choices, users, half) for half, users in enumerate(parts)]

    def attack(labels: np.ndarray) -> dict[str, Any]:
        judged = judged_labels(labels)
        enough = len(np.unique(judged[judged >= 0])) > 1
        return {
            f"{kind}_leakage": measure_leakage(
                [part[kind] for part in shown], labels, auditor.halves.numpy(), settings, values["seed"]
            )
            if enough and kind in shown[0]
            else None
            for kind in ("vector", "list")
        }

    names, which = np.unique(chosen, return_inverse=True)
    hiders = {name: np.isin(chosen, [v for v in names if name in v.split("+")]) for name in corpus.attributes}
    return {
        "users": {("none" if name == BASE else name): int((chosen == name).sum()) for name in names},
        "who_hides": attack(hiding.astype(int)),
        "which_attributes": attack(np.where(hiding, which, -1)),
        "hidden_groups": {
            name: attack(np.where(users, corpus.attributes[name].codes.numpy(), -1))
            for name, users in hiders.items()
            if users.any()
        },
    }


def _shown(served: Served, choices: Choices, users: Tensor, half: int) -> dict[str, Sample]:
    k = min(served.plan.values["list_length"], len(served.corpus.item_ids))
    known = served.base.backbone.vectors
    lists, vectors = torch.empty(len(users), k, dtype=torch.long), None if known is None else known[users]
    chosen = choices.variants[users.numpy()]
    for name in set(chosen):
        rows, recommender = torch.from_numpy(chosen == name), served.variants[name].judged[half]
        lists[rows] = served.lists(recommender, users[rows], choices.strengths, k, served.corpus.seen)[0]
        if vectors is not None:
            vectors[rows] = recommender.vectors(users[rows], choices.strengths[users[rows]])
    samples = {"list": Sample(users.numpy(), Features.of_lists(lists.numpy()))}
    return (
        samples
        if vectors is None
        else samples | {"vector": Sample(users.numpy(), Features.of_vectors(vectors.numpy()))}
    )
