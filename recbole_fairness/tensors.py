"""Tensors on disk, without pickle, and the hashes that name and seed things."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from recbole_fairness.errors import UserError
from recbole_fairness.files import write_bytes


def write_tensors(path: Path, tensors: Mapping[str, Tensor], facts: Any = None) -> None:
    """`facts` is any JSON value. It goes into the same file, so that both are written or neither."""
    plain = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(plain, {"facts": json.dumps(facts)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, json.loads(file.metadata()["facts"])
    except (OSError, SafetensorError, ValueError, TypeError, KeyError) as error:
        raise UserError(f"{path} is missing or damaged ({error}).") from error


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}/"
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def digest(*parts: object) -> str:
    """A hash of tensors and JSON values."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, torch.Tensor):
            hasher.update(f"{part.dtype}{tuple(part.shape)}".encode())
            hasher.update(part.detach().cpu().contiguous().numpy().tobytes())
        else:
            hasher.update(json.dumps(part, sort_keys=True, default=str).encode())
    return hasher.hexdigest()


def seed_for(*purpose: object) -> int:
    """Each stage and epoch has its own seed, so that resuming or skipping one changes no other."""
    return int(digest(*purpose)[:7], 16)


def keyed_places(key: str, ids: Iterable[str]) -> torch.Tensor:
    """A number in [0, 1) for each id. It looks random to anyone without the key, and depends on no other id."""
    secret = hashlib.sha256(key.encode()).digest()
    hashes = b"".join(hashlib.blake2b(name.encode(), key=secret, digest_size=8).digest() for name in ids)
    return torch.from_numpy((np.frombuffer(hashes, "<u8") >> 11) / 2.0**53)


def on_device(tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {name: tensor.to(device) for name, tensor in tensors.items()}
