"""What a run says about its work."""

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table

from bench.jobs.job import STAGES
from bench.jobs.progress import duration
from bench.jobs.scheduler import Scheduler
from bench.runs.forecast import Work, wall_seconds


def print_forecast(work: list[Work], workers: int, console: Console) -> None:
    table = Table("game", "work", "cached", "left", "one core", box=SIMPLE_HEAD)
    for one in work:
        counts = str(one.cached), str(one.left)
        table.add_row(one.env, one.label or "test set", *counts, duration(one.seconds))
    console.print(table)
    seconds = wall_seconds(work, workers)
    console.print(f"Estimated time left: {duration(seconds)} with --jobs {workers}.")
    if untried := sorted({one.label or "the twins" for one in work if not one.is_complete}):
        console.print(f"That leaves out what could not be tried of {', '.join(untried)}.")


def print_work(scheduler: Scheduler, seconds: float) -> None:
    stages = [
        f"{stage} {scheduler.computed[stage]} ({duration(scheduler.seconds[stage])})"
        for stage in STAGES
        if stage in scheduler.seconds
    ]
    work = f"Units computed, with their time summed over workers: {', '.join(stages)}."
    scheduler.console.print(f"\n{work if stages else 'Computed nothing: all of it was cached.'}")
    scheduler.console.print(f"Finished in {duration(seconds)}.")
