"""A report keeps a list of the files that it wrote, so that it never deletes anyone else's."""

import json
from pathlib import Path

from bench.files import write_whole
from bench.identity import content_digest

LIST = ".written.json"
"""This file gives the digest of each file that the last report wrote in its folder, by path."""


def remove_stale(folder: Path, written: list[Path]) -> None:
    """Delete what the last report wrote in a folder and this one did not, and renew the list.

    A file that was edited since it was written is the user's, and stays.
    """
    earlier = _read_list(folder)
    digests = {path.relative_to(folder).as_posix(): content_digest(path) for path in written}
    for path in list(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        is_stale = name in earlier and name not in digests
        if is_stale and path.is_file() and content_digest(path) == earlier[name]:
            path.unlink()
    write_whole(folder / LIST, json.dumps(digests, indent=1) + "\n")


def _read_list(folder: Path) -> dict[str, str]:
    """Return a folder's list. If it is missing or damaged, no file is known to be the report's."""
    try:
        return dict(json.loads((folder / LIST).read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        return {}
