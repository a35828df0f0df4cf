"""The commands that play an agent: `run`, `export` and `verify`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from agents import find_game
from bench.cli import shared


def run(
    env: Annotated[
        list[str] | None, Option(help="Games, with commas, or `all`; by default, seaquest.")
    ] = None,
    explainers: Annotated[
        list[str] | None,
        Option(
            help="With commas: names, paper, cheap, all (the default), file.py:Class, maps.npz, "
            "or label=any of them."
        ),
    ] = None,
    preset: Annotated[
        str | None, Option(help="smoke, quick (the default), standard, paper, or a TOML file.")
    ] = None,
    published: Annotated[
        bool,
        Option("--published", help="Take the built-in rows from the published `standard` tables."),
    ] = False,
    leaderboard: Annotated[
        bool,
        Option("--leaderboard", help="Put your rows beside the published ones, on nine agents."),
    ] = False,
    agent: Annotated[
        list[str] | None,
        Option(
            help="With commas: bundled, strong, hub, hf:owner/repo, an SB3 zip, weights, "
            "file.py:function, or label=any of them."
        ),
    ] = None,
    split: shared.Split = None,
    target: shared.Target = None,
    states: shared.States = None,
    seeds: Annotated[
        list[str] | None, Option(help="The explainers' seeds, as in 42,13,62.")
    ] = None,
    reference: shared.Reference = None,
    metrics: Annotated[
        list[str] | None,
        Option(
            help="With commas: prediction, fidelity, auc, timing, audit, truth, or file.py:Class."
        ),
    ] = None,
    assignments: shared.Set = None,
    sweep: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUES", help="A row for each, on validation states: rise.cells=4,7."),
    ] = None,
    recompute: Annotated[
        list[str] | None, Option(help="Rows to compute afresh, fits included, with commas.")
    ] = None,
    name: shared.Name = None,
    out: shared.Out = Path(),
    cache: shared.CacheFolder = None,
    weights: shared.Weights = None,
    jobs: shared.Jobs = None,
    device: shared.Device = "cpu",
    precision: Annotated[
        str | None, Option(help="Of the explainers' queries: float32, bfloat16 or float16.")
    ] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    overwrite: shared.Overwrite = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say what is cached, what is left, and how long it takes.")
    ] = False,
) -> None:
    """Explain, score, and write results and reports."""
    flags = dict(locals())
    flags |= {
        "env": shared.joined(env),
        "explainers": "all" if explainers is None else shared.joined(explainers),
        "agent": shared.agents(agent),
        "seeds": shared.joined(seeds),
        "metrics": shared.joined(metrics),
        "options": shared.options(flags.pop("assignments")),
        "sweep": shared.sweeps(sweep),
        "recompute": shared.joined(recompute),
    }
    from bench.run.arguments import Arguments, set_up

    arguments = Arguments(**flags)
    setup = set_up(replace(arguments, name=name or arguments.default_name()))

    import bench.run.running  # It imports torch, which bad input should not have to wait for.

    results = bench.run.running.run(setup)
    for problem in results.problems:
        shared.complain(problem)
    raise Exit(1 if results.problems else 0)


def export(
    to: Annotated[Path, Option(help="The .npz file to write.")],
    env: shared.Env = "seaquest",
    preset: shared.Preset = "quick",
    agent: shared.Agent = None,
    split: shared.Split = None,
    states: shared.States = None,
    reference: shared.Reference = None,
    assignments: shared.Set = None,
    cache: shared.CacheFolder = None,
    weights: shared.Weights = None,
    jobs: shared.Jobs = None,
) -> None:
    """Write the states that `run` scores under the same flags."""
    from bench.settings import grouped, resolve_settings

    game = find_game(env)
    to = shared.target_file(to, ".npz")
    assigned = grouped(shared.options(assignments), [])
    settings = resolve_settings(preset, assigned, split=split, states=states, reference=reference)

    from bench.datasets.preparing import prepared
    from bench.files import to_npz, write_whole

    with prepared(env, agent, settings, cache, weights, jobs) as (data, scheduler):
        write_whole(to, to_npz(data.exported(scheduler.cache, settings.states)))
    print(f"Wrote {settings.states} {settings.split} states of {game.name} to {to}.")


def verify(
    name: Annotated[str, Argument(help="A folder of results, or a name under results/.")],
    explainers: Annotated[list[str], Option(help="The rows to check, as `run` takes them.")],
    states: Annotated[int, Option(min=1, help="The least states of each metric to check.")] = 10,
    env: Annotated[
        list[str] | None, Option(help="Only these games. Give your own as for `run`.")
    ] = None,
    agent: Annotated[str | None, Option(help="Your own agent, if the results are of one.")] = None,
    metrics: Annotated[list[str] | None, Option(help="Your own metrics, to check too.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="An option that names a file, with its folder."),
    ] = None,
    out: shared.Out = Path(),
    cache: shared.CacheFolder = None,
    weights: shared.Weights = None,
    jobs: shared.Jobs = None,
) -> None:
    """Compute a sample of stored scores again. Exits 1 if one is not what the code gives."""
    from bench.lists import comma_list
    from bench.run.arguments import Arguments

    (results,) = shared.stored_results(out, name)
    given = Arguments(
        env=comma_list(shared.joined(env) or ""),
        explainers=shared.joined(explainers),
        agent=agent,
        metrics=comma_list(shared.joined(metrics) or ""),
        options=shared.options(assignments),
        cache=cache,
        weights=weights,
        jobs=jobs,
    )

    import bench.checks.verify

    holds = True
    for finding in bench.checks.verify.verify(results, given, states):
        print(*finding.lines(), sep="\n")
        holds &= finding.holds
    raise Exit(0 if holds else 1)
