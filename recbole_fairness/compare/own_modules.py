"""Running the files in which a user registers their own models, debiasers, attackers and measures."""

import importlib
import importlib.util
import runpy
import sys
from collections.abc import Iterable
from pathlib import Path

from recbole_fairness.errors import UserError


def find_module(name: str, folder: Path) -> str:
    """The absolute path of a file in or from `folder`, or else the name of a module that can be imported."""
    path = folder / Path(name if name.endswith(".py") else f"{name}.py").expanduser()
    if path.is_file():
        return str(path.resolve())
    is_a_name = all(part.isidentifier() for part in name.split(".")) and not name.endswith(".py")
    if is_a_name and importlib.util.find_spec(name.partition(".")[0]):
        return name
    raise UserError(f"modules: there is no file {path}, and no module '{name}' is installed.")


def load_modules(found: Iterable[str]) -> None:
    """Files are run anew each time, so that a worker that lives long never keeps old code."""
    for module in found:
        if module.endswith(".py"):
            _run_file(Path(module))
        else:
            importlib.import_module(module)


def _run_file(path: Path) -> None:
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the files beside it
    before = set(sys.modules)
    runpy.run_path(str(path))
    for name in sys.modules.keys() - before:
        if Path(getattr(sys.modules[name], "__file__", None) or "").parent == path.parent:
            del sys.modules[name]
