"""What a piece of code is. Cache keys and records are both made from it.

Our own code is known by its version. A user's code is known by its source and by its fingerprint,
because no digest of source can see a file of weights, a variable or a library's upgrade.
"""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

if TYPE_CHECKING:
    from bench.jobs.cache import Cache
    from explainers.loading.sources import Entry

MAX_FOLDER_FILES = 1000
REMEMBERED_FINGERPRINTS = 50
PROJECTIONS = 8
PATH_START = r"""(?:^|(?<=[\s=,'"(]))(?:[A-Z]:|~)?[/\\]"""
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
    """The answers on the env's own first states."""
    by_action: tuple[Answer, ...] | None = Field(
        default=None, exclude_if=lambda answers: answers is None
    )
    """An explainer's answers on a state of each action taken, after a short fit if it is learned.
    An agent and a metric have none, and nor do some records."""
    hardware: str = ""

    def matches(self, other: "Fingerprint", across_envs: bool = False) -> bool:
        """Tell whether the two differ by no more than rounding."""
        tolerance = SAME_MACHINE if self.hardware == other.hardware else OTHER_MACHINE
        if self.modules != other.modules or not _all_close(self.common, other.common, tolerance):
            return False
        if across_envs:
            return True
        if self.by_action is None or other.by_action is None:
            return _all_close(self.on_env, other.on_env, tolerance)
        return _all_close(self.on_env + self.by_action, other.on_env + other.by_action, tolerance)

    def on_first_states(self) -> "Fingerprint":
        """Return the part that is quick to take again."""
        return Fingerprint(on_env=self.on_env, hardware=self.hardware)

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
    """A digest of the files that its options name, or what a built-in takes from its env."""
    source: str = ""
    """A digest of a user's code and of the local modules that it imports, or of a file of maps."""
    fingerprint: Fingerprint | None = None
    """Our own code has none, and nor has a record of format 1 or 2."""
    recomputed: str = ""
    """When a run last discarded the work of a user's code. Results from before do not join it."""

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
        return cls.of(options, name=entry.name, version=version, source=entry.source.digest())

    @property
    def digest(self) -> str:
        """A digest of all that decides its answers, for cache keys."""
        return digest(self.model_dump(exclude={"recomputed"}))

    @property
    def code_digest(self) -> str:
        """A digest of what is known without running the code."""
        return digest(self.name, self.version, self.options, self.inputs, self.source)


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
        value = re.sub(f"{PATH_START}.*", lambda found: _without_real_folders(found[0]), value)
        return re.sub(rf"""{PATH_START}\w[^=,'":]*[/\\]""", "", value)
    return value


def _without_real_folders(text: str) -> str:
    """Cut off the longest start of a text that is a folder here, whatever its name holds."""
    for separator in reversed(list(re.finditer(r"[/\\](?=.)", text))[1:]):
        if os.path.isdir(os.path.expanduser(text[: separator.start()])):  # noqa: PTH111, PTH112
            return without_folders(text[separator.end() :])
    return text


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
