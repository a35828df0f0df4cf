"""Where jobs run: in local processes, or on a Dask cluster."""

import atexit
import multiprocessing
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Self
from uuid import uuid4

import torch
from loky import cpu_count

from bench.errors import InputError, RunError
from bench.jobs import origin
from bench.jobs.process import FORKS, ProcessDiedError, WorkerProcess
from bench.jobs.progress import waiting_for

MAX_JOBS = 256
CLUSTER_WAIT_MINUTES = 60

_idle: list[WorkerProcess] = []
"""They outlive a run, since a notebook's next one would wait seconds for new ones."""
_taking = threading.Lock()


def job_count(given: int | None) -> int:
    """Check `--jobs`, which by default is the number of cores."""
    if given is not None and not 1 <= given <= MAX_JOBS:
        raise InputError(f"--jobs must be from 1 to {MAX_JOBS}, not {given}.")
    return given or cpu_count()


class Workers(AbstractContextManager):
    """`jobs` local processes, started as they are needed, or the cluster at `address`.

    A worker that has run one user's explainer or metric is renewed before it runs anything else,
    and none carries a user's code from one `with` block into the next.
    """

    def __init__(self, jobs: int | None = None, address: str | None = None) -> None:
        self.jobs = job_count(jobs)
        self.address = address
        self.every_job_runs_users_code = False
        """True once the agent or the game is the user's, or this process holds a plugin's class."""
        self._token = uuid4().hex
        self._busy: set[WorkerProcess] = set()
        self._cluster: Any = None

    def __enter__(self) -> Self:
        if FORKS and origin.is_untouched and not torch.cuda.is_initialized():
            # As copies of this process, the workers are spared the imports.
            _idle.extend(WorkerProcess(as_copy=True) for _ in range(self.jobs))
        origin.is_untouched = False
        if self.address:
            self._cluster = _connect(self.address)
        return self

    def __exit__(self, *_: object) -> None:
        self.interrupt()
        if self._cluster:
            self._cluster.close()
        _idle[:] = [worker for worker in _idle if worker.is_alive]
        while len(_idle) > self.jobs:
            _idle.pop().stop()
        self.forget_users_code()

    def forget_users_code(self) -> None:
        """Have no later call run where a user's code has run, be it an agent or a game."""
        self._token = uuid4().hex
        for worker in _idle:
            if worker.users_code or self.every_job_runs_users_code:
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
        is_hooked = torch.nn.modules.module._has_any_global_hook()
        return self.jobs == 1 and not (self._cluster or self.every_job_runs_users_code or is_hooked)

    def call(self, function: Callable[..., Any], *arguments: Any, users_code: str = "") -> Any:
        """Call a function on any worker. It blocks, so call it from a thread for each.

        `users_code` names the explainer or metric of the user's that the function runs, if any.
        """
        if not self._cluster:
            return self.call_locally(function, *arguments, users_code=users_code)
        from distributed import KilledWorker

        is_apart = users_code or self.every_job_runs_users_code
        apart_as = f"{self._token} {users_code}" if is_apart else ""
        weights = os.environ.get("BENCH_WEIGHTS", "")
        task = _call_in_cluster, weights, apart_as, function, *arguments
        try:
            return self._cluster.submit(*task, pure=False).result()
        except KilledWorker:
            raise ProcessDiedError("It ended the process of every worker that tried it.") from None

    def call_locally(
        self, function: Callable[..., Any], *arguments: Any, users_code: str = ""
    ) -> Any:
        """Call a function on a worker of this machine."""
        return self._call_on(_take_worker(users_code), function, arguments)

    def call_afresh(
        self, function: Callable[..., Any], *arguments: Any, users_code: str = "your agent or game"
    ) -> Any:
        """Call a user's code on a worker of this machine that has run nothing before."""
        with waiting_for(users_code):
            return self._call_on(_take_worker(users_code, afresh=True), function, arguments)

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
            with _taking:
                _idle.append(worker)


def _take_worker(users_code: str, afresh: bool = False) -> WorkerProcess:
    """Return a worker that has run no other code of a user's, renewing one if need be."""
    with _taking:
        _idle.sort(key=lambda one: (one.is_alive, one.users_code == users_code, not one.users_code))
        worker = _idle.pop() if _idle else WorkerProcess()
    if worker.is_alive and (afresh or worker.users_code not in ("", users_code)):
        worker.renew()
    if not worker.is_alive:
        worker = WorkerProcess()
    worker.users_code = users_code
    return worker


def _call_in_cluster(
    weights: str, apart_as: str, function: Callable[..., Any], *arguments: Any
) -> Any:
    """Call a function on a cluster's worker, or in a process of that worker's if it is a user's."""
    if weights:  # The worker does not share the run's variables.
        os.environ["BENCH_WEIGHTS"] = weights
    if not apart_as:
        return function(*arguments)
    multiprocessing.current_process().daemon = False  # Or it could start no process.
    return Workers(1).call_locally(function, *arguments, users_code=apart_as)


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
