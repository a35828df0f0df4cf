"""How long the missing jobs will take, from trying each explainer and metric on a few states."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import mean

import numpy as np
import torch

from agents.play import action_probabilities, from_trace, play, sampling
from agents.references import Reference, background_images, to_float
from bench.datasets.collect import RANDOM_SEEDS
from bench.datasets.dataset import Dataset
from bench.datasets.replay import Replay, Split
from bench.datasets.trace import SPLITS, decode, spread
from bench.files import from_npz, to_npz
from bench.jobs.isolation import isolated
from bench.jobs.job import Job
from bench.jobs.process import ProcessDiedError
from bench.jobs.scheduler import Scheduler
from bench.maps.explaining import explain_each
from bench.maps.trial import Fit, TrialJob
from bench.metrics.base import Case, Score
from bench.runs.game import GameRun
from explainers.maps import as_map

SAMPLE_STEPS, SAMPLE_STATES = 1500, 6
TRIAL_SECONDS = 2.0
"""No further state is tried after so long."""
JOB_SECONDS = 0.01
"""For sending a job to a worker, and for its files."""
REPORT_SECONDS = 25.0
"""For starting the workers, and for one `env`'s records and figures."""


@dataclass(frozen=True)
class Work:
    """What one row of one `env` has left. The row `None` is the test set."""

    env: str
    label: str | None
    cached: int
    left: int
    seconds: float
    """On one core, without what could not be tried."""
    alone_seconds: float
    """The part of them during which nothing else runs."""
    is_complete: bool
    """False if something could not be tried."""


@dataclass(frozen=True)
class Sample:
    """A few real states, with what playing for them took."""

    states: np.ndarray
    actions: np.ndarray
    reference: Reference
    start_seconds: float
    """For each episode."""
    step_seconds: float
    store_seconds: float
    """For each state that goes into the cache."""
    query_seconds: float
    episode_steps: int


@dataclass
class Rates:
    """Seconds, for one explainer. NaN is for what could not be tried."""

    fit: float = math.nan
    setup: float = 0.0
    """For each job that calls it."""
    explain: float = math.nan
    """For each state."""
    score: dict[tuple[str, str | None], float] = field(default_factory=dict)
    """For each state, by metric and reference."""


def forecast(run: GameRun, scheduler: Scheduler, labels: set[str] | None = None) -> list[Work]:
    """For the test set, and for the rows in `labels` or else all. It writes nothing."""
    data = run.preview(scheduler.cache)
    targets = list(data.jobs)
    for label, plans in run.plans(data).items():
        if labels is None or label in labels:
            targets += [job for plan in plans for job in plan.all_jobs]
    everything, left = _by_owner(_with_needs(targets)), _by_owner(scheduler.missing(targets))
    if not left:
        return [Work(run.env, o, len(jobs), 0, 0, 0, True) for o, jobs in everything.items()]

    sample = _sample(data)
    rates = _try_rows({o: jobs for o, jobs in left.items() if o}, sample, scheduler)
    found = []
    for owner, jobs in everything.items():
        own = left.get(owner, [])
        seconds = np.array([_seconds(job, sample, rates) for job in own])
        total = float(np.nansum(seconds))
        if owner is None and not data.trace.episodes:
            total += _collecting_seconds(data, sample)
        alone = float(np.nansum(seconds[[job.runs_alone for job in own]])) if own else 0.0
        is_complete = not np.isnan(seconds).any()
        found.append(
            Work(run.env, owner, len(jobs) - len(own), len(own), total, alone, is_complete)
        )
    return found


def wall_seconds(work: list[Work], workers: int) -> float:
    jobs = sum((one.seconds - one.alone_seconds) / workers + one.alone_seconds for one in work)
    return jobs + REPORT_SECONDS * len({one.env for one in work if one.left})


def _with_needs(targets: list[Job]) -> list[Job]:
    found: dict[str, Job] = {}
    pending = list(targets)
    for job in pending:
        if job.key not in found:
            found[job.key] = job
            pending.extend(job.needs)
    return list(found.values())


def _by_owner(jobs: list[Job]) -> dict[str | None, list[Job]]:
    grouped = defaultdict(list)
    for job in jobs:
        grouped[job.owner].append(job)
    return grouped


def _seconds(job: Job, sample: Sample, rates: dict[str, Rates]) -> float:
    if isinstance(job, Replay):
        storing = len(job.episode.steps) * sample.store_seconds
        return sample.start_seconds + job.size * sample.step_seconds + storing
    if isinstance(job, Split):
        return getattr(job.trace.collect, job.name) * sample.store_seconds
    if job.owner is None:
        return JOB_SECONDS if job.stage == "collect" else math.nan
    own = rates[job.owner]
    if isinstance(job, Fit):
        return own.fit
    if isinstance(job, Score):
        kind = job.metric.name, job.reference_name
        others = [rate.score[kind] for rate in rates.values() if kind in rate.score]
        return JOB_SECONDS + job.size * own.score.get(kind, mean(others) if others else math.nan)
    if isinstance(job, TrialJob) and job.stage != "score":
        return JOB_SECONDS + own.setup + job.size * own.explain
    return JOB_SECONDS + job.size * own.score.get(("auc", None), 0)


