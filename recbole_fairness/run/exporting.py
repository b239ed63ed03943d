"""Vectors under the users' own ids, for a nearest-neighbour index."""

from pathlib import Path

import numpy as np
from torch import Tensor

from recbole_fairness.data.heads import item_vectors_of
from recbole_fairness.errors import UserError
from recbole_fairness.files import locked, whole_file
from recbole_fairness.methods.base import Target
from recbole_fairness.run.query import Query
from recbole_fairness.run.served import Served

_USERS, _ITEMS = "user_vectors.npz", "item_vectors.npz"


def export(served: Served, folder: Path, query: Query, overwrite: bool) -> list[str]:
    """Write the files, and return what a reader should know about them."""
    if served.base.backbone.vectors is None:
        model = served.results.protocol.model
        raise UserError(f"{model} has no user vectors to export. Use 'recbole-fair recommend --all' for its lists.")
    served.clear_for_all(query, ["vectors"], Target.VECTORS)
    with locked(folder):
        if not overwrite and any((folder / file).exists() for file in (_USERS, _ITEMS)):
            raise UserError(f"{folder} already holds an export. Add --overwrite to replace it.")
        return _export(served, folder, query)


def _export(served: Served, folder: Path, query: Query) -> list[str]:
    model, backbone, corpus = served.results.protocol.model, served.base.backbone, served.corpus
    name = served.hidden(query.hide)
    recommender = served.recommenders[name]
    strengths = served.choices(query).strengths
    _write(folder / _USERS, "user_id", corpus.user_ids, recommender.vectors(served.source.users, strengths))
    notes = [f"Wrote {folder / _USERS}; protection: {served.protection(name, query.strength, Target.VECTORS)}."]

    on_scores = bool(recommender.chain.acting_on(Target.SCORES)) and query.strength > 0
    if (item_vectors := item_vectors_of(backbone.head)) is not None:
        _write(folder / _ITEMS, "item_id", corpus.item_ids, item_vectors)
        notes.append(f"Wrote {folder / _ITEMS}.")
        if not on_scores:
            unseen = "" if corpus.repeatable else ", without each user's seen items,"
            notes.append(f"Ranking by dot product{unseen} reproduces the run's lists.")
    else:
        (folder / _ITEMS).unlink(missing_ok=True)
        notes.append(
            f"{model} does not score by dot product, so there are no item vectors and no index reproduces its lists."
        )
    if on_scores:
        notes.append(
            "This run's debiaser acts on scores. That step is not in the vectors, so they neither carry its "
            "protection nor reproduce its lists; use 'recbole-fair recommend'."
        )
    return notes


def _write(path: Path, id_name: str, ids: list[str], vectors: Tensor) -> None:
    with whole_file(path) as scratch:
        np.savez(scratch, allow_pickle=False, vectors=vectors.detach().numpy(), **{id_name: np.array(ids, dtype=str)})
