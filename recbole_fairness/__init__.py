"""Audit what a RecBole recommender reveals about its users, and remove it without retraining.

Importing this package is quick, and makes RecBole find ProtoMF, the debiasers and the audit's metrics. The names
in `__all__` are the public API; everything else may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from recbole_fairness import _autoload
from recbole_fairness.errors import caution, own_filters
from recbole_fairness.retired import is_retired, retirement_of

if TYPE_CHECKING:
    from recbole_fairness.api.estimator import Fix
    from recbole_fairness.api.experiment import run_experiment
    from recbole_fairness.api.functions import audit_arrays
    from recbole_fairness.api.run import Run, load_run
    from recbole_fairness.audit.own import Sight, register_attacker, register_measure
    from recbole_fairness.errors import UserError
    from recbole_fairness.methods.base import Audience, Debiaser, Task
    from recbole_fairness.methods.critics import Critic, register_critic
    from recbole_fairness.methods.registry import register_debiaser
    from recbole_fairness.methods.solver import solve_program
    from recbole_fairness.plugin.backbones import register_backbone
    from recbole_fairness.plugin.protected import Protected
    from recbole_fairness.plugin.trainers import DebiasTrainer, ExposureTrainer, ScalingTrainer
    from recbole_fairness.settings import Settings

__version__ = "0.5.0"
__all__ = [
    "Audience",
    "Critic",
    "DebiasTrainer",
    "Debiaser",
    "ExposureTrainer",
    "Fix",
    "Protected",
    "Run",
    "ScalingTrainer",
    "Settings",
    "Sight",
    "Task",
    "UserError",
    "audit_arrays",
    "load_run",
    "register_attacker",
    "register_backbone",
    "register_critic",
    "register_debiaser",
    "register_measure",
    "run_experiment",
    "solve_program",
]

_HOMES = {
    "audit.own": ["Sight", "register_attacker", "register_measure"],
    "errors": ["UserError"],
    "api.estimator": ["Fix"],
    "api.functions": ["audit_arrays"],
    "methods.base": ["Audience", "Debiaser", "Task"],
    "methods.critics": ["Critic", "register_critic"],
    "methods.registry": ["register_debiaser"],
    "plugin.backbones": ["register_backbone"],
    "methods.solver": ["solve_program"],
    "plugin.protected": ["Protected"],
    "plugin.trainers": ["DebiasTrainer", "ExposureTrainer", "ScalingTrainer"],
    "api.experiment": ["run_experiment"],
    "api.run": ["Run", "load_run"],
    "settings": ["Settings"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            with own_filters():  # libraries add filters as they are imported
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    if is_retired(name):
        caution(retirement_of(name))  # `from ... import` would not show the error's own message
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_autoload.load_plugin_with_recbole()
