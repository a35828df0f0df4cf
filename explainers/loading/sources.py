"""Finding a class or a function: in a module, in a user's file, or in the running program."""

import pickle
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self
from weakref import WeakKeyDictionary

from explainers.errors import suggestion
from explainers.loading.digests import module_digest
from explainers.loading.files import run_file
from explainers.loading.modules import is_local

USERS_GROUPS = ("installed", "own")

_first_digests: WeakKeyDictionary[type, str] = WeakKeyDictionary()
"""The digest of each class's module when the class was first handed over."""


class SourceError(ValueError):
    """A `file.py:name` or an object cannot be used. The message names the cause and the cure."""


@dataclass(frozen=True)
class InModule:
    """A class that can be imported."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"

    def load(self) -> Any:
        return resolve_name(str(self))

    @cache  # noqa: B019  Python imports a module once, so this is of the text that it ran.
    def digest(self) -> str:
        return module_digest(self.module)


@dataclass(frozen=True)
class InFile:
    """A class or a function in a user's file."""

    path: Path
    name: str

    @classmethod
    def parse(cls, spec: str, kind: str = "class") -> Self | None:
        """Return what `path/to/file.py:name` names, or None if `spec` names no Python file."""
        if spec.endswith(".py"):
            raise SourceError(f"Name the {kind} as well, as in {spec}:my_{kind}.")
        file, _, name = spec.rpartition(":")
        if not file.endswith(".py"):
            return None
        path = Path(file).expanduser().resolve()
        if not path.is_file():
            raise SourceError(f"There is no file {file}. Check the path before the colon.")
        return cls(path, name)

    def __str__(self) -> str:
        return f"{self.path.name}:{self.name}"

    def load(self) -> Any:
        names = vars(run_file(self.path).module)
        if not callable(names.get(self.name)):
            known = [name for name, value in names.items() if callable(value)]
            cure = suggestion(self.name, known, "Check the name after the colon.")
            raise SourceError(f"{self.path.name} has no class or function {self.name!r}. {cure}")
        return names[self.name]

    def digest(self) -> str:
        return run_file(self.path).digest


@dataclass(frozen=True)
class InMemory:
    """An object as it was when it was handed over."""

    name: str
    contents: str
    """A digest of its code and of the values that the code refers to."""
    outline: str
    """A coarser digest, by which test sets know an agent."""
    has_own_code: bool
    pickled: bytes = field(compare=False, repr=False)

    @classmethod
    def of(cls, value: Any) -> Self:
        from explainers.loading.memory import freeze  # It imports torch.

        name = value.__name__ if isinstance(value, type) else type(value).__name__
        try:
            frozen = freeze(value)
        except (pickle.PickleError, TypeError, RuntimeError, ValueError) as error:
            raise SourceError(
                f"{name} refers to something that cannot be sent to a worker ({error}). Make that "
                "inside a method, or save the code in a file and give file.py:name."
            ) from error
        return cls(name, frozen.contents, frozen.outline, frozen.has_own_code, frozen.pickled)

    def __str__(self) -> str:
        return self.name

    def load(self) -> Any:
        return pickle.loads(self.pickled)

    def digest(self) -> str:
        return self.contents


Source = InModule | InFile | InMemory


@dataclass(frozen=True)
class Entry:
    """An explainer's or a metric's class that has been found, but not imported."""

    name: str
    source: Source
    group: str
    summary: str = ""
    distribution: str = ""
    """The name of the distribution that an installed one came in."""

    @property
    def built_in(self) -> bool:
        return self.group not in USERS_GROUPS


def with_installed(kind: str, built_in: Iterable[Entry]) -> dict[str, Entry]:
    """Return the built-ins and the entry points of `rl_saliency_bench.<kind>s`, by name."""
    found = {entry.name: entry for entry in built_in}
    points = metadata.entry_points(group=f"rl_saliency_bench.{kind}s")
    for point in sorted(points, key=lambda point: point.name):
        name = point.name.lower()
        package = point.dist.name if point.dist else point.module
        if name in found:
            raise SourceError(
                f"Two {kind}s are called {name!r}: {found[name].source} and {point.value}. "
                f"Rename the entry point in {package}, or uninstall it."
            )
        source = InModule(point.module, point.attr or "")
        found[name] = Entry(
            name, source, "installed", f"from {package}", package if point.dist else ""
        )
    return found


def find_entry(kind: str, spec: str | type, known: dict[str, Entry], *groups: str) -> Entry:
    """Find a class from its name, from `path/to/file.py:Class`, or from the class itself.

    `groups` are further names to suggest for one that is not known.
    """
    if isinstance(spec, type):
        return Entry(spec.__name__.lower(), _source_of(spec), "own")
    if not isinstance(spec, str):
        raise SourceError(
            f"Give each {kind} as a name, file.py:Class or a class, not as an instance of "
            f"{type(spec).__name__}."
        )
    if source := InFile.parse(spec):
        return Entry(source.name.lower(), source, "own")
    wanted = spec.strip().lower().replace("_", "-")
    for entry in known.values():
        if entry.name.replace("_", "-") == wanted:
            return entry
    raise SourceError(f"Unknown {kind} {spec!r}. {suggestion(spec, [*groups, *known])}")


def _source_of(cls: type) -> Source:
    """Return a class as it is in memory, or as it is in its file if that has been edited since."""
    module = sys.modules.get(cls.__module__)
    spec = getattr(module, "__spec__", None)
    if spec and is_local(spec) and getattr(module, cls.__name__, None) is cls:
        digest = module_digest(spec.name)
        if _first_digests.setdefault(cls, digest) != digest:
            return InModule(spec.name, cls.__name__)
    return InMemory.of(cls)
