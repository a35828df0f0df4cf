"""What a piece of code is. Cache keys and records are both made from it."""

import hashlib
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

MAX_FOLDER_FILES = 1000
FORMAT_1 = "format-1:"
"""Starts a `source` that was read from a record of format 1."""


class Identity(BaseModel):
    """All that decides what an explainer or a metric computes."""

    model_config = ConfigDict(frozen=True)

    name: str
    version: int = 1
    source: str = ""
    """A digest of its code and of the local modules that it imports, or of a file of maps."""
    options: dict[str, Any] = {}
    """Without folders, since records are shared."""
    inputs: str = ""
    """A digest of the files that its options name."""
    built_in: bool = False

    @classmethod
    def of(cls, options: dict[str, Any], **fields: Any) -> Self:
        options = json.loads(json.dumps(options))
        named = [found for text in _strings(options) if (found := _named_by(text))]
        inputs = digest(named) if named else ""
        return cls(options=without_folders(options), inputs=inputs, **fields)

    @property
    def digest(self) -> str:
        return digest(self.model_dump())

    @property
    def is_of_format_1(self) -> bool:
        return self.source.startswith(FORMAT_1)

    def may_be_revision_of(self, other: "Identity") -> bool:
        """Whether they are equal, or differ only as one method does between releases: in source.

        Our own source changes with every release, and format 1 had other digests.
        """
        open_to_doubt = self.built_in or self.is_of_format_1 != other.is_of_format_1
        if open_to_doubt:
            other = other.model_copy(update={"source": self.source})
        return self == other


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


def content_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def without_folders(value: Any) -> Any:
    """JSON in which each absolute path is cut down to its last part."""
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_folders(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"""(?:^|(?<=[\s=,'"(]))(?:[A-Z]:|~)?[/\\]\w[^=,'":]*[/\\]""", "", value)
    return value


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _named_by(text: str) -> Any:
    """The contents of the file or folder that an option names, or else what its record omits."""
    try:
        path = Path(text).expanduser()
        if path.is_file():
            return content_digest(path)
        # A bare word, such as `results`, is more likely to be a choice than a folder.
        if path.is_dir() and text != path.name:
            files = list(islice(filter(Path.is_file, path.rglob("*")), MAX_FOLDER_FILES + 1))
            if len(files) <= MAX_FOLDER_FILES:
                return {file.relative_to(path).as_posix(): content_digest(file) for file in files}
            return str(path.resolve())
    except (OSError, RuntimeError, ValueError):  # It cannot be a path.
        pass
    return text if without_folders(text) != text else None
