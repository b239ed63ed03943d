"""Serving someone who was not in training, from their items."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.core.errors import UserError
from recbole_fairness.core.groups import UNKNOWN
from recbole_fairness.core.scoring import top_k
from recbole_fairness.debias.base import Audience
from recbole_fairness.debias.linear_algebra import covariance, matrix_power
from recbole_fairness.plugin.backbones import Backbone
from recbole_fairness.runs.recommender import BASE
from recbole_fairness.runs.serving import Hide, Served, check_k, check_strength

_NEW_USER = "new"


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
    served: Served, history: Sequence[object], k: int, hide: Hide, strength: float, groups: Mapping[str, str]
) -> pd.DataFrame:
    items = served.indices("item", history).unique()
    if not len(items):
        raise UserError("The history needs at least one item.")
    name = served.variant_name(hide) if check_strength(strength) else BASE
    audience = Audience(torch.tensor([_cell(served, name, groups)]))
    backbone = served.base.backbone
    if backbone.from_history is not None:
        start = backbone.from_history(items)
    elif backbone.head is not None:
        start = fold_in(backbone, items, served.base.temperature)
    else:
        raise UserError(f"{served.plan.values['model']} can only score the users that it was trained on.")
    with torch.no_grad():
        scores = served.variants[name].served.scores_from(start, audience, torch.tensor([float(strength)]))
    scores[0, items] = -torch.inf
    protection = np.array([served.protection(name, strength)], dtype=object)
    return served.table(np.array([_NEW_USER], dtype=object), *top_k(scores, check_k(k)), protection)


def _cell(served: Served, variant: str, groups: Mapping[str, str]) -> int:
    """The newcomer's cell where the chain needs it. Base lists are never passed off as protected."""
    codes = {attribute: served.group_code(attribute, str(group)) for attribute, group in groups.items()}
    recommender = served.variants[variant].served
    for method, stage in zip(served.plan.chain, recommender.stages, strict=False):
        if stage.per_user:
            raise UserError(
                f"{method} has parameters for each training user, so it cannot protect someone new. Use "
                "--hide=none for the unprotected list, or a run with leace, transport, exposure or pco."
            )
    if recommender.cells is None or not any(stage.needs_label for stage in recommender.stages):
        return UNKNOWN
    for attribute in variant.split("+"):
        if attribute not in codes:
            raise UserError(
                f"This debiaser cannot protect someone without knowing their {attribute}. "
                f"Add --group {attribute}=GROUP ({', '.join(served.corpus.attributes[attribute].groups)}), "
                "or --hide=none for the unprotected list."
            )
    cell = recommender.cells.find([codes[attribute] for attribute in variant.split("+")])
    if cell == UNKNOWN:
        raise UserError("No training user has this combination of groups, so the debiaser cannot protect it.")
    return cell
