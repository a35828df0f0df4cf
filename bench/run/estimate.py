"""How long the missing jobs will take, judged by doing the first of each kind."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import mean

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table

from bench.jobs.cache import Cache
from bench.jobs.job import Job, with_needs
from bench.jobs.process import ProcessDiedError
from bench.jobs.progress import duration
from bench.jobs.scheduler import Scheduler

QUICK_SECONDS = 3.0
REPORT_SECONDS = 25.0
"""The time that one env's records and figures take."""


@dataclass(frozen=True)
class Work:
    """What one row of one env has left. The row `None` stands for the work that all rows share."""

    env: str
    row: str | None
    cached: int
    left: int
    seconds: float
    """The time on one core, without what could not be tried."""
    alone_seconds: float
    """The part of that time during which nothing else runs."""
    is_complete: bool
    """False if something could not be tried."""


def estimate(env: str, targets: list[Job], scheduler: Scheduler) -> list[Work]:
    """Try the first missing job of each kind, and say what is left for each row.

    A job that trains is too long for that, and is asked for a forecast.
    """
    missing = scheduler.missing(targets)
    rates = _rates(env, _samples(missing), scheduler)
    for job in missing:
        if not job.repeatable and job.kind not in rates:
            rates[job.kind] = _forecast(job, scheduler) / job.size

    left = _by_row(scheduler.missing(targets))
    found = []
    for row, jobs in _by_row(with_needs(targets)).items():
        timed = [(job, job.size * _rate(job, rates)) for job in left[row]]
        known = [(job, seconds) for job, seconds in timed if not math.isnan(seconds)]
        work = Work(
            env=env,
            row=row,
            cached=len(jobs) - len(timed),
            left=len(timed),
            seconds=sum(seconds for _, seconds in known),
            alone_seconds=sum(seconds for job, seconds in known if job.runs_alone),
            is_complete=len(known) == len(timed),
        )
        found.append(work)
    return found


def wall_seconds(work: list[Work], workers: int) -> float:
    """Return how long some work takes with so many workers, its reports included."""
    shared = sum(one.seconds - one.alone_seconds for one in work)
    alone = sum(one.alone_seconds for one in work)
    envs = {one.env for one in work if one.left}
    return shared / workers + alone + REPORT_SECONDS * len(envs)


def print_estimate(work: list[Work], workers: int, console: Console) -> None:
    """Print what `--dry-run` found."""
    table = Table("game", "work", "cached", "left", "one core", box=SIMPLE_HEAD)
    for one in work:
        name = one.row or "states and twins"
        table.add_row(one.env, name, str(one.cached), str(one.left), duration(one.seconds))
    console.print(table)
    seconds = wall_seconds(work, workers)
    console.print(f"Estimated time left: {duration(seconds)} with --jobs {workers}.")
    if untried := sorted({one.row or "the twins" for one in work if not one.is_complete}):
        console.print(f"That leaves out what could not be tried of {', '.join(untried)}.")


def _rates(env: str, samples: list[Job], scheduler: Scheduler) -> dict[tuple, float]:
    """Return each kind's seconds for an item. One item is tried, and a whole job if it is quick."""
    cache = scheduler.cache
    small = {job.kind: job.cut_down() for job in samples}
    scheduler.run(small.values(), f"{env} samples")
    rates = {}
    for kind, job in small.items():
        if job.key in scheduler.durations:
            rates[kind] = scheduler.durations[job.key] / job.size

    def is_quick(job: Job) -> bool:
        seconds = job.size * rates.get(job.kind, math.inf)
        return seconds < QUICK_SECONDS and not job.runs_alone

    quick = [job for job in samples if all(map(is_quick, scheduler.missing([job])))]
    scheduler.run(quick, f"{env} samples")
    for job in quick:
        if job.key in scheduler.durations:
            rates[job.kind] = scheduler.durations[job.key] / job.size
    for job in samples:  # The next estimate must time these again.
        if small[job.kind].key != job.key and cache.has(small[job.kind]):
            cache.path(cache.address(small[job.kind])).unlink()
    return rates


def _samples(missing: list[Job]) -> list[Job]:
    """Return the first job of each kind, if it needs only other such jobs and no training."""
    firsts: dict[tuple, Job] = {}
    for job in missing:
        if job.repeatable:
            firsts.setdefault(job.kind, job)
    too_long = {job.key for job in missing} - {job.key for job in firsts.values()}
    samples = []
    for job in firsts.values():
        if not any(need.key in too_long for need in with_needs([job])):
            samples.append(job)
    return samples


def _rate(job: Job, rates: dict[tuple, float]) -> float:
    """Return a job's seconds for each item. Scoring takes about as long for every row."""
    if job.kind in rates:
        return rates[job.kind]
    if job.stage != "score":
        return math.nan
    name, _, metric = job.kind
    others = [rate for kind, rate in rates.items() if (kind[0], kind[2]) == (name, metric)]
    return mean(others) if others else 0.0


def _forecast(job: Job, scheduler: Scheduler) -> float:
    try:
        call = scheduler.workers.call_locally
        return call(_forecast_or_nan, job, scheduler.cache, users_code=job.users_code)
    except ProcessDiedError:
        return math.nan


def _forecast_or_nan(job: Job, cache: Cache) -> float:
    try:
        return job.forecast(cache)
    except (Exception, SystemExit):  # The run itself reports what is wrong.
        return math.nan


def _by_row(jobs: list[Job]) -> dict[str | None, list[Job]]:
    rows = defaultdict(list)
    for job in jobs:
        rows[job.row].append(job)
    return rows
