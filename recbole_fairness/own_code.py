"""The code of a debiaser, model, attacker or measure from outside, which may change while the release does not."""

import inspect
import uuid
from collections.abc import Callable
from pathlib import Path
from types import FunctionType

from recbole_fairness.files import file_hash


def code_behind(kind: Callable[..., object]) -> str:
    """A hash of the `.py` files in the folders that define a function or a class. Empty for ours and RecBole's."""
    own = [
        part
        for part in _functions_of(kind)
        if not part.__module__.startswith(("recbole_fairness.", "recbole.", "torch."))
    ]
    if not own:
        return ""
    files = {Path(inspect.getfile(part)) for part in own}
    folders = {file.resolve().parent for file in files if file.is_file()}
    if not folders:  # typed into a prompt, so nothing tells its versions apart
        return uuid.uuid4().hex
    hashes = sorted(file_hash(path) for folder in folders for path in folder.glob("*.py"))
    enclosed = [cell.cell_contents for cell in getattr(kind, "__closure__", None) or ()]
    return repr([*hashes, *enclosed])


def _functions_of(kind: Callable[..., object]) -> list[FunctionType]:
    """Methods know their file also where their module is gone, as after `runpy`."""
    if not inspect.isclass(kind):
        return [kind] if inspect.isfunction(kind) else []
    members = [getattr(member, "__func__", member) for parent in kind.__mro__ for member in vars(parent).values()]
    return [own for own in members if inspect.isfunction(own)]
