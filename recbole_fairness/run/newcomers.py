"""Serving someone who was not in training, from their items."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.hidden import BASE
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.linear_algebra import covariance, matrix_power
from recbole_fairness.data.scoring import top_k
from recbole_fairness.errors import UserError
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.rows import NEW_USER, Rows
from recbole_fairness.process import undisturbed
from recbole_fairness.run.query import Query
from recbole_fairness.run.served import Served

_NEW_USER = "new"


@undisturbed()  # torch's optimisers import SymPy, which adds a warning filter
def fold_in(backbone: Backbone, items: Tensor, temperature: float) -> Tensor:
    """The likeliest vector given the items, under a Gaussian prior fitted to the known users' vectors."""
    vectors, head = backbone.vectors, backbone.head
    assert vectors is not None and head is not None
    mean, root = vectors.mean(dim=0), matrix_power(covariance(vectors.double()), 0.5).float()
    position = torch.zeros(1, len(mean), requires_grad=True)
    optimizer = torch.optim.LBFGS([position], max_iter=100, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        log_chances = (head.scores(mean + position @ root) / temperature).log_softmax(dim=1)
        loss = position.square().sum() / 2 - log_chances[0, items].sum()
        loss.backward()
        return loss.detach()

    optimizer.step(objective)
    return mean + position.detach() @ root


def recommend_for_history(served: Served, query: Query) -> pd.DataFrame:
    items = served.indices("item", query.history)
    if not len(items):
        raise UserError("The history needs at least one item.")
    name = served.hidden(query.hide) if query.strength else BASE
    chain, backbone = served.recommenders[name].chain, served.base.backbone
    seen = items[:0] if served.corpus.repeatable else items
    rows = Rows(
        segments=_segment(served, chain, query.groups),
        users=torch.tensor([NEW_USER]),
        strengths=torch.tensor([float(query.strength)]),
        seen=Interactions.of(torch.zeros_like(seen), seen, 1, len(served.corpus.item_ids)),
        seen_rows=torch.tensor([0]),
    )
    history = Interactions.of(torch.zeros_like(items), items, 1, len(served.corpus.item_ids))
    encoded = _encoded(served, items)
    with torch.no_grad():
        incoming = (
            encoded if backbone.head is None else backbone.head.scores(chain.move(encoded, replace(rows, seen=history)))
        )
        scores = chain.adjust(incoming, rows)
    scores[0, seen] = -torch.inf
    outcomes = chain.outcomes(rows, k=query.k)
    served.clear(name, ["lists"], outcomes, strict=query.strict)
    return served.table(np.array([_NEW_USER], dtype=object), *top_k(scores, query.k), outcomes.sentences())


def _encoded(served: Served, items: Tensor) -> Tensor:
    """One row: the newcomer's base vector or, for a model that has none, their base scores."""
    backbone = served.base.backbone
    if backbone.encode is not None:
        return backbone.encode(items)
    if backbone.head is not None:
        return fold_in(backbone, items.unique(), served.base.temperature)
    raise UserError(f"{served.results.protocol.model} can only score the users that it was trained on.")


def _segment(served: Served, chain: Chain, groups: Mapping[str, str]) -> Tensor:
    """The newcomer's segment where the chain needs it. Base lists are never passed off as protected."""
    codes = {attribute: served.group_code(attribute, str(group)) for attribute, group in groups.items()}
    for method, stage in chain.stages.items():
        if stage.per_user:
            raise UserError(
                f"{method} has parameters for each training user, so it cannot protect someone new. Use "
                "--hide=none for the unprotected list, or a run with blind or blind_lists."
            )
    if not chain.stages:
        return torch.tensor([UNKNOWN])
    missing = [attribute for attribute in chain.hidden.attributes if attribute not in codes]
    if missing and chain.needs_label:
        raise UserError(
            f"This debiaser cannot protect someone without knowing their {missing[0]}. "
            f"Add --group {missing[0]}=GROUP ({', '.join(served.corpus.attributes[missing[0]].groups)}), "
            "or --hide=none for the unprotected list."
        )
    segment = chain.segments_of(torch.tensor([[codes.get(name, UNKNOWN) for name in chain.hidden.attributes]]))
    if segment == UNKNOWN and chain.needs_label:
        raise UserError("No training user has this combination of groups, so the debiaser cannot protect it.")
    return segment
