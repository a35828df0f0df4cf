"""Running a user's file, with a copy of its own of each module beside it.

Two files that each import a `utils` get their own, even if they import it inside a function.
"""

import builtins
import hashlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from explainers.loading.digests import file_digest
from explainers.loading.modules import neighbour

_loaded: dict[Path, "UserFile"] = {}
_lent: dict[str, ModuleType] = {}
"""The last active file's modules. They stay in sys.modules, where pickle and pydantic look."""


def run_file(path: Path) -> "UserFile":
    """Run a file, unless this process has run it and neither it nor a neighbour has changed."""
    if path not in _loaded or _loaded[path].is_edited():
        _loaded[path] = UserFile(path)
    return _loaded[path]


def forget_files() -> None:
    """Have each file run again when it is next wanted, since what it read may have changed."""
    _loaded.clear()


def files_run() -> list[Path]:
    """Return the users' files that this process has run, with the neighbours that they imported."""
    paths: list[Path] = []
    for file in _loaded.values():
        paths += file.sources
    return paths


class UserFile(MetaPathFinder):
    """A file that has been run. It is also the finder of the modules beside it."""

    def __init__(self, path: Path) -> None:
        self.folders = [str(path.parent)]
        """The file's own folder, and any that it adds to sys.path."""
        self.sources: dict[Path, bytes] = {}
        self.builtins = vars(builtins) | {"__import__": self._import}
        self._modules: dict[str, ModuleType] = {}
        self._outer_path: list[str] | None = None
        """sys.path as it was on becoming active; None while this file is not active."""

        name = f"_user_{hashlib.sha256(bytes(path)).hexdigest()[:16]}"
        loader = _Loader(name, str(path), self)
        spec = spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        self.module = sys.modules[name] = module_from_spec(spec)
        PathFinder.invalidate_caches()
        with self.active():
            loader.exec_module(self.module)
        self.digest = file_digest(path, self.folders)
        """It is taken now, because a call of the file's functions may change sys.path."""

    def is_edited(self) -> bool:
        for path, text in self.sources.items():
            if not path.exists() or path.read_bytes() != text:
                return True
        return False

    @contextmanager
    def active(self) -> Iterator[None]:
        """Let every import find this file's neighbours, and undo changes of folder and path."""
        if self._outer_path is not None:
            yield
            return
        for name, module in _lent.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
        displaced = _take_modules(self._neighbours_imported())
        sys.modules.update(self._modules)
        self._outer_path = sys.path.copy()
        sys.meta_path.insert(0, self)
        try:
            with chdir(Path.cwd()):
                yield
        finally:
            sys.meta_path.remove(self)
            self.folders = self._search_path()
            sys.path[:] = self._outer_path
            self._outer_path = None
            own = self._neighbours_imported()
            self._modules = _take_modules(own)
            sys.modules.update(displaced)
            self._lend_modules(own)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = neighbour(_top(name), self._search_path())
        if spec and "." in name:
            spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self)
        return spec

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level == 0 and not neighbour(_top(name), self._search_path()):
            return builtins.__import__(name, globals, locals, fromlist)
        with self.active():
            return builtins.__import__(name, globals, locals, fromlist, level)

    def _search_path(self) -> list[str]:
        outer = sys.path if self._outer_path is None else self._outer_path
        added = [str(Path(entry).resolve()) for entry in sys.path if entry not in outer]
        return list(dict.fromkeys([*self.folders, *added]))

    def _neighbours_imported(self) -> set[str]:
        """Return the names in sys.modules by which this file means a neighbour."""
        names: set[str] = set()
        for folder in self.folders:
            names.update(entry.stem for entry in Path(folder).glob("*"))
        return {name for name in names if name in sys.modules and neighbour(name, self.folders)}

    def _lend_modules(self, packages: set[str]) -> None:
        free = {name for name in packages - set(sys.modules) if not PathFinder.find_spec(name)}
        _lent.clear()
        _lent.update({name: module for name, module in self._modules.items() if _top(name) in free})
        sys.modules.update(_lent)


class _Loader(SourceFileLoader):
    """This loader never uses compiled files, which miss a quick edit of the same size."""

    def __init__(self, name: str, path: str, file: UserFile) -> None:
        super().__init__(name, path)
        self.file = file

    def exec_module(self, module: ModuleType) -> None:
        source = self.file.sources[Path(self.path)] = Path(self.path).read_bytes()
        vars(module)["__builtins__"] = self.file.builtins
        exec(compile(source, self.path, "exec", dont_inherit=True), vars(module))


def _take_modules(packages: set[str]) -> dict[str, ModuleType]:
    # From a copy, since a cluster's worker has other threads, which may be importing.
    names = sys.modules.copy() if packages else {}
    return {name: sys.modules.pop(name) for name in names if _top(name) in packages}


def _top(name: str) -> str:
    return name.partition(".")[0]
