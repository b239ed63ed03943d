"""Content hashes, for fingerprints, seeds and reuse."""

import hashlib
import json

import torch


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
