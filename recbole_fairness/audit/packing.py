"""Small whole numbers as short text, so that each user's guess can be stored with an attack."""

import base64
import zlib

import numpy as np


def pack(values: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(values.astype(np.uint16).tobytes())).decode()


def unpack(text: str) -> np.ndarray:
    """Flat, whatever the shape was."""
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint16).astype(np.int64)
