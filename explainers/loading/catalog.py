"""Finding a plugin by name: built in, installed through an entry point, or in a file."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata

from explainers.errors import suggestion
from explainers.loading.sources import InFile, InMemory, InModule, Source, SourceError

USERS_GROUPS = ("installed", "own")


@dataclass(frozen=True)
class Entry:
    """A class that has been found, but not imported."""

    name: str
    source: Source
    group: str
    summary: str = ""

    @property
    def built_in(self) -> bool:
        return self.group not in USERS_GROUPS


def with_installed(kind: str, built_in: Iterable[Entry]) -> dict[str, Entry]:
    """By name, with the entry points of the group `rl_saliency_bench.<kind>s`."""
    found = {entry.name: entry for entry in built_in}
    points = metadata.entry_points(group=f"rl_saliency_bench.{kind}s")
    for point in sorted(points, key=lambda point: point.name):
        name, package = point.name.lower(), point.dist.name if point.dist else point.module
        if name in found:
            raise SourceError(
                f"Two {kind}s are called {name!r}: {found[name].source} and {point.value}. "
                f"Rename the entry point in {package}, or uninstall it."
            )
        source = InModule(point.module, point.attr or "")
        found[name] = Entry(name, source, "installed", f"from {package}")
    return found


def find_entry(kind: str, spec: str | type, known: dict[str, Entry], *groups: str) -> Entry:
    """From a name, `path/to/file.py:Class` or a class. `groups` are further names to suggest."""
    if isinstance(spec, type):
        return Entry(spec.__name__.lower(), InMemory.of(spec), "own")
    if not isinstance(spec, str):
        raise SourceError(
            f"Give each {kind} as a name, file.py:Class or a class, not as an instance of "
            f"{type(spec).__name__}."
        )
    if source := InFile.parse(spec):
        return Entry(source.name.lower(), source, "own")
    for entry in known.values():
        if entry.name.replace("_", "-") == spec.strip().lower().replace("_", "-"):
            return entry
    raise SourceError(f"Unknown {kind} {spec!r}. {suggestion(spec, [*groups, *known])}")
