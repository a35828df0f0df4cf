"""Maps that were made elsewhere, in an .npz file."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from bench.errors import InputError, RunError
from bench.files import DAMAGED_ARCHIVE, Arrays, array_headers
from bench.identity import content_digest

HOW_TO_WRITE = "Write it with numpy.savez(file, maps=maps, digest=export['digest'])."
MAX_SCALAR_BYTES = 1024
MAX_VALUE_BYTES = 16


@dataclass(frozen=True)
class ImportedMaps:
    """What the file's headers say. Its maps are read only once they are known to fit the states."""

    path: Path
    content: str
    """The file's SHA-256."""
    digest: str
    """That of the export which the maps explain."""
    shape: tuple[int, ...]
    outputs_mask: bool
    signed: bool

    @classmethod
    def open(cls, spec: str) -> Self:
        path = Path(spec).expanduser().resolve()
        if not path.is_file():
            raise InputError(f"There is no file {spec}. Check the path.")
        if path.suffix.lower() == ".npy":
            raise InputError(f"{path.name} cannot say which states it explains. {HOW_TO_WRITE}")
        try:
            shape, size = array_headers(path)["maps"]
            if size > MAX_VALUE_BYTES * np.prod(shape, dtype=float):
                raise TypeError("The maps are not numbers.")
            digest = _scalar(path, "digest").astype(str).item()
            outputs_mask, signed = _flag(path, "outputs_mask"), _flag(path, "signed")
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"{path.name} has no array {error}. {HOW_TO_WRITE}") from error
        except DAMAGED_ARCHIVE as error:
            raise InputError(
                f"{path.name} is not an archive of plain arrays. {HOW_TO_WRITE}"
            ) from error
        if outputs_mask and signed:
            raise InputError(f"{path.name} sets both outputs_mask and signed. Keep one.")
        return cls(path, content_digest(path), digest, shape, outputs_mask, signed)

    @property
    def name(self) -> str:
        return self.path.stem

    def require_match(self, export: Arrays, game: str) -> None:
        if self.digest != export["digest"].item():
            raise InputError(
                f"{self.path.name} explains other states than this run's on {game}. Give `run` "
                "the --env, --agent, --preset, --split, --states and --reference that `export` had."
            )
        count, channels, *frame = export["states"].shape
        if self.shape not in [(count, *middle, *frame) for middle in ([], [1], [channels])]:
            raise InputError(
                f"The maps in {self.path.name} have the shape {self.shape}. Save "
                f"{(count, *frame)} or {(count, channels, *frame)}, in the export's order."
            )

    def maps(self) -> np.ndarray:
        return _read_maps(self.path, self.content)


def _scalar(path: Path, name: str) -> np.ndarray:
    if array_headers(path)[name][1] > MAX_SCALAR_BYTES:
        raise InputError(f"`{name}` in {path.name} must be one value. {HOW_TO_WRITE}")
    with np.load(path) as archive:
        return archive[name]


def _flag(path: Path, name: str) -> bool:
    if name not in array_headers(path):
        return False
    value = _scalar(path, name)
    if value.size != 1 or value.item() not in (False, True):
        raise InputError(
            f"`{name}` in {path.name} is {value.tolist()!r}. Save True or False, without quotes."
        )
    return bool(value.item())


@lru_cache(maxsize=1)
def _read_maps(path: Path, content: str) -> np.ndarray:
    if content_digest(path) != content:
        raise RunError(f"{path.name} changed during the run. Run the same command again.")
    with np.load(path) as archive:
        return archive["maps"]
