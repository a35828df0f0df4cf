"""Running the benchmark from Python. The `run` command is a call of `evaluate`."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import nn

from bench.console import plain_console
from bench.errors import InputError, RunError
from bench.evaluation import Results
from bench.jobs.scheduler import Scheduler
from bench.jobs.workers import Workers
from bench.maps.choices import choose, with_sweeps
from bench.metrics.choices import find_metrics, load_metrics
from bench.places import cache_folder, output_folders, require_device, weights_folder
from bench.provenance import stamped_cache
from bench.report.build import build_report
from bench.report.terminal import print_summary
from bench.runs import messages
from bench.runs.command import command_line
from bench.runs.envs import find_envs
from bench.runs.forecast import forecast
from bench.runs.published import keep_published
from bench.runs.run import Run
from bench.settings import (
    USUAL_METRICS,
    as_list,
    by_owner,
    default_preset,
    default_split,
    read_preset,
    resolve_settings,
)
from bench.statistics.scores import read_results
from bench.store.updating import locked
from explainers.loading.digests import edited_module

Code = str | Path | type
"""A name, `file.py:Class` or a class."""
Agent = str | Path | nn.Module


def evaluate(
    env: str | Sequence[str] = "seaquest",
    explainers: Code | Sequence[Code | Mapping[str, Code]] | Mapping[str, Code] = "all",
    *,
    preset: str | Path | None = None,
    published: bool = False,
    agent: Agent | Sequence[Agent] | Mapping[str, Agent] | None = None,
    split: str | None = None,
    states: int | None = None,
    seeds: int | str | Sequence[int] | None = None,
    reference: str | None = None,
    metrics: Code | Sequence[Code] | None = None,
    options: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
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
    start, console = time.perf_counter(), plain_console()
    options, sweep = options or {}, sweep or {}
    flags: dict[str, Any] = {
        "env": env,
        "explainers": explainers,
        "preset": preset,
        "published": published,
    }
    flags |= {"agent": agent, "split": split, "states": states, "seeds": seeds}
    flags |= {"reference": reference, "metrics": metrics, "precision": precision, "name": name}
    command = command_line(flags | {"device": None if device == "cpu" else device}, options, sweep)
    if path := edited_module():
        raise RunError(
            f"{path} was edited after Python imported it. Restart Python, or give the class as "
            "file.py:Class, which is read afresh."
        )

    # Where it works.
    scratch = None if name else TemporaryDirectory(prefix="bench-")
    results, reports = output_folders(scratch.name if scratch else out, name or "unnamed")
    if published:
        keep_published(results)
    device, workers = require_device(device), Workers(jobs, scheduler)
    runner = Scheduler(stamped_cache(cache_folder(cache), device), workers, console)

    # What it is asked to do.
    preset = preset or default_preset(published)
    choices = choose(explainers)
    wanted = read_preset(str(preset)).get("metrics", USUAL_METRICS) if metrics is None else metrics
    wanted = as_list(wanted)
    metric_names = {entry.name for entry in find_metrics(wanted)}
    labels = {choice.name for choice in choices}
    assigned = by_owner(options, labels | metric_names)
    if unclear := sorted(labels & metric_names & set(assigned)):
        raise InputError(f"{unclear[0]} is a row and a metric. Name the row, as in other=SPEC.")
    choices = with_sweeps(choices, by_owner(sweep, labels, "--sweep"))
    if metrics is not None and "audit" in [str(metric).lower() for metric in wanted]:
        assigned.setdefault("audit", {}).setdefault("deep", True)
    settings = resolve_settings(
        preset,
        assigned,
        split=split or default_split(bool(sweep)),
        states=states,
        seeds=None if seeds is None else as_list(seeds),
        reference=reference,
        precision=precision,
    )
    envs = find_envs(env, settings.agent if agent is None else agent)

    with workers:
        selection = load_metrics(
            find_metrics(wanted, settings.audit.deep), settings, assigned, workers
        )
        settings = settings.model_copy(update={"metrics": list(selection.metrics)})
        places = results, weights_folder(weights), device
        run = Run(settings, assigned, selection, runner, *places, overwrite, published)
        games = run.start(envs, choices)
        if dry_run:
            work = [one for game in games for one in forecast(game, runner)]
            messages.print_forecast(work, workers.count, console)
            return Results(results, [], runner.cache.folder, run.problems)
        run.execute(games, command)

    with locked(results):
        scores = build_report(results, reports, redraw=False) if name else read_results(results)
    print_summary(scores, console, list(run.trials))
    messages.print_work(runner, time.perf_counter() - start)
    if name:
        console.print(f"Per-state records: {results}\nTables, figures and index.html: {reports}")
    return Results(results, scores, runner.cache.folder, run.problems, run.trials, scratch)
