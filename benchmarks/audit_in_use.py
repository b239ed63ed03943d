"""Whether the audit's intervals hold their level, and whether its attacks in use have attackers enough."""

from collections.abc import Iterator

import numpy as np
import torch
from harness import Bench
from scipy import stats

from recbole_fairness import run_experiment
from recbole_fairness.audit.auditor import Auditor
from recbole_fairness.audit.packing import unpack
from recbole_fairness.audit.results import Leak, Results, Situation
from recbole_fairness.audit.settings import AttackSettings
from recbole_fairness.audit.uncertainty import Difference

_USERS, _WIDTH = 1500, 8
_KNOWING = Situation.FEW_ITEMS, Situation.MANY_ITEMS


def _two_attacks(seed: int, best: float) -> tuple[list[Leak], np.ndarray]:
    """On two independent outputs of the same users, from each of which the best possible attacker reads `best`."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(_USERS) < 0.3).astype(int)
    outputs = rng.normal(size=(2, _USERS, _WIDTH))
    outputs[:, :, 0] += 2 * stats.norm.ppf(best) * labels
    auditor = Auditor({"a": torch.tensor(labels)}, torch.arange(_USERS) % 2, AttackSettings.defaults(), seed)
    return [auditor.attack("a", "vectors", torch.tensor(own))() for own in outputs], labels


def levels(bench: Bench) -> Iterator[str]:
    draws = 1000 if bench.full else 150
    for best in (0.5, 0.7):
        covered, rejected = [], []
        for seed in range(draws):
            (first, second), labels = _two_attacks(seed, best)
            covered += [leak.ci[0] <= best <= leak.ci[1] for leak in (first, second)]
            rejected.append(Difference.of(unpack(first.hits) - unpack(second.hits), labels).p_value < 0.05)
        yield (
            f"a true leak of {best}: {np.mean(covered):.1%} of {len(covered)} intervals cover it, "
            f"and {np.mean(rejected):.1%} of {draws} tests find a difference where there is none"
        )


def attackers_in_use(bench: Bench) -> Iterator[str]:
    """The attackers that are given known items by default, beside all of them."""
    everyone = {"in_use_attackers": AttackSettings.defaults().attackers}
    brief = {"base": bench.base, "audit_attribute": [], "probe_epochs": 0, "show_progress": False}
    for debias in ("d2d", "blind,blind_lists"):
        runs = [run_experiment(output_dir=bench.new_folder(), debias=debias, **brief, **own) for own in ({}, everyone)]
        variants = [list(Results(**run.results).variants.values())[-1] for run in runs]
        usual, fullest = (variant.attributes["gender"].by_kind() for variant in variants)
        for kind in ("vectors", "lists"):
            few, full = (own[kind].readings() for own in (usual, fullest))
            figures = [f"{own.value} items {few[own].bacc:.3f} against {full[own].bacc:.3f}" for own in _KNOWING]
            yield f"{debias}, {kind}: {', '.join(figures)}"


BENCHMARKS = {"levels": levels, "in_use": attackers_in_use}
