"""The audit of a run in which each user chooses what to hide."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from recbole_fairness.audit.observations import ServedOutputs
from recbole_fairness.audit.opt_in import audit_choices
from recbole_fairness.audit.quality import CUTOFF, per_user_quality
from recbole_fairness.audit.results import BeforeAndAfter, OptIn
from recbole_fairness.data.groups import halves_of
from recbole_fairness.data.hidden import BASE
from recbole_fairness.data.preferences import Choices

if TYPE_CHECKING:
    from recbole_fairness.api.run import Run


def audit_opt_in(run: Run, choices: Choices) -> OptIn:
    population, options = run.population, run.options
    shown = _shown(run, choices, max(options.list_length, CUTOFF))
    at_length = ServedOutputs(shown.vectors, shown.cut(options.list_length).lists)
    found = audit_choices(
        choices,
        at_length,
        population.attributes,
        halves_of(population.attributes, options.seed, options.only_audited),
        options,
        options.seed,
    )
    assert shown.lists is not None
    base_lists, _ = run.variants[BASE].lists(population.users, CUTOFF)
    before, after = (per_user_quality(lists, population.test)["ndcg@10"] for lists in (base_lists, shown.lists))
    hiding = choices.hiding().numpy()
    for name, users in (("opted_in", hiding), ("others", ~hiding)):
        if not np.isnan(before[users]).all():
            found.ndcg[name] = BeforeAndAfter(before=np.nanmean(before[users]), after=np.nanmean(after[users]))
    return found


def _shown(run: Run, choices: Choices, k: int) -> ServedOutputs:
    k, known = min(k, len(run.population.item_ids)), run.variants[BASE].model.vectors
    lists, vectors = torch.empty(len(choices.variants), k, dtype=torch.long), None if known is None else known.clone()
    for name in set(choices.variants):
        users, recommender = torch.from_numpy(choices.variants == name).nonzero()[:, 0], run.variants[name]
        lists[users] = recommender.lists(users, k, choices.strengths)[0]
        if vectors is not None:
            vectors[users] = recommender.vectors(users, choices.strengths)
    return ServedOutputs(vectors, lists)
