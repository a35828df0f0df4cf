"""A run, from top to bottom: plan, execute, record. The `run` command and `evaluate` end here."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean
from typing import Any

import pandas as pd
from torch import nn

from agents import AgentError
from bench.datasets.agent import AgentSpec, weights_variable
from bench.datasets.dataset import Dataset
from bench.datasets.donors import OutsideChanges
from bench.datasets.preparing import as_format_1_named_it, known_trace, prepare
from bench.datasets.trace import Trace
from bench.errors import InputError, RunError, unknown
from bench.files import Arrays
from bench.identity import digest, without_folders
from bench.jobs.job import STAGES, Failure, Job, with_needs
from bench.jobs.progress import duration, plain_console
from bench.jobs.scheduler import Failures, Scheduler
from bench.jobs.workers import Workers
from bench.maps.explaining import Explain, shards
from bench.maps.rows import RequestedRow, requested_rows
from bench.maps.spec import ExplainerSpec, specify
from bench.maps.trial import Fit, Trial
from bench.metrics import registry as metric_registry
from bench.metrics.base import Measured
from bench.metrics.plugin import PluginMetric
from bench.metrics.selection import MetricSet, load_metrics
from bench.report.build import build_report
from bench.report.terminal import print_summary
from bench.run.arguments import Arguments, Setup, set_up
from bench.run.envs import Env
from bench.run.estimate import Work, estimate, print_estimate, wall_seconds
from bench.run.fingerprints import Fingerprinter
from bench.run.introduction import scores_line
from bench.run.results import Results
from bench.settings import require_device
from bench.statistics.scores import read_results
from bench.store.folders import TRACE, Result, Rows, StoredRow, find_row
from bench.store.merging import merged
from bench.store.provenance import package_of, stamped_cache
from bench.store.published import Published, has_measured, is_current_version, missing_from
from bench.store.records import (
    FIRST_OWN_POSITION,
    AgentScores,
    Conditions,
    Experiment,
    Measurement,
    Provenance,
    Record,
    distinct,
    overall_provenance,
)
from bench.store.transactions import locked
from bench.store.updating import EnvStore
from explainers import registry as explainer_registry

Code = str | Path | type
"""A name, `file.py:Class` or a class."""
Agent = str | Path | nn.Module | Any
"""What `--agent` takes, a module, or a Stable-Baselines3 model."""
WHOLE_ROW = ""
"""This stands in for a metric's name where the explainer itself failed."""


