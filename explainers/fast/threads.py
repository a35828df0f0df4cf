"""This module keeps NumPy's matrix products to the threads that torch was given."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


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
