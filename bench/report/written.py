"""A report keeps a list of the files that it wrote, so that it never destroys anyone's work."""

import json
from collections.abc import Mapping
from pathlib import Path

from bench.files import write_whole
from bench.identity import content_digest

LIST = ".written.json"
"""This file gives the digest of each file that the last report wrote in its folder, by path."""


def replace_files(folder: Path, files: Mapping[str, bytes | None]) -> None:
    """Write named files in place of those that the last report wrote. None leaves one as it is.

    A file that was edited since is the user's. It stays, or else is renamed to make way.
    """
    listed = _read_list(folder)
    stale = set(listed)
    for name, content in files.items():
        stale.discard(name)
        if content is None:
            continue
        path = folder / name
        if name in listed and _is_edited(path, listed[name]) and path.read_bytes() != content:
            path.rename(path.with_stem(f"{path.stem}.edited-{content_digest(path)[:6]}"))
        write_whole(path, content)
        listed[name] = content_digest(path)
    for path in list(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if name in stale and path.is_file() and not _is_edited(path, listed[name]):
            path.unlink()
            del listed[name]
    write_whole(folder / LIST, json.dumps(listed, indent=1) + "\n")


def _is_edited(path: Path, digest: str) -> bool:
    return path.is_file() and content_digest(path) != digest


def _read_list(folder: Path) -> dict[str, str]:
    """Return a folder's list. If it is missing or damaged, no file is known to be the report's."""
    try:
        return dict(json.loads((folder / LIST).read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        return {}
