"""A worker process that calls functions one at a time. If it dies, only that call is lost."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle
from loky.backend import get_context

from bench.jobs.isolation import isolated

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class ProcessDiedError(Exception):
    pass


class WorkerProcess:
    def __init__(self) -> None:
        context = get_context("loky")  # Unlike multiprocessing, it does not run `__main__` again.
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, os.getpid()), env=ONE_THREAD)
        self._process.start()
        theirs.close()

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """As if it were called here: in this folder, with this path and these variables."""
        call = cloudpickle.dumps((function, arguments))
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

    def stop(self) -> None:
        if self.is_alive:
            os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self._process.join()


def _cause_of_death(exit_code: int) -> str:
    if exit_code >= 0:
        return f"It ended its process, with the exit status {exit_code}."
    name = signal.Signals(-exit_code).name
    if name == "SIGKILL":
        return "Its process was killed, as happens when memory runs out. Try fewer --jobs."
    return f"It crashed its process ({name})."


def _serve(pipe: Connection, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process.
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    while True:
        try:
            folder, sys.path[:], variables, call = pipe.recv()
        except EOFError:
            return
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables | ONE_THREAD)
        try:
            function, arguments = pickle.loads(call)
            with isolated():
                answer = cloudpickle.dumps((function(*arguments), None))
        except Exception as error:
            error.add_note(f"In a worker:\n{traceback.format_exc()}")
            answer = cloudpickle.dumps((None, error))
        sys.stdout.flush()
        pipe.send_bytes(answer)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
