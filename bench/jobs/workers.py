"""Where jobs run: in local processes, or on a Dask cluster."""

import atexit
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Self

from loky import cpu_count

from bench.errors import InputError
from bench.jobs.process import ProcessDiedError, WorkerProcess
from explainers.loading.digests import edited_module

MAX_JOBS = 256
CLUSTER_WAIT_SECONDS = 3600

_idle: list[WorkerProcess] = []
"""They outlive a run, since a notebook's next one would wait seconds for new ones."""


def job_count(given: int | None) -> int:
    """By default, one for each core."""
    if given is not None and not 1 <= given <= MAX_JOBS:
        raise InputError(f"--jobs must be from 1 to {MAX_JOBS}, not {given}.")
    return given or cpu_count()


class Workers(AbstractContextManager):
    """`jobs` local processes, started as they are needed, or the cluster at `address`."""

    def __init__(self, jobs: int | None = None, address: str | None = None) -> None:
        self.jobs, self.address = job_count(jobs), address
        self._busy: set[WorkerProcess] = set()
        self._cluster: Any = None

    def __enter__(self) -> Self:
        for worker in _idle.copy():
            if not worker.is_alive or worker.call(edited_module):
                _idle.remove(worker)
                worker.stop()
        if self.address:
            self._cluster = _connect(self.address)
        return self

    def __exit__(self, *_: object) -> None:
        self.interrupt()
        if self._cluster:
            self._cluster.close()
        while len(_idle) > self.jobs:
            _idle.pop().stop()

    @property
    def count(self) -> int:
        """How many jobs can run at once. A cluster may grow."""
        if not self._cluster:
            return self.jobs
        self._cluster.wait_for_workers(1, timeout=CLUSTER_WAIT_SECONDS)
        return len(_require_one_thread(self._cluster))

    @property
    def is_serial(self) -> bool:
        return self.jobs == 1 and not self._cluster

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """On any worker. It blocks, so call it from a thread for each."""
        if not self._cluster:
            return self.call_locally(function, *arguments)
        from distributed import KilledWorker

        try:
            return self._cluster.submit(function, *arguments, pure=False).result()
        except KilledWorker:
            raise ProcessDiedError("It ended the process of every worker that tried it.") from None

    def call_locally(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            worker = _idle.pop()
        except IndexError:
            worker = WorkerProcess()
        self._busy.add(worker)
        try:
            return worker.call(function, *arguments)
        except KeyboardInterrupt:
            worker.stop()
            raise
        finally:
            self._busy.discard(worker)
            if worker.is_alive:
                _idle.append(worker)

    def interrupt(self) -> None:
        """End the calls that are under way in local processes."""
        for worker in self._busy.copy():
            worker.stop()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _idle.pop().stop()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs the `dask` extra: pip install '.[dask]'") from error
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}. Check the address, as in tcp://host:8786."
        ) from error
    try:
        _require_one_thread(client)
    except InputError:
        client.close()
        raise
    return client


def _require_one_thread(client: Any) -> dict[str, int]:
    """Each worker's number of threads."""
    threads = client.nthreads()
    if max(threads.values(), default=1) > 1:
        raise InputError(
            f"A Dask worker has {max(threads.values())} threads. They would share one random "
            "generator, and seeded results would not repeat. Start workers with --nthreads 1."
        )
    return threads
