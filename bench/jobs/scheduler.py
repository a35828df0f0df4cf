"""Works out which jobs are missing from the cache, and runs them."""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from rich.console import Console

from bench.errors import RunError
from bench.jobs.cache import Cache
from bench.jobs.isolation import isolated
from bench.jobs.job import STAGES, Failure, Job
from bench.jobs.process import ProcessDiedError
from bench.jobs.progress import ProgressReport
from bench.jobs.workers import Workers
from explainers.loading.digests import module_digest

MAX_AT_ONCE = 4096
Failures = dict[str, Failure]
"""By key, for each job that failed or was dropped."""


@dataclass(frozen=True)
class Outcome:
    seconds: float
    failure: Failure | None = None


@dataclass
class Scheduler:
    cache: Cache
    workers: Workers = field(default_factory=lambda: Workers(jobs=1))
    console: Console = field(default_factory=lambda: Console(quiet=True))
    computed: Counter[str] = field(default_factory=Counter)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def missing(self, targets: Iterable[Job]) -> list[Job]:
        """What must be computed for `targets`. What only a finished job needs is not."""
        cached: dict[str, bool] = {}

        def is_cached(job: Job) -> bool:
            if job.key not in cached:
                is_founded = all(map(is_cached, job.unrepeatable_needs.values()))
                cached[job.key] = is_founded and self.cache.has(job)
            return cached[job.key]

        found: dict[str, Job] = {}
        pending = list(targets)
        for job in pending:
            if job.key not in found and not is_cached(job):
                found[job.key] = job
                pending.extend(job.needs)
        return list(found.values())

    def run(self, targets: Iterable[Job], title: str) -> Failures:
        """Fill the cache. A failure drops the jobs that need it, and its owner's other jobs."""
        jobs = self.missing(targets)
        if not jobs:
            return {}
        queue, running = _Queue(jobs), dict[Future[Outcome], Job]()
        threads = ThreadPoolExecutor(MAX_AT_ONCE)
        try:
            with ProgressReport(title, jobs, self.workers.count, self.console) as progress:
                while queue.is_active():
                    while len(running) < self.workers.count and (job := queue.pop(bool(running))):
                        if queue.drop_if_doomed(job):
                            progress.finish(job)
                            continue
                        progress.start(job)
                        running[self._start(job, threads)] = job
                        if job.runs_alone:
                            break
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        job, outcome = running.pop(future), future.result()
                        progress.finish(job, outcome.seconds)
                        self._note(job, outcome, queue)
        finally:
            self.workers.interrupt()
            threads.shutdown(wait=False)
        return queue.failures

    def _start(self, job: Job, threads: ThreadPoolExecutor) -> Future[Outcome]:
        if self.workers.is_serial and not job.runs_plugin:
            future = Future[Outcome]()
            future.set_result(execute(job, self.cache))
            return future
        return threads.submit(self._execute_in_worker, job)

    def _execute_in_worker(self, job: Job) -> Outcome:
        call = self.workers.call_locally if job.runs_alone else self.workers.call
        start = time.perf_counter()
        try:
            return call(execute, job, self.cache)
        except ProcessDiedError as error:
            if job.owner is None:
                raise RunError(
                    f"The game or the agent failed. {error} Finished work is kept."
                ) from None
            return Outcome(time.perf_counter() - start, Failure(str(error), f"{error}\n"))

    def _note(self, job: Job, outcome: Outcome, queue: "_Queue") -> None:
        self.seconds[job.stage] += outcome.seconds
        if outcome.failure is None:
            self.computed[job.stage] += 1
        elif not (job.part and outcome.failure.reason in queue.reasons) and not queue.doom(job):
            who = f"{job.part} of {job.owner}" if job.part else job.owner
            self.console.print(f"{who} failed: {outcome.failure.reason}")
        queue.finish(job, outcome.failure)


def execute(job: Job, cache: Cache) -> Outcome:
    """Compute and cache a job. Its owner's error is returned, and is never cached."""
    if module_digest(type(job).__module__) != job.source:
        raise RunError(
            "A worker has other source code than the run. Run the same command again, after "
            "restarting Python and any cluster."
        )
    start, address = time.perf_counter(), cache.address(job)
    try:
        with isolated():
            arrays = job.compute(cache)
    except (Exception, SystemExit) as error:
        if job.owner is None or isinstance(error, RunError):
            raise
        return Outcome(time.perf_counter() - start, Failure.of(error))
    if not cache.has(address):  # Another run may have been first, and built on its own result.
        cache.write(address, arrays)
    return Outcome(time.perf_counter() - start)


class _Queue:
    """Hands out jobs whose needs are met. Owners take turns, so a broken one shows at once."""

    def __init__(self, jobs: list[Job]) -> None:
        self.failures: Failures = {}
        self._failed_parts: dict[tuple[str | None, str], Failure] = {}
        self._jobs = jobs
        self._numbers = {job.key: number for number, job in enumerate(jobs)}
        self._graph = TopologicalSorter[int]()
        for number, job in enumerate(jobs):
            needs = (self._numbers[need.key] for need in job.needs if need.key in self._numbers)
            self._graph.add(number, *needs)
        self._graph.prepare()
        self._ready: list[tuple[bool, int, int, int]] = []

    def is_active(self) -> bool:
        return self._graph.is_active()

    def pop(self, others_are_running: bool) -> Job | None:
        for number in self._graph.get_ready():
            job = self._jobs[number]
            # Scoring keeps pace with explaining, so that the time left is known early.
            stage = min(STAGES.index(job.stage), STAGES.index("explain"))
            heapq.heappush(self._ready, (job.runs_alone, stage, job.order, number))
        if not self._ready or (self._ready[0][0] and others_are_running):
            return None
        return self._jobs[heapq.heappop(self._ready)[-1]]

    @property
    def reasons(self) -> set[str]:
        return {failure.reason for failure in self._failed_parts.values()}

    def doom(self, job: Job) -> Failure | None:
        """The failure that makes `job` pointless."""
        causes = [self._failed_parts.get((job.owner, part)) for part in ("", job.part)]
        causes += [self.failures.get(need.key) for need in job.needs]
        return next(filter(None, causes), None)

    def drop_if_doomed(self, job: Job) -> bool:
        if failure := self.doom(job):
            self.failures[job.key] = failure
            self._graph.done(self._numbers[job.key])
        return failure is not None

    def finish(self, job: Job, failure: Failure | None) -> None:
        if failure:
            self.failures[job.key] = self._failed_parts.setdefault((job.owner, job.part), failure)
        self._graph.done(self._numbers[job.key])
