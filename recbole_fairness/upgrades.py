"""What earlier releases stored, brought to today's form as it is read. No other module knows an old format."""

from collections.abc import Mapping
from typing import Any

OTHER_NAMES = {"noise_scale": "noise_spread", "blind_tolerance": "max_above_chance"}
"""Second names of debiasers' settings. A model that has a setting of such a name keeps it for itself."""

_PROTOCOL = {"audit_version": 1, "as_published": True, "label_share": 1.0, "hides": True, "moves_by_label": []}
_FIX_FACTS = {
    "origin": "files",
    "leaks_found": {},
    "first_leaks": {},
    "tried_with_known_items": False,
    "signature_depth": 0,
    "anchor_ids": None,
    "item_group_names": None,
    "unit_length": False,
}


def upgraded_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Up to 0.3, the papers' methods had only their published form. Old names stay, since a model may read them."""
    renamed = {new: stored[old] for old, new in OTHER_NAMES.items() if old in stored}
    return {"as_published": True} | renamed | dict(stored)


def upgraded_results(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {**stored, "protocol": _PROTOCOL | stored["protocol"]}


def upgraded_data_facts(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {"item_columns": {}, "features": [], "repeatable": False} | dict(stored)


def upgraded_model_facts(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {"seconds": 0} | dict(stored)


def upgraded_fix(facts: Mapping[str, Any], tensors: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Format 1 knew a user's input by its length alone, which is the first column of a signature."""
    signatures = tensors["signatures"]
    no_prints = tensors["table"].new_zeros(0)
    in_columns = signatures[:, None] if signatures.ndim == 1 else signatures
    return (
        _FIX_FACTS | dict(facts) | {"settings": upgraded_settings(facts["settings"])},
        {":known/shared": no_prints} | dict(tensors) | {"signatures": in_columns},
    )
