"""What earlier releases stored, brought to today's form as it is read."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from recbole_fairness.audit.refusals import sentence_for
from recbole_fairness.audit.results import Cause, Concern
from recbole_fairness.methods.registry import PUBLISHED, only_published
from recbole_fairness.retired import is_retired
from recbole_fairness.store import Store, Stored
from recbole_fairness.tensors import prefixed

RETIRED_KEY, RETIRED_LISTS = "decoy.key", "lists.parquet"
"""Files that nothing reads any more. They may be deleted."""

_Stored = TypeVar("_Stored")

_RENAMED_SETTINGS = {"noise_scale": "noise_spread", "blind_tolerance": "max_above_chance"}
_OF_EVERY_OLD_RUN = {"transport_keep", "transport_shrinkage", "chunk_cells", "USER_ID_FIELD"}
_WITH_OWN_NOISE_SCALE = ("DiffRec", "LDiffRec")
_OF_THE_OLD_SCHEDULE = {
    f"{method}_{name}" for method in ("adv", "mmd") for name in ("epochs", "batch_size", "learning_rate", "bandwidths")
}
_PROTOCOL = {"audit_version": 1, "as_published": True, "label_share": 1.0, "hides": True, "moves_by_label": []}
_EARLIER_CAUSES = {
    "drifted": ("stored", "The fix was carried over to a model on which {attribute} reads {leak:.1%}."),
    "no_rotation": ("stored", "The fix was carried over to a model that is no rotation of the first."),
    "above_limit": ("stored", "The release leaks too much: {attribute} reads {leak:.1%}."),
    "leak_left": ("stored_remark", "The fix's own audit found a leak: {attribute} reads {leak:.1%} from the {output}."),
    "model_reads_label": ("stored_remark", "The model reads {attribute} itself, and no mask keeps it from that."),
    "scores_leak": ("stored_remark", "The scores beside the lists give {attribute} away: they read {leak:.1%}."),
}
_RENAMED_FIELDS = {
    "lean_scales": "proxy_scales",
    "pull_factors": "offset_factors",
    "to_dropped": "to_removed",
    "steady": "removed_bias",
    "to_rest": "to_residual",
    "meeting_place": "output_bias",
    "prices": "duals",
    "tastes": "clusters",
}
_FIX_FACTS = {
    "stages": [],
    "signature_depth": 0,
    "item_group_names": None,
    "unit_length": False,
}


def upgraded_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Up to 0.3, the papers' methods had only their published form."""
    of_model = {"noise_scale"} if stored.get("model") in _WITH_OWN_NOISE_SCALE else set()
    settings = {"as_published": True} | {new: stored[old] for old, new in _RENAMED_SETTINGS.items() if old in stored}
    settings |= {key: value for key, value in stored.items() if key in of_model or not is_retired(key)}
    if stored.get("scaling_schedule") == "users":  # its rates and epochs were for another optimiser
        settings = {key: value for key, value in settings.items() if key not in _OF_THE_OLD_SCHEDULE}
    unread = set() if settings["as_published"] else only_published(PUBLISHED)
    return {key: value for key, value in settings.items() if key not in unread}


def is_of_an_old_run(settings: Mapping[str, Any]) -> bool:
    """Up to 0.4, a run's `config.yaml` listed the settings of every debiaser. It is known by them, wherever it lies."""
    return settings.keys() >= _OF_EVERY_OLD_RUN


