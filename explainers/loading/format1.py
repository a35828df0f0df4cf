"""The digests by which records and test sets of format 1 know a user's code."""

import ast
import hashlib
import sys
from pathlib import Path


def plugin_file_digest(path: Path) -> str:
    """Return the digest of a plugin's file and of the modules beside it that it imports."""
    files = [path]
    for file in files:  # The list grows as imports are found.
        for module in _possible_imports(file, path.parent):
            for candidate in (module.with_suffix(".py"), module / "__init__.py"):
                if candidate.is_file() and candidate not in files:
                    files.append(candidate)
    return _digest_of_lines([], files)


def package_digest(name: str) -> str:
    """Return the digest of an installed plugin's top-level package, which must be imported."""
    package = sys.modules[name]
    files: list[Path] = []
    for folder in getattr(package, "__path__", ()):
        files += Path(folder).rglob("*.py")
    return _digest_of_lines([], sorted(files) or [Path(str(package.__file__))])


def function_digest(path: Path, name: str) -> str:
    """Return the digest of a function that builds a game or an agent."""
    return _digest_of_lines([name.encode()], [path])


def _possible_imports(file: Path, root: Path) -> list[Path]:
    """Return where each module that `file` imports would be, if it were under `root`."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # No record of format 1 can be of such a file.
        return []
    places = []
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        dots = getattr(node, "level", 0)
        package = getattr(node, "module", None) or ""
        for alias in node.names:
            parts = f"{package}.{alias.name}".strip(".").split(".")
            if not dots and parts[0] == "explainers":
                continue
            start = file.parents[dots - 1] if dots else root
            places += [start.joinpath(*parts[: count + 1]) for count in range(len(parts))]
    return places


def _digest_of_lines(first_lines: list[bytes], files: list[Path]) -> str:
    lines = list(first_lines)
    for file in files:
        lines += file.read_bytes().splitlines()
    return hashlib.sha256(b"\n".join(lines)).hexdigest()
