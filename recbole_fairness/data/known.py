"""A data set's own settings."""

from pathlib import Path
from typing import Any

from recbole_fairness.core.yaml_files import SHIPPED, read_yaml

_CONFIGS = SHIPPED / "dataset_configs"


def known_datasets() -> list[str]:
    return sorted(path.stem for path in _CONFIGS.glob("*.yaml"))


def dataset_defaults(name: str, folder: Path | str) -> dict[str, Any]:
    """The YAML beside the atomic files or, without one, the one shipped for that name."""
    for path in (Path(folder, f"{name}.yaml"), _CONFIGS / f"{name}.yaml"):
        if path.is_file():
            return read_yaml(path)
    return {}
