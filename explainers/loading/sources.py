"""Where a class or function comes from: a module, a user's file, or the running program."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

from explainers.errors import suggestion
from explainers.loading.digests import file_digest, module_digest
from explainers.loading.files import run_file


class SourceError(ValueError):
    """A `file.py:name` or an object cannot be used. The message names the cause and the cure."""


@dataclass(frozen=True)
class InModule:
    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"

    def load(self) -> Any:
        return resolve_name(str(self))

    def digest(self) -> str:
        return module_digest(self.module)


@dataclass(frozen=True)
class InFile:
    path: Path
    name: str

    @classmethod
    def parse(cls, spec: str, kind: str = "class") -> Self | None:
        """What `path/to/file.py:name` names, or None if `spec` is not about a Python file."""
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
        return file_digest(self.path, run_file(self.path).folders)


@dataclass(frozen=True)
class InMemory:
    """An object as it was when it was handed over."""

    name: str
    contents: str
    has_own_code: bool
    pickled: bytes = field(compare=False, repr=False)

    @classmethod
    def of(cls, value: Any) -> Self:
        from explainers.loading.memory import freeze  # It imports torch.

        name = value.__name__ if isinstance(value, type) else type(value).__name__
        try:
            pickled, contents, has_own_code = freeze(value)
        except (pickle.PicklingError, TypeError, RuntimeError, ValueError) as error:
            raise SourceError(
                f"{name} refers to something that cannot be sent to a worker ({error}). Make that "
                "inside a method, or save the code in a file and give file.py:name."
            ) from error
        return cls(name, contents, has_own_code, pickled)

    def __str__(self) -> str:
        return self.name

    def load(self) -> Any:
        return pickle.loads(self.pickled)

    def digest(self) -> str:
        return self.contents


Source = InModule | InFile | InMemory
