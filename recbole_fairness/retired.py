"""Names that earlier releases took, and what to use in their place."""

from collections.abc import Iterable

from recbole_fairness.errors import UserError

_SUCCESSORS = {
    "decoy": "blind",
    "decoy_lists": "blind_lists",
    "transport": "leace",
    **dict.fromkeys(
        ["decoy_balance", "decoy_exact", "decoy_fit_users", "decoy_keep", "decoy_key_path", "decoy_rounds"], "blind"
    ),
    **dict.fromkeys(["decoy_candidates", "decoy_list_rounds", "decoy_patterns"], "blind_lists"),
    **dict.fromkeys(["transport_keep", "transport_mean_shrinkage", "transport_shrinkage"], "leace"),
    "blind_tolerance": "max_above_chance",
    "noise_scale": "noise_spread",
    "scaling_scope=all": "adv or mmd without as_published",
    **dict.fromkeys(["previous", "carry_noise"], "'recbole-fair release'"),
    **dict.fromkeys(
        ["scaling_schedule", "scaling_target", "scaling_optimizer", "scaling_standardise", "mmd_groups"],
        "as_published alone, which is now the paper's method,",
    ),
    "erase_vectors": 'Fix("leace")',
    "constrain_scores": 'Fix("exposure")',
}


def is_retired(name: str) -> bool:
    return name in _SUCCESSORS


def retirement_of(name: str) -> str:
    return f"{name} has been retired. Use {_SUCCESSORS[name]} in its place."


def refuse_retired(names: Iterable[str]) -> None:
    if retired := list(filter(is_retired, names)):
        raise UserError(" ".join(map(retirement_of, retired)))
