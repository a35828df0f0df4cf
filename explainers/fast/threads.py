"""This module sets torch's number of threads, and keeps NumPy's matrix products to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Let torch compute on so many threads for a while."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def within_torch_threads() -> Iterator[None]:
    """Lower BLAS to torch's number of threads for a while. Its spare threads would only spin."""
    most = torch.get_num_threads()
    pools = _blas_pools()
    larger = [pool["filepath"] for pool in pools.info() if pool["num_threads"] > most]
    with pools.select(filepath=larger).limit(limits=most):
        yield


@cache
def _blas_pools() -> ThreadpoolController:
    """Find the libraries once, since that takes milliseconds."""
    import scipy.linalg  # noqa: F401  It brings a BLAS of its own.

    return ThreadpoolController().select(user_api="blas")
