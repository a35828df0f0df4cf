"""Hashes that identify settings and data."""

import hashlib
import json
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """The SHA-256 of JSON values and arrays."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{part.dtype.str}{part.shape}".encode())
            total.update(np.ascontiguousarray(part).data)
        else:
            total.update(json.dumps(part, sort_keys=True).encode() + b"\n")
    return total.hexdigest()
