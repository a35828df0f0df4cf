"""Working out which jobs are missing from the cache, and running them."""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import NamedTuple, Self

from rich.console import Console

from bench.errors import RunError
from bench.jobs.cache import Cache
from bench.jobs.job import STAGES, Failure, Job, with_needs
from bench.jobs.process import ProcessDiedError, isolated
from bench.jobs.progress import ProgressReport
from bench.jobs.workers import Workers
from explainers.loading.digests import our_digest

MAX_AT_ONCE = 4096
Failures = dict[str, Failure]
"""The failure of each job that failed or was dropped, by its key."""


@dataclass(frozen=True)
class Attempt:
    """How long a job ran, and why it failed if it did."""

    seconds: float
    failure: Failure | None = None


class Milestone(NamedTuple):
    """These jobs run before any others, and a function is called once they have all succeeded."""

    jobs: Sequence[Job]
    reached: Callable[[], None]


@dataclass
class Scheduler:
    """Fills a cache, with the help of workers."""

    cache: Cache
    workers: Workers = field(default_factory=lambda: Workers(jobs=1))
    console: Console = field(default_factory=lambda: Console(quiet=True))
    computed: Counter[str] = field(default_factory=Counter)
    """How many jobs of each stage it has finished."""
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The time that each stage has taken, summed over the workers."""
    durations: dict[str, float] = field(default_factory=dict)
    """The seconds of each job that it has finished, by key."""

    def missing(self, targets: Iterable[Job]) -> list[Job]:
        """Return what must be computed for `targets`. What only a finished job needs is not."""
        cached: dict[str, bool] = {}

        def is_cached(job: Job) -> bool:
            if job.key not in cached:
                is_founded = all(map(is_cached, job.unrepeatable_needs.values()))
                cached[job.key] = is_founded and self.cache.has(job)
            return cached[job.key]

        found: dict[str, Job] = {}
        pending = list(targets)
        for job in pending:  # The list grows as needs are found.
            if job.key not in found and not is_cached(job):
                found[job.key] = job
                pending.extend(job.needs)
        return list(found.values())

    def run(
        self, targets: Iterable[Job], title: str, milestones: Sequence[Milestone] = ()
    ) -> Failures:
        """Fill the cache. A failure drops the jobs that need it, and its row's jobs like it."""
        targets = list(targets)
        self.cache.mark_used(with_needs(targets))
        jobs = self.missing(targets)
        if not jobs:
            return {}
        queue = _Queue(jobs, milestones)
        running: dict[Future[Attempt], Job] = {}
        threads = ThreadPoolExecutor(MAX_AT_ONCE)
        try:
            progress = ProgressReport(title, jobs, self.workers.count, self.console, self.cache)
            with progress:
                while queue.is_active():
                    while len(running) < self.workers.count and (job := queue.pop(bool(running))):
                        if failure := queue.earlier_failure(job):
                            queue.drop(job, failure)
                            progress.finish(job)
                            continue
                        progress.start(job)
                        running[self._start(job, threads)] = job
                        if job.runs_alone:
                            break
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        job = running.pop(future)
                        attempt = future.result()
                        progress.finish(job, attempt.seconds)
                        self._note(job, attempt, queue)
        finally:
            self.workers.interrupt()
            threads.shutdown(wait=False)
        return queue.failures

    def _start(self, job: Job, threads: ThreadPoolExecutor) -> Future[Attempt]:
        if self.workers.is_serial and not job.users_code:
            future = Future[Attempt]()
            future.set_result(execute(job, self.cache, our_digest()))
            return future
        return threads.submit(self._execute_in_worker, job)

    def _execute_in_worker(self, job: Job) -> Attempt:
        call = self.workers.call_locally if job.runs_alone else self.workers.call
        start = time.perf_counter()
        try:
            return call(execute, job, self.cache, our_digest(), users_code=job.users_code)
        except ProcessDiedError as error:
            if job.row is None:
                raise RunError(
                    f"The game or the agent failed. {error} Finished work is kept."
                ) from None
            return Attempt(time.perf_counter() - start, Failure.without_traceback(error))

    def _note(self, job: Job, attempt: Attempt, queue: "_Queue") -> None:
        self.seconds[job.stage] += attempt.seconds
        if attempt.failure is None:
            self.computed[job.stage] += 1
            self.durations[job.key] = attempt.seconds
        elif queue.is_news(job, attempt.failure):
            who = f"{job.metric_name} of {job.row}" if job.metric_name else job.row
            if attempt.failure.is_unsupported:
                self.console.print(f"Skipping {who}: {attempt.failure.reason}.")
            else:
                self.console.print(f"{who} failed: {attempt.failure.reason}")
        queue.finish(job, attempt.failure)


