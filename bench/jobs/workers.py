"""Where jobs run: in local processes, or on a Dask cluster."""

import atexit
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Self

from loky import cpu_count

from bench.errors import InputError, RunError
from bench.jobs.process import ProcessDiedError, WorkerProcess

MAX_JOBS = 256
CLUSTER_WAIT_MINUTES = 60

_idle: list[WorkerProcess] = []
"""They outlive a run, since a notebook's next one would wait seconds for new ones."""


def job_count(given: int | None) -> int:
    """Check `--jobs`, which by default is the number of cores."""
    if given is not None and not 1 <= given <= MAX_JOBS:
        raise InputError(f"--jobs must be from 1 to {MAX_JOBS}, not {given}.")
    return given or cpu_count()


class Workers(AbstractContextManager):
    """`jobs` local processes, started as they are needed, or the cluster at `address`.

    No local worker carries a user's code from one `with` block into the next.
    """

    def __init__(self, jobs: int | None = None, address: str | None = None) -> None:
        self.jobs = job_count(jobs)
        self.address = address
        self.every_job_runs_users_code = False
        """True once the agent or the game is the user's."""
        self._has_run_users_code = False
        self._busy: set[WorkerProcess] = set()
        self._cluster: Any = None

    def __enter__(self) -> Self:
        if self.address:
            self._cluster = _connect(self.address)
        return self

    def __exit__(self, *_: object) -> None:
        self.interrupt()
        if self._cluster:
            self._cluster.close()
        while len(_idle) > self.jobs:
            _idle.pop().stop()
        if self._has_run_users_code:
            for worker in _idle:
                worker.renew()

    @property
    def count(self) -> int:
        """How many jobs can run at once. A cluster may grow, and may have to be waited for."""
        if not self._cluster:
            return self.jobs
        if not self._cluster.nthreads():
            print(f"Waiting up to {CLUSTER_WAIT_MINUTES} minutes for a worker at {self.address}.")
            try:
                self._cluster.wait_for_workers(1, timeout=60 * CLUSTER_WAIT_MINUTES)
            except TimeoutError:
                raise RunError(
                    f"No worker joined {self.address}. Look at the queue and the workers' logs, "
                    "then run the same command again: finished work is kept."
                ) from None
        return len(_require_one_thread(self._cluster))

    @property
    def is_serial(self) -> bool:
        """Whether jobs that run only our own code may run in the main process."""
        return self.jobs == 1 and not self._cluster and not self.every_job_runs_users_code

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function on any worker. It blocks, so call it from a thread for each."""
        if not self._cluster:
            return self.call_locally(function, *arguments)
        return self._call_on_cluster(function, arguments)

    def call_locally(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function on a worker of this machine."""
        return self._call_on(_take_worker(), function, arguments)

    def call_afresh(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a user's code on a worker of this machine that has run nothing before."""
        self._has_run_users_code = True
        worker = _take_worker()
        worker.renew()
        return self._call_on(worker if worker.is_alive else WorkerProcess(), function, arguments)

    def call_on_each_cluster_worker(self, function: Callable[..., Any], *arguments: Any) -> list:
        """Return what each worker of the cluster answers. Without a cluster, there are none."""
        addresses = self._cluster.nthreads() if self._cluster else ()
        return [self._call_on_cluster(function, arguments, [address]) for address in addresses]

    def interrupt(self) -> None:
        """End the calls that are under way in local processes."""
        for worker in self._busy.copy():
            worker.stop()

    def _call_on(self, worker: WorkerProcess, function: Callable[..., Any], arguments: Any) -> Any:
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

    def _call_on_cluster(
        self, function: Callable[..., Any], arguments: Any, addresses: list[str] | None = None
    ) -> Any:
        from distributed import KilledWorker

        future = self._cluster.submit(
            _call_with_weights,
            os.environ.get("BENCH_WEIGHTS", ""),
            function,
            *arguments,
            pure=False,
            workers=addresses,
            allow_other_workers=bool(addresses),
        )
        try:
            return future.result()
        except KilledWorker:
            raise ProcessDiedError("It ended the process of every worker that tried it.") from None


def _take_worker() -> WorkerProcess:
    """Return an idle worker, or else a new one. Several threads may ask at once."""
    while True:
        try:
            worker = _idle.pop()
        except IndexError:
            return WorkerProcess()
        if worker.is_alive:
            return worker


def _call_with_weights(folder: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function on a cluster's worker, which does not share the run's variables."""
    if folder:
        os.environ["BENCH_WEIGHTS"] = folder
    return function(*arguments)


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
    """Return each worker's number of threads, which must be 1."""
    threads = client.nthreads()
    if max(threads.values(), default=1) > 1:
        raise InputError(
            f"A Dask worker has {max(threads.values())} threads. They would share one random "
            "generator, and seeded results would not repeat. Start workers with --nthreads 1."
        )
    return threads
