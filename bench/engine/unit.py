"""A unit of work, and running one."""

import ctypes
import platform
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar

import torch
from threadpoolctl import ThreadpoolController

from bench.digests import digest
from bench.engine.cache import Cache
from bench.errors import RunError
from bench.files import Arrays

STAGES = ("collect", "fit", "explain", "score", "time")


class Unit(ABC):
    """Computes arrays from those of the units it needs. Its key says all that they depend on."""

    stage: ClassVar[str]

    @property
    def needs(self) -> Sequence["Unit"]:
        return ()

    @property
    def owner(self) -> str | None:
        """The label of the explainer that fails if this does. With none, the game fails."""
        return None

    @property
    def turn(self) -> int:
        """Within a stage, lower turns run first."""
        return 0

    @abstractmethod
    def identity(self) -> Any:
        """JSON: the resolved settings, and digests of the inputs."""

    @abstractmethod
    def compute(self, cache: Cache) -> Arrays: ...

    @cached_property
    def key(self) -> str:
        return digest(type(self).__name__, self.identity())


@dataclass(frozen=True)
class Failure:
    reason: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:400] + notes
        return cls(reason, "".join(traceback.format_exception(error)))


@dataclass(frozen=True)
class Outcome:
    key: str
    seconds: float
    failure: Failure | None = None


def execute(unit: Unit, store: Cache) -> Outcome:
    """Compute and cache a unit. An explainer's error is returned, and is never cached."""
    start = time.perf_counter()
    try:
        with isolated():
            arrays = unit.compute(store)
    except (Exception, SystemExit) as error:
        if unit.owner is None or isinstance(error, RunError):
            raise
        return Outcome(unit.key, time.perf_counter() - start, Failure.of(error))
    store.write(unit.key, arrays)
    return Outcome(unit.key, time.perf_counter() - start)


@contextmanager
def isolated() -> Iterator[None]:
    """One thread and torch's defaults, whatever `--jobs` is and whatever a plugin did before."""
    _reuse_freed_memory()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float32)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    try:
        with torch.enable_grad(), _thread_pools().limit(limits=1):
            yield
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(threads)


@cache
def _reuse_freed_memory() -> None:
    """glibc hands each batch's activations back to the system, which can double a query's time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # See mallopt(3).
        ctypes.CDLL(None).mallopt(trim_threshold, 256 * 2**20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  The controller sees only the libraries already loaded.

    return ThreadpoolController()