def execute(job: Job, cache: Cache, runs_digest: str) -> Attempt:
    """Compute a job and cache it. The error of a row's job is returned, and is never cached."""
    if our_digest() != runs_digest:
        raise RunError(
            "A worker has other source code than the run. Run the same command again, after "
            "restarting Python and any cluster."
        )
    address = cache.address(job)
    start = time.perf_counter()
    try:
        with isolated():
            job.warm_up(cache)
            start = time.perf_counter()
            arrays = job.compute(cache)
    except (Exception, SystemExit) as error:
        if job.row is None or isinstance(error, RunError):
            raise
        return Attempt(time.perf_counter() - start, Failure.of(error))
    if not cache.has(address):  # Another run may have been first, and built on its own result.
        cache.write(address, arrays)
    cache.path(cache.checkpoint_of(job)).unlink(missing_ok=True)
    return Attempt(time.perf_counter() - start)


class _Priority(NamedTuple):
    """The lowest goes first."""

    runs_alone: bool
    milestone: int
    stage: int
    is_later_shard: bool
    is_ours: bool
    users_code: str
    order: int
    number: int

    @classmethod
    def of(cls, job: Job, number: int, milestone: int) -> Self:
        """Let every row start early, so that a broken one shows at once and the time left is known.

        After that, each user's code runs at a stretch, since a worker is renewed after it.
        """
        stage = min(STAGES.index(job.stage), STAGES.index("explain"))
        code = job.users_code
        is_later = job.order > 0
        return cls(job.runs_alone, milestone, stage, is_later, not code, code, job.order, number)


class _Queue:
    """Hands out jobs whose needs are met."""

    def __init__(self, jobs: list[Job], milestones: Sequence[Milestone]) -> None:
        self.failures: Failures = {}
        self._failed_metrics: dict[tuple[str | None, str], Failure] = {}
        """The first failure of each row's metric. The metric "" is the whole row."""
        self._jobs = jobs
        self._numbers = {job.key: number for number, job in enumerate(jobs)}
        self._graph = TopologicalSorter[int]()
        for number, job in enumerate(jobs):
            needs = [self._numbers[need.key] for need in job.needs if need.key in self._numbers]
            self._graph.add(number, *needs)
        self._graph.prepare()
        self._ready: list[_Priority] = []
        self._milestones = milestones
        self._awaited = [
            {job.key for job in with_needs(each.jobs)} & self._numbers.keys() for each in milestones
        ]
        """The jobs that each milestone still lacks."""

    def is_active(self) -> bool:
        return self._graph.is_active()

    def pop(self, others_are_running: bool) -> Job | None:
        """Return the next job that can start now, if there is one."""
        for number in self._graph.get_ready():
            job = self._jobs[number]
            places = (place for place, keys in enumerate(self._awaited) if job.key in keys)
            milestone = next(places, len(self._awaited))
            heapq.heappush(self._ready, _Priority.of(job, number, milestone))
        if not self._ready or (self._ready[0].runs_alone and others_are_running):
            return None
        return self._jobs[heapq.heappop(self._ready).number]

    def earlier_failure(self, job: Job) -> Failure | None:
        """Return the failure that makes `job` pointless, if there is one."""
        causes = [self._failed_metrics.get((job.row, name)) for name in ("", job.metric_name)]
        causes += [self.failures.get(need.key) for need in job.needs]
        return next(filter(None, causes), None)

    def is_news(self, job: Job, failure: Failure) -> bool:
        """Tell whether the user has yet to hear of it. A metric may fail alike on every row."""
        reasons = {earlier.reason for earlier in self._failed_metrics.values()}
        if job.metric_name and failure.reason in reasons:
            return False
        return self.earlier_failure(job) is None

    def drop(self, job: Job, failure: Failure) -> None:
        self.failures[job.key] = failure
        self._graph.done(self._numbers[job.key])

    def finish(self, job: Job, failure: Failure | None) -> None:
        if failure:
            first = self._failed_metrics.setdefault((job.row, job.metric_name), failure)
            self.failures[job.key] = first
        for milestone, awaited in zip(self._milestones, self._awaited, strict=True):
            if job.key in awaited and not failure:
                awaited.remove(job.key)
                if not awaited:
                    milestone.reached()
        self._graph.done(self._numbers[job.key])
