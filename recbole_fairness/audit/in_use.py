"""What an attacker has beside the output, in real use: some of a user's items, a longer list, or another release.

Each function gives a view that the usual attackers take.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_fairness.audit.observations import Shown, View
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.linear_algebra import main_factors
from recbole_fairness.process import one_thread

KNOWN_ITEM_COUNTS = (5, 20)
_HISTORY_FACTORS = 64


def known_items(history: Interactions, seed: int) -> dict[int, Tensor]:
    """For each count, users x factors: the mean of that many random items of each user.

    An item's factors are its place on the main axes of all histories. Rare items weigh more, as they say more.
    """
    matrix = history.matrix()
    user_weights = matrix.getnnz(axis=1).clip(min=1) ** -0.5
    item_weights = matrix.getnnz(axis=0).clip(min=1) ** -0.5
    with one_thread():
        axes = main_factors(sparse.diags(user_weights) @ matrix @ sparse.diags(item_weights), _HISTORY_FACTORS)[2]
    item_factors = axes.T * item_weights[:, None]
    users, items = history.users.cpu().numpy(), history.items.cpu().numpy()
    shuffled = np.lexsort([np.random.default_rng(seed).random(len(users)), users])
    place_in_history = np.arange(len(users)) - history.starts.cpu().numpy()[users]
    found = {}
    for count in KNOWN_ITEM_COUNTS:
        drawn = shuffled[place_in_history < count]
        known = sparse.csr_matrix((np.ones(len(drawn), np.float32), (users[drawn], items[drawn])), matrix.shape)
        found[count] = torch.from_numpy(known @ item_factors / known.getnnz(axis=1).clip(min=1)[:, None]).float()
    return found


def with_known_items(output: View, factors: Tensor) -> View:
    if output.kind == "vectors":
        return View("vectors", (torch.cat([output.parts[0].float(), factors], dim=1),))
    return View("both", (factors, *output.parts))


def deep_list(shown: Shown, depth: int) -> dict[str, View]:
    """The long list with the short one again as other items, and what lies below the short one by itself.

    What was moved out of the top is itself a sign.
    """
    if shown.lists is None or shown.deep_lists is None:
        return {}
    short, long = shown.lists.cpu(), shown.deep_lists[:, :depth].cpu()
    return {
        "whole: ": View("lists", (torch.cat(_as_other_items([short, long]), dim=1),)),
        "below: ": View("lists", (long[:, short.shape[1] :],)),
    }


def together(releases: Sequence[View]) -> View:
    """Several releases of one kind, side by side."""
    kind = releases[0].kind
    parts = [release.parts[0] for release in releases]
    if kind == "vectors":
        return View(kind, (torch.cat([part.float() for part in parts], dim=1),))
    length = min(part.shape[1] for part in parts)
    by_rank = torch.stack(_as_other_items([part[:, :length] for part in parts]), dim=2)
    return View(kind, (by_rank.flatten(1),))


def _as_other_items(lists: Sequence[Tensor]) -> list[Tensor]:
    """Renumbered, so that no two of these tensors share an item. Empty places stay empty."""
    return [(own * len(lists) + number).where(own >= 0, own) for number, own in enumerate(lists)]
