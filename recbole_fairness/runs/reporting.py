"""Gathering what `report.html` shows beyond `results.json`."""

from typing import Any

import numpy as np
import torch

from recbole_fairness.audit.exposure_gaps import item_gaps, list_exposure
from recbole_fairness.audit.features import Features
from recbole_fairness.core.groups import UNKNOWN, Attribute
from recbole_fairness.report.run_page import Details, run_page
from recbole_fairness.runs.base_model import BaseModel
from recbole_fairness.runs.debiasing import Fits
from recbole_fairness.runs.evaluation import Evaluation
from recbole_fairness.runs.explaining import describe_prototypes
from recbole_fairness.runs.recommender import BASE

_SKEWED_ITEMS = 8
_MAP_USERS = 1200


def render_report(
    settings: dict[str, Any], results: dict[str, Any], base: BaseModel, fits: Fits, evaluation: Evaluation
) -> str:
    corpus = evaluation.corpus
    curves = {settings["model"]: base.curve} | {
        f"{fit['method']} for {variant}": fit["curve"]
        for variant, own in fits.items()
        for fit in own
        if fit["held_out_half"] is None
    }
    # Each attribute is shown before, and after the variant that hides it alone.
    shown = {name: [BASE, *({name} & evaluation.variants.keys())] for name in corpus.attributes}
    details = Details(
        settings=settings,
        notes=corpus.notes,
        curves={name: curve for name, curve in curves.items() if len(curve) > 1},
        skewed={name: _skewed_items(evaluation, corpus.attributes[name], variants) for name, variants in shown.items()},
        maps={name: _user_map(evaluation, corpus.attributes[name], variants) for name, variants in shown.items()},
        prototypes=describe_prototypes(base.backbone, corpus),
        weights={
            name: _weights(evaluation, corpus.attributes[name]) for name in shown if _has_weights(evaluation, name)
        },
    )
    return run_page(results, details)


def _skewed_items(evaluation: Evaluation, attribute: Attribute, variants: list[str]) -> dict[str, list[dict[str, Any]]]:
    """For each variant, the items whose share of lists differs most between groups, with every variant's gap."""
    corpus = evaluation.corpus
    shares = {
        name: list_exposure(evaluation.lists[name][:, : evaluation.length].cpu(), attribute.codes, len(corpus.item_ids))
        for name in variants
    }
    gaps = {name: item_gaps(share) for name, share in shares.items()}
    return {
        name: [
            corpus.item_record(item)
            | {
                "favours": attribute.groups[int(shares[name][:, item].argmax())],
                "gaps": {v: float(gaps[v][item]) for v in variants},
            }
            for item in gaps[name].argsort(descending=True, stable=True)[:_SKEWED_ITEMS].tolist()
        ]
        for name in variants
    }


def _user_map(evaluation: Evaluation, attribute: Attribute, variants: list[str]) -> dict[str, Any]:
    """Across: the direction in which the base's group means differ most. Up: the main one of the rest."""
    known = (attribute.codes != UNKNOWN).nonzero()[:, 0]
    users = known[torch.randperm(len(known), generator=torch.Generator().manual_seed(0))]
    # The axes come from other users than those drawn, or chance differences would look like structure.
    drawn, others = users.tensor_split([min(_MAP_USERS, len(users) // 2)])
    recommenders = [evaluation.variants[name].served for name in variants]
    of_vectors = recommenders[0].backbone.vectors is not None and (
        len(variants) == 1 or bool(recommenders[1].acting_on("vectors"))
    )
    if of_vectors:
        stacked = torch.cat([recommender.vectors(evaluation.users) for recommender in recommenders])
        features = Features.of_vectors(stacked.cpu().numpy())
    else:
        features = Features.of_lists(
            torch.cat([evaluation.lists[name][:, : evaluation.length] for name in variants]).cpu().numpy()
        )
    rows, codes = np.split(features.dense, len(variants)), attribute.codes[others].numpy()
    centred = rows[0][others] - rows[0][others].mean(axis=0)
    means = np.stack(
        [centred[codes == code].mean(axis=0) * np.sqrt((codes == code).sum()) for code in np.unique(codes)]
    )
    across = np.linalg.svd(means, full_matrices=False)[2][0]
    rest = centred - np.outer(centred @ across, across)
    axes = np.stack([across, np.linalg.eigh(rest.T @ rest)[1][:, -1]], axis=1)
    return {
        "of": "user vectors" if of_vectors else "lists",
        "groups": [attribute.groups[code] for code in attribute.codes[drawn].tolist()],
        "points": {
            name: (part[drawn] @ axes).astype(float).round(2).tolist()
            for name, part in zip(variants, rows, strict=True)
        },
    }


def _has_weights(evaluation: Evaluation, name: str) -> bool:
    variant = evaluation.variants.get(name)
    return variant is not None and variant.served.backbone.prototypes > 0 and bool(variant.served.acting_on("vectors"))


def _weights(evaluation: Evaluation, attribute: Attribute) -> dict[str, list[float]]:
    """For each group and prototype, the mean similarity after hiding over that before."""
    served = evaluation.variants[attribute.name].served
    width, users = served.backbone.prototypes, evaluation.users
    before, after = (r.vectors(users)[:, :width].cpu() for r in (evaluation.variants[BASE].served, served))
    members = {group: attribute.codes == code for code, group in enumerate(attribute.groups)}
    return {group: (after[rows].mean(dim=0) / before[rows].mean(dim=0)).tolist() for group, rows in members.items()}