def _collecting_seconds(data: Dataset, sample: Sample) -> float:
    collect = data.trace.collect
    steps = 0
    for split in SPLITS:
        episodes = getattr(collect, f"{split}_episodes")
        steps += max(episodes * sample.episode_steps, getattr(collect, split))
    steps += len(RANDOM_SEEDS) * sample.episode_steps
    return steps * (sample.step_seconds + sample.query_seconds)


def _sample(data: Dataset) -> Sample:
    """From the start of the first scored episode, or of a new one."""
    game, policy, collect = data.agent.game, data.agent.policy(), data.trace.collect
    if episodes := data.trace.episodes_of(data.split):
        actions = decode(episodes[0].actions)
        steps = islice(play(game, from_trace(actions), episodes[0].seed), len(actions))
    else:
        steps = islice(play(game, sampling(policy, 0), 0, collect.max_steps), collect.max_steps)
    with isolated():
        start = time.perf_counter()
        first = next(steps)
        start_seconds, start = time.perf_counter() - start, time.perf_counter()
        seen = np.stack([first.state, *(step.state for step in islice(steps, SAMPLE_STEPS - 1))])
        step_seconds, start = (time.perf_counter() - start) / len(seen), time.perf_counter()
        stored = from_npz(to_npz({"states": seen[::5]}))["states"]
        store_seconds = (time.perf_counter() - start) / len(stored)
        states, start = seen[spread(len(seen), SAMPLE_STATES)], time.perf_counter()
        greedy = np.array([action_probabilities(policy, state).argmax() for state in states])
        query_seconds = (time.perf_counter() - start) / len(states) if episodes else 0
    reference = Reference(data.reference_name, game, **background_images(game, stored))
    length = collect.max_steps if len(seen) == SAMPLE_STEPS else len(seen)
    seconds = start_seconds, step_seconds, store_seconds, query_seconds
    return Sample(states, greedy, reference, *seconds, length)


def _try_rows(left: dict[str, list[Job]], sample: Sample, scheduler: Scheduler) -> dict[str, Rates]:
    """In the run's own workers, so that they slow each other down as they will in the run."""
    workers = scheduler.workers

    def tried(jobs: list[Job]) -> Rates:
        examples = list({(type(job), job.part, _reference(job)): job for job in jobs}.values())
        if workers.is_serial and not any(job.runs_plugin for job in examples):
            with isolated():
                return _try_row(examples, sample)
        with suppress(ProcessDiedError):
            return workers.call_locally(_try_row, examples, sample)
        return Rates()

    with ThreadPoolExecutor(workers.jobs) as threads:
        return dict(zip(left, threads.map(tried, left.values()), strict=True))


def _reference(job: Job) -> str | None:
    return job.reference_name if isinstance(job, Score) else None


def _try_row(jobs: list[Job], sample: Sample) -> Rates:
    rates = Rates()
    with suppress(Exception, SystemExit):  # The run itself reports what is wrong.
        scores = [job for job in jobs if isinstance(job, Score)]
        calls = [job for job in jobs if isinstance(job, TrialJob)]
        trial = calls[0].trial if calls else scores[0].maps.trial
        policy = trial.data.agent.policy(trial.device)
        maps = list(np.random.RandomState(0).rand(len(sample.states), *sample.states.shape[2:]))
        explainer = None
        if trial.spec.imported:
            rates.explain = 0
        elif trial.spec.learned:
            learner = trial.unfitted(copy.deepcopy(policy), sample.reference)
            state = to_float(sample.states[-1]).to(trial.device)
            rates.fit = learner.forecast_fit(state, trial.data.trace.collect.train)
            rates.explain = 10 * _seconds_each(lambda _: policy(state[None]), 3)[0]
        else:
            start = time.perf_counter()
            explainer = trial.unfitted(copy.deepcopy(policy), sample.reference)
            rates.setup = time.perf_counter() - start
            outputs = explain_each(explainer, sample.states, sample.actions, trial.device)

            def explain(index: int) -> None:
                maps[index] = as_map(next(outputs), sample.states.shape[1:], False)
                to_npz({"map": maps[index]})

            rates.explain, tried = _seconds_each(explain, len(maps))
            maps = maps[:tried]
        for job in scores:
            rates.score[job.metric.name, job.reference_name] = _score(job, sample, maps, explainer)
    return rates


def _score(job: Score, sample: Sample, maps: list[np.ndarray], explainer: object) -> float:
    trial = job.maps.trial
    policy = copy.deepcopy(trial.data.agent.policy(trial.device))
    name = job.reference_name or sample.reference.name
    reference = replace(sample.reference, name=name)

    def measure(index: int) -> None:
        case = Case(
            policy,
            sample.states[index],
            reference,
            int(sample.actions[index]),
            maps[index],
            trial.spec,
            trial.device,
            other_maps=[maps[index]] * len(job.other_maps),
            explainer=explainer and (lambda: explainer),  # type: ignore[arg-type]
        )
        job.metric.measure(case)

    return _seconds_each(measure, len(maps))[0]


def _seconds_each(call: Callable[[int], object], most: int) -> tuple[float, int]:
    """The mean time of `call(0)`, `call(1)`, … after the first, and how many were made."""
    seconds: list[float] = []
    while len(seconds) < most and (len(seconds) < 3 or sum(seconds[1:]) < TRIAL_SECONDS):
        start = time.perf_counter()
        call(len(seconds))
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return mean(seconds[1:] or seconds), len(seconds)
