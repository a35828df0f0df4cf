"""Reading a file of weights. Its contents decide what it is, and none of its code is run."""

import io
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from agents.errors import AgentError

MAX_BYTES = 256 * 2**20
"""This limits a file of weights once unpacked, and its tensors. A NatureCNN takes 7 MB."""
MAX_DEPTH = 4
"""A state dict is looked for inside up to this many dicts or lists."""
WRAPPERS = ("module", "_orig_mod")
"""`DataParallel` and `torch.compile` add these to the names of weights."""

OWN_MODULE = "Build it in a function of your own, and pass --agent file.py:function."
PORT = (
    "Agents are PyTorch modules, so port its weights to an nn.Module, or call it from one that has "
    f"has_gradients = False. {OWN_MODULE}"
)
RUN_ONNX = """Return this module from a function, and pass --agent file.py:function. Explainers \
that need gradients are then skipped.

session = onnxruntime.InferenceSession(path)

class Onnx(torch.nn.Module):
    has_gradients = False

    def forward(self, frames):  # They are (B,C,H,W) in [0,1]. Scale them as in training.
        name = session.get_inputs()[0].name
        rows = [session.run(None, {name: one[None].numpy()})[0] for one in frames.cpu()]
        return torch.cat([torch.from_numpy(row) for row in rows]).to(frames.device)
"""
UNPACK = "is an archive. Unpack it, and pass the agent's own file."
NOT_AN_AGENT = "holds NumPy arrays, not an agent. A file of maps goes to --explainers."
BY_FIRST_BYTES = {
    b"version https://git-lfs": "is a Git LFS pointer, not the weights. Run `git lfs pull` in its "
    "repository, or download the file itself.",
    b"<!doctype html": "is a web page, not the weights. Download the raw file.",
    b"<html": "is a web page, not the weights. Download the raw file.",
    b"\x93numpy": NOT_AN_AGENT,
    b"\x89hdf": f"is an HDF5 file, as Keras writes. {PORT}",
    b"\x1f\x8b": UNPACK,
    b"\xfd7zxz": UNPACK,
}
BY_MEMBER = {
    "constants.pkl": "is a TorchScript program, and loading it runs its code. If you trust it, "
    "return torch.jit.load(path) from a function, and pass --agent file.py:function.",
    "archive_format": "is a `torch.export` program, and loading it runs its code. If you trust "
    "it, return torch.export.load(path).module() from a function, and pass --agent "
    "file.py:function.",
    "model.weights.h5": f"is a Keras model. {PORT}",
    "parameter_list": f"is from the TensorFlow Stable-Baselines. {PORT}",
}


class _Ignored:
    """Stands in for each object in a checkpoint that is not a tensor, such as its arguments."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def refuse_other_formats(path: Path) -> None:
    """Say what a file is, if it is something that users mistake for weights that load."""
    with path.open("rb") as file:
        start = file.read(64)
    if _is_safetensors(start):
        return
    for first_bytes, problem in BY_FIRST_BYTES.items():
        if start.lstrip().lower().startswith(first_bytes):
            raise AgentError(f"{path.name} {problem}")
    # A small MessagePack map is followed by its first key, a short string.
    if len(start) > 1 and 0x81 <= start[0] <= 0x8F and 0xA1 <= start[1] <= 0xBF:
        raise AgentError(f"{path.name} is in MessagePack, as JAX's Flax saves agents. {PORT}")
    if path.suffix.lower() == ".onnx":
        raise AgentError(f"{path.name} is an ONNX model. {RUN_ONNX}")


def is_sb3_zip(path: Path) -> bool:
    """Return whether `path` is a Stable-Baselines3 zip. Any other zip but torch's is refused."""
    if not zipfile.is_zipfile(path):
        return False
    with open_zip(path, path.name) as archive:
        members = archive.namelist()
    if {"data", "policy.pth"} <= set(members):
        return True
    names = {member.rpartition("/")[2] for member in members}
    for member, problem in BY_MEMBER.items():
        if member in names:
            raise AgentError(f"{path.name} {problem}")
    if "data.pkl" in names:
        return False
    if names and all(name.endswith(".npy") for name in names):
        raise AgentError(f"{path.name} {NOT_AN_AGENT}")
    raise AgentError(
        f"{path.name} is not a Stable-Baselines3 zip: it lacks `data` or `policy.pth` at its top. "
        "Pass the very file that `model.save` wrote."
    )


