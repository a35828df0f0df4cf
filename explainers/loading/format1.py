"""The digest by which test sets of format 1 know a user's game or agent."""

import hashlib
from pathlib import Path


def function_digest(path: Path, name: str) -> str:
    """Return the digest of a function that builds a game or an agent."""
    return hashlib.sha256(b"\n".join([name.encode(), *path.read_bytes().splitlines()])).hexdigest()
