"""Digests of source code. They cover its imports, and ignore comments, docstrings and layout."""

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

PLUMBING = (
    "agents/errors.py",
    "agents/games/registered.py",
    "agents/policies",
    "agents/training",
    "agents/userfiles.py",
    "bench/cli",
    "bench/datasets/agent.py",
    "bench/errors.py",
    "bench/files.py",
    "bench/identity.py",
    "bench/jobs",
    "bench/maps/spec.py",
    "bench/report",
    "bench/settings.py",
    "bench/statistics",
    "bench/store",
    "explainers/contract.py",
    "explainers/errors.py",
    "explainers/loading",
    "explainers/options.py",
    "explainers/registry.py",
)
"""Our files and folders that decide no score: loaders, messages, the scheduler and reports.
What they load is known by its own digest."""

FindPackage = Callable[[str], ModuleSpec | None]
"""Gives a top-level module if the digest should cover it."""

_first_read: dict[Path, bytes] = {}
"""Python imports a module once, so its digest is of the text that this process first saw."""


class Import(NamedTuple):
    leading_dots: int
    name: str


class Parsed(NamedTuple):
    """What matters of one file."""

    digest: bytes
    imports: list[Import]


@cache
def formula_digest(module: str) -> str:
    """Return a digest of one of our modules, and of all our code that it computes with.

    The plumbing and the words of errors are left out. A package's `__init__` file only offers
    names, so it counts only where a name is taken from it.
    """
    files = _files_of(module, _our_package)[-1:]
    parts = []
    for file in files:  # The list grows as imports are found.
        parsed = _parse(_read_once(file), with_messages=False)
        parts.append(parsed.digest)
        for statement in parsed.imports:
            for imported in _files_of(statement.name, _our_package)[-1:]:
                if imported not in files and not _is_plumbing(imported):
                    files.append(imported)
    return hashlib.sha256(b"".join(sorted(parts))).hexdigest()


@cache
def module_digest(name: str) -> str:
    """Return a digest of a user's module, with its imports from its own package and local ones."""
    package = name.partition(".")[0]

    def find(top: str) -> ModuleSpec | None:
        spec = importable(top)
        return spec if top == package or is_local(spec) else None

    return _digest_with_imports(_files_of(name, find), find, _read_once)


def file_digest(path: Path, folders: Sequence[str]) -> str:
    """Return a digest of a user's file, with its imports from `folders` and from local modules."""

    def find(top: str) -> ModuleSpec | None:
        if beside := neighbour(top, folders):
            return beside
        spec = importable(top)
        return spec if is_local(spec) else None

    def read(file: Path) -> bytes:
        is_run_afresh = any(file.is_relative_to(folder) for folder in folders)
        return file.read_bytes() if is_run_afresh else _read_once(file)

    return _digest_with_imports([path], find, read)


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


def edited_module() -> Path | None:
    """Return a module that was edited after this process read it, and so runs old code here."""
    for path, source in _first_read.items():
        if not path.exists() or path.read_bytes() == source:
            continue
        with_messages = not path.is_relative_to(ROOT)
        if _parse(path.read_bytes(), with_messages).digest != _parse(source, with_messages).digest:
            return path
    return None


def parse_our_code() -> None:
    """Do the slow part of every `formula_digest` now, so that forks of this process need not."""
    for package in OUR_PACKAGES:
        for file in (ROOT / package).rglob("*.py"):
            if not _is_plumbing(file):
                _parse(_read_once(file), with_messages=False)


def _our_package(name: str) -> ModuleSpec | None:
    return PathFinder.find_spec(name, [str(ROOT)]) if name in OUR_PACKAGES else None


@cache
def _is_plumbing(file: Path) -> bool:
    return any(file.is_relative_to(ROOT / place) for place in PLUMBING)


def _read_once(path: Path) -> bytes:
    if path not in _first_read:
        _first_read[path] = path.read_bytes()
    return _first_read[path]


def _digest_with_imports(
    files: list[Path], find: FindPackage, read: Callable[[Path], bytes]
) -> str:
    total = hashlib.sha256()
    find = cache(find)
    for file in files:  # The list grows as imports are found.
        parsed = _parse(read(file))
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
def _parse(source: bytes, with_messages: bool = True) -> Parsed:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # A compiled module, or one that will say so when it runs.
        return Parsed(hashlib.sha256(source).digest(), [])
    imports = []
    for node in ast.walk(tree):
        imports += _imports(node)
        if isinstance(node, ast.Raise) and not with_messages:
            node.exc = None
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
