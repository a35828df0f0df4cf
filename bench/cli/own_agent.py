"""The commands with which one starts on an agent of one's own: `trust` and `moments`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from bench.cli import shared
from bench.errors import InputError
from explainers import registry

if TYPE_CHECKING:
    from bench.run.envs import Env

STEPS_BEFORE, FRAMES = 80, 50
"""A moment's film starts so many steps before it, and has so many frames of two steps each."""


def trust(
    env: shared.Env = "seaquest",
    agent: shared.Agent = None,
    explainers: Annotated[
        list[str] | None, Option(help="More to try beside the cheap built-ins, as for `run`.")
    ] = None,
    target: shared.Target = None,
    assignments: shared.Set = None,
    name: shared.Name = None,
    out: shared.Out = Path(),
    cache: shared.CacheFolder = None,
    weights: shared.Weights = None,
    jobs: shared.Jobs = None,
    device: shared.Device = "cpu",
    overwrite: shared.Overwrite = False,
) -> None:
    """Say in a minute which explainer to trust on one agent."""
    flags = dict(locals())
    flags |= {
        "env": [env],
        "explainers": shared.joined(["cheap", *(explainers or [])]),
        "options": shared.options(flags.pop("assignments")),
    }
    from bench.run.arguments import Arguments, set_up

    arguments = Arguments(preset="trust", **flags)
    setup = set_up(replace(arguments, name=name or arguments.default_name()))
    if len(setup.envs) > 1:
        raise InputError("`trust` takes one game and one agent. For more, use run --preset trust.")

    from bench.report.recommendation import recommend
    from bench.run.running import run
    from bench.statistics.pooled import leaderboard_of
    from bench.statistics.scores import read_results

    results = run(setup)
    (own,) = setup.envs
    (scores,) = [each for each in read_results(setup.results) if each.name == own.name]
    left_out = [each for each in registry.COSTLY if each not in {row.label for row in scores.rows}]
    print(
        f"\nLeft out, to be quick: {', '.join([*left_out, 'planted causes'])}, and all but "
        f"{setup.settings.states} states of {setup.settings.collect.test_episodes} short episodes. "
        "`run` has them."
    )
    if not scores.record.agent.beats_random:
        print(
            "The agent plays no better than a random player, so mend that before you trust a map."
        )
    if best := recommend(leaderboard_of([scores])):
        sources = {row.label: row.source for row in setup.rows}
        line = _python_line(own, env, sources.get(best.best), best.best, setup.settings.target)
        print(f"Use {best.best}:\n    {line}")
    else:
        print("Every explainer fails a test on this agent, so trust none of them.")
    for problem in results.problems:
        shared.complain(problem)
    raise Exit(1 if results.problems else 0)


def _python_line(env: "Env", game: str, entry: Any, label: str, target: str) -> str:
    """Write the call of `bench.explain` that uses an explainer on this agent."""
    from bench.viewing.observations import has_shipped_reference

    source = getattr(entry, "source", None)
    spec = f"{source.path}:{source.name}" if source and hasattr(source, "path") else label
    words = [repr(str(env.agent or "bundled")), "observation", f"explainer={spec!r}"]
    if target == "value":
        words.append("target='value'")
    if env.game.kind != "user":
        words.append(f"env={game!r}")
    if not has_shipped_reference(env.game):
        words.append("reference=some_observations")
    return f"shown = bench.explain({', '.join(words)})"


def moments(
    env: shared.Env = "seaquest",
    agent: shared.Agent = None,
    preset: shared.Preset = "trust",
    assignments: shared.Set = None,
    name: shared.Name = None,
    out: shared.Out = Path(),
    cache: shared.CacheFolder = None,
    weights: shared.Weights = None,
    jobs: shared.Jobs = None,
) -> None:
    """List each test episode's lost lives, its end and its largest drops in value."""
    from bench.run.arguments import Arguments, output_folders
    from bench.run.envs import find_envs
    from bench.settings import grouped, resolve_settings

    settings = resolve_settings(preset, grouped(shared.options(assignments), []), split="test")
    envs = find_envs([env], agent, settings.collect.image)
    if len(envs) > 1:
        raise InputError("`moments` takes one game and one agent. Run it once for each.")
    _, reports = output_folders(out, name or Arguments(preset=preset, split="test").default_name())

    from bench.datasets.preparing import prepared_with_critic
    from bench.viewing.live import BEST
    from bench.viewing.moments import write_moments

    (own,) = envs
    with prepared_with_critic(own.game, own.agent, settings, cache, weights, jobs) as prepared:
        data, critic, scheduler = prepared
        found, files = write_moments(own.name, data, critic, scheduler, reports)

    has_gradients = getattr(data.agent.policy(), "has_gradients", True)
    command = ["python", "-m", "bench", "explain"]
    given: dict[str, object] = {"env": env, "agent": agent, "preset": preset, "cache": cache}
    given |= {"explainers": BEST[not has_gradients], "target": critic and "value"}
    for flag, value in [*given.items(), *(("set", each) for each in assignments or [])]:
        command += [f"--{flag}", str(value)] if value else []
    for _, episode, step, kind, value in found.itertuples(index=False):
        at_value = f", at a value of {value:.3g}" if critic else ""
        print(f"Episode {episode}, step {step}: {kind.replace('_', ' ')}{at_value}")
        film = "--episode", episode, "--start", max(0, step - STEPS_BEFORE), "--frames", FRAMES
        to = "--to", f"{own.game.name}-{episode}-{step}.gif"
        print(f"    {shlex.join(map(str, [*command, *film, *to]))}")
    if not critic:
        print("The agent has no value, so no drop in it is listed.")
    print(f"Wrote {files[0]} and {files[1]}")
