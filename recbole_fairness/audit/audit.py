"""The audit: list every attack, and sum their results up."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from recbole_fairness.audit.attacks import Auditor
from recbole_fairness.audit.leakage import strongest_of
from recbole_fairness.audit.leaks import LeakPlan, can_be_attacked
from recbole_fairness.audit.observations import AttackInput, Observations
from recbole_fairness.audit.pool import Attack, AttackPool, Measured
from recbole_fairness.audit.results import KINDS, AttributeFigures, Leaks, References
from recbole_fairness.audit.verdicts import join_verdicts
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.interactions import Interactions


class AttributePlan:
    """All attacks on one attribute in what one variant serves."""

    def __init__(self, auditor: Auditor, observations: Observations, name: str) -> None:
        kinds = [kind for kind in KINDS if observations.served.view(kind) and can_be_attacked(auditor.labels[name])]
        kinds = [kind for kind in kinds if kind != "both" or name not in observations.brief]
        self.leaks = {kind: LeakPlan(auditor, observations, name, kind) for kind in kinds}
        self.probe = self.probe_floor = None
        if (probed := observations.probed) and "+" not in name and name not in observations.not_held_out:
            self.probe = auditor.probe(name, *probed)
            self.probe_floor = (
                auditor.probe_floor(name, *probed) if name in observations.protected and probed[2].probe_floor else None
            )

    @property
    def attacks(self) -> list[Attack[Any]]:
        on_outputs = [attack for plan in self.leaks.values() for attack in plan.attacks]
        return [*on_outputs, *filter(None, (self.probe, self.probe_floor))]

    @property
    def tests(self) -> int:
        """How many attacks are tested against the same on the base."""
        return sum(len(plan.pairs) for plan in self.leaks.values())

    def figures(self, measured: Measured, tests: int) -> AttributeFigures:
        leaks = {KINDS[kind]: plan.leak(measured, tests) for kind, plan in self.leaks.items()}
        figures = AttributeFigures.model_validate(leaks)
        join_verdicts(figures)
        if self.probe:
            figures.paper_probe = measured[self.probe]
            figures.paper_probe.floor = measured[self.probe_floor].bacc if self.probe_floor else None
        return figures


class ReferencePlan:
    """What the raw history reveals, and what lists do that differ only by leaving out seen items."""

    def __init__(self, auditor: Auditor, name: str, history: Interactions, popular_lists: Tensor) -> None:
        on_lists = auditor.attack(auditor.labels[name], AttackInput("lists", (popular_lists.cpu(),)))
        self.attacks = [auditor.attack_history(name, history), on_lists]

    def figures(self, measured: Measured) -> References:
        history, lists = (strongest_of({"": measured[attack]}) for attack in self.attacks)
        return References(history=history, popularity_lists=lists)


class AuditPlan:
    """All attacks on all variants."""

    def __init__(
        self, auditor: Auditor, observed: Mapping[Hidden, Observations], references: Mapping[str, ReferencePlan]
    ) -> None:
        self.references = references
        self.variants = {
            hidden: {name: AttributePlan(auditor, observations, name) for name in auditor.labels}
            for hidden, observations in observed.items()
        }

    @property
    def attacks(self) -> list[Attack[Any]]:
        on_variants = [attack for plans in self.variants.values() for plan in plans.values() for attack in plan.attacks]
        return on_variants + [attack for plan in self.references.values() for attack in plan.attacks]

    def figures(self, measured: Measured, hidden: Hidden) -> dict[str, AttributeFigures]:
        """A rise in any attribute refuses an output. One that met few attacks must not raise more false alarms."""
        plans = self.variants[hidden]
        tests = max(plan.tests for plan in plans.values())
        return {name: plan.figures(measured, tests) for name, plan in plans.items()}


def leaks_of(auditor: Auditor, observations: Observations, name: str) -> Leaks:
    """Of one attribute in one output, in this process."""
    plan = AttributePlan(auditor, observations, name)
    figures = plan.figures(AttackPool().run(plan.attacks), plan.tests)
    return Leaks(**{KINDS[kind]: leak for kind, leak in figures.by_kind().items()})
