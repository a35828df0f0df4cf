"""What `--published` and `--leaderboard` add to a run: rows that are copied, and not computed."""

from bench.datasets.trace import read_trace
from bench.jobs.job import Job
from bench.jobs.progress import duration
from bench.jobs.scheduler import Scheduler
from bench.maps.rows import RequestedRow, requested_rows
from bench.metrics.selection import MetricSet
from bench.run.arguments import Setup
from bench.run.estimate import estimate, wall_seconds
from bench.run.plan import EnvPlan
from bench.settings import Collect
from bench.store.folders import Rows, StoredRow, find_row
from bench.store.merging import merged
from bench.store.published import Published, has_measured, is_current_version, missing_from


def published_rows(setup: Setup, env: str) -> Rows:
    """Return the rows that a run may copy, which are none without one of the two flags."""
    if not (flag := setup.arguments.copying_flag):
        return {}
    return Published.of(env, flag).rows(setup.settings.states, setup.settings.truth.states)


def require_test_set(setup: Setup, env: str, collect: Collect) -> None:
    """Refuse other sizes than the published test set has, before any episode is played."""
    if flag := setup.arguments.copying_flag:
        published = Published.of(env, flag)
        if read_trace(published.trace).collect != collect:
            raise published.unlike("test set")


def with_published(rows: list[RequestedRow], published: Rows) -> list[RequestedRow]:
    """Add the built-in rows that are published, since a run computes whatever those lack."""
    if not published:
        return rows
    given = {row.label.casefold() for row in rows}
    others = [row for row in requested_rows("all") if row.label not in given]
    return rows + [row for row in others if row.label in published]


def leave_to_published(plan: EnvPlan, setup: Setup, metrics: MetricSet) -> None:
    """Plan for a published row only what both it and the stored results lack."""
    for row in plan.rows:
        label = row.spec.label
        if theirs := find_row(plan.published, label):
            ours = row.spec.stored_identity(setup.settings.precision)
            if not is_current_version(theirs, label, ours) or label in setup.recompute:
                del plan.published[theirs.record.explainer]
    present = merged(plan.stored, copies(plan, plan.stored, metrics), plan.store.started)

    left = []
    for row in plan.rows:
        if row.spec.label in plan.published:
            lacking = _lacking(present[row.spec.label], metrics)
            if not lacking:
                continue
            uses_fit = any(metrics.metrics[name].uses_fit for name in lacking)
            if not (row.spec.learned and uses_fit):  # A new fit replaces all of a row.
                row.metrics = metrics.only(lacking)
        left.append(row)
    plan.rows = left


def copies(plan: EnvPlan, stored: Rows, metrics: MetricSet) -> list[StoredRow]:
    """Return the parts of the published rows that the stored results lack."""
    identities = {name: metric.identity for name, metric in metrics.metrics.items()}
    parts = [missing_from(stored, row, identities) for row in plan.published.values()]
    return [part for part in parts if part]


def announce_baselines(plan: EnvPlan, scheduler: Scheduler) -> None:
    """Say what is left to do for the built-in rows, which the two flags are meant to spare."""
    jobs: list[Job] = []
    for row in plan.rows:
        if row.spec.is_stock:
            jobs += row.jobs()
    if not scheduler.missing(jobs):
        return
    work = [one for one in estimate(plan.name, jobs, scheduler) if one.row]
    times = ", ".join(f"{one.row} ({duration(one.seconds)})" for one in work)
    total = duration(wall_seconds(work, scheduler.workers.count))
    scheduler.console.print(
        f"{plan.name}: the published records lack some of what was asked for, which needs "
        f"the maps of {times}. Those times are for one core: here it takes about {total}."
    )


def _lacking(present: StoredRow, metrics: MetricSet) -> set[str]:
    return {n for n in metrics.shown if not has_measured(present, metrics.metrics[n].identity)}
