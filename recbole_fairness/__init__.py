"""Audit what a RecBole recommender reveals about its users, and remove it without retraining.

Importing this package is quick, and makes RecBole find ProtoMF and the audit's metrics. The names
in `__all__` are the public API; everything else may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from recbole_fairness import _autoload

if TYPE_CHECKING:
    from recbole_fairness.core.errors import UserError
    from recbole_fairness.plugin.backbones import register_backbone
    from recbole_fairness.runs.arrays import audit_arrays, constrain_scores, erase_vectors
    from recbole_fairness.runs.pipeline import run_experiment
    from recbole_fairness.runs.run import Run, load_run

__version__ = "0.1.0"
__all__ = [
    "Run",
    "UserError",
    "audit_arrays",
    "constrain_scores",
    "erase_vectors",
    "load_run",
    "register_backbone",
    "run_experiment",
]

_HOMES = {
    "Run": "runs.run",
    "UserError": "core.errors",
    "audit_arrays": "runs.arrays",
    "constrain_scores": "runs.arrays",
    "erase_vectors": "runs.arrays",
    "load_run": "runs.run",
    "register_backbone": "plugin.backbones",
    "run_experiment": "runs.pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


_autoload.load_plugin_with_recbole()
