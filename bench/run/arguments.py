"""What a run is asked to do. All that can be checked without torch is checked here, at once."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agents import AgentError, find_game
from bench.errors import InputError, unknown
from bench.files import require_writable
from bench.identity import without_folders
from bench.lists import as_list
from bench.maps.rows import RequestedRow, requested_rows, with_sweeps
from bench.metrics.registry import find_metrics
from bench.run.envs import Env, find_envs
from bench.settings import (
    USUAL_METRICS,
    Options,
    Settings,
    cache_folder,
    grouped,
    read_preset,
    resolve_settings,
    weights_folder,
)
from bench.store.published import protect_published, published_envs
from bench.store.transactions import require_locks
from bench.store.updating import stored_spelling
from explainers.loading.files import forget_files
from explainers.loading.sources import Entry

UNRECORDED = {"recompute", "out", "cache", "weights", "jobs", "scheduler", "overwrite", "dry_run"}
"""These flags decide no result, and so are not in a record's command."""


@dataclass(frozen=True)
class Arguments:
    """The keywords of `evaluate`, which are the flags of `run`, as they were given."""

    env: Any = None
    explainers: Any = "all"
    preset: str | Path | None = None
    published: bool = False
    leaderboard: bool = False
    agent: Any = None
    split: str | None = None
    target: str | None = None
    states: int | None = None
    seeds: Any = None
    reference: str | None = None
    metrics: Any = None
    options: Mapping[str, Any] | None = None
    sweep: Mapping[str, Any] | None = None
    recompute: Any = None
    name: str | None = None
    out: str | Path = "."
    cache: str | Path | None = None
    weights: str | Path | None = None
    jobs: int | None = None
    device: str = "cpu"
    precision: str | None = None
    scheduler: str | None = None
    overwrite: bool = False
    dry_run: bool = False

    @property
    def copying_flag(self) -> str:
        """The flag that has the run copy published rows, or "" if it has none."""
        if self.published and self.leaderboard:
            raise InputError("--published and --leaderboard copy from different runs. Give one.")
        if self.leaderboard:
            return "leaderboard"
        return "published" if self.published else ""

    @property
    def preset_or_default(self) -> str:
        return str(self.preset or ("standard" if self.published else "quick"))

    @property
    def split_or_default(self) -> str | None:
        """A sweep takes the validation split, since test states must not decide options."""
        return self.split or ("valid" if self.sweep else None)

    def default_name(self) -> str:
        """Return the name that the command line gives the results if it is given none."""
        preset = self.preset_or_default
        name = Path(preset).stem if Path(preset).suffix else preset.strip().lower()
        split = self.split_or_default or read_preset(preset).get("split")
        target = self.target or read_preset(preset).get("target")
        words = [str(each).strip().lower() for each in (target, split)]
        suffixes = [word for word in words if word in ("value", "valid")]
        return "-".join([self.copying_flag or name, *suffixes])

    def command_line(self) -> str:
        """Write the command that repeats the run, without any folder."""
        words = ["python", "-m", "bench", "run"]
        for flag, value in vars(self).items():
            if flag in UNRECORDED | {"options", "sweep"}:
                continue
            if value is True:
                words.append(f"--{flag}")
            elif value is not None and value is not False and (flag, value) != ("device", "cpu"):
                words += [f"--{flag}", _flag_text(value)]
        for target, value in (self.options or {}).items():
            words += ["--set", f"{target}={_option_text(value)}"]
        for target, values in (self.sweep or {}).items():
            words += ["--sweep", f"{target}={','.join(map(_option_text, as_list(values)))}"]
        return shlex.join(without_folders(words))


@dataclass(frozen=True)
class Setup:
    """A run's arguments, checked and resolved. It is passed from the command line down."""

    arguments: Arguments
    command: str
    """The command that repeats the run."""
    settings: Settings
    envs: list[Env]
    rows: list[RequestedRow]
    metrics: list[Entry]
    assigned: Options
    """The options from `--set`, by row or metric."""
    recompute: set[str]
    """The labels of the rows, and the names of the user's metrics, to compute afresh."""
    results: Path
    reports: Path
    cache: Path
    weights: Path | None
    scratch: TemporaryDirectory | None
    """The folder that holds the results of a run without a name."""

    def set_by_game(self, row: RequestedRow) -> list[str]:
        """Return the options of a row that the preset sets for some game, and no flag overrides."""
        names: set[str] = set()
        for table in self.settings.games.values():
            names.update(table.get(row.source.name, {}), table.get(row.name, {}))
        return sorted(names - {*self.assigned.get(row.name, {}), *row.swept})


