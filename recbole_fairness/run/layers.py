"""Stacking layers of settings: defaults, files and flags."""

import json
import os
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from recbole_fairness.errors import UserError
from recbole_fairness.formats.upgrades import is_of_an_old_run, upgraded_settings
from recbole_fairness.settings import merge
from recbole_fairness.yaml_files import SHIPPED, parse_yaml, read_yaml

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


# Text that YAML would take for something else: a data set called 007, the interval [5,100], a comma.
_TEXT = {
    "model",
    "dataset",
    "base",
    "data_path",
    "gpu_id",
    "title_column",
    "item_attribute",
    "encoding",
    "valid_metric",
}
_TEXT_ENDINGS = ("_separator", "_num_interval", "_FIELD", ".column")


def flag_value(key: str, text: str) -> Any:
    """A flag's value is YAML, never Python. What is not valid YAML is text."""
    if text in ("None", "null", "~"):
        return None
    if key in _TEXT or key.endswith(_TEXT_ENDINGS) or not text:
        return text.replace("\\t", "\t") if key.endswith("_separator") else text
    try:
        # Under its key, which says whether a list holds names.
        value = parse_yaml(f"{json.dumps(key)}:\n{textwrap.indent(text, ' ')}", key)[key]
    except (UserError, KeyError):
        return text
    is_interval = (
        isinstance(value, list) and len(value) == 2 and all(end == "inf" or not isinstance(end, str) for end in value)
    )
    return text if value is None or (key.startswith("val_interval.") and is_interval) else value


def flag_settings(flags: Mapping[str, str]) -> dict[str, Any]:
    return {key: text if key == "config_files" else flag_value(key, text) for key, text in flags.items()}


def config_paths(names: str | Path | Iterable[str | Path] | None) -> list[Path]:
    """Files parted by spaces or commas. `paper/scaling.yaml` and the like are found wherever they are installed."""
    if isinstance(names, str | Path):
        names = [names] if Path(names).is_file() else str(names).replace(",", " ").split()
    return [
        next(
            (path for path in (Path(name), SHIPPED / name, SHIPPED / "properties" / name) if path.is_file()),
            Path(name),
        )
        for name in names or ()
    ]


def user_layer(given: Mapping[str, Any]) -> dict[str, Any]:
    """What the user said: the files of `config_files`, then the other settings."""
    files = [read_settings(path) for path in config_paths(given.get("config_files"))]
    files = [upgraded_settings(file) if is_of_an_old_run(file) else file for file in files]
    return merge(*files, {key: value for key, value in given.items() if key != "config_files"})
