"""A run measures `prediction` first, from the cheapest row on, and prints each row's at once."""

from functools import partial

from bench.jobs.scheduler import Milestone, Scheduler
from bench.metrics.prediction import Prediction
from bench.run.plan import EnvPlan, RowPlan
from explainers.registry import BY_COST


def headlines(plan: EnvPlan, scheduler: Scheduler) -> list[Milestone]:
    """Return a milestone for each row. The user's own come first, so a broken one shows at once."""

    def announce(row: RowPlan) -> None:
        jobs = row.seeds[0].jobs[Prediction.name]
        table = row.metrics.metrics[Prediction.name].collect(jobs, scheduler.cache).table
        mean = table[Prediction.name].mean()
        scheduler.console.print(f"{plan.name}: {row.spec.label} has a prediction of {mean:.3f}.")

    milestones = []
    for row in sorted(plan.rows, key=_place):
        if row.seeds and (jobs := row.seeds[0].jobs.get(Prediction.name)):
            milestones.append(Milestone(jobs, partial(announce, row)))
    return milestones


def _place(row: RowPlan) -> int:
    identity = row.spec.identity
    return BY_COST.index(identity.name) if identity.built_in else -1
