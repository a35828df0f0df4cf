"""Calling a function in a user's own file, named as `file.py:function`."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from agents.errors import AgentError
from explainers.loading.files import run_file
from explainers.loading.sources import InFile, SourceError


@dataclass(frozen=True)
class UserFunction:
    """A function of no arguments that builds an environment or a policy."""

    path: Path
    name: str
    digest: str
    """Of its source and the local modules that it imports, as they were when it was named."""

    @classmethod
    def parse(cls, spec: str) -> Self | None:
        """The function that `spec` names, or None if `spec` is not about a Python file."""
        with _explained(Path(spec).name):
            if (source := InFile.parse(spec, "function")) is None:
                return None
            return cls(source.path, source.name, _digest(source))

    def __str__(self) -> str:
        return f"{self.path.name}:{self.name}"

    def __call__(self) -> Any:
        source = InFile(self.path, self.name)
        with _explained(str(self)):
            if _digest(source) != self.digest:
                raise AgentError(f"{self} was edited while in use. Run the same command again.")
            function = source.load()
            with run_file(self.path).active():
                return function()


def _digest(source: InFile) -> str:
    return hashlib.sha256(f"{source.name}:{source.digest()}".encode()).hexdigest()


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except AgentError:
        raise
    except SourceError as error:
        raise AgentError(str(error)) from error
    except (Exception, SystemExit) as error:
        raise AgentError(
            f"{name} raised {type(error).__name__}: {error}. "
            "It must run when called without arguments."
        ) from error
