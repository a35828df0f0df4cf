"""A worker process that calls functions one at a time. If it dies, only that call is lost.

A worker that has run a user's code may remember it, in a module or a cache of that code's own. So
a worker can be made as new. On Linux that is quick: the process that is started only imports our
packages, and a fork of it does the work.
"""

import ctypes
import mmap
import multiprocessing
import os
import pickle
import platform
import random
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from itertools import compress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import cloudpickle
import numpy as np
import torch
from loky.backend import get_context
from threadpoolctl import ThreadpoolController

from explainers.loading.digests import our_digest


@contextmanager
def isolated() -> Iterator[None]:
    """Run on one thread with torch's defaults, and then restore all that a job sets."""
    _reuse_freed_memory()
    cudnn = torch.backends.cudnn
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(torch.set_autocast_enabled, "cpu", torch.is_autocast_enabled("cpu"))
        stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        stack.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
        # Inside a `torch.autocast` context, a fit's own would keep its casts of the first weights.
        torch.set_autocast_enabled("cpu", False)
        cudnn.allow_tf32 = False
        cudnn.deterministic = True
        stack.enter_context(chdir(Path.cwd()))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(_thread_pools().limit(limits=1))
        yield


@cache
def _reuse_freed_memory() -> None:
    """Stop glibc from giving back each batch's memory, which can double a query's time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # See mallopt(3).
        ctypes.CDLL(None).mallopt(trim_threshold, 2000 * 2**20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  The controller sees only the libraries already loaded.

    return ThreadpoolController()


THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
ONE_THREAD = dict.fromkeys(THREAD_VARIABLES, "1")
FORKS = sys.platform == "linux"
PRELOADED = "bench.run.running"
"""What the forks of a new Python would each take seconds to import."""
LOADED_ON_USE = (
    "stable_baselines3",
    "torch._dynamo",
    "torchvision",
    "captum.attr",
    "lime.lime_image",
)
"""Once a fork has needed one of these, later forks inherit it."""
SIGNALLED = 128
"""An exit status above this is that of a fork which a signal ended, as in a shell."""


class ProcessDiedError(Exception):
    """A worker's process ended during a call. The message says how."""


class WorkerProcess:
    """The main process's end of one worker."""

    def __init__(self, as_copy: bool = False) -> None:
        """Start a new Python, or with `as_copy` a fork of this process."""
        self._pipe, theirs = multiprocessing.Pipe()
        start: dict[str, Any] = {"target": _start, "args": (theirs, os.getpid(), as_copy)}
        if as_copy:
            self._process: Any = multiprocessing.get_context("fork").Process(**start)
        else:  # Unlike multiprocessing, loky does not run `__main__` again.
            self._process = get_context("loky").Process(**start, env=ONE_THREAD)
        self._process.start()
        self._is_new = True
        self.users_code = ""
        """The name of the user's code that it has run, if it has run any."""
        theirs.close()

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function as if here: in this folder, with this path and these variables."""
        call = cloudpickle.dumps((function, arguments))
        self._is_new = False
        try:
            self._pipe.send((Path.cwd(), sys.path, dict(os.environ), call))
            while not self._pipe.poll(0.5):
                if not self.is_alive:  # A child of its own may still hold the pipe open.
                    raise EOFError
            result, error = pickle.loads(self._pipe.recv_bytes())
        except (EOFError, ConnectionError):
            self._process.join()
            raise ProcessDiedError(_cause_of_death(self._process.exitcode)) from None
        if error is not None:
            raise error
        return result

    def renew(self) -> None:
        """Make it forget all that it has run. Where that needs a new process, stop this one."""
        self.users_code = ""
        if self._is_new:
            return
        self._is_new = True
        if not FORKS:
            self.stop()
            return
        try:
            self._pipe.send(None)
        except ConnectionError:
            self.stop()

    def stop(self) -> None:
        if self.is_alive:
            last_resort = getattr(signal, "SIGKILL", signal.SIGTERM)
            os.kill(self._process.pid, signal.SIGTERM if FORKS else last_resort)
        self._process.join()


def _cause_of_death(exit_code: int) -> str:
    if FORKS and exit_code - SIGNALLED in signal.valid_signals():
        exit_code = SIGNALLED - exit_code
    if exit_code >= 0:
        return f"It ended its process, with the exit status {exit_code}."
    name = signal.Signals(-exit_code).name
    if name == "SIGKILL":
        return "Its process was killed, as happens when memory runs out. Try fewer --jobs."
    return f"It crashed its process ({name})."


def _start(pipe: Connection, parent: int, is_copy: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process.
    _exit_with(parent)
    # A user's DataLoader needs the platform's own way of starting processes, and not loky's.
    multiprocessing.set_start_method("fork" if FORKS else "spawn", force=True)
    if FORKS:
        if not is_copy:
            import_module(PRELOADED)
        _keep_a_fork_serving(pipe)
    _serve(pipe, bytearray(1 + len(LOADED_ON_USE)))


def _keep_a_fork_serving(pipe: Connection) -> NoReturn:
    """Fork again when the fork asks for it with SIGUSR2, or dies within a call.

    Any other end may have left half a message in the pipe, and so is the worker's end too.
    """
    our_digest()  # It must be of the code that has just been imported.
    own_id = os.getpid()
    while True:
        flags = mmap.mmap(-1, 1 + len(LOADED_ON_USE))  # The fork shares these bytes.
        fork = os.fork()
        if fork == 0:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            _exit_with(own_id)
            _serve(pipe, flags)
        signal.signal(signal.SIGTERM, partial(_end_with_fork, fork))
        exit_code = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if flags[0]:
            pipe.send((None, ProcessDiedError(_cause_of_death(exit_code))))
        elif exit_code != -signal.SIGUSR2:
            os._exit(exit_code if exit_code >= 0 else SIGNALLED - exit_code)
        for module in compress(LOADED_ON_USE, flags[1:]):
            import_module(module)


def _end_with_fork(fork: int, *_: object) -> NoReturn:
    with suppress(ProcessLookupError):
        os.kill(fork, signal.SIGKILL)
    os._exit(1)


def _serve(pipe: Connection, flags: mmap.mmap | bytearray) -> NoReturn:
    """Answer calls. The flags say whether one is under way, and which slow modules are loaded."""
    while True:
        try:
            message = pipe.recv()
        except EOFError:
            os._exit(0)
        if message is None:
            signal.signal(signal.SIGUSR2, signal.SIG_DFL)
            signal.raise_signal(signal.SIGUSR2)
        folder, sys.path[:], variables, call = message
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables | ONE_THREAD)
        flags[0] = True
        try:
            function, arguments = pickle.loads(call)
            with isolated():
                answer = cloudpickle.dumps((function(*arguments), None))
        except Exception as error:
            error.add_note(f"In a worker:\n{traceback.format_exc()}")
            answer = cloudpickle.dumps((None, error))
        sys.stdout.flush()
        flags[:] = bytes([False, *(name in sys.modules for name in LOADED_ON_USE)])
        pipe.send_bytes(answer)


def _exit_with(parent: int) -> None:
    """Start a thread that ends this process when its parent is gone."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
