"""Checking stored scores against the code that is said to have made them."""

import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from agents import find_game
from bench.datasets.agent import weights_variable
from bench.datasets.trace import read_trace
from bench.errors import InputError
from bench.identity import digest
from bench.jobs.cache import Cache
from bench.jobs.job import Job, with_needs
from bench.jobs.progress import plain_console
from bench.jobs.scheduler import Scheduler
from bench.jobs.workers import Workers
from bench.maps.explaining import SHARD
from bench.maps.rows import RequestedRow, requested_rows
from bench.maps.trial import Fit
from bench.metrics import registry as metric_registry
from bench.metrics.base import Metric, Score
from bench.metrics.truth import ScoreQuestions
from bench.run.arguments import Arguments, set_up
from bench.run.fingerprints import Fingerprinter
from bench.run.running import RowPlan, Run, SeedPlan
from bench.store.folders import TRACE, GameFolder, Result, StoredRow, find_row, game_folders
from bench.store.provenance import stamped_cache

ROUNDING = 2e-3
"""Another CPU moves a score by less than this, unless it settles a near tie otherwise."""
NEAR_TIES = 0.2
"""The share of a column's sampled states on which that may happen."""
LARGEST_TIE = 0.05
"""The most that a near tie can move an area under a curve."""
OUR_AGENTS = ("bundled", "strong", "hub")


@dataclass(frozen=True)
class Finding:
    """What was found of one row on one env."""

    env: str
    label: str
    checked: int
    """How many stored scores were computed again."""
    wrong: list[str]
    """A line for each column that is not what the code gives."""
    left_out: list[str]
    """A line for each part that could not be checked."""

    @property
    def holds(self) -> bool:
        return self.checked > 0 and not self.wrong

    def lines(self) -> list[str]:
        if self.wrong:
            verdict = "FAIL: the stored scores are not what the code gives"
        elif self.checked:
            verdict = f"ok: {self.checked:,} stored scores are what the code gives"
        else:
            verdict = "FAIL: nothing could be checked"
        details = [*self.wrong, *(f"Not checked: {line}" for line in self.left_out)]
        return [f"{self.env}, {self.label}: {verdict}.", *(f"  {line}." for line in details)]


def verify(results: Path, given: Arguments, states: int) -> Iterator[Finding]:
    """Compute a sample of each named row's states again, on every env that has the row.

    `given` holds the rows, and whatever records cannot say: the user's game, agent, metrics and
    files, and where to work.
    """
    games = {find_game(spec).name: spec for spec in given.env or []}
    rows = requested_rows(given.explainers, with_controls=False)
    found = set()
    for folder in game_folders(results):
        game = folder.path.name.partition("@")[0]
        if games and game not in games:
            continue
        stored_rows = folder.rows()
        for row in rows:
            stored = find_row(stored_rows, row.label)
            if stored and stored.is_finished:
                found.add(row.label)
                arguments = _as_stored(given, games.get(game, game), row, stored, folder)
                yield _verify_row(results, arguments, stored, states)
    for row in rows:
        if row.by_name and row.label not in found:
            raise InputError(
                f"{results} has no finished row called {row.label}. If it has another label there, "
                "write LABEL=SPEC."
            )


def _as_stored(
    given: Arguments, game: str, row: RequestedRow, stored: StoredRow, folder: GameFolder
) -> Arguments:
    """Return the arguments of a run that would make a stored row again."""
    record = stored.record
    label = record.explainer
    conditions = record.identity.conditions
    options: dict[str, Any] = {"curve.max_points": conditions.max_points}
    for name, value in read_trace(folder.path / TRACE).collect:
        options[f"collect.{name}"] = value
    for name, value in record.identity.explainer.options.items():
        options[f"{label}.{name}"] = value

    own_metrics = metric_registry.find_metrics(given.metrics) if given.metrics else []
    known = {*metric_registry.entries(), *(entry.name for entry in own_metrics)}
    metrics = list(given.metrics or [])
    for result in stored.results:
        for name, measured in result.record.measurements.items():
            if name in metric_registry.entries() and name not in metrics:
                metrics.append(name)
            if name in ("truth", "real"):
                section = measured.identity.options.keys() - {"max_points"}
                options |= {f"truth.{key}": measured.identity.options[key] for key in section}
            elif name in known and not measured.identity.built_in:
                options |= {f"{name}.{k}": v for k, v in measured.identity.options.items()}

    agent = given.agent
    if agent is None and record.agent.name not in (*OUR_AGENTS, "study"):
        raise InputError(f"The records do not say where {record.agent.name} is. Give --agent.")
    if agent is None:
        agent = record.agent.name if record.agent.name in OUR_AGENTS else "bundled"
    agent_label = record.env.partition("@")[2]
    return replace(
        given,
        env=[game],
        explainers={label: row.source},
        agent={agent_label: agent} if agent_label else [agent],
        split=conditions.split,
        states=conditions.states,
        seeds=[seed or 0 for seed in stored.by_seed],
        reference=conditions.reference,
        precision=record.identity.explainer.precision,
        metrics=metrics,
        options=options | dict(given.options or {}),
    )


