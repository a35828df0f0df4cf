"""Maps that were made elsewhere, in an .npz file."""

import hashlib
import zipfile
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from bench.errors import InputError, RunError
from bench.files import Arrays, from_npz


@dataclass(frozen=True)
class ImportedMaps:
    path: Path
    content: str
    """The file's SHA-256."""
    digest: str
    """That of the export which the maps explain."""
    shape: tuple[int, ...]
    outputs_mask: bool

    @classmethod
    def open(cls, spec: str) -> "ImportedMaps":
        path = Path(spec).expanduser().resolve()
        if not path.is_file():
            raise InputError(f"There is no file {spec}. Check the path.")
        cure = "Write it with numpy.savez(file, maps=maps, digest=export['digest'])."
        content = _hash(path)
        try:
            arrays = _read(path, content)
            digest = arrays["digest"].astype(str).item()
            outputs_mask = bool(arrays.get("outputs_mask", False))
            return cls(path, content, digest, arrays["maps"].shape, outputs_mask)
        except KeyError as error:
            raise InputError(f"{path.name} has no array {error}. {cure}") from error
        except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path.name} is not an archive of plain arrays. {cure}") from error

    @property
    def name(self) -> str:
        return self.path.stem

    def require_match(self, export: Arrays, game: str) -> None:
        if self.digest != export["digest"].item():
            raise InputError(
                f"{self.path.name} explains other states than this run's on {game}. Give `run` "
                "the --env, --agent, --preset, --states and --reference that `export` had."
            )
        count, channels, *frame = export["states"].shape
        if self.shape not in [(count, *middle, *frame) for middle in ([], [1], [channels])]:
            raise InputError(
                f"The maps in {self.path.name} have the shape {self.shape}. Save "
                f"{(count, *frame)} or {(count, channels, *frame)}, in the export's order."
            )

    def maps(self) -> np.ndarray:
        return _read(self.path, self.content)["maps"]


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@lru_cache(maxsize=1)
def _read(path: Path, content: str) -> Arrays:
    if _hash(path) != content:
        raise RunError(f"{path.name} changed during the run. Run the same command again.")
    return from_npz(path.read_bytes())
