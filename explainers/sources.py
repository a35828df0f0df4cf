"""A plugin's source files: running one, and telling when any of them has changed."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType


def run_file(path: Path) -> ModuleType:
    """The module in a file. It runs once for each state of its source."""
    return _run(path, file_digest(path))


def file_digest(path: Path) -> str:
    """Covers the file, and the modules beside it that it imports, directly or not."""
    return _digest(_with_imports(path))


@cache
def package_digest(name: str) -> str:
    """Covers an imported top-level package or module, as it was when this process first asked."""
    module = sys.modules[name]
    files = [
        file for folder in getattr(module, "__path__", ()) for file in Path(folder).rglob("*.py")
    ]
    return _digest(sorted(files) or [Path(str(module.__file__))])


@cache
def _run(path: Path, digest: str) -> ModuleType:
    neighbours = {str(file) for file in _with_imports(path)}
    # A cluster's worker may hold older ones, and its other threads may be importing: so a copy.
    for name, loaded in sys.modules.copy().items():
        ours = name.partition(".")[0] in ("agents", "bench", "__main__")
        file = getattr(loaded, "__dict__", {}).get("__file__")
        if file in neighbours and not ours and not name.startswith("_plugin"):
            del sys.modules[name]
    module = sys.modules[f"_plugin_{digest[:16]}"] = ModuleType(f"_plugin_{digest[:16]}")
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that a neighbour cannot shadow this package.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _with_imports(path: Path) -> list[Path]:
    files = [path]
    for file in files:
        for module in _imported(file, path.parent):
            found = (module.with_suffix(".py"), module / "__init__.py")
            files += [each for each in found if each.is_file() and each not in files]
    return files


def _imported(file: Path, root: Path) -> Iterator[Path]:
    """Where each module that `file` imports would be, if it were under `root`."""
    for node in ast.walk(ast.parse(file.read_bytes(), file.name)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            parts = f"{package}.{alias.name}".strip(".").split(".")
            if level or parts[0] != "explainers":
                start = file.parents[level - 1] if level else root
                yield from (start.joinpath(*parts[: n + 1]) for n in range(len(parts)))


def _digest(files: list[Path]) -> str:
    lines = (line for file in files for line in file.read_bytes().splitlines())
    return hashlib.sha256(b"\n".join(lines)).hexdigest()