def for_serving(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Stored weights show by their width what they scale, so a retired scope does not keep them from serving."""
    return {key: value for key, value in settings.items() if key != "scaling_scope"}


def upgraded_run_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {"shuffle_ties": False} | upgraded_settings(stored)


def upgraded_results(stored: Mapping[str, Any]) -> dict[str, Any]:
    protocol = _PROTOCOL | stored["protocol"]
    protocol |= {"model": "" if protocol["model"] == "the system" else protocol["model"]}
    variants = {name: _with_todays_concerns(own) for name, own in stored["variants"].items()}
    return {**stored, "protocol": protocol, "variants": variants}


def _with_todays_concerns(stored: Mapping[str, Any]) -> dict[str, Any]:
    """What was stored before there was a decision is refused, or only warned of, as it was then."""
    if "decision" in stored or "concerns" not in stored:
        return dict(stored)

    def upgraded(concern: Mapping[str, Any]) -> Mapping[str, Any]:
        if concern["cause"] not in _EARLIER_CAUSES:
            return concern
        cause, sentence = _EARLIER_CAUSES[concern["cause"]]
        return {**concern, "cause": cause, "detail": sentence.format(**concern)}

    return {**stored, "concerns": [upgraded(concern) for concern in stored["concerns"]]}


def upgraded_data_facts(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {"item_columns": {}, "user_columns": {}, "features": [], "repeatable": False} | dict(stored)


def with_stored_fields(kind: type[_Stored], tensors: Mapping[str, Tensor]) -> _Stored:
    """A user's own debiaser may still have a field under one of the old names."""
    own = inspect.signature(kind).parameters
    return kind(**{name if name in own else _RENAMED_FIELDS.get(name, name): part for name, part in tensors.items()})


def upgraded_fix(facts: Mapping[str, Any], tensors: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Format 1 knew a user's input by its length alone, which is the first column of a signature."""
    signatures = tensors["signatures"]
    no_hashes = tensors["table"].new_zeros(0)
    in_columns = signatures[:, None] if signatures.ndim == 1 else signatures
    of_format_3 = {} if "concerns" in facts else _as_format_3(facts, tensors)
    if ":resemblance/centre" in tensors and not {":resemblance/tastes", ":resemblance/clusters"} & tensors.keys():
        tensors = {**tensors, **_without_tastes(tensors)}
    return (
        _FIX_FACTS
        | {"has_spare_item": facts.get("origin") != "run"}
        | _with_todays_concerns(facts)
        | of_format_3
        | {"settings": for_serving(upgraded_settings(facts["settings"]))},
        {":known/shared": no_hashes} | dict(tensors) | {"signatures": in_columns},
    )


def _as_format_3(facts: Mapping[str, Any], tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Earlier formats stored their concerns as sentences. Their anchors are the model's, unless they were carried."""
    concerns = [
        {"output": output, "cause": cause, "detail": sentence}
        for key, cause in (("rises", "stored"), ("leaks_found", "stored_remark"))
        for output, sentences in facts.get(key, {}).items()
        for sentence in sentences
    ]
    fingerprint = None
    if facts.get("anchor_ids") and ":carry/turn" not in tensors:
        fingerprint = {"item_ids": facts["anchor_ids"][:16], "vectors": tensors[":anchors"][:16].tolist()}
    return {
        "concerns": concerns,
        "awaits_clearing": not facts.get("tried_with_known_items"),
        "fingerprint": fingerprint,
    }


def _without_tastes(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Format 2 lacks the mark by which single requests are checked. It gets one that can never be missed."""
    centre, expected, spread = (tensors[f":resemblance/{name}"] for name in ("centre", "expected", "spread"))
    added = min(len(centre), 1)  # a fix on candidates has one mark, as before
    drift = {
        "whitening": torch.zeros(len(centre), 1),
        "tastes": torch.zeros(1, 1),
        "expected": torch.cat([expected, torch.zeros(added)]),
        "spread": torch.cat([spread, torch.full((added,), torch.inf)]),
        "floors": torch.tensor(-torch.inf),
        "users": torch.tensor(0),
    }
    return {f":resemblance/{name}": tensor for name, tensor in drift.items()}


def chain_of_run_format_1(store: Store, entry: str, stages: Sequence[str], table: Tensor) -> Stored:
    """It had a file for each stage, and none for the table of segments."""
    tensors = {"table": table}
    for number, name in enumerate(stages):
        tensors |= prefixed(name, store.read(f"{entry}-stage{number}")[0])
    return tensors, {"stages": list(stages), "unit_length": False}


def upgraded_checkpoint(extras: Mapping[str, Any]) -> dict[str, Any]:
    """In release 0.4, a protected model's checkpoint held each stage by itself."""
    if "stages" not in extras:
        return dict(extras)
    tensors = {f"{name}/{key}": tensor for name, own in extras["stages"].items() for key, tensor in own.items()}
    about_chain = {"stages": list(extras["stages"]), "unit_length": False}
    return {**extras, "chain": (tensors | {"table": extras["table"]}, about_chain)}


def as_before_the_decision(concerns: Iterable[Concern]) -> list[Concern]:
    """An earlier release's run is refused where it was then. What has become a reason since is warned of."""
    refusing = Cause.WORSE, Cause.UNCLEARED, Cause.NOTHING_REMOVED
    return [
        own
        if own.cause in refusing
        else Concern(output=own.output, cause=Cause.STORED_REMARK, detail=sentence_for(own))
        for own in concerns
        if own.cause is not Cause.TOO_FEW_LABELS or own.leak is not None  # format 1 measured no floor
    ]
