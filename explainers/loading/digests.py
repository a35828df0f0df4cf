"""Digests of source code. A user's cover its imports, and ignore comments and layout."""

import ast
import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from explainers.loading.modules import OUR_PACKAGES, ROOT, importable, is_local, neighbour

DECIDE_NO_SCORE = ("bench/cli", "bench/report", "bench/statistics", "bench/store")

FindPackage = Callable[[str], ModuleSpec | None]
"""Gives a top-level module if the digest should cover it."""


class Import(NamedTuple):
    leading_dots: int
    name: str


class Parsed(NamedTuple):
    """What matters of one file."""

    digest: bytes
    imports: list[Import]


@cache
def our_digest() -> str:
    """Return one digest of all our source that can decide a score, as this process found it."""
    total = hashlib.sha256()
    for package in OUR_PACKAGES:
        for file in sorted((ROOT / package).rglob("*.py")):
            if not file.relative_to(ROOT).as_posix().startswith(DECIDE_NO_SCORE):
                total.update(file.read_bytes())
    return total.hexdigest()


def module_digest(name: str) -> str:
    """Return a digest of a user's module, with its imports from its own package and local ones."""
    package = name.partition(".")[0]

    def find(top: str) -> ModuleSpec | None:
        spec = importable(top)
        return spec if top == package or is_local(spec) else None

    return _digest_with_imports(_files_of(name, find), find)


def file_digest(path: Path, folders: Sequence[str]) -> str:
    """Return a digest of a user's file, with its imports from `folders` and from local modules."""

    def find(top: str) -> ModuleSpec | None:
        if beside := neighbour(top, folders):
            return beside
        spec = importable(top)
        return spec if is_local(spec) else None

    return _digest_with_imports([path], find)


def imported_modules_digest(other_files: Iterable[Path], package: str = "") -> str:
    """Return a digest of every local module that this process has imported, by whatever means.

    The modules of a plugin's own `package` count however it is installed.
    """
    files = set(other_files)
    for module in sys.modules.copy().values():
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if not isinstance(spec, ModuleSpec):
            continue
        if is_local(spec) or spec.name.partition(".")[0] == package:
            files.update(_file(spec))
    parts = [_parse(file.read_bytes()).digest for file in files if file.is_file()]
    return hashlib.sha256(b"".join(sorted(parts))).hexdigest()


def _digest_with_imports(files: list[Path], find: FindPackage) -> str:
    total = hashlib.sha256()
    find = cache(find)
    for file in files:  # The list grows as imports are found.
        parsed = _parse(file.read_bytes())
        total.update(parsed.digest)
        for dots, name in parsed.imports:
            if dots:
                folder = file.parents[dots - 1]
                found = [folder / "__init__.py", *_descend(name.split("."), [str(folder)])]
            else:
                found = _files_of(name, find)
            for imported in found:
                if imported.is_file() and imported not in files:
                    files.append(imported)
    return total.hexdigest()


def _files_of(name: str, find: FindPackage) -> list[Path]:
    """Return the files that `import name` runs, outermost first. `name` may end in an attribute."""
    top, *parts = name.split(".")
    spec = find(top)
    if spec is None:
        return []
    return [*_file(spec), *_descend(parts, spec.submodule_search_locations)]


def _descend(parts: list[str], folders: Sequence[str] | None) -> Iterator[Path]:
    for part in parts:
        spec = PathFinder.find_spec(part, list(folders)) if folders else None
        if spec is None:
            return
        yield from _file(spec)
        folders = spec.submodule_search_locations


def _file(spec: ModuleSpec) -> list[Path]:
    return [Path(spec.origin)] if spec.origin and spec.has_location else []


@lru_cache(maxsize=1000)
def _parse(source: bytes) -> Parsed:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # A compiled module, or one that will say so when it runs.
        return Parsed(hashlib.sha256(source).digest(), [])
    imports = []
    for node in ast.walk(tree):
        imports += _imports(node)
    return Parsed(hashlib.sha256(repr(_essence(tree)).encode()).digest(), imports)


def _imports(node: ast.AST) -> list[Import]:
    match node:
        case ast.Import(names):
            return [Import(0, alias.name) for alias in names]
        case ast.ImportFrom(module, names, dots):
            return [Import(dots, f"{module or ''}.{alias.name}".strip(".")) for alias in names]
        case ast.Call(function, [ast.Constant(str(name)), *_]) if name.partition(".")[0]:
            imports_by_name = ast.unparse(function).endswith(("import_module", "__import__"))
            return [Import(0, name)] if imports_by_name else []
        case ast.Constant(str(text)) if re.fullmatch(r"\w+(\.\w+)*:[\w./-]+", text):
            return [Import(0, text.partition(":")[0])]  # An entry point, as Gymnasium takes them.
    return []


def _essence(node: Any) -> Any:
    """Return a syntax tree as nested lists, without the empty fields that each Python adds."""
    if isinstance(node, list):
        return [_essence(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    essence: list[Any] = [type(node).__name__]
    for name, value in ast.iter_fields(node):
        inner = _essence(value)
        if inner not in (None, []):
            essence.append((name, inner))
    return essence


def _is_docstring(node: Any) -> bool:
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant and isinstance(node.value.value, str)
