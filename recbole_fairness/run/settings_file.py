"""Settings files whose paths survive a move of their folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_fairness.yaml_files import read_yaml

_HERE = "{here}"


def _is_path(key: str, value: Any) -> bool:
    return isinstance(value, str) and (key == "base" or key.endswith(("_path", "_dir")))


def relative_to(folder: Path, values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings for a file in `folder`, with absolute paths written from there."""
    return {
        key: f"{_HERE}/{os.path.relpath(value, folder.resolve())}"
        if _is_path(key, value) and os.path.isabs(value)
        else value
        for key, value in values.items()
    }


def read_settings(path: Path) -> dict[str, Any]:
    """In a path, `{here}` stands for the folder of the file."""
    here = str(path.resolve().parent)
    return {
        key: os.path.normpath(here + value.removeprefix(_HERE))
        if _is_path(key, value) and value.startswith(_HERE)
        else value
        for key, value in read_yaml(path).items()
    }
