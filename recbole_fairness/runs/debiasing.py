"""The debiasing stage: fitting each variant's chain, or reading it from the run folder."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from recbole_fairness.audit.auditor import Auditor
from recbole_fairness.core.groups import Cells
from recbole_fairness.core.tensor_files import read_tensors, write_tensors
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.plugin.backbones import Backbone
from recbole_fairness.plugin.supervision import Supervision, seed_for
from recbole_fairness.runs.base_model import BaseModel
from recbole_fairness.runs.folder import RunFolder
from recbole_fairness.runs.methods import METHODS, Task
from recbole_fairness.runs.plan import Plan
from recbole_fairness.runs.progress import Progress
from recbole_fairness.runs.recommender import BASE, Recommender, Variant

Fits = dict[str, list[dict[str, Any]]]
"""For each variant, what each of its fits reported."""

_Fitter = Callable[[Path, str, str, Recommender, int | None], None]


def load_variants(
    plan: Plan,
    folder: RunFolder,
    corpus: Corpus,
    backbone: Backbone,
    device: torch.device,
    fit: _Fitter | None = None,
) -> tuple[dict[str, Variant], Fits]:
    """Read every stage from its file; `fit` first writes those that are missing."""
    variants, fits = {BASE: Variant(Recommender(backbone))}, Fits()
    shared = [not METHODS[name].frozen.per_user for name in plan.chain]
    for number, variant in enumerate(plan.variants):
        cells = Cells.of([corpus.attributes[name].codes for name in variant.split("+")]).to(device)
        chains, fits[variant] = [], []
        for half in (None, 0, 1) if any(shared) else (None,):
            chain = Recommender(backbone, cells)
            for stage, name in enumerate(plan.chain):
                # Per-user stages ahead of the first shared one are the same for every half.
                held_out = half if any(shared[: stage + 1]) else None
                path = folder.debiaser_file(number, stage, held_out)
                if fit and not path.exists():
                    fit(path, variant, name, chain, held_out)
                tensors, facts = read_tensors(path)
                chain = chain.followed_by(METHODS[name].frozen(**{k: v.to(device) for k, v in tensors.items()}))
                if held_out == half:
                    fits[variant].append(facts)
            chains.append(replace(chain, strength=plan.values["debias_strength"]))
        variants[variant] = Variant(chains[0], tuple(chains[1:]))
    return variants, fits


def fit_variants(
    plan: Plan, folder: RunFolder, corpus: Corpus, base: BaseModel, auditor: Auditor, progress: Progress
) -> tuple[dict[str, Variant], Fits]:
    config = plan.config()
    device = config["device"]
    train, seen = corpus.train.to(device), corpus.seen.to(device)

    def fit(path: Path, variant: str, name: str, source: Recommender, half: int | None) -> None:
        assert source.cells is not None
        users: Tensor = torch.arange(train.n_users) if half is None else auditor.half(1 - half)
        seed = seed_for(plan.values["seed"], variant, name, half)
        supervision = Supervision(seed, f"{name}_learning_rate", state_file=folder.state_file(path))
        task = Task(source, users.to(device), source.cells, train, seen, base.temperature, config, supervision)
        torch.manual_seed(seed)
        label = f"Fitting {name} for {variant}" + ("" if half is None else f", without half {half + 1} of the users")
        with progress.task(label) as supervision.on_epoch:
            debiaser, facts = METHODS[name].fit(task, METHODS[name].settings.pick(plan.values))
        facts = {"method": name, "hides": variant, "held_out_half": half, **facts, "curve": supervision.curve}
        write_tensors(path, debiaser.tensors(), facts)

    return load_variants(plan, folder, corpus, base.backbone, device, fit)
