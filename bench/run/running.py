"""A run, from top to bottom: plan, execute, record. The `run` command and `evaluate` end here."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from agents import AgentError
from bench.datasets.agent import weights_variable
from bench.errors import InputError, RunError
from bench.jobs.job import STAGES, with_needs
from bench.jobs.progress import duration, plain_console
from bench.jobs.scheduler import Failures, Scheduler
from bench.jobs.workers import Workers
from bench.maps.answers import ANSWERS_TAG
from bench.maps.trial import Fit, Trial
from bench.output import plain_output
from bench.report.build import build_report
from bench.report.terminal import print_summary
from bench.run.arguments import Arguments, Setup, set_up
from bench.run.copying import announce_baselines
from bench.run.estimate import Work, estimate, print_estimate
from bench.run.headlines import headlines
from bench.run.introduction import scores_line
from bench.run.plan import EnvPlan
from bench.run.planning import Planner
from bench.run.recording import Recorder
from bench.run.results import Results
from bench.settings import require_device
from bench.statistics.scores import read_results
from bench.store.provenance import stamped_cache
from bench.store.transactions import locked

Code = str | Path | type
"""A name, `file.py:Class` or a class."""
Agent = str | Path | nn.Module | Any
"""What `--agent` takes, a module, or a Stable-Baselines3 model."""


def evaluate(
    env: str | Sequence[str] | None = None,
    explainers: Code | Sequence[Code | Mapping[str, Code]] | Mapping[str, Code] = "all",
    *,
    preset: str | Path | None = None,
    published: bool = False,
    leaderboard: bool = False,
    agent: Agent | Sequence[Agent] | Mapping[str, Agent] | None = None,
    split: str | None = None,
    target: str | None = None,
    states: int | None = None,
    seeds: int | str | Sequence[int] | None = None,
    reference: str | None = None,
    metrics: Code | Sequence[Code] | None = None,
    options: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    recompute: str | Sequence[str] | None = None,
    name: str | None = None,
    out: str | Path = ".",
    cache: str | Path | None = None,
    weights: str | Path | None = None,
    jobs: int | None = None,
    device: str = "cpu",
    precision: str | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
) -> Results:
    """Explain and score, as the command `run` does.

    Args:
        env: The games, or "all". By default it is Seaquest, or all of the leaderboard's.
        explainers: Names, `file.py:Class`, classes or files of maps, or a dict of those by label.
        preset: A preset's name, or a TOML file. By default it is "quick".
        published: Whether to copy the built-in rows from the published `standard` run.
        leaderboard: Whether to copy them from the leaderboard, and use its nine agents.
        agent: What `--agent` takes, a module or an SB3 model, or a list or a dict of those.
        split: "test", or "valid" for choosing options.
        target: "action", or "value" to explain what the agent expects.
        states: How many of the split's first states to score.
        seeds: The explainers' seeds.
        reference: What a hidden pixel shows, such as "background" or "black".
        metrics: Names, `file.py:Class` or classes. By default they are the preset's.
        options: What `--set` takes, as in `{"rise.masks": 2000}`.
        sweep: The values that each get a row, as in `{"mine.sigma": [1, 2, 4]}`.
        recompute: The rows, or the user's metrics, whose cached work on these envs is discarded.
        name: The name to store results and reports under. Without one, nothing is kept.
        out: The folder that holds `results/` and `reports/`.
        cache: The folder of finished work.
        weights: A folder to look in before any download.
        jobs: How many worker processes to use. By default there is one for each core.
        device: "cpu", "cuda" or "cuda:N".
        precision: The type of numbers in which the explainers ask the agent.
        scheduler: The address of a Dask scheduler.
        overwrite: Whether to replace what is stored under `name` for these games.
        dry_run: Whether only to say what is cached, what is left, and how long that takes.

    Returns:
        The results. An explainer or a metric that fails loses only its own scores, and is listed
        in their `problems`.

    Raises:
        ValueError: The input is bad. The message names the cause and the cure.
    """
    arguments = Arguments(**locals())
    with plain_output():
        return run(set_up(arguments))


def run(setup: Setup) -> Results:
    """Do all that a run was asked for, and print its table."""
    start = time.perf_counter()
    arguments = setup.arguments
    console = plain_console()
    device = require_device(arguments.device)
    with weights_variable(setup.weights), Workers(arguments.jobs, arguments.scheduler) as workers:
        scheduler = Scheduler(stamped_cache(setup.cache, device), workers, console)
        this = Run(setup, scheduler, Planner(setup, scheduler, device))
        plans = this.plan()
        if arguments.dry_run:
            this.estimate(plans)
            return Results(setup.results, [], setup.cache, this.problems)
        this.carry_out(plans)

    with locked(setup.results):
        if arguments.name:
            scores = build_report(setup.results, setup.reports, redraw=False)
        else:
            scores = read_results(setup.results)
    print_summary(scores, console, list(this.trials))
    _print_work(scheduler, time.perf_counter() - start)
    if arguments.name:
        console.print(f"Per-state records: {setup.results}")
        console.print(f"Tables and index.html: {setup.reports}. `report` adds the figures.")
    return Results(setup.results, scores, setup.cache, this.problems, this.trials, setup.scratch)


@dataclass
class Run:
    """A run over several envs, in which one that fails does not lose the others."""

    setup: Setup
    scheduler: Scheduler
    planner: Planner
    problems: list[str] = field(default_factory=list)
    """A line for each failure."""
    trials: dict[str, list[Trial]] = field(default_factory=dict)
    """The explainers that ran, for each env that was stored."""
    lost: set[str] = field(default_factory=set)
    """The envs that were left out."""

    def plan(self) -> list[EnvPlan]:
        """Check every env before any long work, then prepare its states and list its jobs."""
        for line in self.planner.unused_options():
            self._say(f"Warning: {line}")
        plans = []
        for env in self.setup.envs:
            with self._losing_only(env.name, AgentError):
                plans.append(self.planner.check(env))
        for row in plans[0].rows:
            if row.spec.failure:
                self._say(f"{row.spec.label} failed: {row.spec.failure.reason}")
            elif row.spec.skipped:
                self._say(f"Skipping {row.spec.label}: {row.spec.skipped}.")
        for plan in plans:
            with self._losing_only(plan.name):
                self.planner.prepare(plan)
        return [plan for plan in plans if plan.name not in self.lost]

    def estimate(self, plans: list[EnvPlan]) -> None:
        """Say what is left to do, and change no result."""
        work: list[Work] = []
        for plan in plans:
            self.planner.set_aside_recomputed(plan)
            work += estimate(plan.name, plan.jobs(), self.scheduler)
        print_estimate(work, self.scheduler.workers.count, self.scheduler.console)

    def carry_out(self, plans: list[EnvPlan]) -> None:
        """Discard what is to be recomputed, and then compute and store one env after another."""
        for plan in plans:
            self.planner.discard_recomputed(plan)
        try:
            for plan in plans:
                with self._losing_only(plan.name):
                    self.planner.discard_changed(plan)
                    self._record(plan, self._execute(plan))
        except BaseException as error:
            if self.setup.recompute:
                error.add_note("Leave out --recompute this time, or it discards that work.")
            raise

    def _execute(self, plan: EnvPlan) -> Failures:
        """Compute what the cache lacks of one env, and return the jobs that failed."""
        scheduler = self.scheduler
        if self.setup.arguments.copying_flag:
            announce_baselines(plan, scheduler)
        self._say(scores_line(plan.name, plan.data))
        fits = [job for job in with_needs(plan.jobs()) if isinstance(job, Fit)]
        if shipped := dict.fromkeys(f.row for f in fits if f.is_from_package(scheduler.cache)):
            self._say(
                f"{plan.name}: using the fits of {' and '.join(shipped)} that come with the "
                "package. --recompute fits afresh."
            )
        failed = scheduler.run(plan.jobs(), plan.name, headlines(plan, scheduler))
        scheduler.cache.discard([ANSWERS_TAG])
        used: dict[str, Any] = {}
        for row in plan.rows:
            if any(job.key in scheduler.durations for job in row.jobs()):
                codes: list[Any] = [row.spec, *row.metrics.metrics.values()]
                used |= {code.identity.digest: code for code in codes}
        for code in used.values():
            self.planner.fingerprinter.require_unchanged(code, plan.data)
        return failed

    def _record(self, plan: EnvPlan, failed: Failures) -> None:
        recorder = Recorder(self.setup, plan, self.scheduler.cache)
        self.problems += recorder.store(failed, self.planner.metrics)
        if replaced := plan.store.replaced:
            self._say(
                f"{plan.name}: replaced {', '.join(replaced)}. The old files are in "
                f"{plan.store.replaced_folder}"
            )
        self.trials[plan.name] = [seed.trial for row in plan.rows for seed in row.seeds]

    @contextmanager
    def _losing_only(
        self, env: str, errors: Any = (AgentError, InputError, RunError)
    ) -> Iterator[None]:
        """Leave an env out if its work fails. The error is raised if no other env is left."""
        if len(self.setup.envs) > 1:  # One user's agent must not reach another's rows either.
            self.scheduler.workers.forget_users_code()
        try:
            yield
        except errors as error:
            self.lost.add(env)
            if len(self.lost) == len(self.setup.envs):
                raise
            self.problems.append(f"{env} was left out: {error}")
            self._say(self.problems[-1])

    def _say(self, line: str) -> None:
        self.scheduler.console.print(line)


def _print_work(scheduler: Scheduler, seconds: float) -> None:
    stages = []
    for stage in STAGES:
        if stage in scheduler.seconds:
            time_taken = duration(scheduler.seconds[stage])
            stages.append(f"{stage} {scheduler.computed[stage]} ({time_taken})")
    work = f"Units computed, with their time summed over workers: {', '.join(stages)}."
    scheduler.console.print(f"\n{work if stages else 'Computed nothing: all of it was cached.'}")
    scheduler.console.print(f"Finished in {duration(seconds)}.")