def _verify_row(results: Path, arguments: Arguments, stored: StoredRow, states: int) -> Finding:
    label = stored.record.explainer
    setup = replace(set_up(arguments), results=results)
    setup = replace(setup, rows=[row for row in setup.rows if row.label == label])
    fresh: list[pd.DataFrame] = []
    claimed: list[pd.DataFrame] = []
    left_out: list[str] = []
    with weights_variable(setup.weights), Workers(arguments.jobs) as workers:
        scheduler = Scheduler(stamped_cache(setup.cache), workers, plain_console())
        (plan,) = Run(setup, scheduler, "cpu", Fingerprinter(scheduler, "cpu")).plan()
        (row,) = plan.rows
        if not row.spec.can_run:
            reason = row.spec.skipped or (row.spec.failure and row.spec.failure.reason)
            return Finding(plan.name, label, 0, [], [f"the explainer cannot run: {reason}"])
        for seed, result in stored.by_seed.items():
            # Any seed may hold the metrics that a run measures on its first alone.
            trial = next(each.trial for each in row.seeds if each.trial.seed == (seed or 0))
            wanted = SeedPlan(trial, {})
            for name, measured in result.record.measurements.items():
                if name not in row.metrics.metrics:
                    left_out.append(f"{name}, which is not installed. Give it with --metrics")
                elif measured.fields:
                    jobs = row.metrics.metrics[name].jobs(trial, setup.settings)
                    wanted.jobs[name] = _sample(list(jobs), result, name, states)
            table = _computed(row, wanted, result, scheduler, left_out)
            fresh.append(table)
            claimed.append(result.scores.reindex(index=table.index, columns=table.columns))
    return _compared(plan.name, label, pd.concat(fresh), pd.concat(claimed), left_out)


def _sample(jobs: list[Job], result: Result, name: str, states: int) -> list[Job]:
    """Draw whole shards, so that the explainer gets the batches that it got in the run.

    The stored scores seed the draw, so nobody can know which states to leave unedited.
    """
    stored = result.scores[result.record.measurements[name].fields].dropna(how="all")
    rules = result.record.details(name).get("rules", {})
    shards: dict[tuple[str, int], list[Job]] = {}
    for job in jobs:
        if isinstance(job, ScoreQuestions):
            rule = job.maps.rule.rule
            if job.maps.shard.start < rules.get(rule, {}).get("states", 0):
                shards.setdefault((rule, job.maps.shard.start), []).append(job)
        elif isinstance(job, Score) and job.maps.shard.start <= stored.index.max():
            shards.setdefault(("", job.maps.shard.start), []).append(job)
    seed = int(digest(result.scores.to_numpy())[:8], 16)
    drawn = np.random.RandomState(seed).permutation(len(shards))[: math.ceil(states / SHARD)]
    sample = []
    for index in sorted(drawn):
        sample += list(shards.values())[index]
    return sample


