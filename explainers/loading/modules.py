"""Telling a user's own modules from libraries and from ours."""

import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

OUR_PACKAGES = ("agents", "bench", "explainers")
ROOT = Path(__file__).resolve().parents[2]
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def is_library(path: str | Path) -> bool:
    """Tell whether a file or folder came with Python, or was installed by a package manager."""
    path = Path(path)
    installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return installed or path.is_relative_to(STANDARD_LIBRARY)


def places(spec: ModuleSpec) -> list[str]:
    """Return a package's folders, or a module's file. A built-in module has none."""
    if spec.submodule_search_locations is not None:
        return list(spec.submodule_search_locations)
    return [spec.origin] if spec.origin and spec.has_location else []


def importable(name: str) -> ModuleSpec | None:
    """Return the top-level module that `import name` finds, whatever was imported before."""
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, None)):
            return spec
    return None


def is_local(spec: ModuleSpec | None) -> bool:
    """Tell whether its user may edit a module: it is on PYTHONPATH, or an editable install."""
    if spec is None or spec.name.partition(".")[0] in OUR_PACKAGES:
        return False
    return any(not is_library(place) for place in places(spec))


def neighbour(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    """Return the top-level module in `folders` that a user's file there means by `name`.

    Libraries and our packages come first, except that researchers' repositories often have an
    `agents` of their own.
    """
    if name in ("bench", "explainers", "__main__") or name in sys.stdlib_module_names:
        return None
    spec = PathFinder.find_spec(name, folders)
    if spec is None:
        return None
    if spec.submodule_search_locations is not None:  # Else it would follow sys.path.
        spec.submodule_search_locations = places(spec)
    if name == "agents":
        place = Path(places(spec)[0]).resolve()
        return spec if place != ROOT / name and any(place.glob("*.py")) else None
    is_plain_folder = spec.origin is None
    rivals = [entry for entry in sys.path if is_plain_folder or is_library(entry)]
    rival = PathFinder.find_spec(name, rivals)
    return None if rival and rival.origin else spec
