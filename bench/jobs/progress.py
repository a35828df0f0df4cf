"""Saying how far the jobs have come: bars in a terminal, and lines in a log or a notebook."""

import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from statistics import mean
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress

from bench.jobs.cache import Cache
from bench.jobs.job import Job


def plain_console() -> Console:
    """Return a console that never reads text as markup. A notebook gets lines, as a log does."""
    is_terminal = sys.stdout.isatty()
    return Console(
        markup=False,
        emoji=False,
        highlight=False,
        force_jupyter=False,
        force_terminal=is_terminal,
        soft_wrap=not is_terminal,
    )


FIRST_LINE_SECONDS, LINE_SECONDS = 5, 30


def duration(seconds: float) -> str:
    """Write a time in seconds, minutes or hours."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@contextmanager
def waiting_for(name: str) -> Iterator[None]:
    """Say now and then what a long wait outside any job is for, and say it on Ctrl-C too."""
    start = time.monotonic()
    over = threading.Event()

    def report() -> None:
        while not over.wait(LINE_SECONDS):
            plain_console().print(f"Waiting for {name} ({duration(time.monotonic() - start)}).")

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    except KeyboardInterrupt as error:
        error.add_note(f"It was running {name}.")
        raise
    finally:
        over.set()


class ProgressReport(AbstractContextManager):
    """Reports on some jobs from a thread of its own, for as long as its `with` block lasts."""

    def __init__(
        self, title: str, jobs: Iterable[Job], workers: int, console: Console, cache: Cache
    ) -> None:
        self.title = title
        self.workers = workers
        self.console = console
        self.cache = cache
        self._left = Counter(job.kind for job in jobs)
        self._total = self._left.total()
        self._seconds: defaultdict[tuple, list[float]] = defaultdict(list)
        self._running: dict[str, tuple[Job, float]] = {}
        self._lock = threading.Lock()
        self._over = threading.Event()
        columns = title.replace("{", "{{").replace("}", "}}"), BarColumn(20), MofNCompleteColumn()
        self._bar = Progress(
            *columns, "{task.description}", console=console, disable=not console.is_terminal
        )
        self._task = self._bar.add_task("", total=self._total)
        self._reporter = threading.Thread(target=self._report, daemon=True)

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self._bar.start()
        self._reporter.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        self._over.set()
        self._reporter.join()
        if isinstance(error, KeyboardInterrupt) and self._running:
            error.add_note(f"It was running {self._under_way()}.")
        if self.console.is_terminal:
            self._bar.update(self._task, description="")
            self._bar.stop()

    def start(self, job: Job) -> None:
        with self._lock:
            self._running[job.key] = job, time.monotonic()

    def finish(self, job: Job, seconds: float | None = None) -> None:
        """Count a job as done. Without `seconds`, it was dropped."""
        with self._lock:
            self._running.pop(job.key, None)
            self._left[job.kind] -= 1
            if seconds is not None:
                self._seconds[job.kind].append(seconds)
        self._bar.advance(self._task)

    def _report(self) -> None:
        pause = 1 if self.console.is_terminal else FIRST_LINE_SECONDS
        while not self._over.wait(pause):
            with self._lock:
                done = self._total - self._left.total()
                status = f"{self._time_left()}; running {self._under_way()}"
            if self.console.is_terminal:
                self._bar.update(self._task, description=status.replace("[", r"\["))
            else:
                self.console.print(f"{self.title}: {done} of {self._total} done, {status}")
                pause = LINE_SECONDS

    def _time_left(self) -> str:
        """Estimate it from the finished jobs of each kind. Untried kinds make it a floor."""
        left = {kind: count for kind, count in self._left.items() if count}
        tried = [kind for kind in left if kind in self._seconds]
        if 2 * sum(left[kind] for kind in tried) <= self._left.total():
            return "time left not known yet"
        seconds = sum(left[kind] * mean(self._seconds[kind]) for kind in tried) / self.workers
        return f"{'about' if len(tried) == len(left) else 'over'} {duration(seconds)} left"

    def _under_way(self) -> str:
        parts = []
        for job, start in self._running.values():
            name = ": ".join(filter(None, [job.row, job.last_report(self.cache)])) or "the states"
            parts.append(f"{name} ({job.stage}, {duration(time.monotonic() - start)})")
        return " and ".join(parts)
