"""A run over several games, in which one that cannot start does not lose the others."""

from dataclasses import dataclass, field
from pathlib import Path

from agents import AgentError, find_game
from bench.datasets.agent import AgentSpec
from bench.errors import InputError, RunError, unknown
from bench.jobs.progress import duration
from bench.jobs.scheduler import Scheduler
from bench.maps.choices import Choice, choose
from bench.maps.spec import specify
from bench.maps.trial import Trial
from bench.metrics.choices import Selection
from bench.runs.envs import Env
from bench.runs.forecast import forecast, wall_seconds
from bench.runs.game import GameRun
from bench.runs.plan import Request
from bench.runs.published import PublishedResults
from bench.settings import Options, Settings
from bench.store.updating import GameStore
from explainers import registry


@dataclass
class Run:
    settings: Settings
    assigned: Options
    """The explainers' options from `--set`."""
    selection: Selection
    scheduler: Scheduler
    results: Path
    weights: Path | None
    device: str
    overwrite: bool
    published: bool
    problems: list[str] = field(default_factory=list)
    """A line for each failure."""
    trials: dict[str, list[Trial]] = field(default_factory=dict)
    """The explainers that ran, for each `env` that was stored."""

    def start(self, envs: list[Env], choices: list[Choice]) -> list[GameRun]:
        """Check all that can be checked before the long work."""
        self._check_preset(envs, choices)
        runs: list[GameRun] = []
        for env in envs:
            try:
                runs.append(self._game_run(env, choices, [env.name for env in envs]))
            except AgentError as error:
                if env is envs[-1] and not runs:
                    raise
                self._lose(env.name, error)
        for spec in (request.spec for request in runs[0].requests):
            if spec.failure:
                self.scheduler.console.print(f"{spec.label} failed: {spec.failure.reason}")
            elif spec.skipped:
                self.scheduler.console.print(f"Skipping {spec.label}: {spec.skipped}.")
        return runs

    def execute(self, runs: list[GameRun], command: str) -> None:
        for run in runs:
            self._announce_baselines(run)
        for run in runs:
            try:
                self.trials[run.env], problems = run.execute(self.scheduler, command)
                self.problems += problems
            except (AgentError, InputError, RunError) as error:
                if run is runs[-1] and not self.trials:
                    raise
                self._lose(run.env, error)

    def _game_run(self, env: Env, choices: list[Choice], named: list[str]) -> GameRun:
        settings, scheduler, published = self.settings, self.scheduler, None
        if self.published:
            published = PublishedResults.of(env.name)
            given = {choice.label.casefold() for choice in choices}
            stock = [c for c in choose("all") if c.label in published.rows]
            choices = [*choices, *(choice for choice in stock if choice.label not in given)]
        requests = [
            Request(
                specify(choice, env.game.name, settings, self.assigned, scheduler.workers),
                self.selection,
            )
            for choice in choices
        ]
        if published:
            published, requests = published.split(requests, settings.precision)
        agent = AgentSpec.load(env.game, env.agent, self.weights, scheduler.cache.folder)
        store = GameStore(self.results, env.name, self.overwrite, named)
        run = GameRun(agent, env.title, requests, settings, self.device, store, published)
        run.check(scheduler.cache)
        return run

    def _announce_baselines(self, run: GameRun) -> None:
        """Under --published, work on the built-in rows is not what the user expects."""
        labels = {request.spec.label for request in run.requests if request.spec.is_stock}
        if not (run.published and labels):
            return
        work = [one for one in forecast(run, self.scheduler, labels) if one.left and one.label]
        if work:
            times = ", ".join(f"{one.label} ({duration(one.seconds)})" for one in work)
            total = duration(wall_seconds(work, self.scheduler.workers.count))
            self.scheduler.console.print(
                f"{run.env}: the published records lack some of what was asked for, which needs "
                f"the maps of {times}. Those times are for one core: here it takes about {total}."
            )

    def _check_preset(self, envs: list[Env], choices: list[Choice]) -> None:
        games: dict[str, Options] = {}
        in_run = {env.game.name.casefold(): env.game.name for env in envs}
        for key, table in self.settings.games.items():
            try:
                name = in_run.get(key.casefold()) or find_game(key).name
            except AgentError as error:
                raise InputError(f"In the preset's [games]: {error}") from error
            if games.setdefault(name, table) is not table:
                raise InputError(f"The preset's [games] has {name} twice. Keep one spelling.")
        self.settings = self.settings.model_copy(update={"games": games})
        known = {*registry.entries(), *(n for c in choices for n in (c.name, c.source.name))}
        for table in (self.settings.explainers, *games.values()):
            for name in sorted(set(table) - known):
                unused = unknown("explainer in the preset, whose options are unused:", name, known)
                self.scheduler.console.print(f"Warning: {unused}")

    def _lose(self, env: str, error: Exception) -> None:
        self.problems.append(f"{env} was left out: {error}")
        self.scheduler.console.print(self.problems[-1])
