"""The code of a debiaser, model, attacker or measure from outside, which may change while the release does not."""

import ast
import importlib.util
import inspect
import sys
import sysconfig
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType

_INSTALLED = [Path(sysconfig.get_path(kind)) for kind in ("stdlib", "platstdlib", "purelib", "platlib")]
_THIS_PACKAGE = Path(__file__).parent


def code_behind(kind: Callable[..., object]) -> str:
    """The text of the files that define a function or a class, and of the user's own files that those import."""
    if kind.__module__.startswith(("recbole_fairness.", "recbole.")):
        return ""
    try:
        waiting = [Path(inspect.getfile(part)) for part in _parts_of(kind)]
        packages = {Path(file): module.__package__ for module in [*sys.modules.values()] if (file := _file_of(module))}
        texts: dict[Path, bytes] = {}
        while waiting:
            path = waiting.pop()
            if path not in texts and not path.is_relative_to(_THIS_PACKAGE):
                texts[path] = path.read_bytes()
                waiting += [] if _is_installed(path) else _own_imports(texts[path], packages.get(path))
    except (OSError, TypeError):  # typed into a prompt, so nothing tells its versions apart
        return uuid.uuid4().hex
    enclosed = [cell.cell_contents for cell in getattr(kind, "__closure__", None) or ()]
    return repr([*sorted(texts.values()), *enclosed])


def is_own_module(module: object) -> bool:
    """Whether it is the user's, and neither installed nor a part of this package."""
    file = _file_of(module)
    return file is not None and not _is_installed(Path(file)) and not Path(file).is_relative_to(_THIS_PACKAGE)


def _parts_of(kind: Callable[..., object]) -> list[FunctionType]:
    """Methods know their file also where their module is gone, as after `runpy`."""
    if not inspect.isclass(kind):
        return [kind] if inspect.isfunction(kind) else []
    members = [getattr(member, "__func__", member) for parent in kind.__mro__ for member in vars(parent).values()]
    return [own for own in members if inspect.isfunction(own) and not _is_generated(own)]


def _is_generated(method: FunctionType) -> bool:
    """As a dataclass's `__init__` is."""
    return method.__name__.startswith("__") and method.__code__.co_filename == "<string>"


def _is_installed(path: Path) -> bool:
    return any(path.is_relative_to(place) for place in _INSTALLED)


def _file_of(module: object) -> str | None:
    file = vars(module).get("__file__") if inspect.ismodule(module) else None
    return file if isinstance(file, str) else None


def _own_imports(code: bytes, package: str | None) -> Iterator[Path]:
    for name in _imported_names(code, package):
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):  # a name within a module, or an optional package that is missing
            continue
        path = Path(spec.origin) if spec and spec.origin else None
        if path and path.suffix == ".py" and not _is_installed(path):
            yield path


def _imported_names(code: bytes, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