def _computed(
    row: RowPlan, wanted: SeedPlan, result: Result, scheduler: Scheduler, left_out: list[str]
) -> pd.DataFrame:
    """Compute the sampled scores of one seed. Cells that were not sampled are infinite."""
    seed = "" if result.record.seed is None else f" of seed {result.record.seed}"
    metrics = {}
    unfitted = []
    for name, jobs in wanted.jobs.items():
        if _has_its_fits(name, wanted, result, scheduler):
            metrics[name] = jobs
        else:
            unfitted.append(name)
    if unfitted:
        left_out.append(f"{', '.join(unfitted)}{seed}, whose fit is neither shipped nor cached")

    tables = [pd.DataFrame()]
    with TemporaryDirectory(prefix="bench-") as folder:
        every_job = [job for jobs in metrics.values() for job in jobs]
        scratch = _without_maps(every_job, scheduler, Path(folder))
        failed = scratch.run(every_job, row.spec.label)
        for name, jobs in metrics.items():
            if failure := next((failed[job.key] for job in jobs if job.key in failed), None):
                left_out.append(f"{name}{seed}, which failed: {failure.reason}")
            elif jobs:
                table = _table(row.metrics.metrics[name], jobs, result, scratch.cache)
                fields = result.record.measurements[name].fields
                tables.append(table[table.columns.intersection(fields)])
    everywhere = pd.concat(tables, axis=1).index
    return pd.concat([each.reindex(everywhere, fill_value=np.inf) for each in tables], axis=1)


def _has_its_fits(name: str, wanted: SeedPlan, result: Result, scheduler: Scheduler) -> bool:
    """Tell whether all that was trained for a metric is at hand, with the weights that were scored.

    A record has a digest of the fit to the intact agent alone. Any other training is seeded, and so
    gives the scored weights where the kind of machine and the packages are the same.
    """
    cache = scheduler.cache
    trained = [job for job in with_needs(wanted.jobs[name]) if not job.repeatable]
    shipped = {job.key: job for job in trained if isinstance(job, Fit) and job.shipped}
    scheduler.run(shipped.values(), "fits")
    if not all(map(cache.has, trained)):
        return False
    provenance = result.record.measurements[name].provenance
    scored_on = [(each.hardware, each.packages) for each in provenance]
    fit = wanted.trial.fit
    for job in trained:
        if fit is not None and job.key == fit.key:
            was_scored = fit.weights_digest(cache) == result.record.fit
        else:
            origin = cache.provenance_of(job)
            made_on = origin.get("hardware"), origin.get("packages")
            was_scored = job.key in shipped or made_on in scored_on
        if not was_scored:
            return False
    return True


def _without_maps(jobs: list[Job], scheduler: Scheduler, folder: Path) -> Scheduler:
    """Return a scheduler whose cache has the states and fits for some jobs, and no map or score."""
    shared = []
    for job in with_needs(jobs):
        if job.stage in ("explain", "score"):
            shared += [need for need in job.needs if need.stage in ("collect", "fit")]
            shared += job.unrepeatable_needs.values()
    scheduler.run(shared, "states")
    scratch = replace(scheduler.cache, folder=folder)
    for address in {scheduler.cache.address(job) for job in shared}:
        scratch.path(address).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(scheduler.cache.path(address), scratch.path(address))
    return Scheduler(scratch, scheduler.workers, scheduler.console)


def _table(metric: Metric, jobs: list[Any], result: Result, cache: Cache) -> pd.DataFrame:
    if not isinstance(jobs[0], ScoreQuestions):
        return metric.collect(jobs, cache).table
    table = pd.concat(job.table(cache) for job in jobs).groupby(level=0).mean()
    if "real" in table:  # It is a mean over both rules, and the sample may be of one.
        by_rule = result.scores.filter(like="real@").reindex(table.index)
        table = table.drop(columns="real").combine_first(by_rule)
        table["real"] = table.mean(axis=1)
    return table


def _compared(
    env: str, label: str, fresh: pd.DataFrame, claimed: pd.DataFrame, left_out: list[str]
) -> Finding:
    checked = 0
    wrong = []
    for column in fresh:
        is_sampled = ~np.isinf(fresh[column]) & (fresh[column].notna() | claimed[column].notna())
        ours = fresh[column][is_sampled]
        theirs = claimed[column][is_sampled]
        gaps = (ours - theirs).abs().fillna(np.inf).to_numpy()
        checked += len(gaps)
        is_curve = "insertion@" in column or "deletion@" in column
        off = int((gaps > ROUNDING).sum())
        if off > NEAR_TIES * len(gaps) or (is_curve and (gaps > LARGEST_TIE).any()):
            worst = gaps.argmax()
            wrong.append(
                f"{column} differs on {off} of {len(gaps)} states. State {ours.index[worst]} has "
                f"{theirs.iloc[worst]:.4g} stored, and the code gives {ours.iloc[worst]:.4g}"
            )
    return Finding(env, label, checked, wrong, list(dict.fromkeys(left_out)))