def evaluate(
    env: str | Sequence[str] | None = None,
    explainers: Code | Sequence[Code | Mapping[str, Code]] | Mapping[str, Code] = "all",
    *,
    preset: str | Path | None = None,
    published: bool = False,
    leaderboard: bool = False,
    agent: Agent | Sequence[Agent] | Mapping[str, Agent] | None = None,
    split: str | None = None,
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
    """Explain and score. Each keyword is the flag of `run` with that name; `options` is `--set`.

    `explainers` and `metrics` also take classes, and `agent` a module. `explainers` and `agent`
    may be dicts from labels. `options` is like `{"rise.masks": 2000}`, and `sweep` like
    `{"mine.sigma": [1, 2, 4]}`. Results and reports are written under `out` only if there is a
    `name`. Bad input raises a ValueError. An explainer or a metric that fails loses only its own
    scores, and is listed in the result's `problems`.
    """
    return run(set_up(Arguments(**locals())))


def run(setup: Setup) -> Results:
    """Do all that a run was asked for, and print its table."""
    start = time.perf_counter()
    arguments = setup.arguments
    console = plain_console()
    device = require_device(arguments.device)
    with weights_variable(setup.weights), Workers(arguments.jobs, arguments.scheduler) as workers:
        scheduler = Scheduler(stamped_cache(setup.cache, device), workers, console)
        this = Run(setup, scheduler, device, Fingerprinter(scheduler, device))
        plans = this.plan()
        if arguments.dry_run:
            work: list[Work] = []
            for plan in plans:
                work += estimate(plan.name, plan.jobs(), scheduler)
            print_estimate(work, workers.count, console)
            return Results(setup.results, [], setup.cache, this.problems)
        for plan in plans:
            with this.losing_only(plan.name):
                failed = this.execute(plan)
                this.record(plan, failed)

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
class SeedPlan:
    """The work behind one record."""

    trial: Trial
    jobs: dict[str, list[Job]]
    """The jobs of each metric."""


@dataclass
class RowPlan:
    """One row, and what is to be measured of it."""

    requested: RequestedRow
    spec: ExplainerSpec
    metrics: MetricSet
    seeds: list[SeedPlan] = field(default_factory=list)
    """There are none for an explainer that cannot run."""

    def jobs(self) -> list[Job]:
        found: list[Job] = []
        for seed in self.seeds:
            for jobs in seed.jobs.values():
                found += jobs
        return found


@dataclass
class EnvPlan:
    """One env's part of a run."""

    env: Env
    agent: AgentSpec
    store: EnvStore
    stored: Rows
    """The rows that the run adds to."""
    rows: list[RowPlan]
    published: Rows = field(default_factory=dict)
    """The published rows that still hold, under `--published`."""
    data: Dataset = field(init=False)
    conditions: Conditions = field(init=False)

    @property
    def name(self) -> str:
        return self.env.name

    @property
    def outside_changes(self) -> Job:
        return OutsideChanges(self.data, self.conditions.states)

    def jobs(self) -> list[Job]:
        found = [*self.data.jobs, self.outside_changes]
        for row in self.rows:
            found += row.jobs()
        return found


@dataclass
class Run:
    """A run over several envs, in which one that fails does not lose the others."""

    setup: Setup
    scheduler: Scheduler
    device: str
    fingerprinter: Fingerprinter
    problems: list[str] = field(default_factory=list)
    """A line for each failure."""
    trials: dict[str, list[Trial]] = field(default_factory=dict)
    """The explainers that ran, for each env that was stored."""
    lost: set[str] = field(default_factory=set)
    """The envs that were left out."""

    def __post_init__(self) -> None:
        setup = self.setup
        self.cache = self.scheduler.cache
        self.say = self.scheduler.console.print
        self.metrics = load_metrics(
            setup.metrics, setup.settings, setup.assigned, self.scheduler.workers
        )
        self.settings = setup.settings.model_copy(update={"metrics": list(self.metrics.metrics)})

    @contextmanager
    def losing_only(self, env: str) -> Iterator[None]:
        """Leave an env out if its work fails. The error is raised if no other env is left."""
        try:
            yield
        except (AgentError, InputError, RunError) as error:
            self._lose(env, error)

    def _lose(self, env: str, error: Exception) -> None:
        self.lost.add(env)
        if len(self.lost) == len(self.setup.envs):
            raise error
        self.problems.append(f"{env} was left out: {error}")
        self.say(self.problems[-1])

    # Plan.

    def plan(self) -> list[EnvPlan]:
        """Check every env before any long work, then prepare its states and list its jobs."""
        self._warn_of_unused_options()
        plans = []
        for env in self.setup.envs:
            try:
                plans.append(self._check(env))
            except AgentError as error:
                self._lose(env.name, error)
        for row in plans[0].rows:
            if row.spec.failure:
                self.say(f"{row.spec.label} failed: {row.spec.failure.reason}")
            elif row.spec.skipped:
                self.say(f"Skipping {row.spec.label}: {row.spec.skipped}.")

        for plan in plans:
            with self.losing_only(plan.name):
                self._prepare_states(plan)
                self._take_fingerprints(plan)
        plans = [plan for plan in plans if plan.name not in self.lost]

        afresh = set(self.setup.recompute)
        for plan in plans:
            self._list_jobs(plan, afresh)
        stale = self._rows_with_stale_fits(plans)
        for plan in plans:
            if stale:
                self._list_jobs(plan, afresh | stale)
            if not self.setup.arguments.dry_run:
                self._announce_baselines(plan)
        return plans

    def _warn_of_unused_options(self) -> None:
        known = set(explainer_registry.entries())
        for row in self.setup.rows:
            known |= {row.name, row.source.name}
        for table in (self.settings.explainers, *self.settings.games.values()):
            for name in sorted(set(table) - known):
                unused = unknown("explainer in the preset, whose options are unused:", name, known)
                self.say(f"Warning: {unused}")

    def _check(self, env: Env) -> EnvPlan:
        """Load an env's explainers and agent, and refuse what could not join its stored results."""
        setup, workers = self.setup, self.scheduler.workers
        requested = list(setup.rows)
        published: Rows = {}
        if flag := setup.arguments.copying_flag:
            published = Published.of(env.name, flag).rows(
                self.settings.states, self.settings.truth.states
            )
            given = {row.label.casefold() for row in requested}
            for row in requested_rows("all"):
                if row.label in published and row.label not in given:
                    requested.append(row)
        rows = []
        for row in requested:
            spec = specify(row, env.game.name, self.settings, setup.assigned, workers)
            rows.append(RowPlan(row, spec, self.metrics))

        agent = AgentSpec.load(env.game, env.agent, setup.weights, self.cache, workers)
        store = EnvStore(
            results=setup.results,
            env=env.name,
            overwrite=setup.arguments.overwrite,
            named=[each.name for each in setup.envs],
            started=self.fingerprinter.started,
        )
        trace = known_trace(agent, self.settings.collect, self.cache, self._stored_trace(store))
        self._require_joinable(store, self._conditions(agent, trace))
        plan = EnvPlan(env, agent, store, store.rows(), rows, published)
        self._leave_to_published(plan)
        return plan

    def _stored_trace(self, store: EnvStore) -> Path | None:
        return None if store.overwrite else store.folder.path / TRACE

    def _conditions(self, agent: AgentSpec, trace: Trace | None) -> Conditions:
        """Return the conditions as far as they are known before the states are there."""
        settings = self.settings
        known = trace or Trace(
            game=agent.game.identity, agent=agent.digest, collect=settings.collect
        )
        former = as_format_1_named_it(known, agent)
        in_format_1 = {"agent": former.agent, "testset": former.digest}
        return Conditions(
            agent=agent.digest,
            testset=trace.digest if trace else "",
            split=settings.split,
            states=settings.states,
            reference=settings.reference,
            reference_digest="",
            max_points=settings.curve.max_points,
            agent_fingerprint=agent.fingerprint,
            game_fingerprint=agent.game.fingerprint,
            in_format_1={} if former.digest == known.digest else in_format_1,
        )

    def _require_joinable(self, store: EnvStore, conditions: Conditions) -> None:
        """Refuse conditions unlike those of the results to add to."""
        if flag := self.setup.arguments.copying_flag:
            Published.of(store.env, flag).require(conditions)
        store.check(conditions)

    def _leave_to_published(self, plan: EnvPlan) -> None:
        """Plan for a published row only what both it and the stored results lack."""
        is_published = set()
        for row in plan.rows:
            label = row.spec.label
            theirs = find_row(plan.published, label)
            if theirs is None:
                continue
            ours = row.spec.stored_identity(self.settings.precision)
            if is_current_version(theirs, label, ours) and label not in self.setup.recompute:
                is_published.add(label)
            else:
                del plan.published[theirs.record.explainer]
        present = merged(plan.stored, self._copies(plan, plan.stored), self.fingerprinter.started)

        left = []
        for row in plan.rows:
            if row.spec.label in is_published:
                lacking = self._lacking(present[row.spec.label])
                if not lacking:
                    continue
                uses_fit = any(self.metrics.metrics[name].uses_fit for name in lacking)
                if not (row.spec.learned and uses_fit):  # A new fit replaces all of a row.
                    row.metrics = self.metrics.only(lacking)
            left.append(row)
        plan.rows = left

    def _lacking(self, present: StoredRow) -> set[str]:
        """Return the metrics that are still to be measured of a published row."""
        lacking = set()
        for name in self.metrics.shown:
            if not has_measured(present, self.metrics.metrics[name].identity):
                lacking.add(name)
        return lacking

    def _copies(self, plan: EnvPlan, stored: Rows) -> list[StoredRow]:
        """Return the parts of the published rows that the stored results lack."""
        identities = {name: metric.identity for name, metric in self.metrics.metrics.items()}
        parts = [missing_from(stored, row, identities) for row in plan.published.values()]
        return [part for part in parts if part]

    def _prepare_states(self, plan: EnvPlan) -> None:
        data = prepare(plan.agent, self.settings, self.scheduler, self._stored_trace(plan.store))
        samples = data.states(self.cache)["states"][:10]
        reference = digest(data.reference(self.cache).of_pixels(samples))
        conditions = self._conditions(plan.agent, data.trace)
        plan.data = data
        plan.conditions = conditions.model_copy(update={"reference_digest": reference})
        self._require_joinable(plan.store, plan.conditions)
        for row in plan.rows:
            if maps := row.spec.imported:
                maps.require_match(data.exported(self.cache, self.settings.states), plan.name)

    def _take_fingerprints(self, plan: EnvPlan) -> None:
        """Give each of the user's explainers and metrics its fingerprint on this env."""
        stored = []
        for earlier in plan.stored.values():
            stored += [measured.identity for measured in earlier.record.measurements.values()]
        own_metrics = {}
        for name, metric in self.metrics.metrics.items():
            if isinstance(metric, PluginMetric):
                metric = self.fingerprinter.with_fingerprint(metric, plan.data)
                afresh = name in self.setup.recompute
                own_metrics[name] = self.fingerprinter.with_recomputed(metric, afresh, stored)
        for row in plan.rows:
            metrics = {name: own_metrics.get(name, m) for name, m in row.metrics.metrics.items()}
            row.metrics = replace(row.metrics, metrics=metrics)
            if row.spec.is_plugin and row.spec.can_run:
                row.spec = self.fingerprinter.with_fingerprint(row.spec, plan.data)

    def _list_jobs(self, plan: EnvPlan, afresh: set[str]) -> None:
        """List each row's jobs. The rows named in `afresh` reuse no cached work."""
        stored = [row.record.identity.explainer for row in plan.stored.values()]
        for row in plan.rows:
            if not row.spec.can_run:
                continue
            row.spec = self.fingerprinter.with_recomputed(
                row.spec, row.spec.label in afresh, stored
            )
            seeds = self.settings.seeds if row.spec.stochastic else [0]
            row.seeds = []
            for seed in seeds:
                trial = Trial(plan.data, row.spec, seed, self.device, self.settings.precision)
                jobs = {}
                for name, metric in row.metrics.metrics.items():
                    can_be_measured = not (metric.calls_explainer and row.spec.imported)
                    if can_be_measured and (metric.every_seed or seed == seeds[0]):
                        jobs[name] = list(metric.jobs(trial, self.settings))
                if jobs or seed == seeds[0]:
                    row.seeds.append(SeedPlan(trial, jobs))

    def _rows_with_stale_fits(self, plans: list[EnvPlan]) -> set[str]:
        stale = set()
        for plan in plans:
            for row in plan.rows:
                if row.spec.learned and self.fingerprinter.has_stale_fit(row.jobs()):
                    stale.add(row.spec.label)
        return stale

    def _announce_baselines(self, plan: EnvPlan) -> None:
        """Say what is left to do for the built-in rows, which `--published` is meant to spare."""
        if not self.setup.arguments.copying_flag:
            return
        jobs: list[Job] = []
        for row in plan.rows:
            if row.spec.is_stock:
                jobs += row.jobs()
        if not self.scheduler.missing(jobs):
            return
        work = [one for one in estimate(plan.name, jobs, self.scheduler) if one.row]
        times = ", ".join(f"{one.row} ({duration(one.seconds)})" for one in work)
        total = duration(wall_seconds(work, self.scheduler.workers.count))
        self.say(
            f"{plan.name}: the published records lack some of what was asked for, which needs "
            f"the maps of {times}. Those times are for one core: here it takes about {total}."
        )

    # Execute.

    def execute(self, plan: EnvPlan) -> Failures:
        """Compute what the cache lacks of one env, and return the jobs that failed."""
        self.say(scores_line(plan.name, plan.data))
        fits = [job for job in with_needs(plan.jobs()) if isinstance(job, Fit)]
        if shipped := dict.fromkeys(fit.row for fit in fits if fit.shipped):
            self.say(
                f"{plan.name}: using the fits of {' and '.join(shipped)} that come with the "
                "package. --recompute fits afresh."
            )
        failed = self.scheduler.run(plan.jobs(), plan.name)
        worked: dict[str, Any] = {}
        for row in plan.rows:
            if not any(job.key in self.scheduler.durations for job in row.jobs()):
                continue
            used: list[Any] = [row.spec, *row.metrics.metrics.values()]
            for code in used:
                if code.identity.fingerprint and code.identity.fingerprint.on_env:
                    worked[code.identity.digest] = code
        for code in worked.values():
            self.fingerprinter.require_unchanged(code, plan.data)
        return failed

    # Record.

    def record(self, plan: EnvPlan, failed: Failures) -> None:
        """Turn one env's finished jobs into records, and store them."""
        store = plan.store
        failures = {row.spec.label: _failures_of(row, failed) for row in plan.rows}
        rows = [self._row(plan, row, failures[row.spec.label]) for row in plan.rows]
        logs = {label: _log(own) for label, own in failures.items() if own}
        with locked(store.results):
            copies = self._copies(plan, store.rows()) if plan.published else []
            trace = plan.data.trace.to_json()
            store.save(plan.conditions, trace, copies + rows, logs, self.metrics.metrics)
        if store.replaced:
            self.say(
                f"{plan.name}: replaced {', '.join(store.replaced)}. The old files are in "
                f"{store.replaced_folder}"
            )
        for row in plan.rows:
            failure = failures[row.spec.label].get(WHOLE_ROW)
            if failure and failure.is_unsupported:
                del failures[row.spec.label]
                if row.requested.by_name:
                    reason = failure.reason
                    self.problems.append(f"{row.spec.label} cannot explain {plan.name}: {reason}.")
        self.problems += _problems(store, failures)
        if self.setup.arguments.metrics is not None and _skipped_every_rule(rows):
            self.problems.append(f"Truth was not measured on {plan.name}: every rule was skipped.")
        self.trials[plan.name] = []
        for row in plan.rows:
            self.trials[plan.name] += [seed.trial for seed in row.seeds]

    def _row(self, plan: EnvPlan, row: RowPlan, failures: dict[str, Failure]) -> StoredRow:
        if row.spec.skipped or WHOLE_ROW in failures:
            is_skipped = row.spec.skipped or failures[WHOLE_ROW].is_unsupported
            status = "skipped" if is_skipped else "failed"
            reason = without_folders(row.spec.skipped or failures[WHOLE_ROW].reason)
            record = self._record(plan, row, seed=None, status=status, reason=reason)
            return StoredRow([Result(record, None)])
        results = []
        pictures: dict[str, Arrays] = {}
        for seed in row.seeds:
            found = {}
            for name, jobs in seed.jobs.items():
                if name not in failures:
                    found[name] = row.metrics.metrics[name].collect(jobs, self.cache)
            results.append(self._result(plan, row, seed, found, failures))
            pictures |= {name: one.pictures for name, one in found.items() if one.pictures}
        return StoredRow(sorted(results, key=lambda result: result.record.seed or 0), pictures)

    def _result(
        self,
        plan: EnvPlan,
        row: RowPlan,
        seed: SeedPlan,
        found: dict[str, Measured],
        failures: dict[str, Failure],
    ) -> Result:
        trial = seed.trial
        fit, fit_notes, maps = "", {}, []
        if trial.fit and any(row.metrics.metrics[name].uses_fit for name in found):
            fit = trial.fit.weights_digest(self.cache)
            fit_notes = trial.fit.notes(self.cache)
        if "fidelity" in found:  # It comes with every metric that scores the test states' maps.
            maps = [Explain(trial, shard) for shard in shards(self.settings.states)]
        measurements = {}
        for name, measured in found.items():
            measurements[name] = self._measurement(row, name, measured, seed.jobs[name], fit)
        table = self._table(plan.data, found.values())
        record = self._record(
            plan,
            row,
            seed=trial.seed if trial.spec.stochastic else None,
            status="ok",
            lines=len(table),
            measurements=measurements,
            failures={name: without_folders(failure.reason) for name, failure in failures.items()},
            fit=fit,
            fit_notes=fit_notes,
            maps=[self.cache.address(job) for job in maps],
        )
        record.provenance = overall_provenance(measurements.values()) or record.provenance
        return Result(record, table)

    def _table(self, data: Dataset, found: Iterable[Measured]) -> pd.DataFrame:
        scored = pd.DataFrame(index=range(self.settings.states))
        table = pd.concat([scored, *(one.table for one in found if len(one.table))], axis=1)
        table = table.sort_index().rename_axis("state")
        split = data.states(self.cache)
        keys = {"episode": split["episodes"][table.index], "action": split["actions"][table.index]}
        return pd.concat([pd.DataFrame(keys, table.index), table], axis=1).astype(float)

    def _measurement(
        self, row: RowPlan, name: str, measured: Measured, jobs: list[Job], fit: str
    ) -> Measurement:
        metric: Any = row.metrics.metrics[name]
        identity = metric.identity
        if measured.inputs:
            identity = identity.model_copy(update={"inputs": measured.inputs})
        return Measurement(
            identity=identity,
            fit=fit if metric.uses_fit else None,
            position=_position(name, [entry.name for entry in metric_registry.built_in()]),
            shown=name in row.metrics.shown,
            columns=list(metric.columns),
            fields=list(measured.table) if len(measured.table) else [],
            details=measured.details,
            provenance=self._provenances(jobs),
        )

    def _provenances(self, jobs: list[Job]) -> list[Provenance]:
        """Return where some jobs were computed, and the maps that they scored."""
        maps = []
        for job in jobs:
            maps += [need for need in job.needs if isinstance(need, Explain)]
        origins = filter(None, map(self.cache.provenance_of, [*maps, *jobs]))
        found = distinct(self._provenance(origin) for origin in origins)
        return found or [self._provenance(self.cache.own_provenance)]

    def _provenance(self, origin: dict[str, Any]) -> Provenance:
        return Provenance(command=self.setup.command, **origin)

    def _record(self, plan: EnvPlan, row: RowPlan, **outcome: Any) -> Record:
        spec, trace = row.spec, plan.data.trace
        distribution = getattr(spec.source, "distribution", "")
        stock = [entry.name for entry in explainer_registry.built_in()] if spec.is_stock else []
        return Record(
            env=plan.name,
            env_title=plan.env.title,
            explainer=spec.label,
            title=spec.title,
            control=spec.is_control,
            position=_position(spec.label, stock),
            identity=Experiment(
                conditions=plan.conditions, explainer=spec.stored_identity(self.settings.precision)
            ),
            set_by_game=self.setup.set_by_game(row.requested),
            agent=AgentScores(
                name=plan.agent.name,
                score=trace.score,
                random_score=mean(trace.random_scores),
                beats_random=trace.beats_random(),
                action_names=trace.action_names,
                outside_changes=self.cache.read(plan.outside_changes)["share"].item(),
            ),
            citation=spec.citation,
            package=package_of(distribution) if distribution else None,
            provenance=self._provenance(self.cache.own_provenance),
            **outcome,
        )


def _position(name: str, built_in: list[str]) -> int:
    return built_in.index(name) if name in built_in else FIRST_OWN_POSITION


def _failures_of(row: RowPlan, failed: Failures) -> dict[str, Failure]:
    """Return a row's failures by metric. A seed's failure to make maps fails the whole row."""
    if row.spec.failure:
        return {WHOLE_ROW: row.spec.failure}
    found = dict(row.metrics.failures)
    for seed in row.seeds:
        own = {}
        for name, jobs in seed.jobs.items():
            for job in jobs:
                if job.key in failed:
                    own[name] = failed[job.key]
        if "fidelity" in own or (own and own.keys() == seed.jobs.keys()):
            return {WHOLE_ROW: next(iter(own.values()))}
        found |= own
    return found


def _skipped_every_rule(rows: list[StoredRow]) -> bool:
    """Tell whether truth was asked for, and none of its rules could be scored."""
    rules = []
    for row in rows:
        for result in row.results:
            for measured in result.record.measurements.values():
                rules += measured.details.get("rules", {}).values()
    return bool(rules) and all(rule["skipped"] for rule in rules)


def _log(failures: dict[str, Failure]) -> str:
    return "\n".join(f"{name}\n{failure.traceback}".lstrip() for name, failure in failures.items())


def _problems(store: EnvStore, failures: dict[str, dict[str, Failure]]) -> list[str]:
    """Return a line for each row and each metric that failed."""
    finished = {record.explainer for record in store.folder.records() if record.status == "ok"}
    lines = []
    rows_by_metric: dict[str, list[str]] = {}
    for label, own in failures.items():
        if WHOLE_ROW in own:
            kept = ", and keeps its earlier results" if label in finished else ""
            lines.append(f"{label} failed on {store.env}{kept}: see {store.log(label)}")
        for metric in own.keys() - {WHOLE_ROW}:
            rows_by_metric.setdefault(metric, []).append(label)
    for metric, labels in sorted(rows_by_metric.items()):
        lines.append(
            f"The metric {metric} failed on {store.env} for {', '.join(labels)}: see "
            f"{store.log(labels[0])}"
        )
    return lines


def _print_work(scheduler: Scheduler, seconds: float) -> None:
    stages = []
    for stage in STAGES:
        if stage in scheduler.seconds:
            time_taken = duration(scheduler.seconds[stage])
            stages.append(f"{stage} {scheduler.computed[stage]} ({time_taken})")
    work = f"Units computed, with their time summed over workers: {', '.join(stages)}."
    scheduler.console.print(f"\n{work if stages else 'Computed nothing: all of it was cached.'}")
    scheduler.console.print(f"Finished in {duration(seconds)}.")
