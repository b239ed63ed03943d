"""Serving someone who was not in training, from their items."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.data.attributes import label_texts
from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.groups import UNKNOWN
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.linear_algebra import covariance, matrix_power
from recbole_fairness.data.population import Population
from recbole_fairness.data.scoring import top_k
from recbole_fairness.errors import UserError, unknown_name
from recbole_fairness.fix.chain import NEW_USER, Chain, Rows
from recbole_fairness.methods.base import LabelUse
from recbole_fairness.process import undisturbed

if TYPE_CHECKING:
    from recbole_fairness.api.run import Run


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


def recommend_for_history(
    run: Run, history: Sequence[object], groups: Mapping[str, str], variant: Hidden, strength: float, k: int
) -> pd.DataFrame:
    items, served, n_items = run.indices("item", history), run.variants[variant], len(run.population.item_ids)
    if not len(items):
        raise UserError("The history needs at least one item.")
    seen = items[:0] if run.population.repeatable else items
    rows = Rows(
        segments=_segment(run, served.chain, groups),
        users=torch.tensor([NEW_USER]),
        strengths=torch.tensor([float(strength)]),
        seen=Interactions.of(torch.zeros_like(seen), seen, 1, n_items),
        seen_rows=torch.tensor([0]),
    )
    encoded = _encoded(run, items)
    with torch.no_grad():
        scores = served.scores_from(encoded, rows, Interactions.of(torch.zeros_like(items), items, 1, n_items))
    scores[0, seen] = -torch.inf
    outcomes = run.let_out(variant, rows, "lists", k=k)
    return run.table(np.array([_NEW_USER], dtype=object), *top_k(scores, k), outcomes.sentences())


def _encoded(run: Run, items: Tensor) -> Tensor:
    """One row: the newcomer's base vector or, for a model that has none, their base scores."""
    backbone = run.variants[BASE].model
    if backbone.encode is not None:
        return backbone.encode(items)
    if backbone.head is not None:
        return fold_in(backbone, items.unique(), run.variants[BASE].temperature)
    raise UserError(f"{run.figures.protocol.model} can only score the users that it was trained on.")


def _segment(run: Run, chain: Chain, groups: Mapping[str, str]) -> Tensor:
    """The newcomer's segment where the chain needs it. Base lists are never passed off as protected."""
    codes = {attribute: _group_code(run.population, attribute, str(group)) for attribute, group in groups.items()}
    for method, stage in chain.stages.items():
        if stage.per_user:
            raise UserError(
                f"{method} has parameters for each training user, so it cannot protect someone new. Use "
                "--hide=none for the unprotected list, or a run with blind or blind_lists."
            )
    if not chain.stages:
        return torch.tensor([UNKNOWN])
    missing = [attribute for attribute in chain.hidden.attributes if attribute not in codes]
    if missing and LabelUse.NEEDED in chain.label_uses:
        raise UserError(
            f"This debiaser cannot protect someone without knowing their {missing[0]}. "
            f"Add --group {missing[0]}=GROUP ({', '.join(run.population.attributes[missing[0]].groups)}), "
            "or --hide=none for the unprotected list."
        )
    segment = chain.segments_of(torch.tensor([[codes.get(name, UNKNOWN) for name in chain.hidden.attributes]]))
    if segment == UNKNOWN and LabelUse.NEEDED in chain.label_uses:
        raise UserError("No training user has this combination of groups, so the debiaser cannot protect it.")
    return segment


def _group_code(population: Population, attribute: str, group: str) -> int:
    if attribute not in population.attributes:
        raise unknown_name("attribute", attribute, population.attributes)
    groups = population.attributes[attribute].groups
    wanted, *folded = label_texts([group, *groups]).str.casefold()
    if wanted not in folded:
        raise unknown_name(f"group of {attribute}", group, groups)
    return folded.index(wanted)
