"""Load the plugin when RecBole is imported, and no sooner: RecBole and torch take seconds to import."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PLUGIN = "recbole_fairness.plugin"


class _AfterRecBole:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "recbole":
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_then_load(module: ModuleType) -> None:
                execute(module)
                importlib.import_module(_PLUGIN)

            loader.exec_module = execute_then_load
        return spec


def load_plugin_with_recbole() -> None:
    if "recbole" in sys.modules:
        importlib.import_module(_PLUGIN)
    else:
        # After a reload, the earlier hook would call this one, and this one the earlier.
        sys.meta_path[:] = [_AfterRecBole(), *(own for own in sys.meta_path if type(own).__module__ != __name__)]
