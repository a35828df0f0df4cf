"""The two ways in which a command ends early. Each message names the cause and the cure."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input: exit status 2."""


class RunError(RuntimeError):
    """Work that could not be finished: exit status 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    choices = list(known)
    close = get_close_matches(name.lower(), choices, n=1)
    cure = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(choices)}."
    return InputError(f"Unknown {kind} {name!r}. {cure}")
