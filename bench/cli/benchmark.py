"""A `run` over several games, in which one that cannot start does not lose the others."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table

from agents import AgentError, Game
from bench.cli import shared
from bench.engine.baselines import Baselines
from bench.engine.cache import Cache
from bench.engine.estimate import Forecast
from bench.engine.provenance import provenance
from bench.engine.rows import Choice, resolve_row
from bench.engine.run import GameRun
from bench.engine.scheduler import Scheduler
from bench.engine.subject import Subject, require_device
from bench.engine.unit import STAGES, Unit
from bench.engine.workers import workers
from bench.errors import InputError, RunError, unknown
from bench.report.build import build_report
from bench.report.terminal import print_summary
from bench.results.published import published_game
from bench.settings import Options, Settings
from explainers import registry


@dataclass
class Benchmark:
    settings: Settings
    results: Path
    reports: Path
    cache: Path
    weights: Path | None
    device: str
    overwrite: bool
    published: bool
    arguments: Sequence[str]
    console: Console = field(default_factory=shared.console)
    problems: list[str] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return bool(self.problems)

    def start(self, games: list[Game], choices: list[Choice], assigned: Options) -> list[GameRun]:
        """Check all that can be checked before the long work."""
        settings, device = self.settings, require_device(self.device)
        self._check_preset_names(choices)
        published = {g.name: Baselines(published_game(g.name)) for g in games if self.published}
        rows = {
            g.name: [resolve_row(c, g.name, settings, assigned) for c in choices] for g in games
        }
        for row in rows[games[0].name]:
            if row.failure:
                self.console.print(f"{row.label} failed: {row.failure.reason}")
            elif row.skipped:
                self.console.print(f"Skipping {row.label}: {row.skipped}.")
        origin = provenance(self.arguments, device)
        runs: list[GameRun] = []
        for game in games:
            try:
                subject = Subject.load(game, settings.agent, self.weights, self.cache)
            except AgentError as error:
                if game is games[-1] and not runs:
                    raise
                self._lose(game.name, error)
                continue
            own, baselines = rows[game.name], published.get(game.name)
            if baselines:
                own = baselines.lacking(own, settings.precision)
            stored = self.results, self.overwrite, baselines
            runs.append(GameRun(subject, own, settings, device, origin, *stored))
            runs[-1].check()
        return runs

    def execute(self, runs: list[GameRun], jobs: int, address: str | None) -> None:
        start, scheduler = time.perf_counter(), Scheduler(Cache(self.cache), self.console)
        stored = set()
        with workers(jobs, address):
            for run in runs:
                try:
                    for row in run.execute(scheduler):
                        self.problems.append(
                            f"{row.label} failed on {run.name}: see {run.log(row)}"
                        )
                    stored.add(run.name)
                except (AgentError, InputError, RunError) as error:
                    if run is runs[-1] and not stored:
                        raise
                    self._lose(run.name, error)
        print_summary(build_report(self.results, self.reports, redraw=False), self.console, stored)
        stages = [
            f"{stage} {scheduler.computed[stage]} ({_duration(scheduler.seconds[stage])})"
            for stage in STAGES
            if stage in scheduler.seconds
        ]
        work = f"Units computed, with their time summed over workers: {', '.join(stages)}."
        self.console.print(f"\n{work if stages else 'Computed nothing: all of it was cached.'}")
        self.console.print(f"Finished in {_duration(time.perf_counter() - start)}.")
        self.console.print(f"Per-state records: {self.results}")
        self.console.print(f"Tables, figures and index.html: {self.reports}")
        for problem in self.problems:
            shared.complain(problem)

    def forecast(self, runs: list[GameRun], jobs: int) -> None:
        scheduler, total, untold = Scheduler(Cache(self.cache)), 0.0, set()
        table = Table("game", "work", "cached", "left", "one core", box=SIMPLE_HEAD)
        for run in runs:
            data = run.preview(scheduler)
            forecast = Forecast(data, run.device)
            work: dict[str | None, list[Unit]] = {None: data.units}
            for label, seeds in run.plans(data).items():
                work[label] = [unit for plan in seeds for unit in plan.units]
            for owner, targets in work.items():
                left = [unit for unit in scheduler.missing(targets) if unit.owner == owner]
                times = [forecast.seconds(unit) for unit in left]
                if owner is None and not data.trace.episodes:
                    times.append(forecast.collecting(run.settings.collect))
                untold |= {owner or ""} if any(map(math.isnan, times)) else set()
                total += (seconds := sum(t for t in times if not math.isnan(t)))
                counts = map(str, (_count(targets, owner) - len(left), len(left)))
                table.add_row(run.name, owner or "test set", *counts, _duration(seconds))
        self.console.print(table)
        self.console.print(f"Estimated time left: {_duration(total / jobs)} with --jobs {jobs}.")
        if untold:
            self.console.print(f"That leaves out what could not be tried of {', '.join(untold)}.")

    def _check_preset_names(self, choices: list[Choice]) -> None:
        known = {*registry.entries(), *(n for c in choices for n in (c.label, c.source.name))}
        for table in (self.settings.explainers, *self.settings.games.values()):
            for name in sorted(set(table) - known):
                error = unknown("explainer in the preset, whose options are unused:", name, known)
                shared.complain(error, "Warning")

    def _lose(self, game: str, error: Exception) -> None:
        shared.complain(f"{game}: {error}")
        self.problems.append(f"{game} was left out: {error}")


def _count(targets: list[Unit], owner: str | None) -> int:
    seen, pending = set(), list(targets)
    for unit in pending:
        if unit.owner == owner and unit.key not in seen:
            seen.add(unit.key)
            pending.extend(unit.needs)
    return len(seen)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