def set_up(arguments: Arguments) -> Setup:
    """Check a run's arguments, and resolve them against its preset."""
    forget_files()

    scratch = None if arguments.name else TemporaryDirectory(prefix="bench-")
    out = scratch.name if scratch else arguments.out
    results, reports = output_folders(out, arguments.name or "unnamed")

    preset = arguments.preset_or_default
    wanted = arguments.metrics
    if wanted is None:
        wanted = read_preset(preset).get("metrics", USUAL_METRICS)
    wanted = as_list(wanted)
    stand_ins = dict(read_preset(preset).get("stand_ins", {}))
    rows = requested_rows(arguments.explainers, stand_ins=stand_ins)
    options = _for_stand_ins(arguments.options, stand_ins)
    sweeps = _for_stand_ins(arguments.sweep, stand_ins)
    row_names = {row.name for row in rows}
    metric_names = {entry.name for entry in find_metrics(wanted)}
    assigned = grouped(options, row_names | metric_names)
    if unclear := sorted(row_names & metric_names & set(assigned)):
        raise InputError(f"{unclear[0]} is a row and a metric. Name the row, as in other=SPEC.")
    rows = with_sweeps(rows, grouped(sweeps, row_names, "--sweep"))
    if arguments.metrics is not None and "audit" in [str(metric).lower() for metric in wanted]:
        assigned.setdefault("audit", {}).setdefault("deep", True)

    settings = resolve_settings(
        preset,
        assigned,
        split=arguments.split_or_default,
        target=arguments.target,
        states=arguments.states,
        seeds=None if arguments.seeds is None else as_list(arguments.seeds),
        reference=arguments.reference,
        precision=arguments.precision,
    )
    envs = [_as_stored(env, results) for env in _envs(arguments, settings)]
    metrics = find_metrics(wanted, settings.audit.deep)
    if arguments.copying_flag:
        protect_published(results)
    return Setup(
        arguments=arguments,
        command=arguments.command_line(),
        settings=_with_games_named(settings, envs),
        envs=envs,
        rows=rows,
        metrics=metrics,
        assigned=assigned,
        recompute=_names_to_recompute(arguments.recompute, rows, metrics),
        results=results,
        reports=reports,
        cache=cache_folder(arguments.cache),
        weights=weights_folder(arguments.weights),
        scratch=scratch,
    )


def output_folders(out: str | Path, name: str) -> tuple[Path, Path]:
    """Return `results/NAME` and `reports/NAME`, which must be fit to write to."""
    if re.search(r'[/\\:*?"<>|]', name) or not name.strip(". ") or len(name.encode()) > 100:
        raise InputError(f"{name!r} cannot name a folder. Give --name a short, plain word.")
    results = Path(out).expanduser() / "results" / name
    reports = Path(out).expanduser() / "reports" / name
    require_writable(results, "--out")
    require_writable(reports, "--out")
    require_locks(results)
    return results, reports


def _for_stand_ins(values: Mapping[str, Any] | None, stand_ins: dict[str, str]) -> dict[str, Any]:
    """Hand the options of an explainer on to the one that the preset runs in its place."""
    found = {}
    for target, value in (values or {}).items():
        name, dot, key = target.rpartition(".")
        found[stand_ins.get(name.lower(), name) + dot + key] = value
    return found


def _envs(arguments: Arguments, settings: Settings) -> list[Env]:
    if arguments.leaderboard:
        return _leaderboard_envs(arguments)
    agents = settings.agent if arguments.agent is None else arguments.agent
    games = "seaquest" if arguments.env is None else arguments.env
    return find_envs(games, agents, settings.collect.image)


def _leaderboard_envs(arguments: Arguments) -> list[Env]:
    """Return the leaderboard's envs, narrowed to the games and agents that were named."""
    names = published_envs("leaderboard")
    envs = []
    for name in names:
        game, _, label = name.partition("@")
        envs.append(Env(find_game(game), label or "bundled", label))
    if arguments.env is not None:
        games = [env.game.name for env in find_envs(arguments.env, None)]
        if others := set(games) - {env.game.name for env in envs}:
            raise unknown("game of the leaderboard", min(others), {e.game.name for e in envs})
        envs = [env for env in envs if env.game.name in games]
    if arguments.agent is not None:
        agents = [str(agent).lower() for agent in as_list(arguments.agent)]
        known = sorted({str(env.agent) for env in envs})
        if others := set(agents) - set(known):
            raise InputError(
                f"On those games, the leaderboard has no agent {min(others)!r}. Choose from "
                f"{', '.join(known)}, or leave out --leaderboard."
            )
        envs = [env for env in envs if env.agent in agents]
    return envs


def _as_stored(env: Env, results: Path) -> Env:
    """Spell the agent's label as stored results do, if they differ only in case."""
    label = stored_spelling(results, env.name).partition("@")[2]
    return replace(env, agent_label=label) if env.agent_label else env


def _with_games_named(settings: Settings, envs: list[Env]) -> Settings:
    """Key the preset's `[games]` by each game's own name, however the preset spells it."""
    in_run = {env.game.name.casefold(): env.game.name for env in envs}
    games: dict[str, Options] = {}
    for key, table in settings.games.items():
        try:
            name = in_run.get(key.casefold()) or find_game(key).name
        except AgentError as error:
            raise InputError(f"In the preset's [games]: {error}") from error
        if name in games:
            raise InputError(f"The preset's [games] has {name} twice. Keep one spelling.")
        games[name] = table
    return settings.model_copy(update={"games": games})


def _names_to_recompute(given: Any, rows: list[RequestedRow], metrics: list[Entry]) -> set[str]:
    """Read `--recompute`. The name of a swept row stands for all the rows of its sweep."""
    known: dict[str, set[str]] = {}
    for row in rows:
        known.setdefault(row.name.casefold(), set()).add(row.label)
        known.setdefault(row.label.casefold(), set()).add(row.label)
    for entry in metrics:
        if not entry.built_in:
            known.setdefault(entry.name.casefold(), set()).add(entry.name)
    names: set[str] = set()
    for name in map(str, as_list(given or [])):
        if name.casefold() not in known:
            raise unknown("row of this run in --recompute:", name, known)
        names |= known[name.casefold()]
    return names


def _flag_text(value: Any) -> str:
    """Write a flag's value. A class or a module appears by its name."""
    if isinstance(value, Mapping):
        return ",".join(f"{label}={_flag_text(item)}" for label, item in value.items())
    if isinstance(value, str | Path | int):
        return str(value)
    items = as_list(value)
    if items and items[0] is not value:
        return ",".join(map(_flag_text, items))
    if isinstance(value, type):
        return value.__name__
    return str(value) if hasattr(value, "__index__") else type(value).__name__


def _option_text(value: Any) -> str:
    if isinstance(value, str | Path):
        return str(value)
    return json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
