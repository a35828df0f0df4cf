"""Before a run reuses the work of a user's code, it does a tenth of that work again."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from bench.identity import OTHER_MACHINE, SAME_MACHINE
from bench.jobs.cache import Cache
from bench.jobs.job import Job, with_needs
from bench.jobs.process import ProcessDiedError
from bench.jobs.progress import waiting_for
from bench.jobs.scheduler import Scheduler

ONE_IN = 10


def discard_changed(targets: Iterable[Job], scheduler: Scheduler) -> set[str]:
    """Discard all the work of any user's code that now answers otherwise, and return its tags."""
    cache, workers = scheduler.cache, scheduler.workers
    changed = set()
    for users_code, jobs in _samples(targets, cache).items():
        # A metric's work may have gone with its row's maps, and maps go with a damaged fit.
        missing = {job.key for job in scheduler.missing(jobs)}
        jobs = [job for job in jobs if job.key not in missing]
        scheduler.run([need for job in jobs for need in job.needs], users_code)

        def repeats(job: Job) -> bool:
            with suppress(ProcessDiedError):
                is_elsewhere = bool(workers.address)
                return workers.call(_repeats, job, cache, is_elsewhere, users_code=job.users_code)
            return False

        threads = ThreadPoolExecutor(workers.count)
        try:
            with waiting_for(f"{users_code} to repeat a tenth of its cached work"):
                is_same = all(threads.map(repeats, jobs))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            workers.interrupt()
        if not is_same:
            explainer, metric = jobs[0].tags
            changed.add(metric if jobs[0].stage == "score" else explainer)
            cache.discard(changed)
            scheduler.console.print(f"{users_code} now answers otherwise, so it is computed again.")
    return changed


def _samples(targets: Iterable[Job], cache: Cache) -> dict[str, list[Job]]:
    """Return every tenth cached job of each kind, by the code that it runs, explainers first."""
    by_kind = defaultdict(list)
    for job in with_needs(targets):
        if job.users_code and job.stage in ("explain", "score") and cache.has(job):
            by_kind[job.kind].append(job)
    samples: dict[str, list[Job]] = defaultdict(list)
    for jobs in sorted(by_kind.values(), key=lambda jobs: jobs[0].stage):
        samples[jobs[0].users_code] += jobs[::ONE_IN]
    return samples


def _repeats(job: Job, cache: Cache, is_elsewhere: bool) -> bool:
    """Tell whether a job gives what the cache holds, but for rounding."""
    cached = cache.read(job)
    is_elsewhere |= cache.provenance_of(job).get("hardware") != cache.own_provenance.get("hardware")
    tolerance = OTHER_MACHINE if is_elsewhere else SAME_MACHINE
    try:
        fresh = job.compute(cache)
    except (Exception, SystemExit):  # The job itself will say why.
        return False
    if fresh.keys() != cached.keys():
        return False
    return all(_is_close(fresh[name], cached[name], tolerance) for name in cached)


def _is_close(fresh: np.ndarray, cached: np.ndarray, tolerance: float) -> bool:
    """Compare each state's part of an array by its own size, since maps differ in scale."""
    if fresh.shape != cached.shape:
        return False
    sizes = np.abs(cached).max(tuple(range(1, cached.ndim)), keepdims=True)
    return bool(np.isclose(fresh, cached, 0, tolerance * np.nan_to_num(sizes), True).all())
