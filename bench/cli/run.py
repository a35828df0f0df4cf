"""`run` and `report`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from agents import Game, find_game
from agents.games import STUDY
from bench.cli import shared
from bench.errors import InputError, unknown


def run(
    context: Context,
    env: Annotated[str, Option(help="Games, with commas, or `all`. See `list`.")] = "seaquest",
    explainers: Annotated[
        str,
        Option(
            help="With commas: names, paper, all, file.py:Class, maps.npz, or label=any of them."
        ),
    ] = "all",
    preset: Annotated[
        str | None, Option(help="smoke, quick (the default), standard, paper, or a TOML file.")
    ] = None,
    published: Annotated[
        bool,
        Option("--published", help="Take the built-in rows from the published `standard` tables."),
    ] = False,
    agent: shared.Agent = None,
    states: shared.States = None,
    seeds: Annotated[str | None, Option(help="The explainers' seeds, as in 42,13,62.")] = None,
    reference: shared.Reference = None,
    metrics: Annotated[str | None, Option(help="Any of fidelity,auc,timing,audit.")] = None,
    assignments: shared.Set = None,
    name: Annotated[str | None, Option(help="Of the results; by default, the preset's.")] = None,
    out: shared.Out = Path(),
    cache: shared.CacheFolder = None,
    weights: shared.Weights = None,
    jobs: shared.Jobs = None,
    device: shared.Device = "cpu",
    precision: Annotated[
        str | None, Option(help="Of the explainers' queries: float32, bfloat16 or float16.")
    ] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace what is stored under this name for these games.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say what is cached, what is left, and how long it takes.")
    ] = False,
) -> None:
    """Explain, score, and write results and reports."""
    from bench.files import require_writable
    from bench.settings import comma_list

    games = _games(comma_list(env))
    preset = preset or ("standard" if published else "quick")
    usual = Path(preset).stem if Path(preset).suffix else preset.lower()
    name = _checked_name(name or ("published" if published else usual))
    results, reports = (out.expanduser() / kind / name for kind in ("results", "reports"))
    if published:
        _keep_published(results)
    for folder in (results, reports):
        require_writable(folder, "--out")
    cache, weights = shared.cache_folder(cache), shared.weights_folder(weights)
    jobs = shared.job_count(jobs)

    from bench.cli.benchmark import Benchmark
    from bench.engine.rows import choose
    from bench.settings import parse_assignments, resolve_settings

    choices = choose(explainers)
    assigned = parse_assignments(assignments or [], [choice.label for choice in choices])
    settings = resolve_settings(
        preset,
        assigned,
        agent=agent,
        states=states,
        seeds=None if seeds is None else comma_list(seeds),
        reference=reference and reference.lower(),
        metrics=None if metrics is None else comma_list(metrics.lower()),
        precision=precision and precision.lower(),
    )
    benchmark = Benchmark(
        settings, results, reports, cache, weights, device, overwrite, published, context.obj
    )
    runs = benchmark.start(games, choices, assigned)
    if dry_run:
        benchmark.forecast(runs, jobs)
    else:
        benchmark.execute(runs, jobs, scheduler)
    raise Exit(1 if benchmark.failed else 0)


def report(
    name: Annotated[str | None, Argument(help="By default, every one under results/.")] = None,
    out: shared.Out = Path(),
) -> None:
    """Rebuild reports from stored results."""
    from bench.files import require_writable
    from bench.report.build import build_report
    from bench.report.terminal import print_summary

    out, console = out.expanduser(), shared.console()
    stored = sorted({path.parts[-3] for path in out.glob("results/*/*/*.seed-*.json")})
    if not stored:
        raise InputError(f"There are no results in {out / 'results'}. Use `run` first, or --out.")
    if name and (name := Path(name).name) not in stored:
        raise unknown("name of results", name, stored)
    for each in [name] if name else stored:
        reports = out / "reports" / each
        require_writable(reports, "--out")
        print_summary(build_report(out / "results" / each, reports), console)
        console.print(f"\nTables, figures and index.html: {reports}")


def _games(specs: list[str]) -> list[Game]:
    if not specs:
        raise InputError("--env is empty. Name a game, or `all`.")
    games: dict[str, Game] = {}
    for game in (
        find_game(s) for spec in specs for s in (STUDY if spec.lower() == "all" else [spec])
    ):
        if games.setdefault(game.name, game) != game:
            raise InputError(f"Two games would be called {game.name!r}. Rename one's function.")
    return list(games.values())


def _keep_published(results: Path) -> None:
    from bench.results.published import FOLDER

    if results.resolve() == FOLDER.resolve():
        raise InputError(f"{results} holds the published records. Choose another --name.")


def _checked_name(name: str) -> str:
    if re.search(r'[/\\:*?"<>|]', name) or not name.strip(". ") or len(name.encode()) > 100:
        raise InputError(f"{name!r} cannot name a folder. Give --name a short, plain word.")
    return name
