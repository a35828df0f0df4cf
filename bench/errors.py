"""The two ways in which a command ends early. Each message names the cause and the cure."""

from collections.abc import Iterable

from explainers.errors import suggestion


class InputError(ValueError):
    """Bad input: exit status 2."""


class RunError(RuntimeError):
    """Work that could not be finished: exit status 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    return InputError(f"Unknown {kind} {name!r}. {suggestion(name, known)}")
