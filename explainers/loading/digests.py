"""Digests of source code. They cover its imports, and ignore comments, docstrings and layout."""

import ast
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from explainers.loading.modules import OUR_PACKAGES, ROOT, importable, is_local, neighbour

FindPackage = Callable[[str], ModuleSpec | None]
"""Gives a top-level module if the digest should cover it."""

_first_read: dict[Path, bytes] = {}
"""Python imports a module once, so its digest is of the text that this process first saw."""


@cache
def module_digest(name: str) -> str:
    """Of a module, of what it imports from its own package, and of the local modules they import.

    Our three packages count as one, and a plugin's digest leaves them out.
    """
    package = name.partition(".")[0]
    is_ours = package in OUR_PACKAGES

    def find(top: str) -> ModuleSpec | None:
        if is_ours:
            return PathFinder.find_spec(top, [str(ROOT)]) if top in OUR_PACKAGES else None
        spec = importable(top)
        return spec if top == package or is_local(spec) else None

    files = _files_of(name, find)
    return _digest(files[-1:] if is_ours else files, find, _read_once, with_parents=not is_ours)


def file_digest(path: Path, folders: Sequence[str]) -> str:
    """Of a user's file, and of its imports from `folders` and from other local modules."""

    def find(top: str) -> ModuleSpec | None:
        spec = importable(top)
        return neighbour(top, folders) or (spec if is_local(spec) else None)

    def read(file: Path) -> bytes:
        is_run_afresh = any(file.is_relative_to(folder) for folder in folders)
        return file.read_bytes() if is_run_afresh else _read_once(file)

    return _digest([path], find, read, with_parents=True)


def edited_module() -> Path | None:
    """A module that has changed since this process took its digest, and so runs old code here."""
    for path, source in _first_read.items():
        if path.exists() and _parse(path.read_bytes())[0] != _parse(source)[0]:
            return path
    return None


def _read_once(path: Path) -> bytes:
    if path not in _first_read:
        _first_read[path] = path.read_bytes()
    return _first_read[path]


def _digest(
    files: list[Path], find: FindPackage, read: Callable[[Path], bytes], with_parents: bool
) -> str:
    """Our packages' `__init__` files only offer names, so they count only where a name is taken."""
    total, find = hashlib.sha256(), cache(find)
    for file in files:
        code, imports = _parse(read(file))
        total.update(code)
        for level, name in imports:
            if level:
                folder = file.parents[level - 1]
                found = [folder / "__init__.py", *_descend(name.split("."), [str(folder)])]
            else:
                found = _files_of(name, find)
            for imported in found if with_parents else found[-1:]:
                if imported.is_file() and imported not in files:
                    files.append(imported)
    return total.hexdigest()


def _files_of(name: str, find: FindPackage) -> list[Path]:
    """The files that `import name` runs, outermost first. The last part may be any attribute."""
    top, *parts = name.split(".")
    if (spec := find(top)) is None:
        return []
    return [*_file(spec), *_descend(parts, spec.submodule_search_locations)]


def _descend(parts: list[str], folders: Sequence[str] | None) -> Iterator[Path]:
    for part in parts:
        if not folders or (spec := PathFinder.find_spec(part, list(folders))) is None:
            return
        yield from _file(spec)
        folders = spec.submodule_search_locations


def _file(spec: ModuleSpec) -> list[Path]:
    return [Path(spec.origin)] if spec.origin and spec.has_location else []


@lru_cache(maxsize=1000)
def _parse(source: bytes) -> tuple[bytes, list[tuple[int, str]]]:
    """A digest of the code alone, and each import's number of leading dots and full name."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # A compiled module, or one that will say so when it runs.
        return hashlib.sha256(source).digest(), []
    imports = [found for node in ast.walk(tree) for found in _imports(node)]
    return hashlib.sha256(repr(_essence(tree)).encode()).digest(), imports


def _imports(node: ast.AST) -> list[tuple[int, str]]:
    match node:
        case ast.Import(names):
            return [(0, alias.name) for alias in names]
        case ast.ImportFrom(module, names, level):
            return [(level, f"{module or ''}.{alias.name}".strip(".")) for alias in names]
        case ast.Call(function, [ast.Constant(str(name)), *_]) if name.partition(".")[0]:
            by_name = ast.unparse(function).endswith(("import_module", "__import__"))
            return [(0, name)] if by_name else []
        case ast.Constant(str(text)) if re.fullmatch(r"\w+(\.\w+)*:[\w./-]+", text):
            return [(0, text.partition(":")[0])]  # An entry point, as Gymnasium takes them.
    return []


def _essence(node: Any) -> Any:
    """A syntax tree as nested lists. Empty fields are left out, as each Python adds new ones."""
    if isinstance(node, list):
        return [_essence(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, _essence(value)) for name, value in ast.iter_fields(node)]
    return [type(node).__name__, *(field for field in fields if field[1] not in (None, []))]


def _is_docstring(node: Any) -> bool:
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant and isinstance(node.value.value, str)
