"""Where units run: in local processes, or on a Dask cluster."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from joblib import parallel_config
from joblib.externals.loky import process_executor

from bench.errors import InputError


@contextmanager
def workers(jobs: int, scheduler: str | None) -> Iterator[None]:
    """Send joblib's work to `jobs` local processes, or to the scheduler at that address."""
    if scheduler is None:
        with parallel_config("loky", n_jobs=jobs, inner_max_num_threads=1, initializer=_serve):
            yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs the `dask` extra: pip install '.[dask]'") from error
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler}. Check the address, as in tcp://host:8786."
        ) from error
    with client, parallel_config("dask", n_jobs=-1, wait_for_workers_timeout=3600):
        yield


def _serve() -> None:
    """In a local worker: leave Ctrl-C to the main process, and never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # loky takes growth of 300 MB for a leak and restarts the worker, but a fit needs more.
    process_executor._MAX_MEMORY_LEAK_SIZE = 1_500_000_000
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
