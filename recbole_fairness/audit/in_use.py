"""What an attacker has beside the output, in real use: some of a user's items, a longer list, or another release.

Each function gives a view that the usual attackers take.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from recbole_fairness.audit.observations import AttackInput, ServedOutputs
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.linear_algebra import main_factors
from recbole_fairness.process import one_thread

KNOWN_ITEM_COUNTS = (5, 20)
_HISTORY_FACTORS = 64
_MAIN_IN_PRODUCTS, _ADDED_IN_PRODUCTS, _MOST_ADDED = 16, 8, 96
_ROUNDING = 1e-6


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


def with_known_items(output: AttackInput, factors: Tensor) -> AttackInput:
    if output.kind == "vectors":
        return AttackInput("vectors", (torch.cat([output.parts[0].float(), factors], dim=1),))
    return AttackInput("both", (factors, *output.parts))


def deep_list(shown: ServedOutputs, depth: int) -> dict[str, AttackInput]:
    """The long list with the short one again as other items, and what lies below the short one by itself.

    What was moved out of the top is itself a sign.
    """
    if shown.lists is None or shown.deep_lists is None:
        return {}
    short, long = shown.lists.cpu(), shown.deep_lists[:, :depth].cpu()
    return {
        "whole: ": AttackInput("lists", (torch.cat(_as_other_items([short, long]), dim=1),)),
        "below: ": AttackInput("lists", (long[:, short.shape[1] :],)),
    }


def within(
    samples: Sequence[Tensor], combine: Callable[[Sequence[AttackInput]], AttackInput], releases: Sequence[AttackInput]
) -> AttackInput:
    """Each sample's users are combined by themselves. Users in none of them get zeros, and must not be attacked."""
    kind = releases[0].kind
    combined = [combine([AttackInput(kind, (own.parts[0][users],)) for own in releases]).parts[0] for users in samples]
    rows = combined[0].new_zeros(len(releases[0].parts[0]), max(own.shape[1] for own in combined))
    for users, own in zip(samples, combined, strict=True):
        rows[users, : own.shape[1]] = own
    return AttackInput(kind, (rows,))


def together(releases: Sequence[AttackInput]) -> AttackInput:
    """Several releases of one kind. Of vectors, the first and what the others add to it, each at full strength."""
    kind = releases[0].kind
    parts = [release.parts[0] for release in releases]
    if kind == "vectors":
        return AttackInput(kind, (torch.cat(_first_and_added(parts), dim=1),))
    length = min(part.shape[1] for part in parts)
    by_rank = torch.stack(_as_other_items([part[:, :length] for part in parts]), dim=2)
    return AttackInput(kind, (by_rank.flatten(1),))


def products(releases: Sequence[AttackInput]) -> AttackInput:
    """A debiaser's move is the removed coordinate times some function of the rest. Products undo that function."""
    first, added = _first_and_added([release.parts[0] for release in releases])
    main = functional.pad(first[:, :_MAIN_IN_PRODUCTS], (1, 0), value=1.0)
    return AttackInput(
        "vectors", (torch.cat([first, (main[:, :, None] * added[:, None, :_ADDED_IN_PRODUCTS]).flatten(1)], dim=1),)
    )


def _first_and_added(releases: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Releases are nearly linear functions of each other, and the little that is not gives the label away."""
    scaled = [
        (own - own.mean(dim=0)) / own.square().mean().sqrt().clamp(min=1e-300) for own in map(Tensor.double, releases)
    ]
    first, others = _whitened(scaled[0]), torch.cat(scaled[1:], dim=1)
    added = _whitened(others - first @ (first.T @ others) / len(first))
    return functional.pad(first, (0, 1)).float(), added[:, :_MOST_ADDED].float()


def _whitened(centred: Tensor) -> Tensor:
    """Each direction that holds more than rounding errors, the strongest first."""
    directions, sizes, _ = torch.linalg.svd(centred / len(centred) ** 0.5, full_matrices=False)
    return directions[:, sizes > _ROUNDING] * len(centred) ** 0.5


def _as_other_items(lists: Sequence[Tensor]) -> list[Tensor]:
    """Renumbered, so that no two of these tensors share an item. Empty places stay empty."""
    return [(own * len(lists) + number).where(own >= 0, own) for number, own in enumerate(lists)]