@contextmanager
def open_zip(source: Path | IO[bytes], name: str) -> Iterator[zipfile.ZipFile]:
    """Open a zip, and report any error in reading it as a damaged file."""
    try:
        with zipfile.ZipFile(source) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise damaged_error(name) from error


def read_member(archive: zipfile.ZipFile, member: str, name: str) -> bytes:
    """Return one file of a zip, without unpacking more than its header declares."""
    header = archive.getinfo(member)
    _require_size(header.file_size, name)
    is_encrypted = header.flag_bits & 1
    if is_encrypted or header.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise AgentError(f"{name} was packed again. Pass the very file that `model.save` wrote.")
    with archive.open(header) as file:
        return file.read(header.file_size)


def read_tensors(source: Path | bytes, name: str) -> dict[str, Tensor]:
    """Return the tensors in a safetensors or torch file, by their dotted paths in its dicts."""
    if isinstance(source, Path):
        _require_size(source.stat().st_size, name)
        source = source.read_bytes()
    try:
        if _is_safetensors(source):
            contents = load(source)
        elif source.startswith(b"PK"):
            contents = _read_torch_zip(io.BytesIO(source), name)
        elif source.startswith(b"\x80"):  # A pickle, as torch wrote before version 1.6.
            contents = torch.load(io.BytesIO(source), map_location="cpu", weights_only=True)
        else:
            raise damaged_error(name)
    except AgentError:
        raise
    except pickle.UnpicklingError as error:
        raise _unsafe_pickle_error(name) from error
    except (SafetensorError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        raise damaged_error(name) from error
    tensors = dict(_flatten(contents))
    if not tensors:
        raise AgentError(f"{name} holds no state dict. Save `model.state_dict()` instead.")
    _require_size(sum(4 * tensor.numel() for tensor in tensors.values()), name)
    return tensors


def damaged_error(name: str) -> AgentError:
    return AgentError(
        f"{name} is truncated or is not a file of weights. Copy or download it again."
    )


def _is_safetensors(start: bytes) -> bool:
    """Return whether a file starts with eight bytes of length and then a JSON header."""
    return start[4:9] == b"\0\0\0\0{"


def _read_torch_zip(file: IO[bytes], name: str) -> Any:
    """Load a file that `torch.save` wrote, without building any object but its tensors."""
    with open_zip(file, name) as archive:
        _require_size(sum(member.file_size for member in archive.infolist()), name)
    file.seek(0)
    unknown = get_unsafe_globals_in_checkpoint(file)
    file.seek(0)
    # Each name needs a class of its own, since torch keeps one name for each.
    with safe_globals([(type("Ignored", (_Ignored,), {}), path) for path in unknown]):
        contents = torch.load(file, map_location="cpu", weights_only=True)
    if unknown and not any(key.endswith("weight") for key, _ in _flatten(contents)):
        raise _unsafe_pickle_error(name)
    return contents


def _flatten(
    value: Any, path: tuple[str, ...] = (), depth: int = 0
) -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor among nested dicts and lists, with its dotted path."""
    if isinstance(value, Tensor) and path:
        yield ".".join(path), value
    elif isinstance(value, Mapping | list | tuple) and depth <= MAX_DEPTH:
        parts = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, part in parts:
            names = tuple(name for name in str(key).split(".") if name not in WRAPPERS)
            yield from _flatten(part, path + names, depth + 1)


def _unsafe_pickle_error(name: str) -> AgentError:
    return AgentError(
        f"{name} is a pickle of a whole model or of other objects, which is not safe to unpickle. "
        f"Save `model.state_dict()` alone, with `torch.save`. Or: {OWN_MODULE}"
    )


def _require_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise AgentError(
            f"{name} holds {size / 2**20:,.0f} MB, over the limit of {MAX_BYTES // 2**20} MB. "
            f"Save the policy's weights alone. Or: {OWN_MODULE}"
        )
