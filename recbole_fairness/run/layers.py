"""Stacking layers of settings: defaults, files and flags."""

import json
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from recbole_fairness.errors import UserError
from recbole_fairness.formats.upgrades import is_of_an_old_run, upgraded_settings
from recbole_fairness.run.settings_file import read_settings
from recbole_fairness.yaml_files import SHIPPED, parse_yaml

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


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Nested settings merge key by key, and `a.b: 1` means `a: {b: 1}`."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            first, *path = str(key).split(".")
            for name in reversed(path):
                value = {name: value}
            merged[first] = _merge_value(first, merged.get(first), _plain(value))
    return merged


def _merge_value(key: str, old: Any, new: Any) -> Any:
    # A split has one mode, so a new one takes the old one's place.
    if not (isinstance(old, dict) and isinstance(new, dict)) or key == "split":
        return new
    if new.get("bins", old.get("bins")) != old.get("bins") and "bins" in old:  # the old labels named the old bins
        old = {name: value for name, value in old.items() if name != "labels"}
    return old | {name: _merge_value(name, old.get(name), value) for name, value in new.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, Path):
        return str(value)
    return value.item() if hasattr(value, "item") else value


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
