"""Choosing the cell that leaks least within a loss of NDCG, without looking at what is reported."""

import os
import shlex
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from recbole_fairness.runs.folder import CONFIG
from recbole_fairness.runs.grid.statistics import Row
from recbole_fairness.runs.recommender import BASE

_KINDS = {
    "vectors": ["vector_leakage"],
    "lists": ["list_leakage"],
    "worst": ["vector_leakage", "list_leakage"],
}
_CHOOSING, _REPORTING = 0, 1


def _leak(row: Row, hidden: Sequence[str], leakage: str, half: int) -> float | None:
    """Balanced accuracy above chance on one half of the users: the worst over attributes, the mean over seeds."""

    def worst(measures: dict[str, Any]) -> float | None:
        found = [measures["attributes"].get(name, {}).get(kind) for name in hidden for kind in _KINDS[leakage]]
        return max((entry["halves"][half] - entry["chance"] for entry in found if entry), default=None)

    values = row.values(worst)
    return fmean(values) if values else None


def _ndcg(row: Row, part: str) -> float:
    return fmean(row.values(lambda measures: measures[part] and measures[part]["ndcg@10"]) or [0.0])


def choose(rows: Sequence[Row], max_loss: float, leakage: str) -> list[dict[str, Any]]:
    """One choice for each data set and hidden attribute.

    The loss is that of validation NDCG@10 against the data set's best base model. Leakage has no
    validation items, so it is compared on one half of the users and reported on the other.
    """
    choices = []
    for dataset, hides in dict.fromkeys((row.dataset, row.variant) for row in rows if row.variant != BASE):
        own, hidden = [row for row in rows if row.dataset == dataset], hides.split("+")
        best = max((row for row in own if row.variant == BASE), key=lambda row: _ndcg(row, "validation"))
        floor = (1 - max_loss) * _ndcg(best, "validation")
        leaks = [(_leak(row, hidden, leakage, _CHOOSING), row) for row in own if row.variant in (hides, BASE)]
        within = [(leak, row) for leak, row in leaks if leak is not None and _ndcg(row, "validation") >= floor > 0]
        choice: dict[str, Any] = {
            "dataset": dataset,
            "hides": hides,
            "max_loss": max_loss,
            "leakage": leakage,
            "cell": None,
        }
        if within:
            _, row = min(within, key=lambda pair: pair[0])
            commands = [
                f"recbole-fair --config_files {shlex.quote(os.path.relpath(folder / CONFIG))}" for folder in row.folders
            ]
            choice |= {
                "cell": row.swept,
                "name": row.name,
                "variant": row.variant,
                "validation_loss": 1 - _ndcg(row, "validation") / _ndcg(best, "validation"),
                "test_ndcg@10": _ndcg(row, "ranking"),
                "best_base_test_ndcg@10": _ndcg(best, "ranking"),
                "test_leak_above_chance": _leak(row, hidden, leakage, _REPORTING),
                "commands": [command + " --debias=none" * (row.variant == BASE) for command in commands],
            }
        choices.append(choice)
    return choices


def describe(choice: dict[str, Any]) -> str:
    start = f"To hide {choice['hides']} on {choice['dataset']} within {choice['max_loss']:.1%} of NDCG"
    if choice["cell"] is None:
        return f"{start}: no cell has both a validation figure and this kind of leakage."
    name = choice["name"] or "the grid's only setting"
    if choice["variant"] == BASE:
        name = f"no debiaser within the budget leaks less than a base model ({choice['name'] or 'the only one'})"
    return (
        f"{start}: {name}. It loses {choice['validation_loss']:.1%} on validation. On test, NDCG@10 is "
        f"{choice['test_ndcg@10']:.4f} (best base: {choice['best_base_test_ndcg@10']:.4f}), "
        f"and leakage ({choice['leakage']}) is {choice['test_leak_above_chance']:.3f} above chance. "
        f"Reproduce it with: {choice['commands'][0]}"
    )
