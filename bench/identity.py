"""What a piece of code is. Cache keys and records are both made from it.

Our own code is known by its version. A user's code is known by its source and by its fingerprint,
because no digest of source can see a file of weights, a variable or a library's upgrade.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from bench.jobs.cache import Cache
    from explainers.loading.sources import Entry

MAX_FOLDER_FILES = 1000
REMEMBERED_FINGERPRINTS = 50
PROJECTIONS = 8
SAME_MACHINE, OTHER_MACHINE = 1e-5, 2e-3
"""The share of its size by which rounding may move an answer."""
FLOAT_ERROR = 1e-6
"""The share of an array's mean that rounding may add to its spread."""

Answer = tuple[float, ...]
"""An array in a few numbers, as `summarise` gives them. It is empty if there was no array."""


class Fingerprint(BaseModel):
    """What a user's code answered to a few fixed questions. It can only tell two results apart."""

    model_config = ConfigDict(frozen=True)

    modules: str = ""
    """A digest of the local modules that the code imported as it ran."""
    common: tuple[Answer, ...] = ()
    """The answers to questions that are the same for every env."""
    on_env: tuple[Answer, ...] = ()
    """The answers on the env's own states."""
    hardware: str = ""

    def matches(self, other: "Fingerprint", across_envs: bool = False) -> bool:
        """Tell whether the two differ by no more than rounding."""
        tolerance = SAME_MACHINE if self.hardware == other.hardware else OTHER_MACHINE
        if self.modules != other.modules or not _all_close(self.common, other.common, tolerance):
            return False
        return across_envs or _all_close(self.on_env, other.on_env, tolerance)

    def as_known(self, cache: "Cache", *subject: Any) -> "Fingerprint":
        """Return the matching fingerprint that a cache has seen of `subject`, or else this one.

        Cache keys hold the result, so rounding alone does not discard finished work.
        """
        address = digest("fingerprints", *subject)
        known = cache.read_note(address) or []
        for fingerprint in map(Fingerprint.model_validate, known):
            if self.matches(fingerprint):
                return fingerprint
        cache.write_note(address, [self.model_dump(), *known][:REMEMBERED_FINGERPRINTS])
        return self


class Identity(BaseModel):
    """All that decides what an explainer or a metric computes."""

    model_config = ConfigDict(frozen=True)

    name: str
    version: int = 1
    built_in: bool = False
    options: dict[str, Any] = {}
    """They hold no folders, since records are shared."""
    inputs: str = ""
    """A digest of the files that its options name."""
    source: str = ""
    """A digest of a user's code and of the local modules that it imports, or of a file of maps."""
    earlier_source: str = ""
    """What an earlier format of records had as the `source` of this very code."""
    fingerprint: Fingerprint | None = None
    """Our own code has none, and nor has a record of format 1 or 2."""
    recomputed: str = ""
    """When a user's code was last found, or said with `--recompute`, to have changed unseen."""

    @classmethod
    def of(cls, options: dict[str, Any], **fields: Any) -> Self:
        """Make an identity from resolved options, which may name files."""
        options = json.loads(json.dumps(options))
        named = [found for text in _strings(options) if (found := _named_by(text))]
        inputs = digest(named) if named else ""
        return cls(options=without_folders(options), inputs=inputs, **fields)

    @classmethod
    def of_class(cls, entry: "Entry", version: int, options: dict[str, Any]) -> Self:
        """Make the identity of a class that has been imported, without its fingerprint."""
        if entry.built_in:
            return cls.of(options, name=entry.name, version=version, built_in=True)
        return cls.of(
            options,
            name=entry.name,
            version=version,
            source=entry.source.digest(),
            earlier_source=entry.source.earlier_digest(),
        )

    @property
    def digest(self) -> str:
        """A digest of all of it, for cache keys."""
        return digest(self.model_dump(exclude={"earlier_source"}))

    @property
    def code_digest(self) -> str:
        """A digest of what is known without running the code."""
        return digest(self.name, self.version, self.options, self.inputs, self.source)

    def has_code_of(self, other: "Identity") -> bool:
        """Tell whether both are one revision of one class, whatever their options."""
        if (self.name, self.version, self.built_in) != (other.name, other.version, other.built_in):
            return False
        if self.built_in or self.source == other.source:
            return True
        if not (self.source and other.source):
            return False
        if self.earlier_source and other.earlier_source:  # Both are of today's format.
            return False
        return self.earlier_source == other.source or other.earlier_source == self.source

    def behaves_as(self, other: "Identity", across_envs: bool = False) -> bool:
        """Tell whether nothing but the code and the options could part the two."""
        if self.recomputed != other.recomputed:
            return False
        if self.fingerprint is None or other.fingerprint is None:
            return True
        return self.fingerprint.matches(other.fingerprint, across_envs)

    def is_same_as(self, other: "Identity") -> bool:
        """Tell whether results of the two on one env may be joined."""
        same_settings = (self.options, self.inputs) == (other.options, other.inputs)
        return same_settings and self.has_code_of(other) and self.behaves_as(other)


def last_recomputed(identity: Identity, cache: "Cache") -> str:
    """Return the time from which a cache's work for some code counts, or "" if all of it does."""
    return cache.read_note(digest("recomputed", identity.code_digest)) or ""


def note_recomputed(identity: Identity, cache: "Cache", time: str) -> None:
    """Have a cache disregard the work that it did for some code before this time."""
    cache.write_note(digest("recomputed", identity.code_digest), time)


def summarise(values: Any) -> Answer:
    """Return an array's mean, and its projections on fixed random directions.

    Two arrays are about as far apart as their projections are, so these can stand for a whole map.
    """
    flat = np.asarray(values, float).ravel()
    if not (flat.size and np.isfinite(flat).all()):
        return ()
    if flat.size == 1:
        return (float(flat[0]),)
    directions = np.random.RandomState(0).randn(PROJECTIONS, flat.size) / math.sqrt(flat.size)
    answer = float(flat.mean()), *(directions @ (flat - flat.mean())).tolist()
    return answer if np.isfinite(answer).all() else ()


def digest(*parts: Any) -> str:
    """Return the SHA-256 of JSON values and arrays."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{part.dtype.str}{part.shape}".encode())
            total.update(np.ascontiguousarray(part).data)
        else:
            total.update(json.dumps(part, sort_keys=True).encode() + b"\n")
    return total.hexdigest()


def content_digest(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def without_folders(value: Any) -> Any:
    """Return the JSON value with each absolute path in it cut down to its last part."""
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_folders(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"""(?:^|(?<=[\s=,'"(]))(?:[A-Z]:|~)?[/\\]\w[^=,'":]*[/\\]""", "", value)
    return value


def _all_close(ours: tuple[Answer, ...], theirs: tuple[Answer, ...], tolerance: float) -> bool:
    if len(ours) != len(theirs):
        return False
    return all(_is_close(own, other, tolerance) for own, other in zip(ours, theirs, strict=True))


def _is_close(ours: Answer, theirs: Answer, tolerance: float) -> bool:
    if len(ours) != len(theirs) or not ours:
        return ours == theirs
    level = abs(ours[0])
    spread = max(map(abs, ours[1:]), default=0.0)
    gaps = np.abs(np.subtract(ours, theirs))
    is_level_close = gaps[0] <= tolerance * (level + spread)
    return bool(is_level_close and (gaps[1:] <= tolerance * spread + FLOAT_ERROR * level).all())


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)


def _named_by(text: str) -> Any:
    """Return the contents of the file or folder that an option names, or what its record omits."""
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
