"""What all importers share: a place for the data set, written whole or not at all."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_fairness.data.atomic import write_atomic
from recbole_fairness.errors import UserError, check_limit
from recbole_fairness.files import whole_folder
from recbole_fairness.yaml_files import write_yaml

_TYPES = {"inter": {"rating": "float", "timestamp": "float", "play_count": "float"}}
BREAKS = r"[\t\r\n\x00]"


@dataclass
class Imported:
    """Tables of text by suffix (`inter`, `user`, `item`), the data set's YAML, and an account of the import."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def check_dataset_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.+ -]{0,99}", name):
        raise UserError(f"'{name}' cannot name a data set. Use letters, digits, '-', '_' and '.'.")


def check_destination(data_path: Path, name: str, overwrite: bool) -> Path:
    check_dataset_name(name)
    folder = data_path / name
    if folder.is_file() or data_path.is_file():
        raise UserError(f"{folder} cannot be a data set's folder: a file is in the way.")
    present = {entry.name for entry in folder.iterdir()} if folder.exists() else set()
    foreign = present - {f"{name}.{suffix}" for suffix in ("inter", "user", "item", "yaml")}
    if foreign:
        raise UserError(f"{folder} holds other files, such as {min(foreign)}. Choose another --data_path.")
    if present and not overwrite:
        raise UserError(f"{folder} exists. Add --overwrite to replace it.")
    return folder


def write_dataset(folder: Path, imported: Imported, overwrite: bool = False) -> None:
    interactions = imported.tables["inter"]
    users, items = interactions["user_id"].nunique(), interactions["item_id"].nunique()
    check_limit("users", users, folder.name)
    check_limit("items", items, folder.name)
    with whole_folder(folder, private=True) as scratch:
        check_destination(folder.parent, folder.name, overwrite)  # again, as another process may have come first
        for suffix, table in imported.tables.items():
            if suffix != "inter":
                table = table.replace(BREAKS, " ", regex=True)
            write_atomic(scratch / f"{folder.name}.{suffix}", table, _TYPES.get(suffix, {}))
        if imported.settings:
            write_yaml(scratch / f"{folder.name}.yaml", imported.settings)
    imported.notes.append(
        f"Wrote {len(interactions):,} interactions of {users:,} users with {items:,} items to {folder}."
    )
