"""Attack what a grid's runs serve with other libraries' classifiers, and set that beside the audit's headline.

python benchmarks/outside_attack.py runs/field/grid.json [--svm]

It shares no code with the audit, and sees only what `export` and `recommend --all` give. Vectors are whitened.
"""

import argparse
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight
from xgboost import XGBClassifier

from recbole_fairness import load_run

_NEIGHBOURS, _COMMON_ITEMS = 50, 300
_ROUNDING = 1e-5


def whitened(vectors: np.ndarray) -> np.ndarray:
    """Every direction that holds more than rounding errors, at the same spread."""
    turn = PCA(whiten=True, svd_solver="full").fit(vectors.astype(np.float64))
    spreads = np.sqrt(turn.explained_variance_)
    return turn.transform(vectors.astype(np.float64))[:, spreads > _ROUNDING * spreads[0]]


def by_item(lists: pd.DataFrame) -> pd.DataFrame:
    """Users x the commonest items, in which higher ranks weigh more."""
    weighted = lists.assign(weight=1 / np.log2(lists["rank"] + 1) + 0.5)
    common = weighted[lists["item_id"].isin(lists["item_id"].value_counts().index[:_COMMON_ITEMS])]
    table = common.pivot(index="user_id", columns="item_id", values="weight")
    return table.reindex(lists["user_id"].unique()).fillna(0)


def _network(known: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> MLPClassifier:
    network = MLPClassifier((128,), alpha=0.1, early_stopping=True, validation_fraction=0.15, random_state=0)
    return network.fit(known, labels, sample_weight=weights)


def _beliefs(name: str, known: np.ndarray, labels: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    weights = compute_sample_weight("balanced", labels)
    if name == "neighbours":
        nearest = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(known).kneighbors(unknown, return_distance=False)
        return (np.eye(labels.max() + 1)[labels] * weights[:, None])[nearest].sum(axis=1)
    if name == "svm":
        margins = SVC().fit(known, labels, weights).decision_function(unknown)
        return margins if margins.ndim == 2 else np.stack([-margins, margins], axis=1)
    if name == "network":
        return _network(known, labels, weights).predict_proba(unknown)
    if name == "regression":
        return LogisticRegression(C=0.1).fit(known, labels, weights).predict_proba(unknown)
    rounds = 80 if labels.max() == 1 else 30
    trees = XGBClassifier(n_estimators=rounds, max_depth=4, learning_rate=0.15, colsample_bytree=0.4, max_bin=32)
    return trees.fit(known, labels, sample_weight=weights).predict_proba(unknown)


def attack(rows: np.ndarray, labels: np.ndarray, names: list[str]) -> dict[str, float]:
    found = {}
    for name in names:
        probabilities = np.zeros((len(labels), labels.max() + 1))
        for train, test in StratifiedKFold(5, shuffle=True, random_state=77).split(rows, labels):
            probabilities[test] = _beliefs(name, rows[train], labels[train], rows[test])
        found[name] = max(
            balanced_accuracy_score(labels, side) for side in (probabilities.argmax(1), probabilities.argmin(1))
        )
    return found


def attack_run(path: Path, names: list[str]) -> list[dict[str, object]]:
    run = load_run(path, strict=False)
    protocol, (hidden, figures) = run.results["protocol"], list(run.results["variants"].items())[-1]
    users = pd.read_csv(path / "per_user.csv", dtype=str).drop_duplicates("user_id").set_index("user_id")
    groups, lists = users[f"group_{hidden}"].dropna(), run.recommend()
    views = {"list_leakage": by_item(lists).reindex(groups.index).fillna(0).to_numpy("float32")}
    if protocol["vector_size"] and not set(protocol["debias"]) <= {"exposure", "pco", "blind_lists"}:
        with tempfile.TemporaryDirectory() as folder:
            run.export(folder)
            with np.load(f"{folder}/user_vectors.npz") as stored:
                vectors = pd.DataFrame(stored["vectors"], stored["user_id"]).loc[groups.index]
        views["vector_leakage"] = whitened(vectors.to_numpy())
    cell, labels = (
        {"model": protocol["model"], "debias": ",".join(protocol["debias"]), "hides": hidden},
        groups.factorize()[0],
    )
    return [
        cell | {"sees": key, "audit": figures["attributes"][hidden][key]["bacc"], **attack(rows, labels, names)}
        for key, rows in views.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, help="grid.json files, or run folders")
    parser.add_argument("--svm", action="store_true", help="add the kernel SVM, which is slow")
    options = parser.parse_args()
    names, runs = ["regression", "xgboost", "neighbours", "network", *["svm"] * options.svm], []
    for path in options.paths:
        cells = [{"run": path.name}] if path.is_dir() else json.loads(path.read_text())["cells"]
        runs += [path.parent / cell["run"] for cell in cells if cell["run"]]
    with warnings.catch_warnings(action="ignore"):
        table = pd.DataFrame([row for run in runs for row in attack_run(run, names)])
    table["more"] = table[names].max(axis=1) - table["audit"]
    print(table.groupby(["model", "debias", "hides", "sees"], sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
