"""The same conditions for every job, whatever `--jobs` is and whatever ran before."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from functools import cache
from pathlib import Path

import torch
from threadpoolctl import ThreadpoolController


@contextmanager
def isolated() -> Iterator[None]:
    """Run on one thread with torch's defaults, and then restore those and the working folder."""
    _reuse_freed_memory()
    threads = torch.get_num_threads()
    dtype = torch.get_default_dtype()
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float32)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    try:
        with chdir(Path.cwd()), torch.enable_grad(), _thread_pools().limit(limits=1):
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_num_threads(threads)


@cache
def _reuse_freed_memory() -> None:
    """Stop glibc from giving back each batch's memory, which can double a query's time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # See mallopt(3).
        ctypes.CDLL(None).mallopt(trim_threshold, 256 * 2**20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  The controller sees only the libraries already loaded.

    return ThreadpoolController()
