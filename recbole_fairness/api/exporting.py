"""A run's variant in another form: vectors for a nearest-neighbour index, a fix, or a RecBole checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from recbole_fairness.audit.refusals import clear
from recbole_fairness.audit.results import Results
from recbole_fairness.data.backbone import item_vectors_of
from recbole_fairness.data.hidden import BASE, Hide
from recbole_fairness.errors import UserError, without_examples
from recbole_fairness.files import check_writable, locked, whole_file
from recbole_fairness.fix.assembling import fix_of
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.storing import write_fix
from recbole_fairness.fix.treatment import Treatment
from recbole_fairness.methods.base import Target

if TYPE_CHECKING:
    from recbole_fairness.api.run import Run

_USERS, _ITEMS = "user_vectors.npz", "item_vectors.npz"


def _cleared(run: Run, hide: Hide, strength: float, outputs: Sequence[str]) -> tuple[Recommender, str]:
    """What all users get at this strength, and its protection in words. Each export returns notes for its reader."""
    variant, strengths = run.variant(hide), run.choices(hide, strength).strengths
    served = run.variants[variant]
    counts = [run.let_out(variant, served.rows(served.users, strengths), output).counts() for output in outputs][-1]
    of_the_fit = [outcome for outcome in counts if outcome.treatment is Treatment.FITTED]
    usual = of_the_fit[0] if of_the_fit else counts.most_common(1)[0][0]
    return served.behind(replace(served.chain, strength=served.chain.strength * strength)), usual.sentence


def export_vectors(run: Run, folder: Path, hide: Hide, strength: float, overwrite: bool) -> list[str]:
    model, population = run.figures.protocol.model, run.population
    if run.variants[BASE].model.vectors is None:
        raise UserError(f"{model} has no user vectors to export. Use 'recbole-fair recommend --all' for its lists.")
    served, protection = _cleared(run, hide, strength, ["vectors"])
    item_vectors = item_vectors_of(served.model.head)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / "export"):
        if not overwrite and any((folder / file).exists() for file in (_USERS, _ITEMS)):
            raise UserError(f"{folder} already holds an export. Add --overwrite to replace it.")
        _write(folder / _USERS, "user_id", population.user_ids, served.vectors(served.users))
        (folder / _ITEMS).unlink(missing_ok=True)
        if item_vectors is not None:
            _write(folder / _ITEMS, "item_id", population.item_ids, item_vectors)

    notes = [f"Wrote {folder / _USERS}; protection: {protection}."]
    if item_vectors is None:
        notes.append(
            f"{model} does not score by dot product, so there are no item vectors and no index reproduces its lists."
        )
    else:
        notes.append(f"Wrote {folder / _ITEMS}.")
    if served.chain.acting_on(Target.SCORES) and strength > 0:
        notes.append(
            "This run's debiaser acts on scores. That step is not in the vectors, so they neither carry its "
            "protection nor reproduce its lists; use 'recbole-fair recommend'."
        )
    elif item_vectors is not None:
        unseen = "" if population.repeatable else ", without each user's seen items,"
        notes.append(f"Ranking by dot product{unseen} reproduces the run's lists.")
    return notes


def _write(path: Path, id_name: str, ids: np.ndarray, vectors: Tensor) -> None:
    with whole_file(path) as scratch:
        arrays: dict[str, Any] = {"vectors": vectors.detach().numpy(), id_name: np.array(ids, dtype=str)}
        np.savez(scratch, **arrays)


def export_fix(run: Run, folder: Path, hide: Hide, strength: float, overwrite: bool) -> list[str]:
    from recbole_fairness.report.pages import run_page  # slow to import, and serving never needs it

    variant = run.variant(hide)
    if variant == BASE:
        raise UserError("The base model has no debiaser, so there is no fix to export. Make a run with --debias.")
    run.choices(hide, strength)
    served = run.variants[variant]
    chain = replace(served.chain, strength=served.chain.strength * strength)
    fix = fix_of(run.options, served.behind(chain), run.concerns(variant))
    clear(fix.facts.concerns, chain.outputs, strict=run.strict)
    fix = fix.with_results(_results_of(run, fix)) if strength == 1 else fix
    write_fix(folder, fix, overwrite, run_page, strict=run.strict)

    takes = [
        kind for kind, target in (("vectors", Target.VECTORS), ("candidates", Target.SCORES)) if chain.acting_on(target)
    ]
    notes = [
        f"Wrote the fix {folder}: {variant} by {'+'.join(chain.stages)}. Apply it to {' and then to '.join(takes)}."
    ]
    if "candidates" in takes:
        notes.append(
            "The run ranked all items. The more candidates each user has, the nearer their list is to the run's."
        )
    if not fix.results:
        notes.append("The run's audit was at another strength, so the fix comes without one.")
    return notes


def _results_of(run: Run, fix: FittedFix) -> Results:
    """The run's figures of this variant alone."""
    results, hidden = run.figures.model_copy(deep=True), fix.chain.hidden
    results.variants = {name: results.variants[name] for name in (BASE, hidden)}
    results.variants[hidden].concerns, results.protocol.fix = fix.facts.concerns, fix.chain.named_today()
    results.protocol.outputs = fix.chain.outputs
    results.warnings = [without_examples(warning) for warning in results.warnings]
    return results


def export_checkpoint(run: Run, path: Path, hide: Hide, strength: float, overwrite: bool) -> list[str]:
    check_writable(path)
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Choose another name, or add --overwrite to replace it.")
    variant = run.variant(hide)
    served, protection = _cleared(run, hide, strength, [*run.variants[variant].chain.outputs, "lists"])
    checkpoint = run.model.as_checkpoint(served, run.concerns(variant))
    with whole_file(path, private=True) as scratch:
        torch.save(checkpoint, scratch, pickle_protocol=4)
    return [
        f"Wrote {path}; protection: {protection}.",
        f"load_data_and_model opens it, and reads the data from {checkpoint['config']['data_path']}. The file "
        "also holds the model without protection, so keep it as private as the run.",
    ]
