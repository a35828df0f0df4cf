"""Finding the stored rows that `verify` is asked about, and the runs that would make them again."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents import find_game
from bench.checks.rescoring import Finding, SeedCheck
from bench.datasets.agent import weights_variable
from bench.datasets.trace import read_trace
from bench.errors import InputError
from bench.jobs.progress import plain_console
from bench.jobs.scheduler import Scheduler
from bench.jobs.workers import Workers
from bench.lists import as_list
from bench.maps.rows import RequestedRow, requested_rows
from bench.metrics import registry as metric_registry
from bench.run.arguments import Arguments, set_up
from bench.run.planning import Planner
from bench.settings import SECTIONS
from bench.store.folders import TRACE, GameFolder, Rows, StoredRow, game_folders
from bench.store.provenance import stamped_cache

OUR_AGENTS = ("bundled", "strong", "hub")
SWEPT = r"(\[[^=\]]+=.*\])?$"
"""This is what a sweep adds to a label."""


def verify(results: Path, given: Arguments, states: int) -> Iterator[Finding]:
    """Compute a sample of each named row's states again, on every env that has the row.

    `given` holds the rows, and whatever records cannot say: the user's game, agent, metrics and
    files, and where to work. The name of a swept row stands for all the rows of its sweep.
    """
    games = {find_game(spec).name: spec for spec in given.env or []}
    wanted = _wanted_rows(given.explainers)
    found = set()
    for folder in game_folders(results):
        game = folder.path.name.partition("@")[0]
        if games and game not in games:
            continue
        stored_rows = folder.rows()
        for row in wanted:
            for label, stored in stored_rows.items():
                names = label.casefold(), re.sub(SWEPT, "", label).casefold()
                if row.label.casefold() in names and stored.is_finished:
                    found.add(row.label)
                    arguments = _as_stored(given, games.get(game, game), row, stored, folder)
                    yield _verify_row(results, arguments, stored, stored_rows, states)
    for row in wanted:
        if row.by_name and row.label not in found:
            raise InputError(
                f"{results} has no finished row called {row.label}. If it has another label there, "
                "write LABEL=SPEC."
            )


def _wanted_rows(explainers: Any) -> list[RequestedRow]:
    """Read `--explainers`, in which a row may also have the suffix of a sweep."""
    rows = []
    for item in as_list(explainers):
        spec = re.sub(SWEPT, "", item)
        for row in requested_rows([spec], with_controls=False):
            rows.append(replace(row, suffix=item.removeprefix(spec)))
    return rows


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
            section = "truth" if name == "real" else name
            is_own = name in known and not measured.identity.built_in
            for key, value in measured.identity.options.items():
                if is_own or (section in SECTIONS and key in SECTIONS[section].model_fields):
                    options[f"{section}.{key}"] = value
    for target, value in (given.options or {}).items():
        name, _, key = target.rpartition(".")
        options[f"{label}.{key}" if name.casefold() == row.name.casefold() else target] = value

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
        target=conditions.target,
        states=conditions.states,
        seeds=[seed or 0 for seed in stored.by_seed],
        reference=conditions.reference,
        precision=record.identity.explainer.precision,
        metrics=metrics,
        options=options,
    )


def _verify_row(
    results: Path, arguments: Arguments, stored: StoredRow, others: Rows, states: int
) -> Finding:
    label = stored.record.explainer
    setup = replace(set_up(arguments), results=results)
    setup = replace(setup, rows=[row for row in setup.rows if row.label == label])
    finding = Finding(stored.record.env, label)
    with weights_variable(setup.weights), Workers(arguments.jobs) as workers:
        scheduler = Scheduler(stamped_cache(setup.cache), workers, plain_console())
        planner = Planner(setup, scheduler, "cpu")
        plan = planner.check(setup.envs[0])
        planner.prepare(plan)
        (row,) = plan.rows
        if not row.spec.can_run:
            reason = row.spec.skipped or (row.spec.failure and row.spec.failure.reason)
            finding.left_out.append(f"the explainer, which cannot run: {reason}")
            return finding
        for seed, result in stored.by_seed.items():
            # Any seed may hold the metrics that a run measures on its first alone.
            trial = replace(row.seeds[0].trial, seed=seed or 0)
            SeedCheck(trial, result, planner.settings, scheduler, finding).run(row.metrics, states)
    finding.left_out += _what_others_have(stored, others)
    return finding


def _what_others_have(stored: StoredRow, others: Rows) -> list[str]:
    """Name the seeds and metrics that a row lacks, though the control in every run has them."""
    control = others.get("random", stored)
    lines = []
    if None not in stored.by_seed:
        lines += [f"seed {seed}" for seed in control.by_seed if seed not in stored.by_seed]
    measured = set().union(*(result.record.measurements for result in stored.results))
    for result in control.results:
        lines += [name for name in result.record.measurements if name not in measured]
    return [f"{line}, which other rows have and this one lacks" for line in lines]
