"""A data set's own settings."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_fairness.data.attributes import NO_VALUE, label_texts
from recbole_fairness.data.columns import normal_name
from recbole_fairness.yaml_files import SHIPPED, read_yaml

_CONFIGS = SHIPPED / "dataset_configs"


def known_datasets() -> list[str]:
    return sorted(path.stem for path in _CONFIGS.glob("*.yaml"))


def shipped_dataset(name: str) -> dict[str, Any]:
    return read_yaml(_CONFIGS / f"{name}.yaml") if name in known_datasets() else {}


def dataset_defaults(name: str, folder: Path | str) -> dict[str, Any]:
    """The YAML beside the atomic files or, without one, the one shipped for that name."""
    path = Path(folder, f"{name}.yaml")
    return read_yaml(path) if path.is_file() else shipped_dataset(name)


def usual_spec(name: str, values: pd.Series) -> dict[str, Any]:
    """A column `age` that holds years is binned as in MovieLens. Codes such as 1 to 5 already stand for groups."""
    if normal_name(name) != "age":
        return {}
    texts = label_texts(values)
    numbers = pd.to_numeric(texts[~texts.str.lower().isin(NO_VALUE)].str.replace(",", "."), errors="coerce")
    are_years = np.isfinite(numbers).mean() > 0.5 and numbers.max() > 18
    return shipped_dataset("ml-1m")["attributes"]["age"] | {"range": [1, 120]} if are_years else {}
