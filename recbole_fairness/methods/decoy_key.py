"""The secret that decides who is whose decoy."""

import secrets
from pathlib import Path

from recbole_fairness.errors import UserError
from recbole_fairness.files import write_text
from recbole_fairness.tensors import digest

KEY = "decoy.key"
_MARK = "rbfkey-"
_SHORTEST, _LONGEST = 16, 4096


def new_key() -> str:
    return secrets.token_hex(32)


def read_key(path: Path) -> str:
    if not path.is_file():
        raise UserError(f"The key file {path} does not exist. Name the {KEY} of an earlier run, or a file of your own.")
    with path.open("rb") as file:
        key = file.read(_LONGEST + 1).strip()
    if not (_SHORTEST <= len(key) <= _LONGEST and key.isascii()):
        raise UserError(f"The key file {path} must hold a secret of {_SHORTEST} to {_LONGEST} ASCII characters.")
    text = key.decode()
    if not text.startswith(_MARK):
        return text
    secret = text.removeprefix(_MARK).partition(" ")[2]
    if text != _with_checksum(secret):
        raise UserError(f"The key file {path} is damaged: it does not fit its checksum.")
    return secret


def _with_checksum(secret: str) -> str:
    return f"{_MARK}{digest(secret)[:8]} {secret}"


def write_key(folder: Path, key: str) -> None:
    write_text(folder / KEY, _with_checksum(key) + "\n", private=True)


def key_in(folder: Path) -> str | None:
    return read_key(folder / KEY) if (folder / KEY).exists() else None
