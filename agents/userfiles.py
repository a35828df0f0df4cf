"""Calling a function in a user's own file, named as `file.py:function`."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from agents.errors import AgentError


@dataclass(frozen=True)
class UserFunction:
    """A function of no arguments that builds an environment or a policy."""

    path: Path
    name: str

    @classmethod
    def parse(cls, spec: str) -> Self | None:
        """The function that `spec` names, or None if `spec` is not about a Python file."""
        if spec.endswith(".py"):
            raise AgentError(f"Name the function to call as well, as in {spec}:function.")
        file, _, name = spec.rpartition(":")
        if not file.endswith(".py"):
            return None
        path = Path(file).expanduser().resolve()
        if not path.is_file():
            raise AgentError(f"There is no file {file}. Check the path before the colon.")
        return cls(path, name)

    def __str__(self) -> str:
        return f"{self.path.name}:{self.name}"

    @property
    def digest(self) -> str:
        source = self.path.read_bytes().splitlines()
        return hashlib.sha256(b"\n".join([self.name.encode(), *source])).hexdigest()

    def __call__(self) -> Any:
        module = ModuleType(f"_user_{self.digest[:16]}")
        module.__file__ = str(self.path)
        sys.modules[module.__name__] = module
        try:
            with imports_from(self.path.parent):
                exec(compile(self.path.read_bytes(), self.path, "exec"), vars(module))
                if not callable(getattr(module, self.name, None)):
                    raise AgentError(f"{self.path.name} has no function {self.name!r}.")
                return getattr(module, self.name)()
        except AgentError:
            raise
        except Exception as error:
            raise AgentError(
                f"{self} raised {type(error).__name__}: {error}. "
                "It must run when called without arguments."
            ) from error


@contextmanager
def imports_from(folder: Path) -> Iterator[None]:
    """Let a user's file import its neighbours, even a package that is also called `agents`."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    theirs = folder / "agents"
    if theirs == Path(__file__).resolve().parent or not any(theirs.glob("*.py")):
        yield
        return
    ours = _unload_agents()
    package = sys.modules["agents"] = ModuleType("agents")
    package.__path__ = [str(theirs)]
    try:
        if (init := theirs / "__init__.py").exists():
            package.__file__ = str(init)
            exec(compile(init.read_bytes(), init, "exec"), vars(package))
        yield
    finally:
        _unload_agents()
        sys.modules.update(ours)


def _unload_agents() -> dict[str, ModuleType]:
    names = [name for name in sys.modules.copy() if name.partition(".")[0] == "agents"]
    return {name: sys.modules.pop(name) for name in names}
